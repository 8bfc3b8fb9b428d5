//! The owners of workers' pods, and how far their rollouts have got.

use muster_api::store::{DeploymentState, ReplicaSetState, RolloutState, StatefulSetState, rollout_state::Hold};
use muster_text::clip;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::template::TemplateHashes;
use crate::{
    fold::{Api, Life, Reduce},
    object::{Condition, MESSAGE_BYTES, Unread, find},
};

mod template;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeploymentSpec {
    replicas: Option<i32>,
    paused: bool,
    /// Only its hash is kept.
    template: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StatefulSetSpec {
    replicas: Option<i32>,
    update_strategy: UpdateStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    r#type: String,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: Option<i32>,
}

/// The status of a Deployment or a StatefulSet. Its counts of ready pods are left out, since the pods tell that.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    conditions: Option<Vec<Condition>>,
}

impl Status {
    fn rollout(&self, generation: i64) -> RolloutState {
        // Until the controller has seen the spec, "updated" and its failures are about the previous template.
        if self.observed_generation < generation {
            return RolloutState { status_outdated: true, ..RolloutState::default() };
        }
        let message_of = |r#type, status, reason: &str| {
            let condition = find(self.conditions.as_deref()?, r#type, status)?;
            (condition.reason == reason).then(|| clip(condition.message.clone(), MESSAGE_BYTES))
        };
        RolloutState {
            updated_count: self.updated_replicas,
            outdated_count: self.replicas.saturating_sub(self.updated_replicas).max(0),
            deadline_exceeded: message_of("Progressing", "False", "ProgressDeadlineExceeded"),
            pod_refusal: message_of("ReplicaFailure", "True", "FailedCreate"),
            replica_set_refusal: message_of("Progressing", "False", "ReplicaSetCreateError"),
            ..RolloutState::default()
        }
    }
}

impl Reduce for DeploymentState {
    const API: Api = Api::BuiltIn("/apis/apps/v1");
    const PLURAL: &'static str = "deployments";
    type Spec = DeploymentSpec;
    type Status = Status;

    fn reduce(spec: DeploymentSpec, status: Status, earlier: Self, life: &Life) -> Self {
        let template = spec.template.as_deref().map_or("", RawValue::get);
        let hashes = TemplateHashes::of(template, life.generation, earlier);
        let rollout = RolloutState {
            hold: if spec.paused { Hold::Paused } else { Hold::Unspecified }.into(),
            equivalent_template_hashes: hashes.equivalents,
            ..status.rollout(life.generation)
        };
        Self {
            replicas: spec.replicas.unwrap_or(1),
            generation: life.generation,
            template_hash: hashes.current,
            rollout: Some(rollout),
        }
    }
}

impl Reduce for StatefulSetState {
    const API: Api = Api::BuiltIn("/apis/apps/v1");
    const PLURAL: &'static str = "statefulsets";
    type Spec = StatefulSetSpec;
    type Status = Status;

    fn reduce(spec: StatefulSetSpec, status: Status, _: Self, life: &Life) -> Self {
        let UpdateStrategy { r#type: strategy, rolling_update } = spec.update_strategy;
        let rollout = RolloutState {
            hold: if strategy == "OnDelete" { Hold::OnDelete } else { Hold::Unspecified }.into(),
            partition: rolling_update.and_then(|update| update.partition).unwrap_or(0).max(0),
            ..status.rollout(life.generation)
        };
        Self { replicas: spec.replicas.unwrap_or(1), rollout: Some(rollout) }
    }
}

impl Reduce for ReplicaSetState {
    const API: Api = Api::BuiltIn("/apis/apps/v1");
    const PLURAL: &'static str = "replicasets";
    type Spec = Unread;
    type Status = Unread;

    fn reduce(_: Unread, _: Unread, _: Self, _: &Life) -> Self {
        Self {}
    }
}
