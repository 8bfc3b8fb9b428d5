//! What the rules read. Each pod is decided by itself, under its UID.

use std::convert::Infallible;

use muster_api::{
    Time,
    store::{DeploymentState, PodState, ReplicaSetState, StatefulSetState},
};
use muster_model::{Decision, Domain, Follow, Loss, ObjectState, Observed, Route, Scope, Seen, Uid, View, tracked_uid};

use crate::{
    record::Workers,
    rules::{self, Pool},
};

#[derive(Default)]
pub(crate) struct WorkerDomain {
    pub scope: Scope,
}

impl Domain for WorkerDomain {
    type Key = Uid;
    type Effect = Infallible;

    fn follows(&self) -> Vec<Follow<Uid>> {
        let may_be_worker = |pod: &Observed<PodState>| {
            pod.owner
                .as_ref()
                .is_some_and(|owner| [ReplicaSetState::KIND, StatefulSetState::KIND].contains(&owner.kind.as_str()))
        };
        vec![
            Follow::objects(move |pod| Route::to(may_be_worker(pod).then(|| pod.uid.as_str().into()))),
            Follow::context::<ReplicaSetState>(),
            Follow::context::<DeploymentState>(),
            Follow::context::<StatefulSetState>(),
            Follow::records::<Workers>(|worker| Route::to(worker.pod.as_ref().map(|pod| pod.uid.as_str().into()))),
        ]
    }

    fn decide(&self, pod_uid: &Uid, view: &mut View<'_>) -> Decision<Infallible> {
        let pod = view.seen::<PodState>(pod_uid).unless(|pod| self.scope.exclusion(pod));
        let worker = view.record::<Workers>(&tracked_uid::<Workers>(pod_uid));
        let mut proof_needed = None;
        let pool = pod.last().map_or(Pool::Unknown, |pod| pool_of(pod, view, &mut proof_needed));
        let may_become_worker = worker.is_none() && !matches!(pod, Seen::Lost(_, Loss::Unwatched | Loss::Excluded(_)));
        let mut decision = view.decision::<Workers, _, _>(rules::decide(worker, pod.clone(), &pool), pod.last());
        // This keeps a deleted pod's last state for as long as its owner may still turn up.
        decision.wake_at(proof_needed.filter(|_| may_become_worker));
        decision
    }
}

/// Walks up a pod's owners, by UID.
fn pool_of(pod: &Observed<PodState>, view: &mut View<'_>, proof_needed: &mut Option<Time>) -> Pool {
    fn owner<T: ObjectState, C>(
        child: &Observed<C>,
        view: &mut View<'_>,
        proof_needed: &mut Option<Time>,
    ) -> Result<Observed<T>, Pool> {
        let reference = child.owner.as_ref().filter(|owner| owner.kind == T::KIND).ok_or(Pool::None)?;
        view.last_readable::<T>(&reference.uid).ok_or_else(|| {
            *proof_needed = child.observe_time.filter(|seen| view.proven::<T>(&child.namespace) < Some(*seen));
            Pool::Unknown
        })
    }

    // Not asked of a ReplicaSet: it gets a copy of its Deployment's annotations, and keeps it when they are removed.
    fn pool<T: ObjectState>(workload: &Observed<T>) -> Pool {
        if Scope::is_ignored(workload) { Pool::Ignored } else { Pool::Of(workload.reference()) }
    }

    let workload = if pod.owner_of_kind(StatefulSetState::KIND).is_some() {
        owner::<StatefulSetState, _>(pod, view, proof_needed).map(|set| pool(&set))
    } else {
        owner::<ReplicaSetState, _>(pod, view, proof_needed)
            .and_then(|set| owner::<DeploymentState, _>(&set, view, proof_needed))
            .map(|deployment| pool(&deployment))
    };
    workload.unwrap_or_else(|other| other)
}
