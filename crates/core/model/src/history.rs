//! Keeping each record's history in order.
//!
//! The times of transitions come from many clocks: the API server's, each kubelet's and the store's. Every write of a
//! record passes through [`in_order`], which holds the time of its transition between the transition before it and the
//! present. So no rule has to know a record's history, and a clock that is far ahead cannot hold back what follows.

use std::time::Duration;

use muster_api::{Time, store::Write};
use prost::Message;

/// How far ahead of the store's clock a time may be and still be taken as it is.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

/// How far a record's history has got. It is appended to the record's stored body, under field numbers that no record
/// uses. Decoding the record skips it, so the API never shows it.
#[derive(Message)]
struct HistoryMark {
    /// No transition has a later `event_time`.
    #[prost(message, optional, tag = "10000")]
    latest_time: Option<Time>,
    /// False if the last transition has no `event_time`, and in a body that has no mark.
    #[prost(bool, tag = "10001")]
    covers_last_transition: bool,
}

/// A record as the store has it.
#[derive(Clone, Copy)]
pub struct StoredRecord<'a> {
    /// The body of its entry.
    pub body: &'a [u8],
    /// When that was committed.
    pub update_time: Option<Time>,
}

impl StoredRecord<'_> {
    /// The earliest time that its next transition may have.
    fn history_end(self) -> Option<Time> {
        let mark = HistoryMark::decode(self.body).unwrap_or_default();
        // A transition with no time of its own is shown at the time when it was stored.
        if mark.covers_last_transition { mark.latest_time } else { mark.latest_time.max(self.update_time) }
    }
}

/// The write of a record, with its transition placed after the history of `stored`. `now` is the store's clock.
pub fn in_order(mut write: Write, stored: Option<StoredRecord<'_>>, now: Option<Time>) -> Write {
    let history_end = stored.and_then(StoredRecord::history_end);
    let mut mark = HistoryMark { latest_time: history_end, covers_last_transition: true };
    if let Some(transition) = &mut write.transition {
        match transition.event_time {
            Some(reported) => {
                let is_in_future = now.is_some_and(|now| reported > now + CLOCK_TOLERANCE);
                let believed = if is_in_future { now } else { Some(reported) };
                transition.event_time = believed.max(history_end);
                mark.latest_time = transition.event_time;
            }
            None => mark.covers_last_transition = false,
        }
    }
    if let Some(entry) = &mut write.entry {
        entry.body = [&entry.body[..], &mark.encode_to_vec()].concat().into();
    }
    write
}

#[cfg(test)]
mod tests {
    use muster_api::{
        store::Entry,
        v1::{Transition, Worker},
    };

    use super::*;

    fn at(second: i64) -> Option<Time> {
        Some(Time::from_micros(second * 1_000_000))
    }

    /// The times that are stored for transitions, each given as when it is written and the time that it claims.
    fn stored_times(steps: &[(i64, Option<i64>)]) -> Vec<Option<i64>> {
        let worker = Worker { name: "queue-1".into(), ..Worker::default() };
        let (mut stored, mut times) = (None::<Entry>, Vec::new());
        for &(now, claimed) in steps {
            let transition = Transition { event_time: claimed.and_then(at), ..Transition::default() };
            // A write with no transition comes between every two, and must lose nothing.
            for transition in [Some(transition), None] {
                let entry = Entry { body: worker.encode_to_vec().into(), ..Entry::default() };
                let before =
                    stored.as_ref().map(|entry| StoredRecord { body: &entry.body, update_time: entry.update_time });
                let write = in_order(Write { transition, ..Write::put(entry) }, before, at(now));
                times.extend(write.transition.map(|transition| transition.event_time));
                stored = write.entry.map(|entry| Entry { update_time: at(now), ..entry });
                assert_eq!(Worker::decode(&stored.as_ref().unwrap().body[..]).unwrap(), worker);
            }
        }
        times.into_iter().map(|time| Some(time?.micros() / 1_000_000)).collect()
    }

    #[test]
    fn times_that_are_in_order_are_kept_however_late_they_are_stored() {
        assert_eq!(stored_times(&[(900, Some(10)), (901, Some(20)), (902, Some(905))]), [10, 20, 905].map(Some));
    }

    #[test]
    fn transition_is_never_dated_before_the_one_before_it() {
        assert_eq!(stored_times(&[(100, Some(90)), (200, Some(5)), (300, Some(290))]), [90, 90, 290].map(Some));
        assert_eq!(stored_times(&[(100, Some(90)), (200, None), (300, Some(90))]), [Some(90), None, Some(200)]);
    }

    #[test]
    fn time_in_the_future_holds_back_no_later_transition() {
        assert_eq!(stored_times(&[(100, Some(90_000)), (200, Some(190))]), [100, 190].map(Some));
    }

    #[test]
    fn record_with_no_mark_continues_from_its_last_write() {
        let body = Worker::default().encode_to_vec();
        assert_eq!(StoredRecord { body: &body, update_time: at(70) }.history_end(), at(70));
    }
}
