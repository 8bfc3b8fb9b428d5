//! The owners of workers' pods, and how far their rollouts have got.

use muster_api::store::{DeploymentState, ReplicaSetState, RolloutState, StatefulSetState, rollout_state::Hold};
use muster_text::clip;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::template::TemplateHashes;
use crate::{
    object::{Condition, Ignored, MESSAGE_BYTES, find_condition},
    source::{Api, Context, Source},
};

pub(super) mod argo;
pub(super) mod daemon_set;
mod template;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeploymentSpec {
    replicas: Option<i32>,
    paused: bool,
    /// Only a hash of the template is kept.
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

impl UpdateStrategy {
    fn hold(&self) -> Hold {
        if self.r#type == "OnDelete" { Hold::OnDelete } else { Hold::Unspecified }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: Option<i32>,
}

/// The status of a Deployment or a StatefulSet. Ready counts are not parsed, because rules count the pods themselves.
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
        // Until the controller has seen the new spec, its counts and failures describe the previous template.
        if self.observed_generation < generation {
            return RolloutState { status_outdated: true, ..RolloutState::default() };
        }
        let message_of = |r#type, status, reason: &str| {
            let condition = find_condition(self.conditions.as_deref()?, r#type, status)?;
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

pub(crate) struct Deployments;

impl Source for Deployments {
    type State = DeploymentState;
    type Spec = DeploymentSpec;
    type Status = Status;
    const API: Api = Api::BuiltIn("apps/v1");
    const PLURAL: &'static str = "deployments";

    fn reduce(spec: DeploymentSpec, status: Status, earlier: DeploymentState, context: &Context) -> DeploymentState {
        let template = spec.template.as_deref().map_or("", RawValue::get);
        let hashes = TemplateHashes::of(template, context.generation, earlier);
        let rollout = RolloutState {
            hold: if spec.paused { Hold::Paused } else { Hold::Unspecified }.into(),
            equivalent_template_hashes: hashes.equivalents,
            ..status.rollout(context.generation)
        };
        DeploymentState {
            replicas: spec.replicas.unwrap_or(1),
            generation: context.generation,
            template_hash: hashes.current,
            rollout: Some(rollout),
        }
    }
}

pub(crate) struct StatefulSets;

impl Source for StatefulSets {
    type State = StatefulSetState;
    type Spec = StatefulSetSpec;
    type Status = Status;
    const API: Api = Api::BuiltIn("apps/v1");
    const PLURAL: &'static str = "statefulsets";

    fn reduce(spec: StatefulSetSpec, status: Status, _: StatefulSetState, context: &Context) -> StatefulSetState {
        let rollout = RolloutState {
            hold: spec.update_strategy.hold().into(),
            partition: spec.update_strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0).max(0),
            ..status.rollout(context.generation)
        };
        StatefulSetState { replicas: spec.replicas.unwrap_or(1), rollout: Some(rollout) }
    }
}

pub(crate) struct ReplicaSets;

impl Source for ReplicaSets {
    type State = ReplicaSetState;
    type Spec = Ignored;
    type Status = Ignored;
    const API: Api = Api::BuiltIn("apps/v1");
    const PLURAL: &'static str = "replicasets";

    fn reduce(_: Ignored, _: Ignored, _: ReplicaSetState, _: &Context) -> ReplicaSetState {
        ReplicaSetState {}
    }
}
