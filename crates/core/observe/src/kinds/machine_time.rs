//! The times on Nodes, Machines and hosts, which come from clocks that may be wrong.
//!
//! A timeout that counted from a time in the future would never pass. So such a time is replaced by the time when the
//! watcher first saw the thing that it dates.

use std::time::Duration;

use muster_api::{Time, store::Cause};

use crate::object::Condition;

/// How far a clock may be ahead of the store's and still be believed.
const ALLOWED_SKEW: Duration = Duration::from_secs(60);

pub(super) fn is_future(time: Time, now: Time) -> bool {
    time > now + ALLOWED_SKEW
}

/// The time to store for `reported`. `stored` is what an earlier version of the object gave for the same thing.
pub(super) fn believable(reported: Time, stored: Option<Time>, now: Time) -> Time {
    let mut candidates = [Some(reported), stored].into_iter().flatten();
    candidates.find(|time| !is_future(*time, now)).unwrap_or(now)
}

/// A condition as a cause with a believable time. `stored` is its earlier cause, if it had the same status then.
pub(super) fn believable_cause(condition: &Condition, stored: Option<&Cause>, now: Time) -> Cause {
    let stored_time = stored.and_then(|stored| stored.time);
    let time = condition.last_transition_time.map(|reported| believable(reported, stored_time, now));
    Cause { time, ..condition.cause() }
}
