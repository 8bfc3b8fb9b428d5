//! Workers, pools and rollouts: the kinds of the worker-registry.

use muster_api::{
    Time, holds,
    store::Key,
    true_condition,
    v1::{
        Problem, Rollout, Worker, WorkerPool, problem::Severity, rollout, timeline_entry::Weight, worker::Phase,
        worker_pool,
    },
};

use super::info::{ApiService, kinds};
use crate::{
    column::{Columns, Shown},
    record::{Field, Kind, Settable, live_trouble, settable, weight_by_problem},
    record_header,
    signal::{Signal, Trouble},
    uid::{HasObjectUid, ObjectUid, RecordUid},
};

kinds! {
    Pools(WorkerPool) {
        singular: "pool", plural: "pools", aliases: &["workerpool", "workerpools"],
        service: ApiService::Workers, indexed: &[]
    }
    Rollouts(Rollout) {
        singular: "rollout", plural: "rollouts", aliases: &[],
        service: ApiService::Workers, indexed: &[]
    }
    Workers(Worker) {
        singular: "worker", plural: "workers", aliases: &[],
        service: ApiService::Workers, indexed: &["pool", "node"]
    }
}

/// The reasons of a worker that is starting as it should.
const NORMAL_START: [&str; 2] = ["WaitingForPod", "Starting"];

/// A worker has no problem of its own. A worker in trouble degrades its pool, and the pool's problem names it.
impl Kind for Workers {
    type Record = Worker;
    type Private = ();
    const NAME: &'static str = "worker";
    const FIELDS: &'static [Field<Worker>] = &[
        Field::Text("pool", |worker| Some(&worker.pool)),
        Field::Text("workload.kind", |worker| Some(&worker.workload.as_ref()?.kind)),
        Field::Text("workload.uid", |worker| Some(&worker.workload.as_ref()?.uid)),
        Field::Text("pod.name", |worker| Some(&worker.pod.as_ref()?.name)),
        Field::Text("pod.uid", |worker| Some(&worker.pod.as_ref()?.uid)),
        Field::Text("node", |worker| Some(&worker.node)),
        Field::Number("restart_count", |worker| Some(worker.restart_count.into())),
        Field::Text("pool_uid", |worker| Some(&worker.pool_uid)),
        Field::Flag("stalled", |worker| worker.stalled),
        Field::Time("register_time", |worker| worker.register_time),
        Field::Time("start_time", |worker| worker.start_time),
        Field::Time("end_time", |worker| worker.end_time),
    ];
    record_header!(Phase);

    fn is_ended(worker: &Worker) -> bool {
        matches!(worker.phase(), Phase::Stopped | Phase::Failed | Phase::Lost)
    }

    /// The worker's pod. A worker that was LOST with no pod names its workload, so that it is loaded if the workload returns.
    fn subject(worker: &Worker) -> Option<Key> {
        let workload = worker.workload.as_ref().filter(|_| worker.phase() == Phase::Lost);
        worker.pod.as_ref().or(workload).map(|object| Key::new(&object.kind, &object.uid))
    }

    /// The worker's pod, or its place in its pool's queue while it has no pod.
    fn claim(worker: &Worker) -> String {
        match &worker.pod {
            Some(pod) => pod_claim(&pod.object_uid()),
            None => format!(
                "{}{:020}/{}",
                queue_claim_prefix(&RecordUid::new(&worker.pool_uid)),
                worker.create_time.unwrap_or_default().micros(),
                worker.uid
            ),
        }
    }

    /// A worker that is STARTING has Kubernetes' own reason only if something keeps its pod from starting.
    fn weight(worker: &Worker) -> Weight {
        let is_held_up = worker.stalled || !NORMAL_START.contains(&worker.reason.as_str());
        match worker.phase() {
            Phase::Unready | Phase::Failed | Phase::Lost => Weight::Trouble,
            Phase::Starting if is_held_up => Weight::Trouble,
            _ => Weight::Routine,
        }
    }

    /// A worker's trouble may have a cause that other workers and builds share.
    fn signal(worker: &Worker) -> Option<Signal> {
        let header = Self::header(worker);
        let is_in_trouble = Self::weight(worker) == Weight::Trouble && worker.phase() != Phase::Lost;
        let severity = if worker.phase() == Phase::Starting { Severity::Warning } else { Severity::Error };
        let trouble = is_in_trouble.then(|| Trouble {
            severity: severity.into(),
            start_time: worker.end_time.or(worker.observe_time),
            is_ending: Self::is_ended(worker),
            ..Trouble::of(header.problem(format!("is {}", header.phase)), header.reason)
        });
        Some(Signal { trouble, ..Signal::default() })
    }

    fn node(worker: &Worker) -> &str {
        &worker.node
    }

    fn pool_uid(worker: &Worker) -> &str {
        &worker.pool_uid
    }

    fn columns(worker: &Worker) -> Columns<'_> {
        Columns {
            usual: vec![
                ("REASON", Shown::Text(&worker.reason)),
                ("POOL", Shown::Text(&worker.pool)),
                ("RESTART_COUNT", Shown::Number(worker.restart_count.into())),
            ],
            wide: vec![
                ("POD.NAME", Shown::name_of(&worker.pod)),
                ("NODE", Shown::Text(&worker.node)),
                ("HEARTBEAT", Shown::Age(worker.heartbeat.as_ref().and_then(|heartbeat| heartbeat.time))),
            ],
        }
    }
}

/// The unique claim on a pod.
pub fn pod_claim(pod_uid: &ObjectUid) -> String {
    format!("pod/{}/", &**pod_uid)
}

/// The prefix of the unique claims of a pool's waiting workers. The claims sort oldest first.
pub fn queue_claim_prefix(pool_uid: &RecordUid) -> String {
    format!("waiting/{}/", &**pool_uid)
}

/// What a pool's rules remember, and the API does not show.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PoolPrivate {
    /// The pool has recovered from the failed starts of all pods that were created up to this time.
    /// Failed pods can stay for weeks, and must not be blamed when the pool later lacks a pod.
    #[prost(message, optional, tag = "1")]
    pub recover_time: Option<Time>,
    /// The rollouts that started up to this time have ended and been followed by another. They are not decided again.
    #[prost(message, optional, tag = "2")]
    pub rollouts_closed_through: Option<Time>,
}

impl Kind for Pools {
    type Record = WorkerPool;
    type Private = PoolPrivate;
    const NAME: &'static str = "worker_pool";
    const FIELDS: &'static [Field<WorkerPool>] = &[
        Field::Text("workload.kind", |pool| Some(&pool.workload.as_ref()?.kind)),
        Field::Number("desired", |pool| Some(pool.desired.into())),
        Field::Flag("paused", |pool| pool.paused),
        Field::Flag("halted", |pool| pool.halted),
        Field::Flag("degraded", |pool| holds(&pool.conditions, "Degraded")),
    ];
    const SETTABLE: &'static [Settable<Self::Record>] = settable![
        managed,
        desired,
        paused,
        halted,
        settings.start_timeout,
        settings.heartbeat_period,
        settings.heartbeat_timeout,
        settings.stop_grace,
        settings.crash_loop_restarts,
        settings.crash_loop_window,
        settings.max_replacements,
        settings.halt_on_crash_loop
    ];
    record_header!(worker_pool::Phase);

    fn is_ended(pool: &WorkerPool) -> bool {
        matches!(pool.phase(), worker_pool::Phase::Deleted | worker_pool::Phase::Lost)
    }

    fn subject(pool: &WorkerPool) -> Option<Key> {
        pool.workload.as_ref().map(|workload| Key::new(&workload.kind, &workload.uid))
    }

    fn problem(pool: &WorkerPool) -> Option<Problem> {
        let degraded = true_condition(&pool.conditions, "Degraded")?;
        Some(Problem {
            start_time: degraded.last_transition_time.or(pool.observe_time),
            cause: format!("{} {}", pool.message, pool.preceding_rollout).trim_end().to_owned(),
            ..Self::header(pool).problem(format!("is DEGRADED ({})", pool.reason))
        })
    }

    fn pool_uid(pool: &WorkerPool) -> &str {
        &pool.uid
    }

    fn columns(pool: &WorkerPool) -> Columns<'_> {
        let reason = if holds(&pool.conditions, "Degraded") { Shown::Fault } else { Shown::Text };
        Columns {
            usual: vec![
                ("READY", Shown::Ratio(ready_count(pool), pool.desired)),
                ("REASON", reason(&pool.reason)),
                ("MANAGED", Shown::Flag(pool.managed)),
            ],
            wide: vec![("WORKLOAD.KIND", Shown::Text(pool.workload.as_ref().map_or("", |workload| &workload.kind)))],
        }
    }
}

/// How many of a pool's workers are READY.
pub fn ready_count(pool: &WorkerPool) -> i32 {
    pool.phase_counts.get(Phase::Ready.as_str_name()).copied().unwrap_or_default()
}

impl Kind for Rollouts {
    type Record = Rollout;
    type Private = ();
    const NAME: &'static str = "rollout";
    const FIELDS: &'static [Field<Rollout>] = &[
        Field::Text("pool", |rollout| Some(&rollout.pool)),
        Field::Text("pool_uid", |rollout| Some(&rollout.pool_uid)),
        Field::Text("workload.kind", |rollout| Some(&rollout.workload.as_ref()?.kind)),
        Field::Number("revision", |rollout| Some(rollout.revision)),
        Field::Number("rollback_to", |rollout| Some(rollout.rollback_to)),
        Field::Text("author.field_manager", |rollout| Some(&rollout.author.as_ref()?.field_manager)),
        Field::Flag("current", |rollout| rollout.current),
        Field::Time("end_time", |rollout| rollout.end_time),
    ];
    record_header!(rollout::Phase);

    fn is_ended(rollout: &Rollout) -> bool {
        use rollout::Phase::*;
        matches!(rollout.phase(), Complete | Superseded | RolledBack | Lost)
    }

    /// Only the latest rollout names its workload, so that the earlier ones leave memory and are pruned in time.
    fn subject(rollout: &Rollout) -> Option<Key> {
        rollout.workload.as_ref().filter(|_| rollout.current).map(|workload| Key::new(&workload.kind, &workload.uid))
    }

    /// If the pool is degraded too, the pool's problem is shown instead, and names the rollout.
    fn problem(rollout: &Rollout) -> Option<Problem> {
        (rollout.phase() == rollout::Phase::Stalled).then(|| Problem {
            origin_uid: rollout.pool_uid.clone(),
            ..Self::header(rollout).problem(format!("is STALLED ({})", rollout.reason))
        })
    }

    /// The workers that get into trouble after a change may have that change as their shared cause.
    fn signal(rollout: &Rollout) -> Option<Signal> {
        let is_changing = !rollout.changes.is_empty() && !Self::is_ended(rollout);
        let change = if is_changing { rollout.summary.clone() } else { String::new() };
        Some(Signal { trouble: live_trouble::<Self>(rollout), change, ..Signal::default() })
    }

    fn weight(rollout: &Rollout) -> Weight {
        let least = if rollout.changes.is_empty() { Weight::Routine } else { Weight::Notable };
        weight_by_problem::<Self>(rollout).max(least)
    }

    fn pool_uid(rollout: &Rollout) -> &str {
        &rollout.pool_uid
    }

    fn columns(rollout: &Rollout) -> Columns<'_> {
        let manager = rollout.author.as_ref().map_or("", |author| &author.field_manager);
        Columns {
            usual: vec![
                ("REASON", Shown::Text(&rollout.reason)),
                ("REVISION", Shown::Number(rollout.revision)),
                ("CHANGE", Shown::Text(rollout.changes.first().map_or("", |change| &change.description))),
            ],
            wide: vec![("AUTHOR.FIELD_MANAGER", Shown::Text(manager))],
        }
    }
}

/// Whether a rollout changed something, and was under way at `time` or had ended less than an hour before.
pub fn came_just_before(rollout: &Rollout, time: Option<Time>) -> bool {
    let is_recent = |end: Time| time < Some(end + std::time::Duration::from_secs(3600));
    let is_open_or_recent = rollout.end_time.map_or(!Rollouts::is_ended(rollout), is_recent);
    !rollout.changes.is_empty() && rollout.create_time <= time && is_open_or_recent
}
