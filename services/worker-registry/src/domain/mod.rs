//! Connects the rules to the reconcile loop: which change wakes which key, and what each rule reads.
//!
//! A change costs the same in a pool of any size. A pool counts its workers through their links, and reads them all only
//! to choose which to stop. A worker reads only the summaries of its pool and its owners, which seldom change.

mod links;
mod pool;
mod rollouts;
mod worker;

use muster_api::store::{
    ArgoRolloutState, AutoscalerState, DaemonSetState, DeploymentState, NodeState, PodState, ReplicaSetState,
    StatefulSetState,
};
use muster_api::v1::ObjectReference;
use muster_causes::events::CLAIM_KIND;
use muster_model::{
    Decision, Domain, Follow, HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid, Route, Scope, View,
    kinds::{Pools, Rollouts, Workers},
    workload::is_pod_of_workload,
};
use prost::Message;

use self::links::{autoscaler_link, worker_links};
use crate::rules::{self, effect::Effect};

#[derive(Default)]
pub(crate) struct WorkerDomain {
    pub scope: Scope,
    pub managed_namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The workers of the pod with this UID.
    Pod(ObjectUid),
    /// The worker with this uid, while that worker has no pod.
    Waiting(RecordUid),
    /// The pool of the Deployment with this UID.
    Deployment(ObjectUid),
    /// The pool of the StatefulSet with this UID.
    StatefulSet(ObjectUid),
    /// The pool of the DaemonSet with this UID.
    DaemonSet(ObjectUid),
    /// The pool of the Argo Rollout with this UID.
    ArgoRollout(ObjectUid),
}

fn workload_key(workload: &ObjectReference) -> Key {
    match workload.kind.as_str() {
        DeploymentState::KIND => Key::Deployment(workload.object_uid()),
        DaemonSetState::KIND => Key::DaemonSet(workload.object_uid()),
        ArgoRolloutState::KIND => Key::ArgoRollout(workload.object_uid()),
        _ => Key::StatefulSet(workload.object_uid()),
    }
}

fn workload_route<T: ObjectState>(key: fn(ObjectUid) -> Key) -> Follow<Key> {
    Follow::objects::<T>(move |workload| {
        Route::to([key(workload.object_uid())]).summarized_by((workload.create_time, Scope::is_ignored(workload)))
    })
}

impl Domain for WorkerDomain {
    type Key = Key;
    type Effect = Effect;

    fn follows(&self) -> Vec<Follow<Key>> {
        vec![
            Follow::objects::<PodState>(|pod| Route::to(is_pod_of_workload(pod).then(|| Key::Pod(pod.object_uid())))),
            Follow::objects::<ReplicaSetState>(|set| {
                let owner_uid = set.owner.iter().map(|owner| owner.uid.clone());
                Route::default().linked(owner_uid).summarized_by((set.create_time, &set.owner, &set.owner_api_version))
            }),
            workload_route::<DeploymentState>(Key::Deployment),
            workload_route::<StatefulSetState>(Key::StatefulSet),
            workload_route::<DaemonSetState>(Key::DaemonSet).as_detail(),
            workload_route::<ArgoRolloutState>(Key::ArgoRollout).as_detail(),
            Follow::events(
                &[
                    PodState::KIND,
                    CLAIM_KIND,
                    ReplicaSetState::KIND,
                    DeploymentState::KIND,
                    StatefulSetState::KIND,
                    DaemonSetState::KIND,
                    NodeState::KIND,
                ],
                |_| None,
            ),
            Follow::objects::<NodeState>(|node| Route::default().linked([node.name.clone()])).as_detail(),
            Follow::objects::<AutoscalerState>(|scaler| {
                Route::default().linked([autoscaler_link(&scaler.namespace, &scaler.state.deployment)])
            })
            .as_detail(),
            Follow::records::<Workers>(|worker| {
                let key = match &worker.pod {
                    Some(pod) => Key::Pod(pod.object_uid()),
                    None => Key::Waiting(RecordUid::new(&worker.uid)),
                };
                Route::to([key]).linked(worker_links(worker))
            }),
            Follow::records::<Rollouts>(|rollout| {
                let is_wanted = rollout.current || !Rollouts::is_ended(rollout);
                Route::to(rollout.workload.as_ref().map(workload_key))
                    .linked(is_wanted.then(|| rollout.pool_uid.clone()))
            }),
            Follow::records::<Pools>(|pool| {
                Route::to(pool.workload.as_ref().map(workload_key)).summarized_by((
                    pool.phase,
                    rules::pool::is_out_of_scope(pool),
                    pool.managed,
                    pool.paused,
                    pool.effective_settings.map(|settings| settings.encode_to_vec()),
                ))
            }),
        ]
    }

    fn listens_to(&self) -> Option<&'static str> {
        Some(Workers::NAME)
    }

    fn decide(&self, key: &Key, view: &mut View<'_>) -> Decision<Effect> {
        match key {
            Key::Pod(uid) => worker::follow_pod(uid, &self.scope, &self.managed_namespaces, view),
            Key::Waiting(uid) => worker::await_pod(uid, view),
            Key::Deployment(uid) => pool::follow_deployment(uid, &self.managed_namespaces, view),
            Key::StatefulSet(uid) => pool::follow_unmanaged::<StatefulSetState>(uid, view),
            Key::DaemonSet(uid) => pool::follow_unmanaged::<DaemonSetState>(uid, view),
            Key::ArgoRollout(uid) => pool::follow_unmanaged::<ArgoRolloutState>(uid, view),
        }
    }
}
