//! A record's history is in order, and none of it is in the future.

use std::time::Duration;

use muster_api::{store::Key, v1::Transition};

use crate::violation::{Invariant, Violation};

/// How far a transition's own time may be ahead of the time when it was stored.
const MOST_AHEAD: Duration = Duration::from_secs(60);

/// The first fault in the transitions of one record, which are given oldest first.
pub fn check_history_order<'a>(
    record: &Key,
    transitions: impl IntoIterator<Item = &'a Transition>,
) -> Option<Violation> {
    let mut latest = None;
    for transition in transitions {
        let Transition { event_time, record_time, phase, reason, .. } = transition;
        let fault = match *event_time {
            Some(time) if Some(time) < latest => Some(format!("at {time}, after a transition at {latest:?}")),
            Some(time) if Some(time - MOST_AHEAD) > *record_time => Some(format!("at {time}, which was in the future")),
            _ => None,
        };
        if let Some(fault) = fault {
            return Some(Invariant::HistoryInOrder.broken(format!("{record} became {phase} for {reason} {fault}")));
        }
        // One with no time of its own is shown at the time when it was stored.
        latest = latest.max(event_time.or(*record_time));
    }
    None
}

#[cfg(test)]
mod tests {
    use muster_api::Time;

    use super::*;

    #[test]
    fn history_may_neither_run_backwards_nor_ahead_of_the_store() {
        let at = |second: i64| Time::from_micros(second * 1_000_000);
        for (steps, is_in_order) in [
            ([(Some(10), 50), (Some(10), 60)], true),
            ([(Some(10), 50), (Some(9), 60)], false),
            ([(None, 50), (Some(55), 60)], true),
            ([(None, 50), (Some(10), 60)], false),
            ([(Some(10), 50), (Some(900), 60)], false),
        ] {
            let transitions = steps.map(|(happened, stored)| Transition {
                event_time: happened.map(at),
                record_time: Some(at(stored)),
                ..Transition::default()
            });
            assert_eq!(check_history_order(&Key::new("worker", "a"), &transitions).is_none(), is_in_order, "{steps:?}");
        }
    }
}
