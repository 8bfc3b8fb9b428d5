//! Whether a pool is degraded, and why.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    store::{Cause, RolloutState},
    v1::{Worker, WorkerPool, worker::Phase},
};
use muster_model::{Proof, kinds::PoolPrivate};

use super::{
    reason::{Degradation, PoolReason},
    rollout,
};

/// When this many pods have failed before they were ready, their replacements are failing too.
pub(crate) const REPEATED_FAILURES: usize = 3;
/// A run of such failures is over when the newest is this old, even if its replacement is not ready yet.
const FAILURES_OVER_AFTER: Duration = Duration::from_secs(120);

/// The first few workers of a group, and the size of the whole group.
pub(crate) struct Sample {
    pub workers: Vec<Worker>,
    pub count: usize,
}

impl Sample {
    /// A sentence for each worker, and a last sentence that counts the workers that were left out.
    fn sentences(&self) -> Vec<String> {
        let left_out = self.count.saturating_sub(self.workers.len());
        let rest = (left_out > 0).then(|| format!("And {left_out} more."));
        self.workers.iter().map(describe).chain(rest).collect()
    }
}

fn describe(worker: &Worker) -> String {
    format!("{}: {}", worker.name, worker.message)
}

/// What a pool's rules know of its workers.
pub(crate) struct PoolSituation {
    /// How many live workers are in each phase.
    pub phase_counts: BTreeMap<Phase, i32>,
    /// How many live workers have a pod.
    pub pod_count: i32,
    /// The workers that [degrade the pool](super::health::degrades_pool).
    pub degrading: Sample,
    /// The workers that are [obstructed](super::health::is_obstructed).
    pub obstructed: Sample,
    /// Up to [`REPEATED_FAILURES`] workers whose pods failed before they were ready, newest first.
    pub failed_to_start: Vec<Worker>,
    /// The latest failure to create a pod, according to Events.
    pub creation_failure: Option<Cause>,
    pub pod_proof: Proof,
}

#[derive(Default)]
pub(super) struct Diagnosis {
    /// The reason of the first degradation. `None` if the pool is not degraded.
    reason: Option<String>,
    /// Everything that is wrong, including what does not degrade the pool.
    sentences: Vec<String>,
    /// When the diagnosis would change with no further event.
    pub deadline: Option<Time>,
}

/// Collects what is wrong with a pool, most important first. `degradations` are those that managing the pool found.
pub(super) fn diagnose(
    pool: &WorkerPool,
    private: &mut PoolPrivate,
    rollout: Option<&RolloutState>,
    situation: &PoolSituation,
    degradations: Vec<Degradation>,
) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    diagnosis.degrade(degradations);
    if let Some(first) = situation.degrading.workers.first() {
        let reason = if first.stalled { PoolReason::Stalled.to_string() } else { first.reason.clone() };
        diagnosis.degrade([(reason, situation.degrading.sentences().join(" "))]);
    }
    diagnosis.add_failed_starts(pool, private, rollout, situation);

    // An Event has the newest message, but counts only while the pool lacks a pod. During a rollout the old pods hide
    // that lack, and only the workload's status says that pods still cannot be created.
    let event = situation.creation_failure.clone().filter(|_| situation.pod_count < pool.replicas);
    diagnosis.degrade(event.map(|event| (event.reason, event.message)).or_else(|| rollout::creation_failure(rollout?)));
    diagnosis.degrade(rollout.and_then(rollout::missed_deadline));
    diagnosis.degrade(rollout.and_then(rollout::stopped_by_argo));
    diagnosis.sentences.extend(situation.obstructed.sentences());
    diagnosis
}

impl Diagnosis {
    pub(super) fn is_degraded(&self) -> bool {
        self.reason.is_some()
    }

    /// The pool's reason and message.
    pub(super) fn summary(&self, is_paused: bool) -> (String, String) {
        let details = self.sentences.join(" ");
        let (reason, message) = match &self.reason {
            Some(reason) => return (reason.clone(), details.trim_end().to_owned()),
            None if is_paused => {
                (PoolReason::Paused, format!("Muster writes nothing to this pool while it is paused. {details}"))
            }
            None if details.is_empty() => (PoolReason::AsExpected, "No worker is in trouble.".to_owned()),
            None => (PoolReason::AsExpected, format!("{details} That may yet pass, so the pool is not degraded.")),
        };
        (reason.to_string(), message.trim_end().to_owned())
    }

    fn degrade(&mut self, degradations: impl IntoIterator<Item = Degradation>) {
        for (reason, sentence) in degradations {
            self.reason.get_or_insert(reason);
            self.sentences.push(sentence);
        }
    }

    /// Adds the pods that failed before they were ready. Their workers have ended and Kubernetes keeps making new pods,
    /// so no live worker shows the fault.
    fn add_failed_starts(
        &mut self,
        pool: &WorkerPool,
        private: &mut PoolPrivate,
        rollout: Option<&RolloutState>,
        situation: &PoolSituation,
    ) {
        let is_unrecovered = |worker: &&Worker| worker.create_time > private.recover_time;
        let failures: Vec<_> = situation.failed_to_start.iter().filter(is_unrecovered).collect();
        let Some(newest) = failures.first() else { return };

        let ready_count = situation.phase_counts.get(&Phase::Ready).copied().unwrap_or(0);
        // During a rollout, the ready workers may all have the old template.
        let has_old_pods = rollout.is_some_and(|rollout| rollout.outdated_count > rollout.partition);
        if ready_count >= pool.replicas && !has_old_pods {
            private.recover_time = newest.create_time;
            return;
        }

        let enough_failures = usize::try_from(pool.replicas).unwrap_or(0).clamp(2, REPEATED_FAILURES);
        let over_time = newest.create_time.map(|created| created + FAILURES_OVER_AFTER);
        let is_recent = over_time.is_some_and(|time| !situation.pod_proof.reaches(time));
        let keeps_failing = failures.len() >= enough_failures && is_recent;
        let is_unreplaced = situation.pod_count < pool.replicas;
        if keeps_failing || is_unreplaced {
            self.degrade([(newest.reason.clone(), describe(newest))]);
        } else {
            self.sentences.push(describe(newest));
        }
        self.deadline = over_time.filter(|_| keeps_failing);
    }
}
