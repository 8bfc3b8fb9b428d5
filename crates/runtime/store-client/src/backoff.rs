//! Exponential backoff.

use std::time::Duration;

/// Delays that double up to a limit. Jitter keeps clients that failed together from retrying together.
///
/// The jitter comes from `fastrand`'s generator for the thread, which the simulation seeds.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// Delays from `first` to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    /// Delays for reconnecting to another process. They stay short, because they add to the length of an outage.
    pub const fn reconnecting() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// The next delay.
    pub fn delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.longest);
        delay.mul_f64(1.0 - 0.2 * fastrand::f64())
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }
}
