//! The store's clock, as seen from another process.

use std::sync::Arc;

use muster_api::Time;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The time in the store's last reply, plus the time since that reply arrived.
///
/// This clock is slightly behind the store's, because the reply took time to arrive. That is the safe side for a feed's
/// proof, which must never claim a time that has not been seen.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<(Time, Instant)>>);

impl Clock {
    /// A clock that reads `now` at this moment.
    pub fn new(now: Time) -> Self {
        Self(Arc::new(Mutex::new((now, Instant::now()))))
    }

    /// The current time.
    pub fn now(&self) -> Time {
        let (time, at) = *self.0.lock();
        time + at.elapsed()
    }

    pub(crate) fn set(&self, now: Time) {
        *self.0.lock() = (now, Instant::now());
    }
}
