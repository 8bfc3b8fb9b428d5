//! HorizontalPodAutoscalers, which Muster must not fight over a managed pool.

use muster_api::store::AutoscalerState;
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
#[serde(default)]
struct Target {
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
        Self { deployment: if target.kind == "Deployment" { target.name } else { String::new() } }
    }
}
