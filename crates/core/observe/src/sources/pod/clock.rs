//! Correcting the times in a pod's status that a wrong clock has written.
//!
//! A pod's times come from its Node. A time far in the future would sort after every later time, and a timeout
//! that counts from it would never pass. Such a time is replaced with the time when the watcher first saw it.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    store::{PodState, pod_state::TimeCorrection},
};

use super::json::{ContainerStatus, Status};
use crate::source::Context;

/// How far ahead of the store's clock a time may be and still be believed.
const TOLERANCE: Duration = Duration::from_secs(30 * 60);
/// If the store's clock is further than this behind the API server's, the store is wrong, and nothing is corrected.
const STORE_TOLERANCE: Duration = Duration::from_secs(60);
const CORRECTIONS_KEPT: usize = 512;

/// Replaces the wrong times in `status`. Returns the corrections, which are applied again to the next version.
pub(super) fn correct(status: &mut Status, earlier: &PodState, context: &Context) -> Vec<TimeCorrection> {
    if context.create_time > context.now + STORE_TOLERANCE {
        return Vec::new();
    }
    let remembered = earlier.time_corrections.iter().filter_map(|known| known.reported_time.zip(known.corrected_time));
    let mut known: BTreeMap<Time, Time> = remembered.collect();
    for container in status.init_container_statuses.iter().chain(&status.container_statuses) {
        for time in backdated_times(container, earlier, context.now) {
            known.entry(time).or_insert(context.now);
        }
    }

    let mut used = BTreeMap::new();
    for time in times_of(status) {
        let is_ahead = *time > context.now + TOLERANCE;
        if let Some(corrected) = known.get(time).copied().or(is_ahead.then_some(context.now)) {
            used.insert(*time, corrected);
            *time = corrected;
        }
    }
    let correction =
        |(reported, corrected)| TimeCorrection { reported_time: Some(reported), corrected_time: Some(corrected) };
    used.into_iter().take(CORRECTIONS_KEPT).map(correction).collect()
}

/// The times of a new restart, if they are before the previous restart. That happens when a Node's clock is set back.
fn backdated_times(container: &ContainerStatus, earlier: &PodState, now: Time) -> Vec<Time> {
    let known = earlier.containers.iter().find(|known| known.name == container.name);
    let (Some(known), Some(run)) = (known, &container.last_state.terminated) else { return Vec::new() };
    let run = run.termination();
    let is_new = known.restarts.iter().all(|known| known.end_time != run.end_time);
    // If the previous restart ends in the future, then the previous time is wrong and the new time is right.
    let last_end = known.restarts.last().and_then(|last| last.end_time).filter(|end| *end <= now);
    let is_backdated = is_new && run.end_time.is_some() && run.end_time < last_end;
    [run.start_time, run.end_time].into_iter().flatten().filter(|_| is_backdated).collect()
}

fn times_of(status: &mut Status) -> impl Iterator<Item = &mut Time> {
    let containers = status.init_container_statuses.iter_mut().chain(&mut status.container_statuses);
    let states = containers.flat_map(|container| [&mut container.state, &mut container.last_state]);
    let runs = states.flat_map(|state| [&mut state.running, &mut state.terminated]).flatten();
    let of_runs = runs.flat_map(|run| [&mut run.started_at, &mut run.finished_at]);
    let of_conditions = status.conditions.iter_mut().map(|condition| &mut condition.last_transition_time);
    of_runs.chain(of_conditions).chain([&mut status.start_time]).flatten()
}
