//! What the test's own callers, workers and faults did, kept until the checker is told.

use std::sync::{Arc, Mutex};

use muster_api::Time;
use muster_invariants::Event;
use tokio::time::Instant;

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<(Time, Event)>>>);

impl Journal {
    /// Notes that something happens now.
    pub fn note(&self, event: Event) {
        self.0.lock().unwrap().push((jiff::Timestamp::now().into(), event));
    }

    /// Notes a fault that has just ended.
    pub fn note_fault(&self, began: Instant) {
        let lasted = began.elapsed();
        self.0.lock().unwrap().push((Time::from(jiff::Timestamp::now()) - lasted, Event::Fault(lasted)));
    }

    /// What has been noted since it was last asked.
    pub fn take(&self) -> Vec<(Time, Event)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
