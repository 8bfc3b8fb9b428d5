//! Reading the next batch's entries on another connection, while the current batch is being written.
//!
//! The prefetch takes no lock, and skips the entries that the current batch writes. Every change to an entry takes a
//! revision, so the prefetched entries are still valid if the current batch made the only revisions since.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
};

use muster_api::store::{Entry, Key, Position};

use super::state::{self, SharedTransactions};
use crate::{clusters, database::Result, pool::Pool};

/// Entries as they were at `head` or later.
pub(super) struct Prefetched {
    head: Position,
    /// `None` for an entry that did not exist.
    entries: HashMap<Key, Option<Entry>>,
}

impl Prefetched {
    /// Reads the entries that `next` needs, except those that `current` writes.
    pub(super) async fn read(
        pool: Pool,
        cluster: String,
        current: SharedTransactions,
        next: SharedTransactions,
    ) -> Result<Self> {
        let being_written: BTreeSet<_> = state::written(&current).collect();
        let mut wanted = state::wanted(&next);
        wanted.retain(|key, _| !being_written.contains(key));
        let mut connection = pool.acquire().await?;
        let head = clusters::head(&mut *connection, &cluster).await?;
        let mut found = state::entries(&mut connection, &cluster, &wanted).await?;
        Ok(Self { head, entries: wanted.into_keys().map(|key| (key.clone(), found.remove(key))).collect() })
    }

    /// The prefetched entries, or none if another writer may have changed them. `before` holds the head of the change
    /// log before and after the previous batch. `locked` is the head now that the lock is held.
    pub(super) fn still_valid(
        self,
        before: &RangeInclusive<Position>,
        locked: Position,
    ) -> HashMap<Key, Option<Entry>> {
        let is_covered = self.head.incarnation == locked.incarnation && self.head.revision >= before.start().revision;
        if is_covered && *before.end() == locked { self.entries } else { HashMap::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetched_entries_are_dropped_if_anyone_else_may_have_written_since() {
        let at = |(incarnation, revision)| Position { incarnation, revision };
        for (read, locked, holds) in [
            ((7, 10), (7, 20), true),
            ((7, 20), (7, 20), true),
            ((7, 9), (7, 20), false),
            ((7, 10), (7, 21), false),
            ((7, 10), (8, 20), false),
            ((6, 10), (7, 20), false),
        ] {
            let prefetched = Prefetched { head: at(read), entries: [(Key::new("thing", "a"), None)].into() };
            let kept = prefetched.still_valid(&(at((7, 10))..=at((7, 20))), at(locked));
            assert_eq!(!kept.is_empty(), holds, "{read:?} {locked:?}");
        }
    }
}
