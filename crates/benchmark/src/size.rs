//! Shrinking a run, for a quick look.

use std::time::Duration;

/// How far the run is shrunk.
#[derive(Clone, Copy)]
pub struct Size(pub u32);

impl Size {
    pub fn of(self, count: usize) -> usize {
        count.div_ceil(self.0 as usize)
    }

    pub fn seconds(self, seconds: u64) -> Duration {
        (Duration::from_secs(seconds) / self.0).max(Duration::from_secs(1))
    }
}
