//! Proof: how far Muster is sure to have seen everything.

use muster_api::Time;

/// The time through which some feeds have delivered every change.
///
/// Rules have no clock. A deadline has passed only when a proof reaches it, so Muster's own downtime never makes
/// anything time out. `a.min(b)` is the proof of both sets of feeds together. The default proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Proof(Option<Time>);

impl Proof {
    /// Proof through a time, or no proof if the time is `None`. Rules get theirs from [`View`](crate::View).
    pub fn through(time: impl Into<Option<Time>>) -> Self {
        Self(time.into())
    }

    /// Whether there is any proof at all. There is none until every feed has delivered a complete list.
    pub fn exists(self) -> bool {
        self.0.is_some()
    }

    /// Whether every change up to `time` has been seen.
    pub fn reaches(self, time: Time) -> bool {
        self.0 >= Some(time)
    }

    /// The proven time, for dating a change that no object dates. To test a deadline, use [`reaches`](Self::reaches).
    pub fn time(self) -> Option<Time> {
        self.0
    }
}
