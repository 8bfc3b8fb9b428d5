//! Which keys need deciding, and what the others are waiting for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_api::Time;
use muster_model::Topic;

/// Why a key is due: the oldest change that it has not dealt with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prompt {
    pub revision: i64,
    pub traceparent: Arc<str>,
    /// When the change was committed, if it came after the snapshot.
    pub time: Option<Time>,
}

/// What a key that has been decided is waiting for.
#[derive(Default)]
pub(crate) struct Interest {
    pub topics: Box<[Topic]>,
    /// A feed's id, and the time that it must be confirmed through.
    pub proof: Option<(String, Time)>,
}

/// Keys by something that they wait for. `None` sorts first, which gives a range its start.
type Waiting<T, K> = BTreeSet<(T, Option<K>)>;

pub(crate) struct Agenda<K> {
    due: BTreeMap<K, Prompt>,
    /// The due keys, oldest prompt first.
    order: BTreeSet<(i64, K)>,
    interests: BTreeMap<K, Interest>,
    by_topic: Waiting<Topic, K>,
    by_proof: Waiting<(String, Time), K>,
}

impl<K: Clone + Ord> Agenda<K> {
    pub(crate) fn new() -> Self {
        let (due, order, interests, by_topic, by_proof) = Default::default();
        Self { due, order, interests, by_topic, by_proof }
    }

    pub(crate) fn wake(&mut self, key: K, prompt: &Prompt) {
        match self.due.get_mut(&key) {
            Some(earlier) if earlier.revision <= prompt.revision => {
                // A retry or a feed's confirmation has no trace, and must not cost a real change its own.
                if earlier.traceparent.is_empty() {
                    earlier.traceparent.clone_from(&prompt.traceparent);
                }
                return;
            }
            Some(later) => drop(self.order.remove(&(later.revision, key.clone()))),
            None => {}
        }
        self.order.insert((prompt.revision, key.clone()));
        self.due.insert(key, prompt.clone());
    }

    pub(crate) fn wake_readers(&mut self, topic: Topic, prompt: &Prompt) {
        let readers = self.by_topic.range((topic, None)..).take_while(|(found, _)| *found == topic);
        self.wake_all(readers.filter_map(|(_, key)| key.clone()).collect(), prompt);
    }

    /// Wakes the keys whose deadline a feed has now reached.
    pub(crate) fn wake_proven(&mut self, feed: &str, through: Time, prompt: &Prompt) {
        let waiting = self.by_proof.range(((feed.to_owned(), Time::from_micros(i64::MIN)), None)..);
        let reached = waiting.take_while(|((found, deadline), _)| found == feed && *deadline <= through);
        self.wake_all(reached.filter_map(|(_, key)| key.clone()).collect(), prompt);
    }

    pub(crate) fn wake_all_awaiting_proof(&mut self, prompt: &Prompt) {
        self.wake_all(self.by_proof.iter().filter_map(|(_, key)| key.clone()).collect(), prompt);
    }

    fn wake_all(&mut self, keys: Vec<K>, prompt: &Prompt) {
        keys.into_iter().for_each(|key| self.wake(key, prompt));
    }

    /// The revision of the oldest change that has not been dealt with.
    pub(crate) fn oldest_due(&self) -> Option<i64> {
        self.order.first().map(|(revision, _)| *revision)
    }

    pub(crate) fn take_due(&mut self) -> Option<(K, Prompt)> {
        let (_, key) = self.order.pop_first()?;
        self.due.remove_entry(&key)
    }

    /// Replaces what a key waits for. With `None` the key is forgotten.
    pub(crate) fn set_interest(&mut self, key: &K, interest: Option<Interest>) {
        if let Some(old) = self.interests.remove(key) {
            for topic in old.topics {
                self.by_topic.remove(&(topic, Some(key.clone())));
            }
            if let Some(proof) = old.proof {
                self.by_proof.remove(&(proof, Some(key.clone())));
            }
        }
        if let Some(interest) = interest {
            self.by_topic.extend(interest.topics.iter().map(|topic| (*topic, Some(key.clone()))));
            self.by_proof.extend(interest.proof.clone().map(|proof| (proof, Some(key.clone()))));
            self.interests.insert(key.clone(), interest);
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.interests.len()
    }
}
