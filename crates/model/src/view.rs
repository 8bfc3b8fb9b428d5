//! A rule's window on the cache. It notes what is read, so that no rule has to say what it depends on.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Guard, Key, Observation, Write},
    v1::{ObjectReference, Transition},
};
use prost::Message;

use crate::{Cache, Decision, EffectError, Kind, ObjectState, Observed, Seen, Topic, Update, cache::Cached, to_write};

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
}

impl Reads {
    /// What must not have moved for the rule's writes to stand.
    pub fn guards(&self) -> Vec<Guard> {
        let guard = |((kind, id), revision): (&(&str, String), &i64)| Guard {
            key: Some(Key::new(kind, id)),
            revision: *revision,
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

    /// The last readable state of the object with this UID, whatever has become of it since.
    pub fn last_readable<T: ObjectState>(&mut self, uid: &str) -> Option<Observed<T>> {
        let cached = self.read(T::KIND, uid)?;
        self.observation(cached).filter(|object| object.create_time.is_some())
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
        let id = self.cache.feed_id(T::KIND, namespace);
        let through = self.cache.feeds.get(&id).and_then(|feed| feed.confirmed_through);
        self.reads.feeds.insert(id);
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
        Decision { writes, deadline, effects: Vec::new() }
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

        let transition = Transition {
            event_time: update.since,
            object,
            resource_version: cause.map(|cause| cause.resource_version.clone()).unwrap_or_default(),
            ..Transition::default()
        };
        let sequence = cause.map_or(0, |cause| cause.first_version);
        (stored.as_ref() != Some(&record)).then(|| to_write::<K>(stored.as_ref(), &record, sequence, transition))
    }

    fn read(&mut self, kind: &'static str, id: &str) -> Option<&'a Cached> {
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
