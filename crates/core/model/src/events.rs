//! Kubernetes Events, as observations and records keep them.
//!
//! The watcher stores one observation for each object that Events are about, for about an hour. A rule reads those with
//! [`View::linked_events`](crate::View::linked_events), and copies them into its record with
//! [`View::keep_events`](crate::View::keep_events). The copy lasts as long as the record.

use std::collections::BTreeMap;

use muster_api::{
    store::{EventState, JobState},
    v1::Event,
};

use crate::{ObjectState, Observed, uid::derive};

/// The most Events in a record.
pub(crate) const KEPT_IN_RECORD: usize = 50;
/// The most messages with the same object, container and reason. So a failing probe cannot push out other Events.
const KEPT_FOR_REASON: usize = 3;
/// Five minutes, in microseconds.
const REPEAT_INTERVAL: i64 = 300_000_000;

/// The id of the observation of an object's Events. `object` is the object's UID, or its kind and name if it has none.
///
/// The id includes the Events' namespace, so that nobody can add to the Events of an object in another namespace.
pub fn observation_id(namespace: &str, object: &str) -> String {
    derive(&["events", namespace, object])
}

/// The link that finds the Events about the object with a UID.
pub fn uid_link(namespace: &str, uid: &str) -> String {
    format!("{namespace}/{uid}")
}

/// The link that finds the Events about every object that has had a name. Use it only where no UID is known.
pub fn name_link(namespace: &str, kind: &str, name: &str) -> String {
    format!("{namespace}:{kind}:{name}")
}

/// The link that finds the Events about a Job in any namespace, for a Job of which only the UID is known.
pub fn job_link(uid: &str) -> String {
    uid_link("*", uid)
}

/// The links of an observation.
pub(crate) fn links(events: &Observed<EventState>) -> impl Iterator<Item = String> {
    let EventState { object_uid, object_kind, .. } = &events.state;
    let of_job = (object_kind == JobState::KIND).then(|| job_link(object_uid));
    [uid_link(&events.namespace, object_uid), name_link(&events.namespace, object_kind, &events.name)]
        .into_iter()
        .chain(of_job)
}

/// Folds repeats, and keeps the latest `limit` Events, oldest first. Neither order nor repetition changes the result.
pub fn merge(events: impl IntoIterator<Item = Event>, limit: usize) -> Vec<Event> {
    let mut by_reason = BTreeMap::<_, BTreeMap<String, Event>>::new();
    for event in events {
        let object = event.object.clone().unwrap_or_default();
        let reason = (object.kind, object.name, object.uid, event.container.clone(), event.reason.clone());
        let messages = by_reason.entry(reason).or_default();
        let known = messages.entry(event.message.clone()).or_insert_with(|| event.clone());
        known.count = known.count.max(event.count);
        known.first_time = known.first_time.min(event.first_time);
        known.last_time = known.last_time.max(event.last_time);
    }
    let latest = |mut events: Vec<Event>, limit: usize| {
        events.sort_by_key(|event| event.last_time);
        events.split_off(events.len().saturating_sub(limit))
    };
    let of_reasons = by_reason.into_values().flat_map(|all| latest(all.into_values().collect(), KEPT_FOR_REASON));
    latest(of_reasons.collect(), limit)
}

/// What the timeline gains when a record's Events change from `before` to `after`.
///
/// A reason gets an entry when it first happens, and then at most one in each [`REPEAT_INTERVAL`].
pub(crate) fn for_timeline(before: &[Event], after: &[Event]) -> Vec<Event> {
    let interval = |event: &Event| event.last_time.map(|time| time.micros().div_euclid(REPEAT_INTERVAL));
    let is_same_reason = |one: &Event, other: &Event| {
        (&one.object, &one.container, &one.reason) == (&other.object, &other.container, &other.reason)
    };
    // These only repeat the verdict of a Job, which has a transition of its own.
    let is_verdict = |event: &Event| {
        let is_of_job = event.object.as_ref().is_some_and(|object| object.kind == JobState::KIND);
        is_of_job && matches!(event.reason.as_str(), "BackoffLimitExceeded" | "DeadlineExceeded")
    };
    let mut added: Vec<Event> = Vec::new();
    for event in after.iter().filter(|event| !is_routine(event) && !is_verdict(event) && !before.contains(event)) {
        let is_new = before.iter().all(|known| !is_same_reason(known, event));
        let first = is_new.then(|| Event { last_time: event.first_time, count: 1, ..event.clone() });
        for candidate in first.into_iter().chain([event.clone()]) {
            let covers = |known: &Event| is_same_reason(known, &candidate) && interval(known) >= interval(&candidate);
            if !before.iter().chain(&added).any(covers) {
                added.push(candidate);
            }
        }
    }
    added
}

/// Whether every Job has such an Event. It is stored with the next change of a record, and causes no write by itself.
pub(crate) fn is_routine(event: &Event) -> bool {
    matches!(event.reason.as_str(), "SuccessfulCreate" | "Completed")
}

#[cfg(test)]
mod tests {
    use muster_api::Time;

    use super::*;

    fn event(reason: &str, message: &str, second: i64, count: i32) -> Event {
        let time = Some(Time::from_micros(second * 1_000_000));
        let (reason, message) = (reason.to_owned(), message.to_owned());
        Event { reason, message, count, first_time: time, last_time: time, ..Event::default() }
    }

    #[test]
    fn repeats_fold_in_any_order() {
        let (first, again) = (event("BackOff", "a", 1, 1), event("BackOff", "a", 9, 4));
        let expected = [Event { first_time: first.first_time, ..again.clone() }];
        assert_eq!(merge([first.clone(), again.clone(), again.clone()], 9), expected);
        assert_eq!(merge([again, first], 9), expected);
    }

    #[test]
    fn the_timeline_gets_a_reasons_first_time_and_one_repeat_in_five_minutes() {
        let seconds = |events: Vec<Event>| -> Vec<_> {
            events.iter().map(|event| event.last_time.unwrap().micros() / 1_000_000).collect()
        };
        let until = |second| merge([event("BackOff", "a", 10, 1), event("BackOff", "a", second, 9)], 9);
        assert_eq!(seconds(for_timeline(&[], &until(20))), [10]);
        assert_eq!(seconds(for_timeline(&[], &until(700))), [10, 700]);
        assert_eq!(seconds(for_timeline(&until(20), &until(299))), [0; 0]);
        assert_eq!(seconds(for_timeline(&until(299), &until(300))), [300]);
        assert_eq!(for_timeline(&[], &[event("Completed", "", 1, 1)]), []);
    }

    #[test]
    fn a_flood_of_one_reason_pushes_out_no_other() {
        let probes = (2..100).map(|second| event("Unhealthy", &format!("took {second} ms"), second, 1));
        let kept = merge(probes.chain([event("FailedMount", "no Secret", 1, 1)]), 4);
        let messages: Vec<_> = kept.iter().map(|event| event.message.as_str()).collect();
        assert_eq!(messages, ["no Secret", "took 97 ms", "took 98 ms", "took 99 ms"]);
    }
}
