//! The state of a key that is failing, conflicting, or waiting for its effects.

use std::time::Duration;

use muster_model::Failure;
use muster_store_client::Backoff;
use tokio::time::Instant;

/// The longest wait before a failed commit or effect is tried again.
pub(crate) const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Exists only for keys that are failing, conflicting, or have effects under way.
pub(crate) struct RetryState<E> {
    pub failure: Option<Failure>,
    pub backoff: Backoff,
    /// The number of conflicts in a row.
    pub conflicts: u32,
    /// When to try again.
    pub retry_at: Option<Instant>,
    /// The effects that were last started. The same effects are not started again before `retry_at`.
    pub attempted: Vec<E>,
    /// True while the key's effects are running.
    pub performing: bool,
}

impl<E> Default for RetryState<E> {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), LONGEST_BACKOFF);
        Self { failure: None, backoff, conflicts: 0, retry_at: None, attempted: Vec::new(), performing: false }
    }
}

impl<E> RetryState<E> {
    /// Whether the key's last commit failed, and has not been retried yet.
    pub(crate) fn commit_failed(&self) -> bool {
        matches!(self.failure, Some(Failure::Commit(_)))
    }
}
