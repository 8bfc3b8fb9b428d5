//! The lifecycle of a rollout, which is the record of one revision of a pool's template.

use muster_api::{
    Time,
    store::{Cause, Observation, Revision, RolloutState, rollout_state::Hold},
    v1::{Obstacle, Rollout, Worker, WorkerPool, build::FailureClass, rollout::Phase, worker, worker_pool},
};
use muster_causes::{CauseRule, KubeReason, Symptoms};
use muster_model::{Kind, Proof, RecordUid, Update, derived_uid, kinds::Rollouts, workload::SETTLING_TIME};

use super::{health, reason::Reason as WorkerReason, rollout, settings::Limits};

/// After this many restarts, a new pod that is still not ready plainly cannot work. One restart may be bad luck.
const HOPELESS_RESTARTS: i32 = 2;
/// How many changes a summary names.
const CHANGES_NAMED: usize = 3;

#[derive(strum::Display)]
enum Reason {
    RollingOut,
    Paused,
    OnDelete,
    CrashLoop,
    ProgressDeadlineExceeded,
    Available,
    NewRevision,
    RolledBack,
    PoolDeleted,
    RolloutUnseen,
}

/// What a rollout's rules know besides its record and its revision.
pub(crate) struct RolloutSituation<'a> {
    pool: &'a WorkerPool,
    workload: &'a Observation,
    state: &'a RolloutState,
    /// The revision that came next, if one has.
    next: Option<&'a Revision>,
    /// Some of the workers that have the revision's template, and are not ready or never were.
    pub unready: Vec<Worker>,
    /// The latest failure to create one of the pool's pods, according to Events.
    pub creation_failure: Option<Cause>,
    /// The proof of the workload's feed.
    pub proof: Proof,
}

impl<'a> RolloutSituation<'a> {
    pub(crate) fn new(
        pool: &'a WorkerPool,
        workload: &'a Observation,
        state: &'a RolloutState,
        next: Option<&'a Revision>,
    ) -> Self {
        Self { pool, workload, state, next, unready: Vec::new(), creation_failure: None, proof: Proof::default() }
    }
}

/// A phase, why a rollout is in it, and since when.
struct Status {
    phase: Phase,
    reason: String,
    words: String,
    since: Option<Time>,
}

fn status(phase: Phase, reason: impl ToString, words: impl Into<String>, since: Option<Time>) -> Status {
    Status { phase, reason: reason.to_string(), words: words.into(), since }
}

pub(crate) fn uid(workload_uid: &str, revision: &Revision) -> RecordUid {
    RecordUid::new(&derived_uid::<Rollouts>(&[workload_uid, &revision.id]))
}

/// Decides the record of a revision.
pub(crate) fn decide(
    record: Option<Rollout>,
    revision: &Revision,
    situation: &RolloutSituation<'_>,
) -> Update<Rollout> {
    let (pool, record) = (situation.pool, record.unwrap_or_default());
    // The change cause is often added after the change.
    let mut rollout = Rollout { current: situation.next.is_none(), author: revision.author.clone(), ..record };
    if Rollouts::is_final(&rollout) {
        return Update::new(rollout, None);
    }
    rollout = Rollout {
        uid: uid(&situation.workload.uid, revision).to_string(),
        namespace: pool.namespace.clone(),
        name: pool.name.clone(),
        labels: pool.labels.clone(),
        pool: pool.name.clone(),
        pool_uid: pool.uid.clone(),
        workload: pool.workload.clone(),
        create_time: revision.start_time,
        revision: revision.number,
        rollback_to: revision.rollback_to,
        ..rollout
    };
    // The ReplicaSet that showed the changes may have gone.
    if !revision.changes.is_empty() {
        rollout.changes.clone_from(&revision.changes);
        rollout.omitted_change_count = revision.omitted_change_count;
    }
    rollout.summary = summary(&rollout);

    let (status, deadline) = match ending(revision, situation) {
        Some(ending) => (ending, None),
        None => {
            rollout.obstacle = obstacle(revision, situation);
            progress(&rollout, revision, situation)
        }
    };
    let observe_time = situation.workload.observe_time.max(situation.proof.time());
    Update { deadline, ..enter(rollout, status, observe_time) }
}

/// A rollout whose revision is in no observation any more.
pub(crate) fn forgotten(rollout: Rollout) -> Update<Rollout> {
    let rollout = Rollout { current: false, ..rollout };
    if Rollouts::is_ended(&rollout) { Update::new(rollout, None) } else { enter(rollout, unseen(), None) }
}

fn unseen() -> Status {
    status(Phase::Lost, Reason::RolloutUnseen, "Muster did not see how it ended.", None)
}

fn enter(
    mut rollout: Rollout,
    Status { phase, reason, words, since }: Status,
    observe_time: Option<Time>,
) -> Update<Rollout> {
    if rollout.phase() != phase {
        rollout.observe_time = observe_time.max(rollout.observe_time);
    }
    rollout.set_phase(phase);
    rollout.obstacle.take_if(|_| phase == Phase::Complete);
    rollout.end_time = since.filter(|_| Rollouts::is_ended(&rollout));
    let cause = rollout.obstacle.as_ref().map_or("", |obstacle| &obstacle.message);
    let sentences = [rollout.summary.as_str(), cause, &words].into_iter().filter(|sentence| !sentence.is_empty());
    let message = sentences.collect::<Vec<_>>().join(" ");
    Update::new(Rollout { reason, message, ..rollout }, since)
}

/// What a revision changed, in one sentence.
fn summary(rollout: &Rollout) -> String {
    let mut parts: Vec<_> =
        rollout.changes.iter().take(CHANGES_NAMED).map(|change| change.description.clone()).collect();
    match rollout.changes.len().saturating_sub(CHANGES_NAMED)
        + usize::try_from(rollout.omitted_change_count).unwrap_or(0)
    {
        0 => {}
        1 => parts.push("made 1 more change".to_owned()),
        more => parts.push(format!("made {more} more changes")),
    }
    if rollout.rollback_to > 0 {
        parts.insert(0, format!("rolled back to revision {}", rollout.rollback_to));
    }
    let what = match parts.split_last() {
        None if rollout.revision <= 1 => "is the first".to_owned(),
        None => "made changes that Muster did not see".to_owned(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    };
    format!("Revision {} {what}.", rollout.revision)
}

/// How a rollout has ended, if it has.
fn ending(
    revision: &Revision,
    RolloutSituation { pool, workload, next, proof, .. }: &RolloutSituation<'_>,
) -> Option<Status> {
    let is_over = next.is_some() || pool.phase() == worker_pool::Phase::Deleted;
    let has_settled = revision.available_since.is_some_and(|since| is_over || proof.reaches(since + SETTLING_TIME));
    if revision.complete || has_settled {
        return Some(status(
            Phase::Complete,
            Reason::Available,
            "All its pods became available.",
            revision.available_since,
        ));
    }
    Some(match (next, pool.phase()) {
        (Some(next), _) if next.after_gap => unseen(),
        (Some(next), _) if next.rollback_to > 0 => {
            let words = format!("It was rolled back to revision {}.", next.rollback_to);
            status(Phase::RolledBack, Reason::RolledBack, words, next.start_time)
        }
        (Some(next), _) => {
            let words = format!("Revision {} came before it was complete.", next.number);
            status(Phase::Superseded, Reason::NewRevision, words, next.start_time)
        }
        (None, worker_pool::Phase::Deleted) => status(
            Phase::Superseded,
            Reason::PoolDeleted,
            &pool.message,
            workload.delete_time.or(workload.observe_time),
        ),
        (None, worker_pool::Phase::Lost) => status(Phase::Lost, &pool.reason, &pool.message, None),
        (None, _) => return None,
    })
}

/// How an open rollout stands, and when that changes with no further event.
fn progress(rollout: &Rollout, revision: &Revision, situation: &RolloutSituation<'_>) -> (Status, Option<Time>) {
    let RolloutSituation { pool, state, unready, proof, .. } = situation;
    if let Some((reason, words)) = rollout::stopped_by_argo(state) {
        return (status(Phase::Stalled, reason, words, None), None);
    }
    if let Some(obstacle) = rollout.obstacle.as_ref().filter(|_| unready.iter().any(is_hopeless)) {
        return (status(Phase::Stalled, &obstacle.reason, "", None), None);
    }

    // A StatefulSet and a DaemonSet have no progress deadline, so the pool's start timeout stands in.
    let has_own_deadline =
        pool.workload.as_ref().is_some_and(|it| ["Deployment", "Rollout"].contains(&it.kind.as_str()));
    let obstacle_since = rollout.obstacle.as_ref().and_then(|obstacle| obstacle.start_time);
    let deadline =
        obstacle_since.filter(|_| !has_own_deadline).map(|since| since + Limits::of(Some(pool)).start_timeout);
    if state.deadline_exceeded.is_some() || deadline.is_some_and(|deadline| proof.reaches(deadline)) {
        return (
            status(Phase::Stalled, Reason::ProgressDeadlineExceeded, "It is past its progress deadline.", deadline),
            None,
        );
    }

    let counts = format!("{} of {} pods are updated.", state.updated_count, pool.replicas);
    let is_held = state.outdated_count > state.partition;
    let status = match state.hold() {
        Hold::Paused if revision.available_since.is_none() => {
            status(Phase::Paused, Reason::Paused, format!("It is paused. {counts}"), None)
        }
        Hold::OnDelete if is_held => status(
            Phase::Paused,
            Reason::OnDelete,
            format!("Pods are updated only when they are deleted. {counts}"),
            None,
        ),
        _ => status(
            Phase::Progressing,
            Reason::RollingOut,
            counts,
            revision.start_time.filter(|_| rollout.reason.is_empty()),
        ),
    };
    (status, deadline.into_iter().chain(revision.available_since.map(|since| since + SETTLING_TIME)).min())
}

/// Whether waiting cannot help a new worker: it keeps crashing, or its image does not exist.
fn is_hopeless(worker: &Worker) -> bool {
    let is_of_image = worker.reason == KubeReason::ImagePullBackOff
        || ["InvalidImageName", "ErrImageNeverPull"].contains(&worker.reason.as_str());
    let cause = CauseRule::find(&worker.reason, &Symptoms::of(&worker.message));
    let lacks_image = is_of_image && cause.is_some_and(|cause| cause.class == FailureClass::Configuration);
    lacks_image || is_crashing(worker)
}

fn is_crashing(worker: &Worker) -> bool {
    worker.restart_count >= HOPELESS_RESTARTS && worker.phase() != worker::Phase::Failed
}

/// What is most plainly wrong with the new pods, if anything is.
fn obstacle(revision: &Revision, situation: &RolloutSituation<'_>) -> Option<Obstacle> {
    let found = |reason: String, message: String, since: Option<Time>| Obstacle {
        reason,
        message,
        start_time: since.max(revision.start_time),
        last_time: None,
    };
    // A rollback reuses a template, whose pods of long ago may still be there.
    let is_of_this = |worker: &&Worker| !health::has_failed_to_start(worker) || worker.end_time >= revision.start_time;
    let has_trouble = |worker: &&Worker| {
        worker.reason != WorkerReason::Starting
            || worker.stalled
            || worker.restart_count > 0
            || worker.message.contains(" probe")
    };
    let troubled = situation.unready.iter().filter(is_of_this).filter(has_trouble);
    let of_worker = troubled.min_by_key(|worker| (!is_hopeless(worker), worker.create_time)).map(|worker| match worker
        .restarts
        .last()
    {
        // A crashing worker's own reason changes with each restart.
        Some(restart) if is_crashing(worker) => found(
            Reason::CrashLoop.to_string(),
            format!("Its pods keep crashing. {}", restart.message),
            worker.create_time,
        ),
        _ => {
            let reason = if worker.reason == WorkerReason::Starting {
                WorkerReason::NotReady.to_string()
            } else {
                worker.reason.clone()
            };
            let message = worker
                .message
                .strip_prefix("It ")
                .map_or(worker.message.clone(), |rest| format!("The pod {} {rest}", worker.name));
            found(reason, message, worker.create_time)
        }
    });
    let lacks_pods = situation.state.updated_count < situation.pool.replicas - situation.state.partition;
    let refusal = situation.creation_failure.clone().filter(|cause| {
        lacks_pods && cause.time.map(|time| time + std::time::Duration::from_secs(1)) >= revision.start_time
    });
    let refusal = rollout::creation_failure(situation.state).or(refusal.map(|cause| (cause.reason, cause.message)));
    of_worker.or(refusal.map(|(reason, message)| found(reason, message, None)))
}
