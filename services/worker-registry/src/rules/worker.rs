//! The lifecycle of a worker that has a pod. A record that has no pod yet is in `arrival`.

use muster_api::{
    Time,
    store::PodState,
    v1::{Worker, worker::Phase},
};
use muster_causes::pod::{self, is_alive};
use muster_model::{
    HasObjectUid, Kind, Proof, Seen, Update,
    kinds::{Pools, Workers},
    track, tracked_uid,
};

use super::{
    arrival,
    effect::Effect,
    ending, live, restarts,
    situation::{Owner, Pod, WorkerSituation},
    status::WorkerStatus,
    stopping,
};

#[derive(Default)]
pub(crate) struct Outcome {
    pub worker: Option<Update<Worker>>,
    /// The ended record of the same pod, if `worker` is a new record that follows it.
    pub predecessor: Option<Worker>,
    /// If set, the outcome must not commit over a heartbeat that came after this time.
    pub silent_since: Option<Time>,
    pub effect: Option<Effect>,
}

/// Decides the record of a pod. `worker` is the pod's latest record, or a waiting record that the pod may take.
pub(crate) fn decide(mut worker: Option<Worker>, pod: Seen<PodState>, situation: &WorkerSituation) -> Outcome {
    let mut outcome = Outcome::default();
    let pod = match situation.owner {
        Owner::Unknown if worker.is_none() => return outcome,
        Owner::Workload(_) | Owner::Unknown => pod,
        Owner::Ignored => pod.unless(|_| Some("belongs to a workload that has the annotation muster.dev/ignore")),
        Owner::None => pod.unless(|_| Some("does not belong to a Deployment, StatefulSet, DaemonSet or Argo Rollout")),
    };
    let live_pod = pod.last().filter(|last| matches!(pod, Seen::Present(_)) && is_alive(last));

    if let Some(worker) = worker.take_if(|worker| matches!(pod, Seen::Absent) && registered_before_its_pod(worker)) {
        outcome.worker = Some(arrival::await_observation(worker, situation.pod_proof));
        return outcome;
    }
    if let Some(successor) = worker.as_ref().zip(live_pod).and_then(|(worker, pod)| revival(worker, pod)) {
        outcome.predecessor = worker.replace(successor);
    }

    // The last state of a lost pod may be long out of date, so no timeout may be based on that state.
    let unproven =
        matches!(pod, Seen::Lost(..)).then(|| WorkerSituation { pod_proof: Proof::default(), ..situation.clone() });
    outcome.worker = track::<Workers, _>(
        worker,
        &pod,
        |worker, pod| follow(worker, pod, unproven.as_ref().unwrap_or(situation), &mut outcome.silent_since),
        |worker, reason, message| WorkerStatus::new(Phase::Lost, reason, message, None).apply(worker).record,
    );

    let Some(update) = &mut outcome.worker else { return outcome };
    update.record.pod_lingers &= live_pod.is_some() || matches!(pod, Seen::Unknown);
    if let Some(pod) = live_pod {
        stopping::note_mark(&mut update.record, pod);
        if situation.may_write && situation.pool.as_ref().is_some_and(|pool| pool.managed && !pool.paused) {
            outcome.effect = stopping::effect(update, pod, situation.pod_proof);
        }
    }
    outcome
}

/// A pod that has run has a Node, so a registered worker with no Node has not been matched with an observation yet.
fn registered_before_its_pod(worker: &Worker) -> bool {
    worker.node.is_empty() && worker.register_time.is_some() && !Workers::is_ended(worker)
}

/// The new record of a live pod whose worker has ended, if the pod has come back to life.
fn revival(worker: &Worker, pod: &Pod) -> Option<Worker> {
    if worker.pod_lingers {
        // A dead worker's pod that merely stays is no sign of life. The pod must have become ready after the timeout.
        let ready_since = pod.state.readiness.as_ref().filter(|_| pod.state.ready)?.time;
        return (ready_since > worker.end_time).then(|| arrival::successor(worker, ready_since));
    }
    // Only a restore of etcd brings back a pod that had ended.
    Workers::is_final(worker).then(|| arrival::successor(worker, pod.observe_time.max(worker.end_time)))
}

fn follow(
    mut worker: Worker,
    pod: &Pod,
    situation: &WorkerSituation,
    silent_since: &mut Option<Time>,
) -> Update<Worker> {
    if Workers::is_final(&worker) {
        return Update::new(worker, None);
    }
    // The heartbeats of a LOST worker are refused, so the worker owes none until it registers again.
    if worker.phase() == Phase::Lost {
        worker.register_time = None;
    }
    copy_details(&mut worker, pod, situation);
    let mut update = match ending::status(&worker, pod, situation) {
        Some(status) => status.apply(worker),
        None => live::decide(worker, pod, situation, silent_since),
    };
    // Heartbeats are stored apart from live records. An ended record keeps the last heartbeat itself.
    if Workers::is_ended(&update.record) {
        update.record.heartbeat.clone_from(&situation.heartbeat);
    }
    update
}

/// Fills in the fields that only repeat what the pod and the pool say.
fn copy_details(worker: &mut Worker, pod: &Pod, situation: &WorkerSituation) {
    if let Owner::Workload(workload) = &situation.owner {
        worker.pool.clone_from(&workload.name);
        worker.pool_uid = tracked_uid::<Pools>(&workload.object_uid()).to_string();
        worker.workload = Some(workload.clone());
    }
    if let Some(pool) = situation.pool.as_ref().filter(|pool| !Pools::is_ended(pool)) {
        worker.managed = pool.managed;
        // Muster cannot delete the pods of a pool that it only tracks, so a request to stop is dropped.
        worker.stop.take_if(|_| !pool.managed);
    }
    worker.pod = Some(pod.reference());
    worker.node.clone_from(&pod.state.node);
    worker.start_time = worker.start_time.or(pod.state.first_ready_time);
    worker.restart_count = pod::restart_count(&pod.state);
    worker.restarts = restarts::of(pod, &situation.events, &worker.restarts);
}
