//! What a worker's rules read.

use muster_api::store::{DeploymentState, NodeState, PodState, ReplicaSetState, StatefulSetState};
use muster_model::{
    Decision, HasObjectUid, Kind, Loss, ObjectState, ObjectUid, Observed, RecordUid, Scope, Seen, View, tracked_uid,
    workload::owning_workload,
};

use super::{WorkerDomain, pool::refusal};
use crate::{
    record::{Pools, Workers, on_pod, queue_of},
    rules::{self, Owner, Situation, arrival, effect::Effect, heartbeat_of},
};

impl WorkerDomain {
    pub(super) fn follow_pod(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let pod = view.guarded_object::<PodState>(uid).unless(|pod| self.scope.exclusion(pod));
        let mut earlier = view.linked_records::<Workers>(&on_pod(uid), usize::MAX);
        earlier.sort_by_key(|worker| (!Workers::is_ended(worker), worker.create_time));
        let owner = pod.last().map_or(Owner::Unknown, |pod| owner_of(pod, view));
        let pool_uid = match &owner {
            Owner::Workload(workload) => tracked_uid::<Pools>(&workload.object_uid()),
            _ => earlier.last().map(|worker| RecordUid::new(&worker.pool_uid)).unwrap_or_default(),
        };
        let pool = view.record_summary::<Pools>(&pool_uid);
        let worker = match (earlier.pop(), &pod) {
            (None, Seen::Present(pod) | Seen::Deleted(pod) | Seen::Lost(pod, Loss::Vanished))
                if matches!(owner, Owner::Workload(_)) =>
            {
                view.peek_free_record::<Workers>(&queue_of(&pool_uid)).filter(|waiting| arrival::fits(waiting, pod))
            }
            (worker, _) => worker,
        };

        let namespace = pod
            .last()
            .map(|pod| &pod.namespace)
            .or(worker.as_ref().map(|worker| &worker.namespace))
            .cloned()
            .unwrap_or_default();
        let is_troubled = |pod: &&Observed<PodState>| !pod.state.ready && !pod.state.node.is_empty();
        let is_managed = pool.as_ref().is_some_and(|pool| pool.managed);
        let situation = Situation {
            // Only for a pod in trouble, so that a change to a Node does not wake every worker on it.
            node: pod
                .last()
                .filter(is_troubled)
                .and_then(|pod| view.linked_objects::<NodeState>(&pod.state.node).pop()),
            heartbeat: worker
                .as_ref()
                .and_then(|worker| view.beat::<Workers>(&RecordUid::new(&worker.uid), worker.stop.is_some()))
                .map(heartbeat_of),
            now: view.proof::<PodState>(&namespace).time(),
            listening_since: if is_managed { view.status().acting_since } else { view.status().listening_since },
            may_write: self.managed_namespaces.contains(&namespace),
            owner,
            pool,
        };
        let outcome = rules::decide(worker, pod.clone(), &situation);
        if let Some((update, since)) = outcome.worker.as_ref().zip(outcome.silent_since) {
            view.guard_silence(&RecordUid::new(&update.record.uid), since);
        }
        let mut decision = view.decision::<Workers, _, _>(outcome.worker, pod.last());
        let succeeded = earlier.into_iter().chain(outcome.predecessor).map(arrival::succeeded);
        decision.writes.extend(succeeded.filter_map(|worker| view.write_beside::<Workers>(worker)));
        decision.effects.extend(outcome.effect);
        decision
    }
}

pub(super) fn await_pod(uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
    let Some(worker) = view.guarded_record::<Workers>(uid).filter(|worker| worker.pod.is_none()) else {
        return Decision::default();
    };
    let pool = view.record_summary::<Pools>(&RecordUid::new(&worker.pool_uid));
    let refusal = worker.workload.as_ref().and_then(|workload| refusal(&workload.uid, view));
    // A pod is known to be the pool's only once its ReplicaSet has been seen too.
    let now =
        view.proof::<PodState>(&worker.namespace).time().min(view.proof::<ReplicaSetState>(&worker.namespace).time());
    let update = arrival::wait(worker, pool.as_ref(), refusal, now, view.status().acting_since);
    view.decision::<Workers, PodState, _>(Some(update), None)
}

/// Walks up a pod's owners, by UID.
fn owner_of(pod: &Observed<PodState>, view: &mut View<'_>) -> Owner {
    fn parent<T: ObjectState, C>(child: &Observed<C>, view: &mut View<'_>) -> Result<Observed<T>, Owner> {
        let reference = owning_workload::<T>(child).ok_or(Owner::None)?;
        view.object_summary::<T>(&reference.object_uid()).ok_or(Owner::Unknown)
    }

    // Not asked of a ReplicaSet: it gets a copy of its Deployment's annotations, and keeps it when they are removed.
    fn owner<T: ObjectState>(workload: &Observed<T>) -> Owner {
        if Scope::is_ignored(workload) { Owner::Ignored } else { Owner::Workload(workload.reference()) }
    }

    let found = if owning_workload::<StatefulSetState>(pod).is_some() {
        parent::<StatefulSetState, _>(pod, view).map(|set| owner(&set))
    } else {
        let set = parent::<ReplicaSetState, _>(pod, view);
        set.and_then(|set| parent::<DeploymentState, _>(&set, view)).map(|deployment| owner(&deployment))
    };
    found.unwrap_or_else(|other| other)
}
