//! What each rule reads.
//!
//! A pool counts its workers through their links and walks them only to choose who goes, and a worker reads only the
//! summaries of what it shares with the others. So a change costs the same in a pool of any size.

mod links;
mod pool;
mod worker;

use muster_api::store::{
    AutoscalerState, DeploymentState, EventState, NodeState, PodState, ReplicaSetState, StatefulSetState,
};
use muster_model::{
    Decision, Domain, Follow, HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid, Route, Scope, View,
    workload::owning_workload,
};
use prost::Message;

use self::links::links;
use crate::{
    record::{Pools, Workers},
    rules::{self, effect::Effect},
};

#[derive(Default)]
pub(crate) struct WorkerDomain {
    pub scope: Scope,
    pub managed_namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The workers of the pod with this UID.
    Pod(ObjectUid),
    /// The worker with this uid, while it has no pod.
    Waiting(RecordUid),
    /// The pool of the Deployment with this UID.
    Deployment(ObjectUid),
    /// The pool of the StatefulSet with this UID.
    StatefulSet(ObjectUid),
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
            Follow::objects::<PodState>(|pod| {
                let may_be_worker = owning_workload::<ReplicaSetState>(pod).is_some()
                    || owning_workload::<StatefulSetState>(pod).is_some();
                Route::to(may_be_worker.then(|| Key::Pod(pod.object_uid())))
            }),
            Follow::objects::<ReplicaSetState>(|set| {
                Route::default().linked(set.owner.iter().map(|owner| owner.uid.clone())).summarized_by((
                    set.create_time,
                    &set.owner,
                    &set.owner_api_version,
                ))
            }),
            workload_route::<DeploymentState>(Key::Deployment),
            workload_route::<StatefulSetState>(Key::StatefulSet),
            Follow::objects::<EventState>(|event| Route::default().linked([event.state.object_uid.clone()]))
                .as_detail(),
            Follow::objects::<NodeState>(|node| Route::default().linked([node.name.clone()])).as_detail(),
            Follow::objects::<AutoscalerState>(|scaler| {
                Route::default().linked([format!("{}/{}", scaler.namespace, scaler.state.deployment)])
            })
            .as_detail(),
            Follow::records::<Workers>(|worker| {
                let key = worker
                    .pod
                    .as_ref()
                    .map_or_else(|| Key::Waiting(RecordUid::new(&worker.uid)), |pod| Key::Pod(pod.object_uid()));
                Route::to([key]).linked(links(worker))
            }),
            Follow::records::<Pools>(|pool| {
                let key = pool.workload.as_ref().map(|workload| match workload.kind.as_str() {
                    DeploymentState::KIND => Key::Deployment(workload.object_uid()),
                    _ => Key::StatefulSet(workload.object_uid()),
                });
                Route::to(key).summarized_by((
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
            Key::Pod(uid) => self.follow_pod(uid, view),
            Key::Waiting(uid) => worker::await_pod(uid, view),
            Key::Deployment(uid) => self.follow_deployment(uid, view),
            Key::StatefulSet(uid) => pool::follow_stateful_set(uid, view),
        }
    }
}
