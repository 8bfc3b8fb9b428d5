//! CronJobs. A CronJob's status has only its latest run, so the runs that it passes over are counted here.

use muster_api::{
    Time,
    store::CronJobState,
    v1::lapses::{Kind, Run},
};
use muster_text::clip;
use serde::Deserialize;

use crate::{
    object::{Ignored, NAME_BYTES},
    source::{Api, Context, Source},
    timetable::Timetable,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    schedule: String,
    time_zone: String,
    concurrency_policy: Option<String>,
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    active: Vec<Ignored>,
    last_schedule_time: Option<Time>,
    last_successful_time: Option<Time>,
}

pub(crate) struct CronJobs;

impl Source for CronJobs {
    type State = CronJobState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("batch/v1");
    const PLURAL: &'static str = "cronjobs";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, earlier: CronJobState, context: &Context) -> CronJobState {
        let (is_busy, was_busy) = (!status.active.is_empty(), earlier.active_count > 0);
        let has_new_run = status.last_schedule_time > earlier.last_run_time;
        // During a gap, the Job that was running may have ended before the new one began.
        let still_busy_since = earlier.busy_since.filter(|_| !(context.after_gap && has_new_run));
        let mut state = CronJobState {
            schedule: clip(spec.schedule, 4 * NAME_BYTES),
            time_zone: clip(spec.time_zone, NAME_BYTES),
            concurrency_policy: clip(spec.concurrency_policy.unwrap_or_else(|| "Allow".to_owned()), NAME_BYTES),
            suspended: spec.suspend,
            last_run_time: status.last_schedule_time,
            last_success_time: status.last_successful_time,
            active_count: status.active.len().try_into().unwrap_or(i32::MAX),
            busy_since: still_busy_since.or(status.last_schedule_time).filter(|_| is_busy),
            busy_until: if was_busy && !is_busy { Some(context.now) } else { earlier.busy_until },
            change_time: earlier.change_time,
            lapses: earlier.lapses.clone(),
        };
        if earlier.schedule.is_empty() {
            return state;
        }
        // Under Forbid, a new run proves that the one before has ended.
        if has_new_run && state.concurrency_policy == "Forbid" {
            state.busy_since = state.last_run_time.filter(|_| is_busy);
        }
        if (&state.schedule, &state.time_zone, state.suspended)
            != (&earlier.schedule, &earlier.time_zone, earlier.suspended)
        {
            state.change_time = Some(context.now);
        } else if has_new_run && !context.after_gap {
            let runs = passed_over(&earlier, &state, context.create_time);
            if !runs.is_empty() {
                Timetable::count(state.lapses.get_or_insert_default(), runs);
            }
        }
        state
    }
}

/// The runs that did not go as planned between two versions, of which the second has a new run.
fn passed_over(before: &CronJobState, after: &CronJobState, create_time: Time) -> Vec<Run> {
    let has_succeeded = after.last_success_time > before.last_success_time;
    let was_replaced = after.concurrency_policy == "Replace" && before.active_count > 0 && !has_succeeded;
    let replaced = was_replaced.then(|| Run { kind: Kind::Replaced.into(), due_time: before.last_run_time });
    let timetable = Timetable::of(before).ok().filter(|timetable| !timetable.is_zone_in_doubt(after));
    let lapsed = timetable.map(|it| it.lapsed_runs(before, create_time, |due| Some(due) < after.last_run_time));
    replaced.into_iter().chain(lapsed.unwrap_or_default()).collect()
}
