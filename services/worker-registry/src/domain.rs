//! What each rule reads.
//!
//! A pool counts its workers through their links and walks them only to choose who goes, and a worker reads only the summaries of what it
//! shares with the others. So a change costs the same in a pool of any size.

use muster_api::{
    store::{
        AutoscalerState, Cause, DeploymentState, EventState, NodeState, PodState, ReplicaSetState, StatefulSetState,
    },
    v1::{Worker, WorkerPool, worker::Phase},
};
use muster_model::{
    Decision, Domain, Follow, Kind, Loss, ObjectState, Observed, Route, Scope, Seen, Uid, View, pod, tracked_uid,
};
use prost::Message;

use crate::{
    effects::Effect,
    record::{Pools, Workers, on_pod, queue_of},
    rules::{self, Owner, Situation, arrival, heartbeat_of, pool, scaling},
};

#[derive(Default)]
pub(crate) struct WorkerDomain {
    pub scope: Scope,
    pub managed_namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The workers of the pod with this UID.
    Pod(Uid),
    /// The worker with this uid, while it has no pod.
    Waiting(Uid),
    /// The pool of the Deployment with this UID.
    Deployment(Uid),
    /// The pool of the StatefulSet with this UID.
    StatefulSet(Uid),
}

/// The groups of a pool's workers that the pool counts.
#[derive(Clone, Copy, Debug)]
enum Group {
    Live,
    In(Phase),
    /// Live, with no pod yet.
    Waiting,
    Troubled,
    CrashLooping,
    /// Dead, and waiting for their turn to be replaced.
    Dead,
    BeingReplaced,
    /// Chosen in a scale-down, and not yet ready to be taken.
    Leaving,
}

impl Group {
    fn of(self, pool_uid: &str) -> String {
        match self {
            Self::In(phase) => format!("{pool_uid}/{}", phase.as_str_name()),
            other => format!("{pool_uid}/{other:?}"),
        }
    }
}

fn links(worker: &Worker) -> Vec<String> {
    let is_live = !Workers::is_ended(worker);
    let groups = [
        (Group::Live, is_live),
        (Group::In(worker.phase()), is_live),
        (Group::Waiting, is_live && worker.pod.is_none()),
        (Group::Troubled, worker.stalled || worker.pod_lingers || rules::is_crash_looping(worker)),
        (Group::CrashLooping, rules::is_crash_looping(worker)),
        (Group::Dead, worker.pod_lingers && worker.replace_time.is_none()),
        (Group::BeingReplaced, worker.pod_lingers && worker.replace_time.is_some()),
        (Group::Leaving, rules::stopping::is_leaving(worker)),
    ];
    let groups = groups.into_iter().filter(|(_, is_member)| *is_member).map(|(group, _)| group.of(&worker.pool_uid));
    groups.chain((is_live || worker.pod.is_some()).then(|| Workers::claim(worker))).collect()
}

fn workload_route<T: ObjectState>(key: fn(Uid) -> Key) -> Follow<Key> {
    Follow::objects::<T>(move |workload| {
        Route::to([key(workload.uid.as_str().into())])
            .summarized_by((workload.create_time, Scope::is_ignored(workload)))
    })
}

impl Domain for WorkerDomain {
    type Key = Key;
    type Effect = Effect;

    fn follows(&self) -> Vec<Follow<Key>> {
        vec![
            Follow::objects::<PodState>(|pod| {
                let may_be_worker = [ReplicaSetState::KIND, StatefulSetState::KIND]
                    .iter()
                    .any(|kind| pod.owner_of_kind(kind).is_some());
                Route::to(may_be_worker.then(|| Key::Pod(pod.uid.as_str().into())))
            }),
            Follow::objects::<ReplicaSetState>(|set| {
                Route::default()
                    .linked(set.owner.iter().map(|owner| owner.uid.clone()))
                    .summarized_by((set.create_time, &set.owner))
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
                    .map_or_else(|| Key::Waiting(worker.uid.as_str().into()), |pod| Key::Pod(pod.uid.as_str().into()));
                Route::to([key]).linked(links(worker))
            }),
            Follow::records::<Pools>(|pool| {
                let key = pool.workload.as_ref().map(|workload| match workload.kind.as_str() {
                    DeploymentState::KIND => Key::Deployment(workload.uid.as_str().into()),
                    _ => Key::StatefulSet(workload.uid.as_str().into()),
                });
                Route::to(key).summarized_by((
                    pool.phase,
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
            Key::Waiting(uid) => await_pod(uid, view),
            Key::Deployment(uid) => self.follow_deployment(uid, view),
            Key::StatefulSet(uid) => {
                let (set, record) =
                    (workload::<StatefulSetState>(uid, view), view.record::<Pools>(&tracked_uid::<Pools>(uid)));
                let census = census(uid, set.last().map_or("", |set| &set.namespace), view);
                view.decision::<Pools, _, _>(
                    pool::decide(record, &set, &census, |set| set.replicas, |_, _| Vec::new()),
                    set.last(),
                )
            }
        }
    }
}

impl WorkerDomain {
    fn follow_pod(&self, uid: &str, view: &mut View<'_>) -> Decision<Effect> {
        let pod = view.seen::<PodState>(uid).unless(|pod| self.scope.exclusion(pod));
        let mut earlier = view.linked_records::<Workers>(&on_pod(uid), usize::MAX);
        earlier.sort_by_key(|worker| (!Workers::is_ended(worker), worker.create_time));
        let owner = pod.last().map_or(Owner::Unknown, |pod| owner_of(pod, view));
        let pool_uid = match &owner {
            Owner::Workload(workload) => tracked_uid::<Pools>(&workload.uid),
            _ => earlier.last().map(|worker| worker.pool_uid.clone()).unwrap_or_default(),
        };
        let pool = view.record_summary::<Pools>(&pool_uid);
        let worker = match (earlier.pop(), &pod) {
            (None, Seen::Present(pod) | Seen::Deleted(pod) | Seen::Lost(pod, Loss::Vanished))
                if matches!(owner, Owner::Workload(_)) =>
            {
                view.first_free::<Workers>(&queue_of(&pool_uid)).filter(|waiting| arrival::fits(waiting, pod))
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
        let situation = Situation {
            // Only for a pod in trouble, so that a change to a Node does not wake every worker on it.
            node: pod.last().filter(is_troubled).and_then(|pod| view.linked::<NodeState>(&pod.state.node).pop()),
            heartbeat: worker
                .as_ref()
                .and_then(|worker| view.beat::<Workers>(&worker.uid, worker.stop.is_some()))
                .map(heartbeat_of),
            now: view.proven::<PodState>(&namespace),
            listening_since: view.listening_since(),
            may_write: self.managed_namespaces.contains(&namespace),
            owner,
            pool,
        };
        let outcome = rules::decide(worker, pod.clone(), &situation);
        if let Some((update, since)) = outcome.worker.as_ref().zip(outcome.silent_since) {
            view.rely_on_silence(&update.record.uid, since);
        }
        let mut decision = view.decision::<Workers, _, _>(outcome.worker, pod.last());
        let succeeded = earlier.into_iter().chain(outcome.predecessor).map(arrival::succeeded);
        decision.writes.extend(succeeded.filter_map(|worker| view.write_beside::<Workers>(worker)));
        decision.effects.extend(outcome.effect);
        decision
    }

    fn follow_deployment(&self, uid: &str, view: &mut View<'_>) -> Decision<Effect> {
        let (deployment, pool_uid) = (workload::<DeploymentState>(uid, view), tracked_uid::<Pools>(uid));
        let record = view.record::<Pools>(&pool_uid);
        let census = census(uid, deployment.last().map_or("", |deployment| &deployment.namespace), view);
        let mut plan = scaling::Plan::default();
        let manage = |pool: &mut WorkerPool, deployment: &Observed<DeploymentState>| {
            let situation = self.scaling_situation(pool, view);
            plan = scaling::manage(pool, deployment, &situation);
            std::mem::take(&mut plan.troubles)
        };
        let update = pool::decide(record, &deployment, &census, |state| state.replicas, manage);
        let mut decision = view.decision::<Pools, _, _>(update, deployment.last());
        decision.writes.extend(plan.workers.into_iter().filter_map(|worker| view.write_beside::<Workers>(worker)));
        decision.effects.extend(plan.effect);
        decision.wake_at(plan.deadline);
        decision
    }

    fn scaling_situation(&self, pool: &WorkerPool, view: &mut View<'_>) -> scaling::Situation {
        let autoscalers = view.linked::<AutoscalerState>(&format!("{}/{}", pool.namespace, pool.name));
        let mut situation = scaling::Situation {
            may_write: self.managed_namespaces.contains(&pool.namespace),
            incarnation: view.incarnation(),
            leading_since: view.listening_since(),
            autoscaler: autoscalers.into_iter().find(Observed::is_present).map(|autoscaler| autoscaler.name.clone()),
            now: view.proven::<DeploymentState>(&pool.namespace),
            crash_looping: view.linked_records::<Workers>(&Group::CrashLooping.of(&pool.uid), 1).pop(),
            dead: view.linked_records::<Workers>(&Group::Dead.of(&pool.uid), 100),
            dead_count: view.count::<Workers>(&Group::Dead.of(&pool.uid)),
            being_replaced: view.count::<Workers>(&Group::BeingReplaced.of(&pool.uid)),
            leaving: view.count::<Workers>(&Group::Leaving.of(&pool.uid)),
            live: Vec::new(),
            spare: Vec::new(),
            pods_seen: None,
        };
        let [live, stopping] =
            [Group::Live, Group::In(Phase::Stopping)].map(|it| view.count::<Workers>(&it.of(&pool.uid)));
        let surplus = live.saturating_sub(stopping + usize::try_from(pool.desired).unwrap_or(0));
        situation.spare = view.linked_records::<Workers>(&Group::Waiting.of(&pool.uid), surplus.min(100));
        if !situation.spare.is_empty() {
            situation.pods_seen =
                view.proven::<PodState>(&pool.namespace).min(view.proven::<ReplicaSetState>(&pool.namespace));
        }
        // The one time that a pool walks its workers is to choose who goes.
        if scaling::shrinks(pool, &situation) {
            let mut live = view.linked_records::<Workers>(&Group::Live.of(&pool.uid), usize::MAX);
            live.iter_mut()
                .for_each(|worker| worker.heartbeat = view.beat::<Workers>(&worker.uid, false).map(heartbeat_of));
            situation.live = live;
        }
        situation
    }
}

fn workload<T: ObjectState>(uid: &str, view: &mut View<'_>) -> Seen<T> {
    view.seen::<T>(uid).unless(|workload| Scope::default().exclusion(workload))
}

fn census(workload_uid: &str, namespace: &str, view: &mut View<'_>) -> pool::Census {
    let pool_uid = tracked_uid::<Pools>(workload_uid);
    let live = [Phase::Starting, Phase::Ready, Phase::Unready, Phase::Stopping];
    pool::Census {
        counts: live.map(|phase| (phase, view.count::<Workers>(&Group::In(phase).of(&pool_uid)))).into(),
        waiting: view.count::<Workers>(&Group::Waiting.of(&pool_uid)),
        troubled: view.linked_records::<Workers>(&Group::Troubled.of(&pool_uid), 5),
        troubled_count: view.count::<Workers>(&Group::Troubled.of(&pool_uid)),
        refusal: refusal(workload_uid, view),
        now: view.proven::<PodState>(namespace),
    }
}

/// The latest time that the workload, or one of its ReplicaSets, could not create a pod.
fn refusal(workload_uid: &str, view: &mut View<'_>) -> Option<Cause> {
    let sets = view.linked::<ReplicaSetState>(workload_uid);
    let creators = sets.iter().map(|set| set.uid.as_str()).chain([workload_uid]);
    let latest = creators.flat_map(|uid| view.linked::<EventState>(uid)).max_by_key(|event| event.state.last_time)?;
    Some(Cause { time: latest.state.last_time, ..pod::refusal(&latest.state) })
}

fn await_pod(uid: &str, view: &mut View<'_>) -> Decision<Effect> {
    let Some(worker) = view.record::<Workers>(uid).filter(|worker| worker.pod.is_none()) else {
        return Decision::default();
    };
    let pool = view.record_summary::<Pools>(&worker.pool_uid);
    let refusal = worker.workload.as_ref().and_then(|workload| refusal(&workload.uid, view));
    // A pod is known to be the pool's only once its ReplicaSet has been seen too.
    let now = view.proven::<PodState>(&worker.namespace).min(view.proven::<ReplicaSetState>(&worker.namespace));
    let update = arrival::wait(worker, pool.as_ref(), refusal, now, view.listening_since());
    view.decision::<Workers, PodState, _>(Some(update), None)
}

/// Walks up a pod's owners, by UID.
fn owner_of(pod: &Observed<PodState>, view: &mut View<'_>) -> Owner {
    fn parent<T: ObjectState, C>(child: &Observed<C>, view: &mut View<'_>) -> Result<Observed<T>, Owner> {
        let reference = child.owner.as_ref().filter(|owner| owner.kind == T::KIND).ok_or(Owner::None)?;
        view.object_summary::<T>(&reference.uid).ok_or(Owner::Unknown)
    }

    // Not asked of a ReplicaSet: it gets a copy of its Deployment's annotations, and keeps it when they are removed.
    fn owner<T: ObjectState>(workload: &Observed<T>) -> Owner {
        if Scope::is_ignored(workload) { Owner::Ignored } else { Owner::Workload(workload.reference()) }
    }

    let found = if pod.owner_of_kind(StatefulSetState::KIND).is_some() {
        parent::<StatefulSetState, _>(pod, view).map(|set| owner(&set))
    } else {
        let set = parent::<ReplicaSetState, _>(pod, view);
        set.and_then(|set| parent::<DeploymentState, _>(&set, view)).map(|deployment| owner(&deployment))
    };
    found.unwrap_or_else(|other| other)
}
