//! What the rules of a pool's rollouts read. Rollouts are decided with their pool, and commit with it.

use muster_api::{
    store::{ReplicaSetState, Revision, TemplateSummary},
    true_condition,
    v1::{Rollout, WorkerPool, rollout::Phase},
};
use muster_model::{
    Decision, Kind, Observed, RecordUid, Seen, View,
    kinds::{PoolPrivate, Pools, Rollouts, Workers, came_just_before},
};
use muster_observe::template_changes;

use super::links::{pod_label, unready_link};
use crate::rules::{
    diagnosis::PoolSituation,
    effect::Effect,
    revision::{self, RolloutSituation},
    rollout::Workload,
};

/// How many of a rollout's unready workers are read, to find what is wrong with them.
const WORKERS_READ: usize = 20;

pub(super) fn follow<T: Workload>(
    pool: &mut WorkerPool,
    private: &mut PoolPrivate,
    seen: &Seen<T>,
    of_pool: &PoolSituation,
    view: &mut View<'_>,
) -> Decision<Effect> {
    let mut unlisted = view.linked_records::<Rollouts>(&pool.uid, usize::MAX);
    let mut updates = Vec::new();
    if let Some((workload, state)) = seen.last().and_then(|workload| Some((workload, workload.state.rollout()?))) {
        let revisions = state.history.as_ref().map_or(&[][..], |history| &history.revisions);
        let open = revisions.iter().enumerate().filter(|(_, it)| it.start_time > private.rollouts_closed_through);
        for (index, revision) in open {
            let uid = revision::uid(&workload.uid, revision);
            unlisted.retain(|rollout| rollout.uid != *uid);
            let (record, next) = (view.guarded_record::<Rollouts>(&uid), revisions.get(index + 1));
            let mut situation = RolloutSituation::new(pool, workload, state, next);
            let mut revision = revision.clone();
            if !record.as_ref().is_some_and(Rollouts::is_final) {
                let template = state.history.as_ref().and_then(|it| it.template.as_ref()).filter(|_| next.is_none());
                complete_from_replica_sets(&mut revision, template, workload, view);
                let link = unready_link(&RecordUid::new(&pool.uid), &revision.pod_label);
                situation.unready = view.linked_records::<Workers>(&link, WORKERS_READ);
                situation.creation_failure.clone_from(&of_pool.creation_failure);
                situation.proof = view.proof::<T>(&pool.namespace);
            }
            updates.push(revision::decide(record, &revision, &situation));
        }
        let closed = revisions.iter().rev().nth(1).and_then(|revision| revision.start_time);
        private.rollouts_closed_through = private.rollouts_closed_through.max(closed);
    } else if matches!(seen, Seen::Unknown) {
        return Decision::default();
    }

    let degraded_since = true_condition(&pool.conditions, "Degraded").and_then(|it| it.last_transition_time);
    let latest: Option<&Rollout> = updates.last().map(|update| &update.record).filter(|_| !Pools::is_ended(pool));
    let preceding =
        latest.filter(|rollout| rollout.phase() == Phase::Stalled || came_just_before(rollout, degraded_since));
    pool.preceding_rollout = preceding.map(|rollout| rollout.summary.clone()).unwrap_or_default();

    let mut decision = Decision::default();
    for update in updates.into_iter().chain(unlisted.into_iter().map(revision::forgotten)) {
        decision.wake_at(update.deadline);
        decision.writes.extend(view.write_beside::<Rollouts>(update));
    }
    decision
}

/// Fills in what only the ReplicaSets know: the label of a Deployment's pods, and the changes of a revision whose
/// predecessor the watcher did not see. `template` is known only for the latest revision.
fn complete_from_replica_sets<T>(
    revision: &mut Revision,
    template: Option<&TemplateSummary>,
    workload: &Observed<T>,
    view: &mut View<'_>,
) {
    let sets = view.linked_objects::<ReplicaSetState>(&workload.uid);
    // After a restore of etcd, the controller's numbers may be behind Muster's.
    let by_template = || sets.iter().rfind(|set| template.is_some() && set.state.template.as_ref() == template);
    let Some(own) = sets.iter().rfind(|set| set.state.revision == revision.number).or_else(by_template) else { return };
    if revision.pod_label.is_empty() {
        revision.pod_label = pod_label(&own.labels).cloned().unwrap_or_default();
    }
    let before = sets.iter().filter(|set| set.state.revision < own.state.revision).max_by_key(|set| set.state.revision);
    let templates = before.and_then(|before| before.state.template.as_ref()).zip(own.state.template.as_ref());
    if let Some((old, new)) = templates.filter(|_| revision.changes.is_empty()) {
        (revision.changes, revision.omitted_change_count) = template_changes(old, new);
    }
}
