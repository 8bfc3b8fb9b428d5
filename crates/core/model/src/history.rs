//! Keeping each record's history in order.
//!
//! The times of transitions come from many clocks: the API server's, each kubelet's and the store's. Every write of a
//! record passes through [`in_order`], which clamps the new transition's time between the previous transition and the
//! present. So no rule has to know a record's history, and one clock that is far ahead cannot delay later transitions.

use std::time::Duration;

use muster_api::{Time, store::Write, v1::Event};

use crate::trailer::Trailer;

/// How far ahead of the store's clock a time may be and still be taken as it is.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

/// A record as the store has it.
#[derive(Clone, Copy)]
pub struct StoredRecord<'a> {
    /// The body of its entry.
    pub body: &'a [u8],
    /// When that body was committed.
    pub update_time: Option<Time>,
}

/// New values for what is stored with a record. `None` keeps the stored value.
#[derive(Default)]
pub struct Attachments {
    /// The encoded private state.
    pub(crate) private: Option<Vec<u8>>,
    pub(crate) events: Option<Vec<Event>>,
}

/// Finishes the write of a record: places its transition after the history of `stored`, and appends the trailer.
///
/// `now` is the store's clock.
pub fn in_order(
    mut write: Write,
    stored: Option<StoredRecord<'_>>,
    attachments: Attachments,
    now: Option<Time>,
) -> Write {
    let old = stored.map(|stored| Trailer::of(stored.body)).unwrap_or_default();
    // A transition with no time of its own is shown at the time when it was stored.
    let untimed_transition = stored.and_then(|stored| stored.update_time).filter(|_| !old.covers_last_transition);
    let history_end = old.latest_time.max(untimed_transition);

    let mut trailer = Trailer {
        latest_time: history_end,
        covers_last_transition: true,
        private: attachments.private.unwrap_or(old.private),
        events: attachments.events.unwrap_or(old.events),
        ..Trailer::default()
    };
    if let Some(transition) = &mut write.transition {
        match transition.event_time {
            Some(reported) => {
                let is_in_future = now.is_some_and(|now| reported > now + CLOCK_TOLERANCE);
                let believed = if is_in_future { now } else { Some(reported) };
                transition.event_time = believed.max(history_end);
                trailer.latest_time = transition.event_time;
            }
            None => trailer.covers_last_transition = false,
        }
    }
    if let Some(entry) = &mut write.entry {
        trailer.append_to(entry);
    }
    write
}

#[cfg(test)]
mod tests {
    use muster_api::{
        store::Entry,
        v1::{Transition, Worker},
    };
    use prost::Message;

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
                let write =
                    in_order(Write { transition, ..Write::put(entry) }, before, Attachments::default(), at(now));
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
    fn record_with_no_trailer_continues_from_its_last_write() {
        let stored = StoredRecord { body: &Worker::default().encode_to_vec(), update_time: at(70) };
        let transition = Some(Transition { event_time: at(5), ..Transition::default() });
        let write = in_order(Write { transition, ..Write::default() }, Some(stored), Attachments::default(), at(100));
        assert_eq!(write.transition.unwrap().event_time, at(70));
    }

    #[test]
    fn private_state_is_hidden_from_the_record_and_kept_until_it_is_replaced() {
        let mut body = Vec::new();
        for (given, expected) in [(None, ""), (Some("a"), "a"), (None, "a"), (Some(""), "")] {
            let stored = StoredRecord { body: &body, update_time: None };
            let write = in_order(
                Write::put(Entry::default()),
                Some(stored),
                Attachments { private: given.map(Vec::from), events: None },
                None,
            );
            body = write.entry.unwrap().body.into();
            assert_eq!(Trailer::of(&body).private, expected.as_bytes());
            assert_eq!(Worker::decode(&body[..]).unwrap(), Worker::default());
        }
    }
}
