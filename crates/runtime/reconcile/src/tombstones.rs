//! How long tombstones are needed. A tombstone is the last observation of a deleted object.
//!
//! Feeds run independently. One that is behind may yet bring something that only a deleted object explains, such as a
//! pod of a deleted Deployment. So a tombstone is kept until the proofs of all the domain's feeds have passed its time,
//! and the changes that those feeds brought have been decided.

use std::{collections::BTreeMap, time::Duration};

use muster_api::Time;

/// How far a feed may lag behind the fastest one and still be waited for. Kubernetes keeps much less history than this,
/// and a forbidden feed must not keep every tombstone for ever.
const MAX_FEED_LAG: Duration = Duration::from_secs(3600);

/// The tombstones that a feed may still need.
#[derive(Default)]
pub(crate) struct Tombstones {
    /// When each was committed, by revision.
    needed: BTreeMap<i64, Time>,
    /// The next release, which waits until its revision has been decided.
    pending: Option<Release>,
}

/// As of `revision`, no feed can bring a use for the tombstones committed up to `safe_through`.
struct Release {
    revision: i64,
    safe_through: Time,
}

impl Tombstones {
    pub(crate) fn add(&mut self, revision: i64, time: Time) {
        self.needed.insert(revision, time);
    }

    /// The revision of the oldest tombstone that is still needed.
    pub(crate) fn oldest(&self) -> Option<i64> {
        self.needed.keys().next().copied()
    }

    /// Forgets the tombstones that are no longer needed. `proofs` returns each feed's proof as of `revision`.
    pub(crate) fn release(&mut self, proofs: impl FnOnce() -> Vec<Option<Time>>, revision: i64, decided_through: i64) {
        if self.needed.is_empty() {
            return;
        }
        // Keep a release that is waiting. Replacing it each time would starve it while the loop is busy.
        if self.pending.is_none() || decided_through >= revision {
            self.pending = safe_through(&proofs()).map(|safe_through| Release { revision, safe_through });
        }
        if let Some(release) = self.pending.take_if(|release| release.revision <= decided_through) {
            while let Some(oldest) = self.needed.first_entry().filter(|oldest| *oldest.get() <= release.safe_through) {
                oldest.remove();
            }
        }
    }
}

/// The slowest feed's proof, but no earlier than [`MAX_FEED_LAG`] before the fastest feed's.
fn safe_through(proofs: &[Option<Time>]) -> Option<Time> {
    let slowest = *proofs.iter().min()?;
    let fastest = (*proofs.iter().max()?)?;
    slowest.max(Some(fastest - MAX_FEED_LAG))
}
