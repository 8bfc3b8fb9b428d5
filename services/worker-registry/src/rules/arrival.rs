//! The three ways in: the record first, the pod first, or the worker's own word first. All lead to one record.

use std::time::Duration;

use muster_api::{
    Time,
    store::Cause,
    v1::{ObjectReference, Worker, WorkerPool, worker::Phase},
};
use muster_model::{HasObjectUid, Kind, Update, derived_uid, tracked_uid};
use muster_text::show_duration;

use super::{Pod, Reason, enter, pool::is_out_of_scope, settings::Limits, stopping::ask_to_stop};
use crate::record::{Pools, Workers};

/// How far the API server's clock, which drops fractions too, may be behind the store's.
const SKEW: Duration = Duration::from_secs(5);

fn of_pool(pool: &WorkerPool, uid: String, name: String, now: Time) -> Worker {
    let WorkerPool { namespace, name: pool, uid: pool_uid, workload, managed, .. } = pool.clone();
    Worker {
        namespace,
        name,
        uid,
        pool,
        pool_uid,
        workload,
        managed,
        create_time: Some(now),
        observe_time: Some(now),
        ..Worker::default()
    }
}

/// A record that comes before its pod.
pub(crate) fn waiting(pool: &WorkerPool, uid: String, now: Time) -> Worker {
    let stem: String = pool.name.chars().take(200).collect();
    let name = format!("{}-{}", stem.trim_end_matches(['.', '-']), uid.chars().take(8).collect::<String>());
    enter(
        of_pool(pool, uid, name, now),
        (Phase::Starting, Reason::WaitingForPod, "It has no pod yet.".to_owned(), None),
    )
    .record
}

/// Whether a pod with no record can be the one that a record waits for. An older pod was not made for it.
pub(crate) fn fits(waiting: &Worker, pod: &Pod) -> bool {
    waiting.managed || pod.create_time.map(|created| created + SKEW) >= waiting.create_time
}

/// The record of a pod that registers before it has one.
pub(crate) fn announced(pool: &WorkerPool, pod: ObjectReference, waiting: Option<Worker>, now: Time) -> Worker {
    let worker = waiting
        .unwrap_or_else(|| of_pool(pool, tracked_uid::<Workers>(&pod.object_uid()).to_string(), pod.name.clone(), now));
    enter(
        Worker { pod: Some(pod), ..worker },
        (Phase::Starting, Reason::Starting, "The pod is starting.".to_owned(), None),
    )
    .record
}

/// The new record of a pod that shows life after its worker was given up.
pub(crate) fn successor(dead: &Worker, since: Option<Time>) -> Worker {
    let Worker { namespace, labels, pool, pool_uid, workload, pod, node, managed, .. } = dead.clone();
    let (uid, name) = (derived_uid::<Workers>(&["after", &dead.uid]), pod.clone().unwrap_or_default().name);
    let worker = Worker {
        namespace,
        name,
        uid,
        labels,
        pool,
        pool_uid,
        workload,
        pod,
        node,
        managed,
        create_time: since,
        ..Worker::default()
    };
    enter(worker, (Phase::Starting, Reason::Starting, "Its pod has come back to life.".to_owned(), None)).record
}

/// An ended record whose pod has a later one.
pub(crate) fn succeeded(worker: Worker) -> Update<Worker> {
    Update::new(Worker { pod_lingers: false, ..worker }, None)
}

/// A worker that has registered, and whose pod has not been seen. It is no orphan until the feed has passed it by.
pub(super) fn await_sighting(worker: Worker, now: Option<Time>) -> Update<Worker> {
    let deadline = worker.register_time.map(|registered| registered + SKEW);
    if now < deadline {
        return Update { deadline, ..Update::new(worker, None) };
    }
    let message = "It registered with a pod that Muster has not seen; check its pod_uid, and MUSTER_NAMESPACES.";
    enter(worker, (Phase::Lost, Reason::PodNeverSeen, message.to_owned(), None))
}

/// A record that has no pod. A restart or a fresh list never ends it.
pub(crate) fn wait(
    worker: Worker,
    pool: Option<&WorkerPool>,
    refusal: Option<Cause>,
    now: Option<Time>,
    listening_since: Option<Time>,
) -> Update<Worker> {
    let is_lost = worker.phase() == Phase::Lost;
    let pool = match pool {
        _ if Workers::is_final(&worker) => return Update::new(worker, None),
        None if is_lost => return Update::new(worker, None),
        // The workload is still there, and may be tracked again in a moment. So this ending must be one that can change.
        Some(pool) if is_out_of_scope(pool) => {
            return enter(worker, (Phase::Lost, Reason::Other(pool.reason.clone()), pool.message.clone(), None));
        }
        Some(pool) if !Pools::is_ended(pool) => pool,
        gone => {
            let since = gone.and_then(|pool| pool.observe_time).or(now).max(worker.create_time);
            return ask_to_stop(worker, Reason::PoolDeleted, since);
        }
    };
    let timeout = Limits::of(Some(pool)).start_timeout;
    // The wait begins again when a pool comes back into scope.
    let waiting_since = worker.create_time.max(pool.observe_time);
    // In a managed pool it is Muster that brings the pod, so its own absence does not count.
    let deadline = waiting_since.max(listening_since.filter(|_| pool.managed)).map(|since| since + timeout);
    let refusal = refusal.filter(|refusal| refusal.time.map(|time| time + timeout) >= worker.create_time);
    let since = waiting_since.max(refusal.as_ref().and_then(|refusal| refusal.time));
    let (reason, cause) = refusal.map_or((Reason::WaitingForPod, "It has no pod yet.".to_owned()), |cause| {
        (Reason::Other(cause.reason), cause.message)
    });
    if now < deadline {
        return Update { deadline, ..enter(worker, (Phase::Starting, reason, cause, since)) };
    }
    let cause = if matches!(reason, Reason::WaitingForPod) { "Nothing says why." } else { &cause };
    let message = format!("No pod came for it in {}. {cause}", show_duration(timeout));
    enter(worker, (Phase::Failed, Reason::StartTimeout, message, deadline))
}
