//! Waiting longer after each failure.

use std::time::Duration;

/// Delays that double up to a limit, with jitter so that those who failed together do not retry together.
///
/// The jitter comes from a generator that the simulation can seed.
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

    /// For reaching another process. It stays short, because recovery waits for it.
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
