//! The invariants, and how a broken one is reported.

use std::fmt;

/// One part of the promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// An ending other than LOST never changes.
    EndingsAreFinal,
    /// What an ending or a timeout says did happen, and at that time.
    EndingsAreTrue,
    /// A failure has the cause and the class of what was done to its pod, or says that it does not know.
    CausesAreTrue,
    /// Muster cancels, stops, deletes and runs again only what a caller or a policy asked it to.
    ActsOnlyWhenAsked,
    /// A record's transitions never go back in time, and none is in the future.
    HistoryInOrder,
    /// A record is LOST or missing only for a stored gap, and there is a gap only where Kubernetes lost history.
    LostOnlyWhenBlind,
    /// No pod or host has two live records.
    HeldOnce,
    /// A managed build runs in one Job, and so does the retry of a tracked build.
    RunsOnce,
    /// A failure is told at least once, and always under the same id.
    ToldAtLeastOnce,
    /// Muster writes only to what is its own, and only what it has committed to.
    WritesOnlyItsOwn,
    /// Only the holder of a lease commits under it.
    OneWriter,
    /// Once faults stop, the records match the cluster and writes cease.
    Converges,
    /// Tracked outcomes and times are those of the run with no faults.
    SameOutcome,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub invariant: Invariant,
    /// What was seen.
    pub detail: String,
}

impl Invariant {
    /// A violation of it.
    pub fn broken(self, detail: impl Into<String>) -> Violation {
        Violation { invariant: self, detail: detail.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.invariant, self.detail)
    }
}
