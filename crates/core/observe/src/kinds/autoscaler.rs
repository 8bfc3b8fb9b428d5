//! HorizontalPodAutoscalers, which Muster must not fight over a managed pool.

use muster_api::store::{AutoscalerState, DeploymentState};
use muster_model::{ObjectState, workload::is_built_in_workload};
use serde::Deserialize;

use crate::{
    fold::{Api, Life, Narrowing, Reduce},
    object::Unread,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    scale_target_ref: Target,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Target {
    api_version: String,
    kind: String,
    name: String,
}

impl Reduce for AutoscalerState {
    const API: Api = Api::BuiltIn("/apis/autoscaling/v2");
    const PLURAL: &'static str = "horizontalpodautoscalers";
    const NARROWING: Narrowing = Narrowing::Managed;
    type Spec = Spec;
    type Status = Unread;

    fn reduce(Spec { scale_target_ref: target }: Spec, _: Unread, _: Self, _: &Life) -> Self {
        let is_deployment = target.kind == DeploymentState::KIND && is_built_in_workload(&target.api_version);
        Self { deployment: if is_deployment { target.name } else { String::new() } }
    }
}
