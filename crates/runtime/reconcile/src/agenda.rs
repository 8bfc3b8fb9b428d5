//! Which keys are due to be decided, and what would make each other key due.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_api::Time;
use muster_model::Topic;
use slab::Slab;

/// Why a key is due: the oldest change that the key has not been decided for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trigger {
    pub revision: i64,
    pub traceparent: Arc<str>,
    /// When the change was committed, if it came after the snapshot.
    pub time: Option<Time>,
}

/// What makes a key due again: a change to something that it read, or a feed reaching its deadline.
#[derive(PartialEq)]
pub(crate) struct Interest {
    pub topics: Box<[Topic]>,
    /// A feed's id, and the time that its proof must reach.
    pub proof: Option<(String, Time)>,
}

pub(crate) struct Agenda<K> {
    due: BTreeMap<K, Trigger>,
    /// The due keys, oldest prompt first.
    order: BTreeSet<(i64, K)>,
    /// Each key appears several times in the indexes below, so they hold its slot here, which is smaller than the key.
    interests: Slab<(K, Interest)>,
    slots: BTreeMap<K, usize>,
    by_topic: BTreeSet<(Topic, usize)>,
    by_proof: BTreeSet<((String, Time), usize)>,
}

impl<K: Clone + Ord> Agenda<K> {
    pub(crate) fn new() -> Self {
        let (due, order, interests, slots, by_topic, by_proof) = Default::default();
        Self { due, order, interests, slots, by_topic, by_proof }
    }

    /// Makes a key due. A key that is already due keeps the older of its two triggers.
    pub(crate) fn wake(&mut self, key: K, trigger: &Trigger) {
        match self.due.get_mut(&key) {
            Some(earlier) if earlier.revision <= trigger.revision => {
                // A retry or a feed's progress has no trace. Keep the trace of the real change that came later.
                if earlier.traceparent.is_empty() {
                    earlier.traceparent.clone_from(&trigger.traceparent);
                }
                return;
            }
            Some(later) => drop(self.order.remove(&(later.revision, key.clone()))),
            None => {}
        }
        self.order.insert((trigger.revision, key.clone()));
        self.due.insert(key, trigger.clone());
    }

    pub(crate) fn wake_readers(&mut self, topic: Topic, trigger: &Trigger) {
        let readers = self.by_topic.range((topic, 0)..=(topic, usize::MAX));
        self.wake_all(readers.map(|(_, slot)| *slot).collect(), trigger);
    }

    /// Wakes the keys whose deadline is covered by a feed's new proof.
    pub(crate) fn wake_proven(&mut self, feed: &str, through: Time, trigger: &Trigger) {
        let waiting = self.by_proof.range(((feed.to_owned(), Time::from_micros(i64::MIN)), 0)..);
        let reached = waiting.take_while(|((found, deadline), _)| found == feed && *deadline <= through);
        self.wake_all(reached.map(|(_, slot)| *slot).collect(), trigger);
    }

    pub(crate) fn wake_all_awaiting_proof(&mut self, trigger: &Trigger) {
        self.wake_all(self.by_proof.iter().map(|(_, slot)| *slot).collect(), trigger);
    }

    fn wake_all(&mut self, slots: Vec<usize>, trigger: &Trigger) {
        for slot in slots {
            let (key, _) = &self.interests[slot];
            self.wake(key.clone(), trigger);
        }
    }

    /// The revision of the oldest change that has not been decided.
    pub(crate) fn oldest_due(&self) -> Option<i64> {
        self.order.first().map(|(revision, _)| *revision)
    }

    pub(crate) fn take_due(&mut self) -> Option<(K, Trigger)> {
        let (_, key) = self.order.pop_first()?;
        self.due.remove_entry(&key)
    }

    /// Replaces what a key waits for. With `None` the key is forgotten.
    pub(crate) fn set_interest(&mut self, key: &K, interest: Option<Interest>) {
        if self.slots.get(key).map(|slot| &self.interests[*slot].1) == interest.as_ref() {
            return;
        }
        if let Some(slot) = self.slots.remove(key) {
            let (_, old) = self.interests.remove(slot);
            for topic in old.topics {
                self.by_topic.remove(&(topic, slot));
            }
            if let Some(proof) = old.proof {
                self.by_proof.remove(&(proof, slot));
            }
        }
        if let Some(interest) = interest {
            let slot = self.interests.vacant_key();
            self.by_topic.extend(interest.topics.iter().map(|topic| (*topic, slot)));
            self.by_proof.extend(interest.proof.clone().map(|proof| (proof, slot)));
            self.slots.insert(key.clone(), self.interests.insert((key.clone(), interest)));
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.interests.len()
    }
}
