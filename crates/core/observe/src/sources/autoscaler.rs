//! HorizontalPodAutoscalers. Muster must not scale a managed pool that an autoscaler also scales.

use muster_api::store::{AutoscalerState, DeploymentState};
use muster_model::{ObjectState, workload::is_built_in_workload};
use serde::Deserialize;

use crate::{
    object::{Ignored, Reference},
    source::{Api, Context, Narrowing, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    scale_target_ref: Reference,
}

pub(crate) struct Autoscalers;

impl Source for Autoscalers {
    type State = AutoscalerState;
    type Spec = Spec;
    type Status = Ignored;
    const API: Api = Api::BuiltIn("autoscaling/v2");
    const PLURAL: &'static str = "horizontalpodautoscalers";
    const NARROWING: Narrowing = Narrowing::Managed;

    fn reduce(Spec { scale_target_ref: target }: Spec, _: Ignored, _: AutoscalerState, _: &Context) -> AutoscalerState {
        let is_deployment = target.kind == DeploymentState::KIND && is_built_in_workload(&target.api_version);
        AutoscalerState { deployment: if is_deployment { target.name } else { String::new() } }
    }
}
