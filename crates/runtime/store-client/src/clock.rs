//! The store's clock, as seen from another process.

use std::sync::{Arc, Mutex, PoisonError};

use muster_api::Time;
use tokio::time::Instant;

/// The time that the store last gave, plus what has passed since. The reply took time to arrive, so this errs
/// early, which is the safe side for a claim to have seen everything up to a time.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<(Time, Instant)>>);

impl Clock {
    /// A clock that reads `now` at this moment.
    pub fn new(now: Time) -> Self {
        Self(Arc::new(Mutex::new((now, Instant::now()))))
    }

    /// The time.
    pub fn now(&self) -> Time {
        let (time, at) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        time + at.elapsed()
    }

    pub(crate) fn set(&self, now: Time) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (now, Instant::now());
    }
}
