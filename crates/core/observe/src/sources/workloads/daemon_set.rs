//! DaemonSets. Their status says how many pods they want, since that depends on the Nodes.

use muster_api::store::{DaemonSetState, RolloutState};
use serde::Deserialize;

use super::UpdateStrategy;
use crate::source::{Api, Context, Source};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    update_strategy: UpdateStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    observed_generation: i64,
    desired_number_scheduled: i32,
    current_number_scheduled: i32,
    updated_number_scheduled: i32,
}

pub(crate) struct DaemonSets;

impl Source for DaemonSets {
    type State = DaemonSetState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("apps/v1");
    const PLURAL: &'static str = "daemonsets";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, _: DaemonSetState, context: &Context) -> DaemonSetState {
        let counts = super::Status {
            observed_generation: status.observed_generation,
            replicas: status.current_number_scheduled,
            updated_replicas: status.updated_number_scheduled,
            conditions: None,
        };
        let rollout = RolloutState { hold: spec.update_strategy.hold().into(), ..counts.rollout(context.generation) };
        DaemonSetState { replicas: status.desired_number_scheduled, rollout: Some(rollout) }
    }
}
