//! The reads of [`View`].

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Beat, EventState, Guard, Key},
    v1::Event,
};
use prost::Message;

use crate::{
    Cache, EffectError, Failure, Kind, ObjectState, ObjectUid, Observed, Proof, RecordUid, Seen, Topic,
    cache::Cached,
    feed::{self, FEED},
    trailer::Trailer,
};

/// What one run of a rule read.
#[derive(Debug, Default)]
pub struct Reads {
    /// A change to any of these runs the rule again.
    pub topics: BTreeSet<Topic>,
    /// The ids of the feeds that must reach the rule's deadline.
    pub feeds: BTreeSet<String>,
    /// Whether a guarded read found an entry, or a count found a record.
    pub found_any: bool,
    /// The revision of the oldest tombstone that was read.
    pub oldest_tombstone: Option<i64>,
    /// Set if the rule tried to change an ending, which is a fault in the rule.
    pub violation: Option<String>,
    /// The revision of each guarded entry, by kind and id. It is 0 for an entry that was absent.
    revisions: BTreeMap<(&'static str, String), i64>,
    /// For each record whose silence is guarded, the time since which it must have had no beat.
    silences: BTreeMap<String, Time>,
}

impl Reads {
    /// The conditions under which the store may commit the rule's writes.
    pub fn guards(&self) -> Vec<Guard> {
        let guard = |((kind, id), revision): (&(&str, String), &i64)| Guard {
            key: Some(Key::new(kind, id)),
            revision: *revision,
            quiet_since: self.silences.get(id).copied(),
        };
        self.revisions.iter().map(guard).collect()
    }
}

/// The state of the reconcile loop. Its times are by the store's clock, and prove nothing about the cluster.
#[derive(Clone, Copy, Debug)]
pub struct LoopStatus {
    /// When the newest cached entry was committed. Once a proof reaches this time, the cache is not half of a backlog.
    pub latest_commit: Option<Time>,
    /// Since when beats could have been received with no break.
    pub listening_since: Option<Time>,
    /// Since when Muster has been both listening and free to write to Kubernetes.
    /// While effects are paused this follows the present, so no timeout that counts from it can pass.
    pub acting_since: Option<Time>,
    /// The store's incarnation, which changes when the database is restored.
    /// After a restore, the cluster may show effects of Muster's own that no record knows of.
    pub incarnation: i64,
}

/// Records and observations as they stood at one revision.
pub struct View<'a> {
    pub(super) cache: &'a Cache,
    pub(super) failure: Option<&'a Failure>,
    pub(super) reads: Reads,
    pub(super) events_to_keep: Vec<Event>,
}

impl<'a> View<'a> {
    /// A view for deciding one key. `failure` is what went wrong the last time that the key was worked on.
    pub fn new(cache: &'a Cache, failure: Option<&'a Failure>) -> Self {
        Self { cache, failure, reads: Reads::default(), events_to_keep: Vec::new() }
    }

    /// What was read.
    pub fn into_reads(self) -> Reads {
        self.reads
    }

    /// What is known of an object.
    pub fn guarded_object<T: ObjectState>(&mut self, uid: &ObjectUid) -> Seen<T> {
        match self.guarded_entry(T::KIND, uid) {
            Some(cached) => self.observation(cached).map_or(Seen::Unknown, Seen::from),
            None => Seen::Absent,
        }
    }

    /// A record. An ended record is found only while the observation of its object is still stored.
    pub fn guarded_record<K: Kind>(&mut self, uid: &RecordUid) -> Option<K::Record> {
        K::Record::decode(&self.guarded_entry(K::NAME, uid)?.body[..]).ok()
    }

    /// A record's private state, or the default if it has none.
    pub fn guarded_private<K: Kind>(&mut self, uid: &RecordUid) -> K::Private {
        let trailer = self.guarded_entry(K::NAME, uid).map(|cached| Trailer::of(&cached.body)).unwrap_or_default();
        K::Private::decode(&trailer.private[..]).unwrap_or_default()
    }

    /// The Events that a record has stored.
    pub fn guarded_events<K: Kind>(&mut self, uid: &RecordUid) -> Vec<Event> {
        self.guarded_entry(K::NAME, uid).map(|cached| Trailer::of(&cached.body).events).unwrap_or_default()
    }

    /// Whether an object has a [note](crate::note) of this kind.
    pub fn guarded_note(&mut self, kind: &'static str, uid: &ObjectUid) -> bool {
        self.guarded_entry(kind, uid).is_some()
    }

    /// Refuses the commit if a record that the rule writes has had a beat after `since`, or may have had one.
    pub fn guard_silence(&mut self, uid: &RecordUid, since: Time) {
        self.reads.silences.insert(uid.to_string(), since);
    }

    /// Runs `read` with its guards dropped. Use it to read so many entries that one of them would always conflict.
    pub fn without_guards<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let guarded = std::mem::take(&mut self.reads.revisions);
        let found = read(self);
        self.reads.revisions = guarded;
        found
    }

    /// The last readable states of the objects that have a link, deleted objects included, oldest first.
    pub fn linked_objects<T: ObjectState>(&mut self, link: &str) -> Vec<Observed<T>> {
        self.reads.topics.insert(Topic::link(T::KIND, link));
        let cache = self.cache;
        let mut objects: Vec<_> = cache.linked(T::KIND, link).filter_map(|id| self.readable_object(id)).collect();
        objects.sort_by_key(|object| (object.create_time, object.first_version));
        objects
    }

    /// The Events that have a link from [`events`](crate::events), and that last happened at or after `since`.
    pub fn linked_events(&mut self, link: &str, since: Option<Time>) -> Vec<Event> {
        let events = self.linked_objects::<EventState>(link).into_iter().flat_map(|object| object.state.events);
        events.filter(|event| event.last_time >= since).collect()
    }

    /// Up to `limit` of the records that have a link.
    pub fn linked_records<K: Kind>(&mut self, link: &str, limit: usize) -> Vec<K::Record> {
        self.reads.topics.insert(Topic::link(K::NAME, link));
        self.cache.linked(K::NAME, link).take(limit).filter_map(|uid| self.decode::<K>(uid)).collect()
    }

    /// How many objects have a link.
    pub fn count_objects<T: ObjectState>(&mut self, link: &str) -> usize {
        self.reads.topics.insert(Topic::summaries(T::KIND, link));
        self.cache.count(T::KIND, link)
    }

    /// How many records have a link.
    pub fn count_records<K: Kind>(&mut self, link: &str) -> usize {
        self.reads.topics.insert(Topic::link(K::NAME, link));
        let count = self.cache.count(K::NAME, link);
        self.reads.found_any |= count > 0;
        count
    }

    /// The last readable state of an object. Rely only on the fields in its summary.
    pub fn object_summary<T: ObjectState>(&mut self, uid: &ObjectUid) -> Option<Observed<T>> {
        self.reads.topics.insert(Topic::summary(T::KIND, uid));
        self.readable_object(uid)
    }

    /// A record. Rely only on the fields in its summary.
    pub fn record_summary<K: Kind>(&mut self, uid: &RecordUid) -> Option<K::Record> {
        self.reads.topics.insert(Topic::summary(K::NAME, uid));
        self.decode::<K>(uid)
    }

    /// The records that have a link. Rely only on the fields in their summaries.
    pub fn record_summaries<K: Kind>(&mut self, link: &str) -> Vec<K::Record> {
        self.reads.topics.insert(Topic::summaries(K::NAME, link));
        self.cache.linked(K::NAME, link).filter_map(|uid| self.decode::<K>(uid)).collect()
    }

    /// The records that have a link that starts with `prefix`, in order of link.
    pub fn peek_records<'p, K: Kind>(&'p self, prefix: &'p str) -> impl Iterator<Item = K::Record> {
        self.cache.linked_under(K::NAME, prefix).filter_map(|uid| self.decode::<K>(uid))
    }

    /// The first of [`peek_records`](Self::peek_records) that no other key is writing just now.
    pub fn peek_free_record<K: Kind>(&self, prefix: &str) -> Option<K::Record> {
        let mut uids = self.cache.linked_under(K::NAME, prefix);
        self.decode::<K>(uids.find(|uid| !self.cache.in_flight.contains(&Key::new(K::NAME, uid)))?)
    }

    /// A record's latest beat, which may be a few seconds old. If `awaited`, the next beat runs the rule again.
    pub fn beat<K: Kind>(&mut self, uid: &RecordUid, awaited: bool) -> Option<&'a Beat> {
        self.reads.topics.extend(awaited.then(|| Topic::beat(K::NAME, uid)));
        self.cache.beat(K::NAME, uid)
    }

    /// The proof of all the feeds of a state in a namespace. An empty namespace means all that are watched.
    pub fn proof<T: ObjectState>(&mut self, namespace: &str) -> Proof {
        self.proof_of_feeds(self.cache.feed_ids(T::KIND, None, namespace))
    }

    /// The [proof](Self::proof) of one API group's feeds. Prefer it where only one group matters, so that a forbidden feed
    /// of another group does not block the rule.
    pub fn proof_in_group<T: ObjectState>(&mut self, group: &str, namespace: &str) -> Proof {
        self.proof_of_feeds(self.cache.feed_ids(T::KIND, Some(group), namespace))
    }

    /// The proof of the feed with this id.
    pub fn proof_of_feed(&mut self, id: &str) -> Proof {
        self.proof_of_feeds(vec![id.to_owned()])
    }

    fn proof_of_feeds(&mut self, ids: Vec<String>) -> Proof {
        let times = ids.iter().map(|id| self.cache.feeds.get(id).and_then(|feed| feed.confirmed_through));
        let proof = Proof::through(times.min().flatten());
        self.reads.feeds.extend(ids);
        proof
    }

    /// Reads proof of feeds that may never have any, so that the rule's deadline does not wait for them.
    /// Instead, every change to one of those feeds, or to which feeds there are, runs the rule again.
    pub fn without_awaiting(&mut self, read: impl FnOnce(&mut Self) -> Proof) -> Proof {
        let awaited = std::mem::take(&mut self.reads.feeds);
        let proof = read(self);
        let asked = std::mem::replace(&mut self.reads.feeds, awaited);
        self.reads.topics.extend(asked.iter().map(|id| Topic::entry(FEED, id)).chain([Topic::feeds()]));
        proof
    }

    /// Whether the cluster has a CRD of this kind that is watched in a namespace, or in any if `namespace` is empty.
    pub fn peek_is_served<T: ObjectState>(&self, namespace: &str) -> bool {
        let mut feeds = self.cache.feeds.values();
        feeds.any(|feed| feed.kind == T::KIND && feed::covers(feed, namespace) && !feed.version.is_empty())
    }

    /// Whether a kind has a feed in a namespace, and the watcher has the right to read that feed.
    pub fn peek_is_readable<T: ObjectState>(&self, namespace: &str) -> bool {
        self.cache.feeds.values().any(|feed| feed.kind == T::KIND && feed::covers(feed, namespace) && !feed.forbidden)
    }

    /// Whether the watcher lacks the right to read a Kubernetes kind that reduces to `T`, in a namespace.
    pub fn peek_is_forbidden<T: ObjectState>(&self, kind: &str, namespace: &str) -> bool {
        let mut feeds = self.cache.feeds.values().filter(|feed| feed.kind == T::KIND && feed::covers(feed, namespace));
        feeds.any(|feed| feed::kubernetes_kind(feed) == kind && feed.forbidden)
    }

    /// The version in which the cluster serves a Kubernetes kind from a CRD that reduces to `T`.
    pub fn peek_served_version<T: ObjectState>(&self, kind: &str) -> Option<String> {
        let mut feeds = self.cache.feeds.values().filter(|feed| feed.kind == T::KIND && !feed.version.is_empty());
        feeds.find(|feed| feed::kubernetes_kind(feed) == kind).map(|feed| feed.version.clone())
    }

    /// When the latest coverage gap of a kind in a namespace began and ended, once that gap has closed.
    pub fn peek_last_gap<T: ObjectState>(&self, namespace: &str) -> Option<(Time, Time)> {
        let feeds = self.cache.feeds.values().filter(|feed| feed.kind == T::KIND && feed::covers(feed, namespace));
        feeds.filter_map(|feed| feed.last_gap_start_time.zip(feed.last_gap_end_time)).max()
    }

    /// The state of the reconcile loop itself.
    pub fn status(&self) -> LoopStatus {
        let Cache { latest, listening_since, effects_paused, effects_resume_time, incarnation, .. } = *self.cache;
        let unpaused_since = if effects_paused { latest } else { effects_resume_time };
        LoopStatus {
            latest_commit: latest,
            listening_since,
            acting_since: listening_since.max(unpaused_since),
            incarnation,
        }
    }

    /// Whether Muster may not write to Kubernetes just now. A change runs the rule again.
    pub fn effects_paused(&mut self) -> bool {
        self.reads.topics.insert(Topic::pause());
        self.cache.effects_paused
    }

    /// Why the key's effects last failed, if they did.
    pub fn effect_error(&self) -> Option<&'a EffectError> {
        match self.failure? {
            Failure::Effect(error) => Some(error),
            Failure::Commit(_) => None,
        }
    }

    pub(super) fn guarded_entry(&mut self, kind: &'static str, id: &str) -> Option<&'a Cached> {
        // A reference from the cluster may have any UID or none, and the store would refuse a guard on such an id.
        if !Key::can_hold(id) {
            return None;
        }
        let cached = self.cache.get(kind, id);
        self.reads.topics.insert(Topic::entry(kind, id));
        self.reads.revisions.insert((kind, id.to_owned()), cached.map_or(0, |cached| cached.revision));
        self.reads.found_any |= cached.is_some();
        cached
    }

    fn decode<K: Kind>(&self, uid: &str) -> Option<K::Record> {
        K::Record::decode(&self.cache.get(K::NAME, uid)?.body[..]).ok()
    }

    fn readable_object<T: ObjectState>(&mut self, uid: &str) -> Option<Observed<T>> {
        // An object that the watcher could never parse has no creation time.
        self.observation(self.cache.get(T::KIND, uid)?).filter(|object| object.create_time.is_some())
    }

    fn observation<T: ObjectState>(&mut self, cached: &Cached) -> Option<Observed<T>> {
        if cached.ended {
            let oldest = self.reads.oldest_tombstone.get_or_insert(cached.revision);
            *oldest = cached.revision.min(*oldest);
        }
        Observed::decode(&cached.body)
    }
}
