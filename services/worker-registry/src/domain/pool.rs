//! What a pool's rules read.

use muster_api::{
    store::{AutoscalerState, Cause, DeploymentState, PodState, ReplicaSetState},
    v1::{Event, WorkerPool, worker::Phase},
};
use muster_causes::{events::creation_failures, pod};
use muster_model::{
    Decision, ObjectUid, Observed, Proof, RecordUid, Scope, View,
    events::uid_link,
    kinds::{Pools, Workers},
    tracked_uid,
};

use super::{
    links::{Group, autoscaler_link, newest_failures_prefix},
    rollouts,
};
use crate::rules::{
    diagnosis::{PoolSituation, REPEATED_FAILURES, Sample},
    effect::Effect,
    heartbeat, pool,
    rollout::Workload,
    scaling::{self, Plan, ScalingSituation},
};

/// The most dead workers, and the most surplus records, that one decision reads.
const BATCH: usize = 100;

pub(super) fn follow_deployment(
    uid: &ObjectUid,
    managed_namespaces: &[String],
    view: &mut View<'_>,
) -> Decision<Effect> {
    follow::<DeploymentState>(uid, view, |pool, deployment, view| {
        let situation = scaling_situation(pool, managed_namespaces.contains(&pool.namespace), view);
        scaling::manage(pool, deployment, &situation)
    })
}

/// Only the pool of a Deployment can be managed.
pub(super) fn follow_unmanaged<T: Workload>(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    follow::<T>(uid, view, |_, _, _| Plan::default())
}

fn follow<T: Workload>(
    uid: &ObjectUid,
    view: &mut View<'_>,
    manage: impl FnOnce(&mut WorkerPool, &Observed<T>, &mut View<'_>) -> Plan,
) -> Decision<Effect> {
    let workload = view.guarded_object::<T>(uid).unless(|workload| Scope::default().exclusion(workload));
    let pool_uid = tracked_uid::<Pools>(uid);
    let record = view.guarded_record::<Pools>(&pool_uid);
    let mut private = view.guarded_private::<Pools>(&pool_uid);
    let namespace = workload.last().map_or("", |workload| &workload.namespace);
    let events = workload_events(namespace, uid, view);
    let situation = pool_situation(&events, &pool_uid, namespace, view);
    view.keep_events(events);

    let mut plan = Plan::default();
    let mut update = pool::decide(record, &mut private, &workload, &situation, |pool, workload| {
        plan = manage(pool, workload, view);
        std::mem::take(&mut plan.degradations)
    });
    let pool = update.as_mut().map(|update| &mut update.record);
    let of_rollouts = pool.map(|pool| rollouts::follow(pool, &mut private, &workload, &situation, view));
    let mut decision = view.decision_with_private::<Pools, _, _>(update, Some(private), workload.last());
    decision.join(of_rollouts.unwrap_or_default());
    decision.writes.extend(plan.workers.into_iter().flat_map(|worker| view.write_beside::<Workers>(worker)));
    decision.effects.extend(plan.effect);
    decision.wake_at(plan.deadline);
    decision
}

fn pool_situation(events: &[Event], pool_uid: &RecordUid, namespace: &str, view: &mut View<'_>) -> PoolSituation {
    let mut count = |group: Group| view.count_records::<Workers>(&group.link(pool_uid));
    let to_i32 = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let live_phases = [Phase::Starting, Phase::Ready, Phase::Unready, Phase::Stopping];
    // Peeking does not wake the pool when a worker joins the group, but counting does.
    let failure_count = count(Group::FailedToStart).min(REPEATED_FAILURES);
    PoolSituation {
        phase_counts: live_phases.map(|phase| (phase, to_i32(count(Group::LiveIn(phase))))).into(),
        pod_count: to_i32(count(Group::Live).saturating_sub(count(Group::Waiting))),
        degrading: sample(&Group::Degrading.link(pool_uid), 5, view),
        obstructed: sample(&Group::Obstructed.link(pool_uid), 2, view),
        failed_to_start: view.peek_records::<Workers>(&newest_failures_prefix(pool_uid)).take(failure_count).collect(),
        creation_failure: creation_failure(events),
        pod_proof: view.proof::<PodState>(namespace),
    }
}

fn scaling_situation(pool: &WorkerPool, may_write: bool, view: &mut View<'_>) -> ScalingSituation {
    let pool_uid = RecordUid::new(&pool.uid);
    let autoscalers = view.linked_objects::<AutoscalerState>(&autoscaler_link(&pool.namespace, &pool.name));
    let mut count = |group: Group| view.count_records::<Workers>(&group.link(&pool_uid));
    let staying_count = count(Group::Live).saturating_sub(count(Group::LiveIn(Phase::Stopping)));
    let surplus_count = staying_count.saturating_sub(pool.desired.try_into().unwrap_or(0));
    let mut situation = ScalingSituation {
        has_crash_loop: count(Group::CrashLooping) > 0,
        being_replaced: count(Group::BeingReplaced),
        leaving: count(Group::Leaving),
        may_write,
        incarnation: view.status().incarnation,
        leading_since: view.status().listening_since,
        autoscaler: autoscalers.into_iter().find(Observed::is_present).map(|autoscaler| autoscaler.name.clone()),
        deployment_proof: view.proof::<DeploymentState>(&pool.namespace),
        dead: sample(&Group::Dead.link(&pool_uid), BATCH, view),
        surplus: view.linked_records::<Workers>(&Group::Waiting.link(&pool_uid), surplus_count.min(BATCH)),
        live: Vec::new(),
        pod_proof: Proof::default(),
    };
    if !situation.surplus.is_empty() {
        situation.pod_proof = owned_pod_proof(&pool.namespace, view);
    }
    if scaling::shrinks(pool, &situation) {
        situation.live = view.linked_records::<Workers>(&Group::Live.link(&pool_uid), usize::MAX);
        for worker in &mut situation.live {
            worker.heartbeat = view.beat::<Workers>(&RecordUid::new(&worker.uid), false).map(heartbeat::decode);
        }
    }
    situation
}

fn sample(link: &str, limit: usize, view: &mut View<'_>) -> Sample {
    Sample { workers: view.linked_records::<Workers>(link, limit), count: view.count_records::<Workers>(link) }
}

/// The proof that a pool has no unseen pod. A pod is known to be in a pool only once its ReplicaSet has been seen too.
pub(super) fn owned_pod_proof(namespace: &str, view: &mut View<'_>) -> Proof {
    view.proof::<PodState>(namespace).min(view.proof::<ReplicaSetState>(namespace))
}

/// The Events about a workload and its ReplicaSets.
pub(super) fn workload_events(namespace: &str, workload_uid: &ObjectUid, view: &mut View<'_>) -> Vec<Event> {
    let sets = view.linked_objects::<ReplicaSetState>(workload_uid);
    let uids = sets.iter().map(|set| set.uid.as_str()).chain([&**workload_uid]);
    uids.flat_map(|uid| view.linked_events(&uid_link(namespace, uid), None)).collect()
}

/// The latest failure to create a pod, among a workload's Events.
pub(super) fn creation_failure(events: &[Event]) -> Option<Cause> {
    let latest = creation_failures(events).max_by_key(|event| event.last_time)?;
    Some(pod::creation_failure(&latest.message, latest.last_time))
}
