//! What a worker's rules read.

use muster_api::store::{
    ArgoRolloutState, DaemonSetState, DeploymentState, NodeState, PodState, ReplicaSetState, StatefulSetState,
};
use muster_causes::Departure;
use muster_model::{
    Decision, HasObjectUid, Kind, Loss, ObjectState, ObjectUid, Observed, RecordUid, Scope, Seen, View, events,
    kinds::{Pools, Workers, pod_claim, queue_claim_prefix},
    tracked_uid,
    workload::owning_workload,
};

use super::pool::{creation_failure, owned_pod_proof, workload_events};
use crate::rules::{
    self, arrival,
    effect::Effect,
    heartbeat,
    situation::{Owner, WorkerSituation},
};

pub(super) fn follow_pod(
    uid: &ObjectUid,
    scope: &Scope,
    managed_namespaces: &[String],
    view: &mut View<'_>,
) -> Decision<Effect> {
    let pod = view.guarded_object::<PodState>(uid).unless(|pod| scope.exclusion(pod));
    let owner = pod.last().map_or(Owner::Unknown, |pod| owner_of(pod, view));

    // The pod's current record is its live record, or else its newest.
    let mut earlier = view.linked_records::<Workers>(&pod_claim(uid), usize::MAX);
    earlier.sort_by_key(|worker| (!Workers::is_ended(worker), worker.create_time));
    let mut worker = earlier.pop();
    let pool_uid = match &owner {
        Owner::Workload(workload) => tracked_uid::<Pools>(&workload.object_uid()),
        _ => worker.as_ref().map(|worker| RecordUid::new(&worker.pool_uid)).unwrap_or_default(),
    };
    // A pod with no record is offered the oldest record that waits in its pool.
    if let (None, Owner::Workload(_)) = (&worker, &owner)
        && let Seen::Present(pod) | Seen::Deleted(pod) | Seen::Lost(pod, Loss::Vanished) = &pod
    {
        worker = view
            .peek_free_record::<Workers>(&queue_claim_prefix(&pool_uid))
            .filter(|waiting| arrival::may_take(pod, waiting));
    }

    let pool = view.record_summary::<Pools>(&pool_uid);
    let is_managed = pool.as_ref().is_some_and(|pool| pool.managed);
    let namespace = pod.last().map(|pod| &pod.namespace).or(worker.as_ref().map(|worker| &worker.namespace));
    // Only an unready or disrupted pod reads its Node, so that a change to a Node does not wake every worker on that Node.
    let unready_pod =
        pod.last().filter(|pod| (!pod.state.ready || pod.state.disruption.is_some()) && !pod.state.node.is_empty());
    // A draining worker is decided again at each heartbeat. Others need no decision until their deadline.
    let beat =
        worker.as_ref().and_then(|worker| view.beat::<Workers>(&RecordUid::new(&worker.uid), worker.stop.is_some()));
    let live_events = pod.last().map(|pod| muster_causes::pod::read_events(pod, view)).unwrap_or_default();
    view.keep_events(live_events.clone());
    let kept_events = worker.as_ref().map(|worker| view.guarded_events::<Workers>(&RecordUid::new(&worker.uid)));
    let node = unready_pod.and_then(|pod| view.linked_objects::<NodeState>(&pod.state.node).pop());
    let situation = WorkerSituation {
        departure: node.as_ref().and_then(|node| Departure::of(node, view)),
        events: events::merge(kept_events.into_iter().flatten().chain(live_events), usize::MAX),
        owner,
        pool,
        node,
        heartbeat: beat.map(heartbeat::decode),
        pod_proof: view.proof::<PodState>(namespace.map_or("", String::as_str)),
        available_since: if is_managed { view.status().acting_since } else { view.status().listening_since },
        may_write: namespace.is_some_and(|namespace| managed_namespaces.contains(namespace)),
    };

    let outcome = rules::worker::decide(worker, pod.clone(), &situation);
    if let Some((update, since)) = outcome.worker.as_ref().zip(outcome.silent_since) {
        view.guard_silence(&RecordUid::new(&update.record.uid), since);
    }
    let mut decision = view.decision::<Workers, _, _>(outcome.worker, pod.last());
    let superseded = earlier.into_iter().chain(outcome.predecessor).map(arrival::superseded);
    decision.writes.extend(superseded.flat_map(|worker| view.write_beside::<Workers>(worker)));
    decision.effects.extend(outcome.effect);
    decision
}

pub(super) fn await_pod(uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
    let Some(worker) = view.guarded_record::<Workers>(uid).filter(|worker| worker.pod.is_none()) else {
        return Decision::default();
    };
    let pool = view.record_summary::<Pools>(&RecordUid::new(&worker.pool_uid));
    let events =
        worker.workload.as_ref().map(|workload| workload_events(&worker.namespace, &workload.object_uid(), view));
    let failure = creation_failure(&events.unwrap_or_default());
    let proof = owned_pod_proof(&worker.namespace, view);
    let update = arrival::await_pod(worker, pool.as_ref(), failure, proof, view.status().acting_since);
    view.decision::<Workers, PodState, _>(Some(update), None)
}

/// Walks up a pod's owners, by UID.
fn owner_of(pod: &Observed<PodState>, view: &mut View<'_>) -> Owner {
    /// The error is the pod's `Owner`, if the walk ends here.
    fn parent<T: ObjectState, C>(child: &Observed<C>, view: &mut View<'_>) -> Result<Observed<T>, Owner> {
        let reference = owning_workload::<T>(child).ok_or(Owner::None)?;
        view.object_summary::<T>(&reference.object_uid()).ok_or(Owner::Unknown)
    }

    // A ReplicaSet's annotations are not checked. They are copied from its Deployment, and stay after removal there.
    fn owner<T: ObjectState>(workload: &Observed<T>) -> Owner {
        if Scope::is_ignored(workload) { Owner::Ignored } else { Owner::Workload(workload.reference()) }
    }

    let found = if owning_workload::<StatefulSetState>(pod).is_some() {
        parent::<StatefulSetState, _>(pod, view).map(|set| owner(&set))
    } else if owning_workload::<DaemonSetState>(pod).is_some() {
        parent::<DaemonSetState, _>(pod, view).map(|set| owner(&set))
    } else {
        parent::<ReplicaSetState, _>(pod, view).and_then(|set| {
            match set.owner_in("argoproj.io", ArgoRolloutState::KIND) {
                Some(rollout) => {
                    let rollout = view.object_summary::<ArgoRolloutState>(&rollout.object_uid());
                    rollout.map(|rollout| owner(&rollout)).ok_or(Owner::Unknown)
                }
                None => parent::<DeploymentState, _>(&set, view).map(|deployment| owner(&deployment)),
            }
        })
    };
    found.unwrap_or_else(|other| other)
}
