//! Whether a pool's pods have its current template, and what keeps them from getting it.

use muster_api::store::{
    ArgoRolloutState, DaemonSetState, DeploymentState, RolloutState, StatefulSetState, rollout_state::Hold,
};
use muster_causes::{KubeReason, pod};
use muster_model::ObjectState;
use muster_text::sentence;

use super::reason::{Degradation, PoolReason};

/// A kind of object whose pods are a pool.
pub(crate) trait Workload: ObjectState {
    /// How many pods the workload asks for.
    fn replicas(&self) -> i32;
    /// `None` in an observation that release 0.1.0 stored.
    fn rollout(&self) -> Option<&RolloutState>;
}

macro_rules! workloads {
    ($($state:ty),*) => {
        $(impl Workload for $state {
            fn replicas(&self) -> i32 {
                self.replicas
            }

            fn rollout(&self) -> Option<&RolloutState> {
                self.rollout.as_ref()
            }
        })*
    };
}

workloads!(ArgoRolloutState, DaemonSetState, DeploymentState, StatefulSetState);

/// A pool's condition `Updated`.
pub(super) struct Progress {
    /// `None` if the workload's status is not known.
    pub is_updated: Option<bool>,
    pub reason: PoolReason,
    pub message: String,
}

pub(super) fn progress<T: Workload>(workload: &T) -> Progress {
    let kind = T::KIND;
    let Some(rollout) = workload.rollout() else {
        let message = format!("Muster has not read the status of the {kind} yet.");
        return Progress { is_updated: None, reason: PoolReason::StatusUnknown, message };
    };
    if rollout.status_outdated {
        let message = format!("Kubernetes has not acted on the latest change to the {kind} yet.");
        return Progress { is_updated: Some(false), reason: PoolReason::RollingOut, message };
    }

    let RolloutState { updated_count, outdated_count, partition, .. } = *rollout;
    let wanted = workload.replicas().saturating_sub(partition).max(0);
    if updated_count >= wanted && outdated_count <= partition {
        let message = match outdated_count {
            0 => "Every pod has the current template.".to_owned(),
            kept => format!("The partition keeps {kept} pod(s) on an earlier template."),
        };
        return Progress { is_updated: Some(true), reason: PoolReason::AsExpected, message };
    }

    let (reason, explanation) = match rollout.hold() {
        Hold::Paused if outdated_count > 0 => (PoolReason::RolloutPaused, format!("The {kind} is paused. ")),
        Hold::OnDelete if outdated_count > 0 => {
            (PoolReason::RolloutOnDelete, "Its pods are updated only when they are deleted. ".to_owned())
        }
        _ => (PoolReason::RollingOut, String::new()),
    };
    let message =
        format!("{explanation}{updated_count} of {wanted} pods are updated, and {outdated_count} old pod(s) remain.");
    Progress { is_updated: Some(false), reason, message }
}

/// Why a Deployment's pods or its new ReplicaSet cannot be created, according to the Deployment's status.
pub(super) fn creation_failure(rollout: &RolloutState) -> Option<Degradation> {
    if let Some(message) = &rollout.pod_refusal {
        let cause = pod::creation_failure(message, None);
        return Some((cause.reason, cause.message));
    }
    let message = rollout.replica_set_refusal.as_ref()?;
    let reason = if message.contains("exceeded quota") {
        PoolReason::QuotaExceeded.to_string()
    } else {
        KubeReason::FailedCreate.to_string()
    };
    Some((reason, sentence("The new ReplicaSet cannot be created", message)))
}

pub(super) fn missed_deadline(rollout: &RolloutState) -> Option<Degradation> {
    let message = sentence("The rollout is past its progress deadline", rollout.deadline_exceeded.as_ref()?);
    Some((PoolReason::ProgressDeadlineExceeded.to_string(), message))
}

/// Why Argo Rollouts has given up on an update, or refuses to begin one.
pub(super) fn stopped_by_argo(rollout: &RolloutState) -> Option<Degradation> {
    let (reason, what, words) = match (&rollout.invalid_spec, &rollout.aborted) {
        (Some(words), _) => (PoolReason::InvalidSpec, "Argo Rollouts refuses its spec", words),
        (None, words) => (PoolReason::RolloutAborted, "Argo Rollouts aborted its update", words.as_ref()?),
    };
    Some((reason.to_string(), sentence(what, words)))
}
