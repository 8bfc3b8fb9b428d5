//! How long the last states of deleted objects are needed.
//!
//! Feeds race. A feed that is behind may yet bring something that only a deleted object explains, such as the pod of a
//! Deployment that has gone. So each last state is kept until all the domain's feeds have passed its time, and what
//! they brought has been decided.

use std::{collections::BTreeMap, time::Duration};

use muster_api::Time;

/// How far a feed may be behind the foremost and still be waited for. Kubernetes keeps far less history than this, and
/// a feed that is forbidden must not keep every last state for ever.
const LAG: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Graves {
    /// The times of the commits that stored last states, by revision.
    fresh: BTreeMap<i64, Time>,
    /// A revision, and the time that the feeds had passed as of it.
    passed: Option<(i64, Time)>,
}

impl Graves {
    pub(crate) fn add(&mut self, revision: i64, time: Time) {
        self.fresh.insert(revision, time);
    }

    /// The revision of the oldest last state that is still needed.
    pub(crate) fn oldest(&self) -> Option<i64> {
        self.fresh.keys().next().copied()
    }

    /// Lets go of what is no longer needed. `proofs` are how far each feed is confirmed as of `revision`.
    pub(crate) fn release(&mut self, proofs: impl FnOnce() -> Vec<Option<Time>>, revision: i64, decided_through: i64) {
        if self.fresh.is_empty() {
            return;
        }
        if self.passed.is_none() || decided_through >= revision {
            let proofs = proofs();
            let (hindmost, foremost) = (proofs.iter().min().copied().flatten(), proofs.iter().max().copied().flatten());
            self.passed = hindmost.max(foremost.map(|time| time - LAG)).map(|time| (revision, time));
        }
        if let Some((_, passed)) = self.passed.take_if(|(at, _)| *at <= decided_through) {
            while let Some(grave) = self.fresh.first_entry().filter(|grave| *grave.get() <= passed) {
                grave.remove();
            }
        }
    }
}
