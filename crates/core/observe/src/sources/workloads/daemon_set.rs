//! DaemonSets. Their status says how many pods they want, since that depends on the Nodes.

use muster_api::store::{DaemonSetState, RolloutState};
use serde::Deserialize;

use super::{Template, UpdateStrategy, history, revisions::Reported};
use crate::source::{Api, Context, Source};

/// The API server counts the templates here. Each pod has the count in its label `pod-template-generation`.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    update_strategy: UpdateStrategy,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    observed_generation: i64,
    desired_number_scheduled: i32,
    current_number_scheduled: i32,
    updated_number_scheduled: i32,
    number_available: i32,
}

pub(crate) struct DaemonSets;

impl Source for DaemonSets {
    type State = DaemonSetState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("apps/v1");
    const PLURAL: &'static str = "daemonsets";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, mut earlier: DaemonSetState, context: &Context) -> DaemonSetState {
        let counts = super::Status {
            observed_generation: status.observed_generation,
            replicas: status.current_number_scheduled,
            updated_replicas: status.updated_number_scheduled,
            available_replicas: status.number_available,
            ..super::Status::default()
        };
        let reported = Reported {
            number_annotation: TEMPLATE_GENERATION,
            pod_label: context.annotations.get(TEMPLATE_GENERATION).cloned().unwrap_or_default(),
            ..counts.reported(&spec.template, [status.desired_number_scheduled, 0], context)
        };
        let rollout = RolloutState {
            hold: spec.update_strategy.hold().into(),
            history: history(&mut earlier.rollout, reported, context),
            ..counts.rollout(context.generation)
        };
        DaemonSetState { replicas: status.desired_number_scheduled, rollout: Some(rollout) }
    }
}
