//! Argo Rollouts. They own ReplicaSets as Deployments do, and have most of a Deployment's status.

use muster_api::store::{ArgoRolloutState, RolloutState, rollout_state::Hold};
use serde::Deserialize;

use crate::{
    object::{Condition, Ignored, masked_cause},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    replicas: Option<i32>,
    paused: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    /// A number as text. Old releases put a hash here.
    observed_generation: Option<String>,
    replicas: i32,
    updated_replicas: i32,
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

    fn reduce(spec: Spec, status: Status, _: ArgoRolloutState, context: &Context) -> ArgoRolloutState {
        let Status { observed_generation, replicas, updated_replicas, conditions, pause_conditions } = status;
        let observed_generation = observed_generation.map_or(0, |text| text.parse().unwrap_or(context.generation));
        let message_of = |reason: &str| {
            let found = conditions.iter().find(|condition| condition.reason == reason)?;
            (observed_generation >= context.generation).then(|| masked_cause(reason, &found.message, None).message)
        };
        let (aborted, invalid_spec) = (message_of("RolloutAborted"), message_of("InvalidSpec"));
        let is_paused = spec.paused || pause_conditions.is_some_and(|pauses| !pauses.is_empty());
        let counts = super::Status { observed_generation, replicas, updated_replicas, conditions: Some(conditions) };
        let rollout = RolloutState {
            hold: if is_paused { Hold::Paused } else { Hold::Unspecified }.into(),
            aborted,
            invalid_spec,
            ..counts.rollout(context.generation)
        };
        ArgoRolloutState { replicas: spec.replicas.unwrap_or(1), rollout: Some(rollout) }
    }
}
