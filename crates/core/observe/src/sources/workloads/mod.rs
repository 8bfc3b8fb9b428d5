//! The owners of workers' pods, and how far their rollouts have got.

use muster_api::store::{
    DeploymentState, ReplicaSetState, RevisionHistory, RolloutState, StatefulSetState, rollout_state::Hold,
};
use muster_text::clip;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::{revisions::Reported, template::TemplateHashes};
use crate::{
    object::{Condition, Ignored, MESSAGE_BYTES, find_condition},
    source::{Api, Context, Source},
};

pub(super) mod argo;
pub(super) mod changes;
pub(super) mod daemon_set;
mod revisions;
mod summary;
mod template;

const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";
const ARGO_REVISION: &str = "rollout.argoproj.io/revision";

/// Takes the history out of a workload's earlier state, and brings it up to date.
fn history(earlier: &mut Option<RolloutState>, reported: Reported<'_>, context: &Context) -> Option<RevisionHistory> {
    let history = earlier.as_mut().and_then(|rollout| rollout.history.take());
    Some(revisions::follow(history.unwrap_or_default(), reported, context))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeploymentSpec {
    replicas: Option<i32>,
    paused: bool,
    template: Template,
}

/// The JSON of a pod template. Only a hash and a summary of it are kept.
#[derive(Default, Deserialize)]
struct Template(Option<Box<RawValue>>);

impl Template {
    fn json(&self) -> &str {
        self.0.as_deref().map_or("", RawValue::get)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StatefulSetSpec {
    replicas: Option<i32>,
    update_strategy: UpdateStrategy,
    template: Template,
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

/// The status of a Deployment or a StatefulSet. Pools count their ready pods themselves.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
    /// Of a StatefulSet: the label of the pods that have its template.
    update_revision: String,
    conditions: Option<Vec<Condition>>,
}

impl Status {
    /// What this status says about the revision. `replicas` is how many pods the workload wants, and `partition` how many
    /// of those keep an earlier template.
    fn reported<'a>(&self, template: &'a Template, [replicas, partition]: [i32; 2], context: &Context) -> Reported<'a> {
        let is_current = self.observed_generation >= context.generation;
        let is_updated = self.updated_replicas >= replicas.saturating_sub(partition)
            && self.replicas.saturating_sub(self.updated_replicas) <= partition;
        let completion = self
            .conditions
            .iter()
            .flatten()
            .find(|it| it.reason == "NewReplicaSetAvailable" && is_current && is_updated);
        Reported {
            template: template.json(),
            number_annotation: DEPLOYMENT_REVISION,
            is_current,
            pod_label: self.update_revision.clone(),
            is_available: is_current && is_updated && self.available_replicas >= replicas,
            complete_time: completion.and_then(|condition| condition.last_update_time),
        }
    }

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

    fn reduce(
        spec: DeploymentSpec,
        status: Status,
        mut earlier: DeploymentState,
        context: &Context,
    ) -> DeploymentState {
        let reported = status.reported(&spec.template, [spec.replicas.unwrap_or(1), 0], context);
        let history = history(&mut earlier.rollout, reported, context);
        let hashes = TemplateHashes::of(spec.template.json(), context.generation, earlier);
        let rollout = RolloutState {
            history,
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

    fn reduce(
        spec: StatefulSetSpec,
        status: Status,
        mut earlier: StatefulSetState,
        context: &Context,
    ) -> StatefulSetState {
        let partition =
            spec.update_strategy.rolling_update.as_ref().and_then(|update| update.partition).unwrap_or(0).max(0);
        let reported = status.reported(&spec.template, [spec.replicas.unwrap_or(1), partition], context);
        let rollout = RolloutState {
            hold: spec.update_strategy.hold().into(),
            partition,
            history: history(&mut earlier.rollout, reported, context),
            ..status.rollout(context.generation)
        };
        StatefulSetState { replicas: spec.replicas.unwrap_or(1), rollout: Some(rollout) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ReplicaSetSpec {
    template: Template,
}

pub(crate) struct ReplicaSets;

impl Source for ReplicaSets {
    type State = ReplicaSetState;
    type Spec = ReplicaSetSpec;
    type Status = Ignored;
    const API: Api = Api::BuiltIn("apps/v1");
    const PLURAL: &'static str = "replicasets";

    fn reduce(spec: ReplicaSetSpec, _: Ignored, earlier: ReplicaSetState, context: &Context) -> ReplicaSetState {
        let number =
            [DEPLOYMENT_REVISION, ARGO_REVISION].iter().find_map(|key| context.annotations.get(*key)?.parse().ok());
        // Its owner never edits its template, so that is read again only in a list.
        let known = earlier.template.filter(|_| !context.after_gap);
        let template =
            number.and_then(|_| known.or_else(|| summary::summarize(spec.template.json(), context.hash_key)));
        ReplicaSetState { revision: number.unwrap_or(0), template }
    }
}
