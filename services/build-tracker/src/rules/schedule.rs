//! Whether a CronJob keeps its times. A run counts as missed only once the proof of CronJobs is past its time.

use std::time::Duration;

use muster_api::{
    Time,
    store::CronJobState,
    v1::{Event, Schedule, lapses, schedule::Phase},
};
use muster_model::{Kind, Observed, Proof, Seen, Update, kinds::Schedules, track};
use muster_observe::Timetable;
use muster_text::sentence;

type CronJob = Observed<CronJobState>;

/// How late the controller may start a run.
const GRACE: Duration = Duration::from_secs(120);
/// The same, if the controller seems to use a time zone that Muster does not know.
const GRACE_IN_UNKNOWN_ZONE: Duration = Duration::from_secs(25 * 3600);
/// A frequent schedule may be meant to overlap. So runs count as never finishing only after this long.
const SHORTEST_HANG: Duration = Duration::from_secs(3600);

#[derive(strum::Display)]
enum Reason {
    OnTime,
    Overdue,
    NeverFinishes,
    ScheduleUnreadable,
    Suspended,
    CronJobDeleted,
}

/// Decides the record of a CronJob. `events` are the CronJob's own.
pub(crate) fn decide(
    schedule: Option<Schedule>,
    cron_job: &Seen<CronJobState>,
    events: &[Event],
    proof: Proof,
) -> Option<Update<Schedule>> {
    let follow = |schedule, cron_job: &CronJob| follow(schedule, cron_job, events, proof);
    track::<Schedules, _>(schedule, cron_job, follow, |schedule, reason, message| {
        idle(schedule, Phase::Lost, reason, message)
    })
}

/// A schedule of which no run is expected.
fn idle(schedule: Schedule, phase: Phase, reason: impl ToString, message: impl Into<String>) -> Schedule {
    let (reason, message) = (reason.to_string(), message.into());
    Schedule { phase: phase.into(), reason, message, next_run_time: None, trouble_time: None, ..schedule }
}

fn follow(schedule: Schedule, cron_job: &CronJob, events: &[Event], proof: Proof) -> Update<Schedule> {
    if Schedules::is_final(&schedule) {
        return Update::new(schedule, None);
    }
    let state = &cron_job.state;
    let schedule = Schedule {
        source: Some(cron_job.reference()),
        cron: state.schedule.clone(),
        time_zone: state.time_zone.clone(),
        concurrency_policy: state.concurrency_policy.clone(),
        last_run_time: state.last_run_time,
        last_success_time: state.last_success_time,
        active_count: state.active_count,
        lapses: state.lapses.clone(),
        ..schedule
    };
    if let since @ Some(_) = cron_job.deletion_began() {
        return Update::new(idle(schedule, Phase::Deleted, Reason::CronJobDeleted, "The CronJob was deleted."), since);
    }
    if state.suspended {
        let schedule = idle(schedule, Phase::Suspended, Reason::Suspended, "The CronJob is suspended.");
        return Update::new(schedule, state.change_time);
    }
    match Timetable::of(state) {
        Ok(timetable) => judge(schedule, cron_job, &timetable, events, proof),
        Err(problem) => {
            let message = format!("{problem}, so it cannot tell when a run is due.");
            Update::new(idle(schedule, Phase::Active, Reason::ScheduleUnreadable, message), None)
        }
    }
}

fn judge(
    mut schedule: Schedule,
    cron_job: &CronJob,
    timetable: &Timetable,
    events: &[Event],
    proof: Proof,
) -> Update<Schedule> {
    let (state, create_time) = (&cron_job.state, cron_job.create_time.unwrap_or_default());
    let grace = if timetable.is_zone_in_doubt(state) { GRACE_IN_UNKNOWN_ZONE } else { GRACE };
    let start = Timetable::start(state, create_time);
    let lapsed = timetable.lapsed_runs(state, create_time, |due| proof.reaches(due + grace));
    let judged_through = proof.time().filter(|_| !lapsed.is_empty()).map_or(start, |proven| proven - grace);
    schedule.next_run_time = timetable.after(judged_through).next();

    let missed: Vec<_> =
        lapsed.iter().filter(|run| run.kind() == lapses::Kind::Missed).filter_map(|run| run.due_time).collect();
    if !lapsed.is_empty() {
        Timetable::count(schedule.lapses.get_or_insert_default(), lapsed);
    }
    let hang = hang(state, timetable, grace);
    let (reason, message, trouble_time) = match (missed.first(), hang.filter(|(_, due)| proof.reaches(*due))) {
        (Some(first), _) => (Reason::Overdue, overdue(*first, missed.len(), events), Some(*first + grace)),
        (None, Some((since, due))) => (Reason::NeverFinishes, never_finishes(state, since), Some(due)),
        (None, None) => (Reason::OnTime, "No run is overdue.".to_owned(), None),
    };
    let next_judgement = schedule.next_run_time.map(|next| next + grace);
    let deadline = next_judgement.into_iter().chain(hang.map(|(_, due)| due).filter(|due| !proof.reaches(*due))).min();
    let record =
        Schedule { phase: Phase::Active.into(), reason: reason.to_string(), message, trouble_time, ..schedule };
    Update { record, since: trouble_time.or(Some(start)), deadline }
}

/// Since when some Job has always been running with no success, and when that becomes a problem: after two more runs
/// were due.
fn hang(cron_job: &CronJobState, timetable: &Timetable, grace: Duration) -> Option<(Time, Time)> {
    let since = cron_job.busy_since?.max(cron_job.last_success_time.unwrap_or_default());
    let second_run = timetable.after(since).nth(1)?;
    Some((since, (second_run + grace).max(since + SHORTEST_HANG)))
}

fn overdue(first: Time, count: usize, events: &[Event]) -> String {
    let what = match count {
        1 => format!("It missed its run at {first}"),
        _ => format!("It has missed every run since {first}"),
    };
    match events.iter().rfind(|event| event.last_time >= Some(first)) {
        Some(event) => sentence(what, &event.message),
        None => format!("{what}, and nothing says why. Check that the controller manager is running."),
    }
}

fn never_finishes(cron_job: &CronJobState, since: Time) -> String {
    match cron_job.concurrency_policy.as_str() {
        "Forbid" => format!("A Job has been running since {since}, so every later run is skipped."),
        "Replace" => format!("Since {since}, each Job has been replaced by the next before it finished."),
        _ => format!("Since {since}, some Job has always been running, and none has succeeded."),
    }
}
