//! Workers and pools as the store and filters see them.

use muster_api::{
    Time, holds,
    store::Key,
    v1::{Worker, WorkerPool, worker::Phase, worker_pool},
};
use muster_model::{Field, HasObjectUid, Kind, ObjectUid, RecordUid, record_header};

/// The kind of record that a worker is.
pub struct Workers;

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

    /// Its pod. One that was LOST before it had a pod names its workload, so that it is at hand if that returns.
    fn subject(worker: &Worker) -> Option<Key> {
        let workload = worker.workload.as_ref().filter(|_| worker.phase() == Phase::Lost);
        worker.pod.as_ref().or(workload).map(|object| Key::new(&object.kind, &object.uid))
    }

    /// Its pod; or, while it has none, its place in its pool's queue.
    fn claim(worker: &Worker) -> String {
        match &worker.pod {
            Some(pod) => on_pod(&pod.object_uid()),
            None => format!(
                "{}{:020}/{}",
                queue_of(&RecordUid::new(&worker.pool_uid)),
                worker.create_time.unwrap_or_default().micros(),
                worker.uid
            ),
        }
    }
}

/// The claim on a pod.
pub(crate) fn on_pod(pod_uid: &ObjectUid) -> String {
    format!("pod/{}/", &**pod_uid)
}

/// How the claims of a pool's waiting records begin. They sort oldest first.
pub(crate) fn queue_of(pool_uid: &RecordUid) -> String {
    format!("waiting/{}/", &**pool_uid)
}

/// What a pool's rules remember, and the API does not show.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PoolPrivate {
    /// The pool has recovered from the failed starts of all pods that were created up to this time.
    /// Failed pods can stay for weeks, and must not be blamed when the pool later lacks a pod.
    #[prost(message, optional, tag = "1")]
    pub recover_time: Option<Time>,
}

/// The kind of record that a pool is.
pub struct Pools;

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
    record_header!(worker_pool::Phase);

    fn is_ended(pool: &WorkerPool) -> bool {
        matches!(pool.phase(), worker_pool::Phase::Deleted | worker_pool::Phase::Lost)
    }

    fn subject(pool: &WorkerPool) -> Option<Key> {
        pool.workload.as_ref().map(|workload| Key::new(&workload.kind, &workload.uid))
    }
}
