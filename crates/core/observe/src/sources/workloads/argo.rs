//! Argo Rollouts. They own ReplicaSets as Deployments do, and have most of a Deployment's status.

use muster_api::store::{ArgoRolloutState, RolloutState, rollout_state::Hold};
use serde::Deserialize;

use super::{ARGO_REVISION, Template, history, revisions::Reported};
use crate::{
    object::{Condition, Ignored, masked_cause},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    replicas: Option<i32>,
    paused: bool,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    /// A number as text. Old releases put a hash here.
    observed_generation: Option<String>,
    replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
    current_pod_hash: String,
    #[serde(rename = "stableRS")]
    stable_pod_hash: String,
    conditions: Vec<Condition>,
    pause_conditions: Option<Vec<Ignored>>,
}

pub(crate) struct Rollouts;

impl Source for Rollouts {
    type State = ArgoRolloutState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["argoproj.io"], versions: &["v1alpha1"] };
    const PLURAL: &'static str = "rollouts";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, mut earlier: ArgoRolloutState, context: &Context) -> ArgoRolloutState {
        let Status {
            observed_generation,
            replicas,
            updated_replicas,
            available_replicas,
            current_pod_hash,
            stable_pod_hash,
            conditions,
            pause_conditions,
        } = status;
        let observed_generation = observed_generation.map_or(0, |text| text.parse().unwrap_or(context.generation));
        let message_of = |reason: &str| {
            let found = conditions.iter().find(|condition| condition.reason == reason)?;
            (observed_generation >= context.generation).then(|| masked_cause(reason, &found.message, None).message)
        };
        let (aborted, invalid_spec) = (message_of("RolloutAborted"), message_of("InvalidSpec"));
        let is_paused = spec.paused || pause_conditions.is_some_and(|pauses| !pauses.is_empty());
        // The new pods may all be available while the Rollout still waits for its last steps.
        let is_promoted = stable_pod_hash == current_pod_hash;
        let counts = super::Status {
            observed_generation,
            replicas,
            updated_replicas,
            available_replicas,
            update_revision: current_pod_hash,
            conditions: Some(conditions),
        };
        let reported = counts.reported(&spec.template, [spec.replicas.unwrap_or(1), 0], context);
        let reported = Reported {
            number_annotation: ARGO_REVISION,
            is_available: reported.is_available && is_promoted,
            complete_time: reported.complete_time.filter(|_| is_promoted),
            ..reported
        };
        let rollout = RolloutState {
            hold: if is_paused { Hold::Paused } else { Hold::Unspecified }.into(),
            history: history(&mut earlier.rollout, reported, context),
            aborted,
            invalid_spec,
            ..counts.rollout(context.generation)
        };
        ArgoRolloutState { replicas: spec.replicas.unwrap_or(1), rollout: Some(rollout) }
    }
}
