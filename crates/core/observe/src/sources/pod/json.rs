//! The fields of a pod that are parsed.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{Cause, Termination},
};
use muster_logs::mask_message;
use muster_text::clip;
use serde::Deserialize;

use super::placement::{Affinity, Toleration};
use crate::object::{Condition, NAME_BYTES, find_condition};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(super) node_name: String,
    pub(super) restart_policy: String,
    pub(super) init_containers: Vec<Container>,
    pub(super) containers: Vec<Container>,
    pub(super) active_deadline_seconds: Option<u64>,
    pub(super) node_selector: BTreeMap<String, String>,
    pub(super) affinity: Affinity,
    pub(super) tolerations: Vec<Toleration>,
    pub(super) volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Volume {
    pub persistent_volume_claim: Option<Claim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Claim {
    pub claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(super) phase: String,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) start_time: Option<Time>,
    /// The generation that the kubelet had seen when it wrote this status. Kubernetes 1.34 and later set it.
    pub(super) observed_generation: Option<i64>,
    pub(super) conditions: Vec<Condition>,
    pub(super) init_container_statuses: Vec<ContainerStatus>,
    pub(super) container_statuses: Vec<ContainerStatus>,
}

impl Status {
    pub(super) fn condition(&self, r#type: &str, status: &str) -> Option<Cause> {
        find_condition(&self.conditions, r#type, status).map(Condition::cause)
    }

    /// The latest change of the Ready condition.
    pub(super) fn readiness(&self) -> Option<Cause> {
        self.condition("Ready", "True").or_else(|| self.condition("Ready", "False"))
    }

    pub(super) fn disruption(&self) -> Option<Cause> {
        self.condition("DisruptionTarget", "True")
    }
}

/// Kubernetes' own limit on a termination message.
const TERMINATION_MESSAGE_BYTES: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    pub restart_policy: String,
    pub resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    pub limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Limits {
    pub memory: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    pub restart_count: i32,
    pub state: State,
    pub last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct State {
    pub waiting: Option<Run>,
    pub running: Option<Run>,
    pub terminated: Option<Run>,
}

/// The details of any of the three states of a container.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Run {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// Read from the message of a Tekton step.
    #[serde(skip)]
    pub skipped: bool,
}

impl Run {
    pub(super) fn termination(&self) -> Termination {
        // The kubelet reports 1970-01-01 as the start of a container that could not start.
        let real = |time: Option<Time>| time.filter(|time| *time > Time::default());
        Termination {
            exit_code: self.exit_code,
            reason: clip(self.reason.clone(), NAME_BYTES),
            message: clip(mask_message(&self.message), TERMINATION_MESSAGE_BYTES),
            start_time: real(self.started_at),
            end_time: real(self.finished_at),
            skipped: self.skipped,
        }
    }
}
