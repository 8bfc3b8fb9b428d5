//! What a pool's rules read.

use muster_api::{
    store::{AutoscalerState, Cause, DeploymentState, EventState, PodState, ReplicaSetState, StatefulSetState},
    v1::{Worker, WorkerPool, worker::Phase},
};
use muster_causes::pod;
use muster_model::{Decision, ObjectState, ObjectUid, Observed, RecordUid, Scope, Seen, View, tracked_uid};

use super::{
    WorkerDomain,
    links::{Group, newest_failures_of},
};
use crate::{
    record::{Pools, Workers},
    rules::{effect::Effect, heartbeat_of, pool, scaling},
};

impl WorkerDomain {
    pub(super) fn follow_deployment(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let (deployment, pool_uid) = (workload::<DeploymentState>(uid, view), tracked_uid::<Pools>(uid));
        let record = view.guarded_record::<Pools>(&pool_uid);
        let census = census(uid, deployment.last().map_or("", |deployment| &deployment.namespace), view);
        let mut plan = scaling::Plan::default();
        let manage = |pool: &mut WorkerPool, deployment: &Observed<DeploymentState>| {
            let situation = self.scaling_situation(pool, view);
            plan = scaling::manage(pool, deployment, &situation);
            std::mem::take(&mut plan.troubles)
        };
        let update = pool::decide(record, &deployment, &census, manage);
        let mut decision = view.decision::<Pools, _, _>(update, deployment.last());
        decision.writes.extend(plan.workers.into_iter().filter_map(|worker| view.write_beside::<Workers>(worker)));
        decision.effects.extend(plan.effect);
        decision.wake_at(plan.deadline);
        decision
    }

    fn scaling_situation(&self, pool: &WorkerPool, view: &mut View<'_>) -> scaling::Situation {
        let autoscalers = view.linked_objects::<AutoscalerState>(&format!("{}/{}", pool.namespace, pool.name));
        let mut situation = scaling::Situation {
            may_write: self.managed_namespaces.contains(&pool.namespace),
            incarnation: view.status().incarnation,
            leading_since: view.status().listening_since,
            autoscaler: autoscalers.into_iter().find(Observed::is_present).map(|autoscaler| autoscaler.name.clone()),
            now: view.proof::<DeploymentState>(&pool.namespace).time(),
            crash_looping: view.linked_records::<Workers>(&Group::CrashLooping.of(&pool.uid), 1).pop(),
            dead: view.linked_records::<Workers>(&Group::Dead.of(&pool.uid), 100),
            dead_count: view.count_records::<Workers>(&Group::Dead.of(&pool.uid)),
            being_replaced: view.count_records::<Workers>(&Group::BeingReplaced.of(&pool.uid)),
            leaving: view.count_records::<Workers>(&Group::Leaving.of(&pool.uid)),
            live: Vec::new(),
            spare: Vec::new(),
            pods_seen: None,
        };
        let [live, stopping] =
            [Group::Live, Group::In(Phase::Stopping)].map(|it| view.count_records::<Workers>(&it.of(&pool.uid)));
        let surplus = live.saturating_sub(stopping + usize::try_from(pool.desired).unwrap_or(0));
        situation.spare = view.linked_records::<Workers>(&Group::Waiting.of(&pool.uid), surplus.min(100));
        if !situation.spare.is_empty() {
            situation.pods_seen = view
                .proof::<PodState>(&pool.namespace)
                .time()
                .min(view.proof::<ReplicaSetState>(&pool.namespace).time());
        }
        // The one time that a pool walks its workers is to choose who goes.
        if scaling::shrinks(pool, &situation) {
            let mut live = view.linked_records::<Workers>(&Group::Live.of(&pool.uid), usize::MAX);
            live.iter_mut().for_each(|worker| {
                worker.heartbeat = view.beat::<Workers>(&RecordUid::new(&worker.uid), false).map(heartbeat_of)
            });
            situation.live = live;
        }
        situation
    }
}

pub(super) fn follow_stateful_set(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    let (set, record) =
        (workload::<StatefulSetState>(uid, view), view.guarded_record::<Pools>(&tracked_uid::<Pools>(uid)));
    let census = census(uid, set.last().map_or("", |set| &set.namespace), view);
    let update = pool::decide(record, &set, &census, |_, _| Vec::new());
    view.decision::<Pools, _, _>(update, set.last())
}

fn workload<T: ObjectState>(uid: &ObjectUid, view: &mut View<'_>) -> Seen<T> {
    view.guarded_object::<T>(uid).unless(|workload| Scope::default().exclusion(workload))
}

fn census(workload_uid: &ObjectUid, namespace: &str, view: &mut View<'_>) -> pool::Census {
    let pool_uid = tracked_uid::<Pools>(workload_uid);
    let live = [Phase::Starting, Phase::Ready, Phase::Unready, Phase::Stopping];
    pool::Census {
        counts: live.map(|phase| (phase, view.count_records::<Workers>(&Group::In(phase).of(&pool_uid)))).into(),
        waiting: view.count_records::<Workers>(&Group::Waiting.of(&pool_uid)),
        troubled: sample(&Group::Troubled.of(&pool_uid), 5, view),
        held_up: sample(&Group::HeldUp.of(&pool_uid), 2, view),
        failed_to_start: failed_to_start(&pool_uid, view),
        refusal: refusal(workload_uid, view),
        now: view.proof::<PodState>(namespace).time(),
    }
}

fn sample(link: &str, most: usize, view: &mut View<'_>) -> pool::Sample {
    pool::Sample { workers: view.linked_records::<Workers>(link, most), count: view.count_records::<Workers>(link) }
}

fn failed_to_start(pool_uid: &str, view: &mut View<'_>) -> Vec<Worker> {
    let count = view.count_records::<Workers>(&Group::FailedToStart.of(pool_uid));
    view.peek_records::<Workers>(&newest_failures_of(pool_uid)).take(count.min(pool::REPEATED_FAILURES)).collect()
}

/// The latest time that the workload, or one of its ReplicaSets, could not create a pod.
pub(super) fn refusal(workload_uid: &str, view: &mut View<'_>) -> Option<Cause> {
    let sets = view.linked_objects::<ReplicaSetState>(workload_uid);
    let creators = sets.iter().map(|set| set.uid.as_str()).chain([workload_uid]);
    let latest =
        creators.flat_map(|uid| view.linked_objects::<EventState>(uid)).max_by_key(|event| event.state.last_time)?;
    Some(Cause { time: latest.state.last_time, ..pod::creation_failure(&latest.state) })
}
