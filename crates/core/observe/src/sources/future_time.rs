//! Corrects future times on Nodes, Machines and hosts, which come from clocks that may be wrong.
//!
//! A timeout that counted from a time in the future would never pass. Such a time is replaced by the time when the
//! watcher first saw the change.

use std::time::Duration;

use muster_api::{Time, store::Cause};

use crate::object::Condition;

/// How far a clock may be ahead of the store's and still be believed.
const ALLOWED_SKEW: Duration = Duration::from_secs(60);

pub(super) fn is_future(time: Time, now: Time) -> bool {
    time > now + ALLOWED_SKEW
}

/// Returns `reported`, unless that is in the future. The fallbacks are `stored`, which is the time that was stored for
/// the same change before, and then `now`.
pub(super) fn plausible_time(reported: Time, stored: Option<Time>, now: Time) -> Time {
    let mut candidates = [Some(reported), stored].into_iter().flatten();
    candidates.find(|time| !is_future(*time, now)).unwrap_or(now)
}

/// Converts a condition, and corrects its time. `stored` is the result for the previous version, if the condition had
/// the same status there.
pub(super) fn plausible_cause(condition: &Condition, stored: Option<&Cause>, now: Time) -> Cause {
    let stored_time = stored.and_then(|stored| stored.time);
    let time = condition.last_transition_time.map(|reported| plausible_time(reported, stored_time, now));
    Cause { time, ..condition.cause() }
}
