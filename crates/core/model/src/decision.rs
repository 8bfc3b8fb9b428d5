//! What a rule returns.

use muster_api::{
    Time,
    store::{Entry, Key, Write},
};

use crate::{ObjectState, ObjectUid};

/// What a rule wants done.
#[derive(Debug)]
pub struct Decision<E> {
    /// Committed together, unless something that the rule guarded has changed.
    pub writes: Vec<Write>,
    /// Performed in order, once the writes are committed.
    pub effects: Vec<E>,
    /// Run the rule again when every proof that it asked for reaches this time.
    pub deadline: Option<Time>,
    /// Stops the store from pruning the tombstones that the rule read, and all newer ones, until the next decision.
    /// Without this, a tombstone is kept only until every feed has passed its time.
    pub keeps_tombstones: bool,
}

impl<E> Default for Decision<E> {
    fn default() -> Self {
        Self { writes: Vec::new(), effects: Vec::new(), deadline: None, keeps_tombstones: false }
    }
}

impl<E> Decision<E> {
    /// Adds what another rule of the same key wants.
    pub fn join(&mut self, other: Self) {
        self.writes.extend(other.writes);
        self.effects.extend(other.effects);
        self.keeps_tombstones |= other.keeps_tombstones;
        self.wake_at(other.deadline);
    }

    /// Brings the deadline forward to `deadline`, if that is sooner.
    pub fn wake_at(&mut self, deadline: Option<Time>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }
}

/// The write that stores a note: one fact about an object, which only rules read. It is pruned with the observation.
pub fn note<T: ObjectState>(kind: &str, uid: &ObjectUid) -> Write {
    let key = Key::new(kind, uid);
    let subject = Key::new(T::KIND, uid);
    Write::put(Entry { key: Some(key), subject: Some(subject), ended: true, ..Entry::default() })
}
