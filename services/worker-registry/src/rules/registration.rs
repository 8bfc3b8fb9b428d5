//! Which record a pod gets when it calls `RegisterWorker`.
//!
//! A pod that has a live record keeps that record. Otherwise it gets a [`successor`] to its ended record or, if it never
//! had a record, the result of [`arrival::registering`]. In each case [`register`] is the last step.

use muster_api::{
    Time,
    error::Fault,
    store::{Observation, ReplicaSetState},
    v1::{RegisterWorkerRequest, Worker, WorkerPool},
};
use muster_model::workload::owning_workload;
use tonic::Status;

use super::arrival;

/// This refusal names neither the pod nor its namespace, which the caller may have no right to see.
pub(crate) fn in_other_namespace() -> Status {
    Fault::InvalidField.in_field("pod_uid", "is that of a pod in another namespace")
}

/// A record shows its pod's state, so a record in one namespace must not be made for a pod in another.
pub(crate) fn check_namespace(request: &RegisterWorkerRequest, pod: Option<&Observation>) -> Result<(), Status> {
    if pod.is_some_and(|pod| pod.namespace != request.namespace) { Err(in_other_namespace()) } else { Ok(()) }
}

/// The record that follows the pod's `ended` records, or `None` if there are none. Only a dead worker may register again.
pub(crate) fn successor(
    request: &RegisterWorkerRequest,
    ended: &[Worker],
    now: Time,
) -> Result<Option<Worker>, Status> {
    let in_namespace = ended.iter().filter(|worker| worker.namespace == request.namespace);
    let Some(last) = in_namespace.max_by_key(|worker| worker.create_time) else { return Ok(None) };
    if !last.pod_lingers {
        let phase = last.phase().as_str_name();
        return Err(Fault::WrongState.status(format!("this pod's worker has ended as {phase}. {}", last.message)));
    }
    Ok(Some(arrival::successor(last, Some(now))))
}

/// Stands in for a pool that Muster does not know while its feeds are stale. Such a pool may well exist.
pub(crate) fn assumed_pool(request: &RegisterWorkerRequest) -> WorkerPool {
    WorkerPool { namespace: request.namespace.clone(), name: request.pool.clone(), ..WorkerPool::default() }
}

/// Whether the pod may take one of the pool's waiting records. It may, unless observations show that it has another
/// owner. `replica_set` is the observation of the pod's ReplicaSet, if there is one.
pub(crate) fn may_be_in_pool(pool: &WorkerPool, pod: Option<&Observation>, replica_set: Option<&Observation>) -> bool {
    let has_replica_set = pod.and_then(owning_workload::<ReplicaSetState>).is_some();
    let Some(owned) = (if has_replica_set { replica_set } else { pod }) else { return true };
    owned.owner.as_ref().map(|owner| &owner.uid) == pool.workload.as_ref().map(|workload| &workload.uid)
}

/// Marks a record as registered, if the request describes the record's pod correctly.
pub(crate) fn register(request: &RegisterWorkerRequest, worker: Worker, now: Time) -> Result<Worker, Status> {
    if worker.namespace != request.namespace {
        return Err(in_other_namespace());
    }
    let pod_name = worker.pod.as_ref().map_or("", |pod| &pod.name);
    if worker.pool != request.pool || pod_name != request.pod_name {
        let message = format!("is that of the pod {}/{pod_name} in the pool {}", worker.namespace, worker.pool);
        return Err(Fault::InvalidField.in_field("pod_uid", message));
    }
    Ok(Worker { register_time: worker.register_time.or(Some(now)), ..worker })
}
