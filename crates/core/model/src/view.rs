//! A rule's window on the cache. It notes what is read, so that no rule has to say what it depends on.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Beat, Guard, Key, Observation, Write},
    v1::{ObjectReference, Transition},
};
use prost::Message;

use crate::{
    Cache, Decision, EffectError, Kind, ObjectState, Observed, Seen, Topic, Uid, Update,
    cache::Cached,
    feed::FEED,
    history::{self, StoredRecord},
    to_write,
};

/// What went wrong the last time that a key was worked on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The store would not take its writes.
    Commit(String),
    /// One of its effects failed.
    Effect(EffectError),
}

impl Failure {
    /// What went wrong, for people.
    pub fn message(&self) -> &str {
        match self {
            Self::Commit(message) | Self::Effect(EffectError { message, .. }) => message,
        }
    }
}

/// What one run of a rule read.
#[derive(Debug, Default)]
pub struct Reads {
    /// What must wake the key.
    pub topics: BTreeSet<Topic>,
    /// The ids of the feeds whose proof was asked for.
    pub feeds: BTreeSet<String>,
    /// Whether anything at all was found.
    pub found_any: bool,
    /// The revision of the oldest observation read whose object is gone.
    pub oldest_tombstone: Option<i64>,
    /// Set if the rule tried to change an ending, which is a fault in the rule.
    pub violation: Option<String>,
    revisions: BTreeMap<(&'static str, String), i64>,
    silences: BTreeMap<String, Time>,
}

impl Reads {
    /// What must not have moved for the rule's writes to stand.
    pub fn guards(&self) -> Vec<Guard> {
        let guard = |((kind, id), revision): (&(&str, String), &i64)| Guard {
            key: Some(Key::new(kind, id)),
            revision: *revision,
            quiet_since: self.silences.get(id).copied(),
        };
        self.revisions.iter().map(guard).collect()
    }
}

/// Records and observations as they stood at one revision.
pub struct View<'a> {
    cache: &'a Cache,
    failure: Option<&'a Failure>,
    reads: Reads,
}

impl<'a> View<'a> {
    /// A view for deciding a key that last met with `failure`.
    pub fn new(cache: &'a Cache, failure: Option<&'a Failure>) -> Self {
        Self { cache, failure, reads: Reads::default() }
    }

    /// What was read.
    pub fn into_reads(self) -> Reads {
        self.reads
    }

    /// What is known of the object with this UID.
    pub fn seen<T: ObjectState>(&mut self, uid: &str) -> Seen<T> {
        match self.read(T::KIND, uid) {
            Some(cached) => self.observation(cached).map_or(Seen::Unknown, Seen::from),
            None => Seen::Absent,
        }
    }

    /// The last readable state of an object. Only a change to its [summary](crate::Route::summarized_by) counts.
    pub fn object_summary<T: ObjectState>(&mut self, uid: &str) -> Option<Observed<T>> {
        self.reads.topics.insert(Topic::summary(T::KIND, uid));
        self.observation(self.cache.get(T::KIND, uid)?).filter(|object| object.create_time.is_some())
    }

    /// A record. Only a change to its [summary](crate::Route::summarized_by) counts.
    pub fn record_summary<K: Kind>(&mut self, uid: &str) -> Option<K::Record> {
        self.reads.topics.insert(Topic::summary(K::NAME, uid));
        self.peek::<K>(uid)
    }

    /// How many records have a link.
    pub fn count<K: Kind>(&mut self, link: &str) -> usize {
        self.reads.topics.insert(Topic::link(K::NAME, link));
        self.cache.count(K::NAME, link)
    }

    /// How many objects have a link.
    pub fn count_objects<T: ObjectState>(&mut self, link: &str) -> usize {
        self.reads.topics.insert(Topic::roster(T::KIND, link));
        self.cache.count(T::KIND, link)
    }

    /// The records that have a link. Only a change to which they are, or to their summaries, counts.
    pub fn roster<K: Kind>(&mut self, link: &str) -> Vec<K::Record> {
        self.reads.topics.insert(Topic::roster(K::NAME, link));
        self.cache.linked(K::NAME, link).filter_map(|uid| self.peek::<K>(uid)).collect()
    }

    /// Whether an object has been [noted](crate::note).
    pub fn is_noted(&mut self, note: &'static str, uid: &str) -> bool {
        self.read(note, uid).is_some()
    }

    /// Reads so that a change wakes the key but does not refuse its commit. For when there is a great deal to read.
    pub fn unguarded<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let guarded = std::mem::take(&mut self.reads.revisions);
        let found = read(self);
        self.reads.revisions = guarded;
        found
    }

    /// Reads so that the feeds which are asked about hold up none of the key's deadlines. Each move of one wakes it.
    pub fn unawaited<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let awaited = std::mem::take(&mut self.reads.feeds);
        let found = read(self);
        let asked = std::mem::replace(&mut self.reads.feeds, awaited);
        self.reads.topics.extend(asked.iter().map(|id| Topic::entry(FEED, id)));
        found
    }

    /// When the newest of all that can be read was committed. It is no clock, since it proves nothing. It is the time
    /// through which to await proof, so that what is seen now is known not to be half of a backlog.
    pub fn latest(&self) -> Option<Time> {
        self.cache.latest
    }

    /// At most `most` of the records that have a link. A change to one refuses the commit only if that writes it.
    pub fn linked_records<K: Kind>(&mut self, link: &str, most: usize) -> Vec<K::Record> {
        self.reads.topics.insert(Topic::link(K::NAME, link));
        self.cache.linked(K::NAME, link).take(most).filter_map(|uid| self.peek::<K>(uid)).collect()
    }

    /// The record with the first link that starts with `prefix`, passing over those that other keys are writing.
    pub fn first_free<K: Kind>(&mut self, prefix: &str) -> Option<K::Record> {
        let is_free = |uid: &&Uid| !self.cache.in_flight.contains(&Key::new(K::NAME, uid));
        self.peek::<K>(self.cache.linked_under(K::NAME, prefix).find(is_free)?)
    }

    /// At most `most` of the records that have a link that starts with `prefix`, in order of link. This wakes nobody,
    /// so also [`count`](Self::count) a link that they all have.
    pub fn first_records<K: Kind>(&self, prefix: &str, most: usize) -> Vec<K::Record> {
        self.cache.linked_under(K::NAME, prefix).take(most).filter_map(|uid| self.peek::<K>(uid)).collect()
    }

    /// A record's latest beat, which may be a few seconds behind. With `awaited`, the next one wakes the key.
    pub fn beat<K: Kind>(&mut self, uid: &str, awaited: bool) -> Option<&'a Beat> {
        self.reads.topics.extend(awaited.then(|| Topic::beat(K::NAME, uid)));
        self.cache.beat(K::NAME, uid)
    }

    /// Since when beats could have been heard with no break.
    pub fn listening_since(&self) -> Option<Time> {
        self.cache.listening_since
    }

    /// Whether Muster may not write to Kubernetes just now. A change wakes the key.
    pub fn effects_paused(&mut self) -> bool {
        self.reads.topics.insert(Topic::pause());
        self.cache.effects_paused
    }

    /// Since when Muster has been both listening and free to write to Kubernetes. During a pause of effects this moves
    /// on with the present, so no timeout that counts from it can pass.
    pub fn acting_since(&self) -> Option<Time> {
        let free_since = if self.cache.effects_paused { self.cache.latest } else { self.cache.effects_resume_time };
        self.cache.listening_since.max(free_since)
    }

    /// The store's incarnation. After it changes, the cluster may show effects of Muster's own that no record knows of.
    pub fn incarnation(&self) -> i64 {
        self.cache.incarnation
    }

    /// Refuses the commit if a record that it writes has had a beat after `since`, or could have had one unheard.
    pub fn rely_on_silence(&mut self, uid: &str, since: Time) {
        self.reads.silences.insert(uid.to_owned(), since);
    }

    fn peek<K: Kind>(&self, uid: &str) -> Option<K::Record> {
        K::Record::decode(&self.cache.get(K::NAME, uid)?.body[..]).ok()
    }

    /// The last readable states of the objects that have a link, gone ones included, oldest first.
    ///
    /// They are detail, and there can be thousands, so a change to them does not refuse the commit. It wakes the key.
    pub fn linked<T: ObjectState>(&mut self, link: &str) -> Vec<Observed<T>> {
        self.reads.topics.insert(Topic::link(T::KIND, link));
        let cache = self.cache;
        let found = cache.linked(T::KIND, link).filter_map(|id| self.observation(cache.get(T::KIND, id)?));
        let mut objects: Vec<Observed<T>> = found.filter(|object| object.create_time.is_some()).collect();
        objects.sort_by_key(|object| (object.create_time, object.first_version));
        objects
    }

    /// The record with this uid. An ended one is here only for as long as its subject is.
    pub fn record<K: Kind>(&mut self, uid: &str) -> Option<K::Record> {
        K::Record::decode(&self.read(K::NAME, uid)?.body[..]).ok()
    }

    /// The time through which every change to a kind in a namespace has been seen. This is the only clock that rules
    /// have, so Muster's own blindness cannot make a deadline pass.
    pub fn proven<T: ObjectState>(&mut self, namespace: &str) -> Option<Time> {
        T::GROUPS.iter().map(|group| self.proven_in::<T>(group, namespace)).min().flatten()
    }

    /// The same, for only one of the kind's API groups.
    pub fn proven_in<T: ObjectState>(&mut self, group: &str, namespace: &str) -> Option<Time> {
        self.proof(self.cache.feed_id(T::KIND, group, namespace))
    }

    /// The same, for one API group in all the namespaces that are watched.
    pub fn proven_everywhere<T: ObjectState>(&mut self, group: &str) -> Option<Time> {
        let feeds = self.cache.feeds.iter().filter(|(_, feed)| feed.kind == T::KIND && feed.group == group);
        feeds.map(|(id, _)| self.proof(id.clone())).min().unwrap_or_else(|| self.proven_in::<T>(group, ""))
    }

    /// Whether the cluster has a CRD of this kind that is watched in a namespace, or in any if that is empty. A change
    /// to this wakes nobody, so it can only say whether proof is worth waiting for.
    pub fn is_served<T: ObjectState>(&self, namespace: &str) -> bool {
        let covers = |watched: &str| namespace.is_empty() || watched.is_empty() || watched == namespace;
        self.cache
            .feeds
            .values()
            .any(|feed| feed.kind == T::KIND && covers(&feed.namespace) && !feed.version.is_empty())
    }

    fn proof(&mut self, feed_id: String) -> Option<Time> {
        let through = self.cache.feeds.get(&feed_id).and_then(|feed| feed.confirmed_through);
        self.reads.feeds.insert(feed_id);
        through
    }

    /// Why the key's effects last failed, if they did.
    pub fn effect_error(&self) -> Option<&'a EffectError> {
        match self.failure? {
            Failure::Effect(error) => Some(error),
            Failure::Commit(_) => None,
        }
    }

    /// The decision to store `update`, which `cause` brought about. It has no writes if nothing differs.
    pub fn decision<K: Kind, T: ObjectState, E>(
        &mut self,
        update: Option<Update<K::Record>>,
        cause: Option<&Observed<T>>,
    ) -> Decision<E> {
        let deadline = update.as_ref().and_then(|update| update.deadline);
        let (cause, error) =
            (cause.map(|cause| (cause.reference(), &**cause)), self.failure.map_or("", Failure::message));
        let writes = update.and_then(|update| self.write::<K>(update, cause, Some(error))).into_iter().collect();
        Decision { writes, deadline, ..Decision::default() }
    }

    /// The write that stores another record in the same decision. That record shows its own key's failures, not this one's.
    pub fn write_beside<K: Kind>(&mut self, update: Update<K::Record>) -> Option<Write> {
        self.write::<K>(update, None, None)
    }

    /// The write that stores `update`, with a transition if its phase or reason is new. `None` if nothing differs.
    fn write<K: Kind>(
        &mut self,
        update: Update<K::Record>,
        cause: Option<(ObjectReference, &Observation)>,
        error: Option<&str>,
    ) -> Option<Write> {
        let (object, cause) = cause.unzip();
        let stored = self.record::<K>(K::header(&update.record).uid);
        // While the store refuses what the rule wants, store only the reason.
        let mut record = if matches!(self.failure, Some(Failure::Commit(_))) { stored.clone()? } else { update.record };

        let (was, now) = (stored.as_ref().map(|stored| K::header(stored).phase), K::header(&record).phase);
        let moved = was != Some(now);
        if moved && stored.as_ref().is_some_and(K::is_final) {
            self.reads.violation =
                Some(format!("a rule tried to change the ending {} to {now}", was.unwrap_or_default()));
            return None;
        }
        let header = K::header_mut(&mut record);
        if moved {
            *header.observe_time = cause.and_then(|cause| cause.observe_time).max(*header.observe_time);
        }
        if let Some(error) = error {
            error.clone_into(header.reconcile_error);
        }
        if stored.as_ref() == Some(&record) {
            return None;
        }

        let transition = Transition {
            event_time: update.since,
            object,
            resource_version: cause.map(|cause| cause.resource_version.clone()).unwrap_or_default(),
            ..Transition::default()
        };
        let sequence = cause.map_or(0, |cause| cause.first_version);
        let write = to_write::<K>(stored.as_ref(), &record, sequence, transition);
        let cached = self.cache.get(K::NAME, K::header(&record).uid);
        let before = cached.map(|cached| StoredRecord { body: &cached.body, update_time: cached.update_time });
        Some(history::in_order(write, before, self.cache.latest))
    }

    fn read(&mut self, kind: &'static str, id: &str) -> Option<&'a Cached> {
        // A reference from the cluster may have any UID or none, and the store would refuse a guard on that.
        if !Key::can_hold(id) {
            return None;
        }
        let cached = self.cache.get(kind, id);
        self.reads.topics.insert(Topic::entry(kind, id));
        self.reads.revisions.insert((kind, id.to_owned()), cached.map_or(0, |cached| cached.revision));
        self.reads.found_any |= cached.is_some();
        cached
    }

    fn observation<T: ObjectState>(&mut self, cached: &Cached) -> Option<Observed<T>> {
        if cached.ended {
            self.reads.oldest_tombstone = self.reads.oldest_tombstone.into_iter().chain([cached.revision]).min();
        }
        Observed::decode(&cached.body)
    }
}
