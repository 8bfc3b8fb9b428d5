//! Reading the entries of the next batch on another connection, while this one is written.
//!
//! Every change to an entry takes a revision. So what was read with no lock still holds under the lock if the only
//! revisions since are those of the batch before, whose own entries are left out.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
    sync::Arc,
};

use muster_api::store::{Entry, Key, Position};
use muster_store_rules::CheckedTransaction;

use super::facts::{self, Wanted};
use crate::{clusters, database::Result, pool::Pool};

/// Entries as they were at `head` or later.
pub(super) struct Ahead {
    head: Position,
    /// `None` for one that did not exist.
    entries: HashMap<Key, Option<Entry>>,
}

impl Ahead {
    /// Reads what `next` needs and `current` does not write.
    pub(super) async fn read(
        pool: Pool,
        cluster: String,
        [current, next]: [Arc<Vec<CheckedTransaction>>; 2],
    ) -> Result<Self> {
        let (moving, mut wanted): (BTreeSet<_>, Wanted<'_>) =
            (facts::written(&current).collect(), facts::wanted(&next));
        wanted.retain(|key, _| !moving.contains(key));
        let mut connection = pool.acquire().await?;
        let head = clusters::head(&mut *connection, &cluster).await?;
        let mut found = facts::entries(&mut connection, &cluster, &wanted).await?;
        Ok(Self { head, entries: wanted.into_keys().map(|key| (key.clone(), found.remove(key))).collect() })
    }

    /// Those that still hold at `locked`, given that the batch before moved the log from one end of `before` to the other.
    pub(super) fn still_true(self, before: &RangeInclusive<Position>, locked: Position) -> HashMap<Key, Option<Entry>> {
        let is_covered = self.head.incarnation == locked.incarnation && self.head.revision >= before.start().revision;
        if is_covered && *before.end() == locked { self.entries } else { HashMap::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_read_ahead_is_dropped_if_anyone_else_may_have_written_since() {
        let at = |(incarnation, revision)| Position { incarnation, revision };
        for (read, locked, holds) in [
            ((7, 10), (7, 20), true),
            ((7, 20), (7, 20), true),
            ((7, 9), (7, 20), false),
            ((7, 10), (7, 21), false),
            ((7, 10), (8, 20), false),
            ((6, 10), (7, 20), false),
        ] {
            let ahead = Ahead { head: at(read), entries: [(Key::new("thing", "a"), None)].into() };
            let kept = ahead.still_true(&(at((7, 10))..=at((7, 20))), at(locked));
            assert_eq!(!kept.is_empty(), holds, "{read:?} {locked:?}");
        }
    }
}
