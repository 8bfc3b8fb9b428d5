//! The changes that callers may ask for. Each stores only an intent, which `scaling` and `stopping` then carry out.

use muster_api::{
    Time,
    error::Fault,
    store::DeploymentState,
    v1::{PoolSettings, Worker, WorkerPool},
};
use muster_model::{
    Kind, ObjectState,
    kinds::{Pools, Workers},
};
use muster_text::quote;
use tonic::Status;

use super::{reason::Reason, settings, stopping::ask_to_stop};

const MAX_WORKERS: i32 = 10_000;

pub(crate) fn no_such_pool(namespace: &str, name: &str) -> Status {
    let message = format!(
        "Muster has seen no Deployment, StatefulSet, DaemonSet or Argo Rollout {} in {}",
        quote(name),
        quote(namespace)
    );
    Fault::NotFound.in_field("pool", message)
}

/// `UpdateWorkerPool`. `pool` is `old` with the caller's fields applied.
pub(crate) fn update_pool(old: &WorkerPool, mut pool: WorkerPool, now: Time) -> Result<WorkerPool, Status> {
    if Pools::is_ended(old) {
        return Err(Fault::WrongState.status(format!("the pool has ended. {}", old.message)));
    }
    pool.settings.take_if(|settings| *settings == PoolSettings::default());
    if pool.halted && !old.halted {
        return Err(Fault::InvalidField.in_field("worker_pool.halted", "can only be cleared; set desired to 0 instead"));
    }
    if !(0..=MAX_WORKERS).contains(&pool.desired) && pool.desired != old.desired {
        return Err(
            Fault::InvalidField.in_field("worker_pool.desired", format!("give a count from 0 to {MAX_WORKERS}"))
        );
    }
    settings::check(&pool.settings.unwrap_or_default())
        .map_err(|error| Fault::InvalidField.in_field("worker_pool.settings", error))?;
    if !pool.managed && (pool.desired != old.desired || (pool.paused && !old.paused)) {
        return Err(Fault::NotManaged.status("Muster only tracks this pool; set managed too, or scale it with kubectl"));
    }
    if pool.managed && pool.workload.as_ref().is_none_or(|workload| workload.kind != DeploymentState::KIND) {
        return Err(Fault::WrongState.status("only the pool of a Deployment can be managed"));
    }

    if pool.managed && !old.managed {
        // The Deployment's pods already have records, and Muster has not asked for any count of replicas yet.
        let control = pool.control.get_or_insert_default();
        control.recorded = old.replicas;
        control.asked.clear();
    }
    if pool != *old {
        pool.control.get_or_insert_default().edit_time = Some(now);
    }
    Ok(pool)
}

fn only_tracked() -> Status {
    Fault::NotManaged.status("Muster only tracks this pool; make it managed, or delete the pod with kubectl")
}

/// Refuses a request that needs Muster to change a pool's pods, if Muster would not do so.
pub(crate) fn check_acting(pool: &WorkerPool) -> Result<(), Status> {
    if !pool.managed {
        return Err(only_tracked());
    }
    if pool.paused || pool.halted {
        return Err(Fault::WrongState.status("the pool is paused or halted; resume it first"));
    }
    Ok(())
}

/// `CreateWorker` in a managed pool. The call makes the new record itself, so `recorded` grows with `desired`.
pub(crate) fn grow_by_one(mut pool: WorkerPool) -> Result<WorkerPool, Status> {
    if pool.desired >= MAX_WORKERS {
        return Err(Fault::WrongState.status(format!("the pool already has {MAX_WORKERS} workers")));
    }
    pool.desired += 1;
    pool.control.get_or_insert_default().recorded += 1;
    Ok(pool)
}

/// Whether `StopWorker` has nothing left to do, so that a repeated call succeeds.
pub(crate) fn is_stopped_or_asked_to(worker: &Worker) -> bool {
    Workers::is_ended(worker) || worker.stop.is_some()
}

/// `StopWorker`. A record that has no pod can be stopped in any pool, since no pod has to be deleted.
pub(crate) fn stop_worker(worker: Worker, live_pool: Option<&WorkerPool>, now: Time) -> Result<Worker, Status> {
    if worker.pod.is_some() {
        // A worker's record can be stored before its pool's, and can outlive it. Nothing manages the worker then.
        check_acting(live_pool.ok_or_else(only_tracked)?)?;
    }
    Ok(ask_to_stop(worker, Reason::StopRequested, Some(now)).record)
}
