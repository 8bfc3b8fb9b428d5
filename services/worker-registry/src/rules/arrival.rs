//! How a worker's record begins.
//!
//! The record (`CreateWorker`, or a managed pool that grows), the pod and the registration can come in any order.
//! Every order leads to one record for the pod.

use std::time::Duration;

use muster_api::{
    Time,
    store::Cause,
    v1::{ObjectReference, Worker, WorkerPool, worker::Phase},
};
use muster_model::{
    HasObjectUid, Kind, Proof, Update, derived_uid,
    kinds::{Pools, Workers},
    tracked_uid,
};
use muster_text::show_duration;

use super::{
    pool::is_out_of_scope, reason::Reason, settings::Limits, situation::Pod, status::WorkerStatus,
    stopping::ask_to_stop,
};

/// How far the API server's times may lag behind the store's clock. They are also rounded down to whole seconds.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
const NO_POD_YET: &str = "It has no pod yet.";

fn new_record(pool: &WorkerPool, uid: String, name: String, now: Time) -> Worker {
    Worker {
        namespace: pool.namespace.clone(),
        name,
        uid,
        pool: pool.name.clone(),
        pool_uid: pool.uid.clone(),
        workload: pool.workload.clone(),
        managed: pool.managed,
        create_time: Some(now),
        observe_time: Some(now),
        ..Worker::default()
    }
}

fn starting(worker: Worker, reason: Reason, message: &str) -> Worker {
    WorkerStatus::new(Phase::Starting, reason, message, None).apply(worker).record
}

/// A record that comes before its pod.
pub(crate) fn waiting(pool: &WorkerPool, uid: String, now: Time) -> Worker {
    let stem: String = pool.name.chars().take(200).collect();
    let name = format!("{}-{uid:.8}", stem.trim_end_matches(['.', '-']));
    starting(new_record(pool, uid, name, now), Reason::WaitingForPod, NO_POD_YET)
}

/// Whether a pod that has no record may take a waiting record. In a pool that Muster only tracks, a pod that is older
/// than the record was not made for that record.
pub(crate) fn may_take(pod: &Pod, waiting: &Worker) -> bool {
    waiting.managed || pod.create_time.map(|created| created + CLOCK_SKEW) >= waiting.create_time
}

/// The record of a pod that registers while it has no record: `waiting` if there is one, or else a new record.
pub(crate) fn registering(pool: &WorkerPool, pod: ObjectReference, waiting: Option<Worker>, now: Time) -> Worker {
    let uid = tracked_uid::<Workers>(&pod.object_uid()).to_string();
    let worker = waiting.unwrap_or_else(|| new_record(pool, uid, pod.name.clone(), now));
    starting(Worker { pod: Some(pod), ..worker }, Reason::Starting, "The pod is starting.")
}

/// The new record of a pod that shows life after its worker ended.
pub(super) fn successor(ended: &Worker, create_time: Option<Time>) -> Worker {
    let Worker { namespace, labels, pool, pool_uid, workload, pod, node, managed, .. } = ended.clone();
    let worker = Worker {
        namespace,
        name: pod.clone().unwrap_or_default().name,
        uid: derived_uid::<Workers>(&["after", &ended.uid]),
        labels,
        pool,
        pool_uid,
        workload,
        pod,
        node,
        managed,
        create_time,
        ..Worker::default()
    };
    starting(worker, Reason::Starting, "Its pod has come back to life.")
}

/// An ended record gives up its pod once the pod has a later record.
pub(crate) fn superseded(worker: Worker) -> Update<Worker> {
    Update::new(Worker { pod_lingers: false, ..worker }, None)
}

/// A registered worker whose pod has not been observed. It is LOST once the proof of pods is past the registration.
pub(super) fn await_observation(worker: Worker, pod_proof: Proof) -> Update<Worker> {
    let deadline = worker.register_time.map(|registered| registered + CLOCK_SKEW);
    if deadline.is_some_and(|deadline| !pod_proof.reaches(deadline)) {
        return Update { deadline, ..Update::new(worker, None) };
    }
    let message = "It registered with a pod that Muster has not seen; check its pod_uid, and MUSTER_NAMESPACES.";
    WorkerStatus::new(Phase::Lost, Reason::PodNeverSeen, message, None).apply(worker)
}

/// Decides a record that has no pod. The record ends only with its pool, or at the start timeout.
///
/// `creation_failure` is the latest failure to create one of the pool's pods. `proof` covers pods and their owners.
pub(crate) fn await_pod(
    worker: Worker,
    pool: Option<&WorkerPool>,
    creation_failure: Option<Cause>,
    proof: Proof,
    acting_since: Option<Time>,
) -> Update<Worker> {
    let pool = match pool {
        _ if Workers::is_final(&worker) => return Update::new(worker, None),
        None if worker.phase() == Phase::Lost => return Update::new(worker, None),
        // The workload still exists and may be tracked again. LOST is the only ending that can be taken back.
        Some(pool) if is_out_of_scope(pool) => {
            return WorkerStatus::new(Phase::Lost, &pool.reason, &pool.message, None).apply(worker);
        }
        Some(pool) if !Pools::is_ended(pool) => pool,
        ended_pool => {
            let pool_end = ended_pool.and_then(|pool| pool.observe_time).or(proof.time());
            let end_time = pool_end.max(worker.create_time);
            return ask_to_stop(worker, Reason::PoolDeleted, end_time);
        }
    };
    let timeout = Limits::of(Some(pool)).start_timeout;
    // The wait starts again when a pool comes back into scope.
    let waiting_since = worker.create_time.max(pool.observe_time);
    // A managed pool gets its pods through Muster, so only the time during which Muster could act counts.
    let deadline = waiting_since.max(acting_since.filter(|_| pool.managed)).map(|since| since + timeout);
    // A failure from more than a timeout before the record was created says nothing about this record.
    let cause = creation_failure.filter(|cause| cause.time.map(|time| time + timeout) >= worker.create_time);

    if deadline.is_some_and(|deadline| !proof.reaches(deadline)) {
        let status = match cause {
            Some(cause) => {
                WorkerStatus::new(Phase::Starting, cause.reason, cause.message, waiting_since.max(cause.time))
            }
            None => WorkerStatus::new(Phase::Starting, Reason::WaitingForPod, NO_POD_YET, waiting_since),
        };
        return Update { deadline, ..status.apply(worker) };
    }
    let cause = cause.as_ref().map_or("Nothing says why.", |cause| &cause.message);
    let message = format!("No pod came for it in {}. {cause}", show_duration(timeout));
    WorkerStatus::new(Phase::Failed, Reason::StartTimeout, message, deadline).apply(worker)
}
