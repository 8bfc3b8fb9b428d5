//! The objects in which Cluster API's providers describe machines, such as AWSMachines. A Machine repeats only a summary
//! of their conditions.

use muster_api::store::InfrastructureState;
use serde::Deserialize;

use crate::{
    object::{Condition, Ignored, masked_cause},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    failure_reason: String,
    failure_message: String,
    conditions: Vec<Condition>,
}

pub(crate) struct InfrastructureMachines;

impl Source for InfrastructureMachines {
    type State = InfrastructureState;
    type Spec = Ignored;
    type Status = Status;
    const API: Api = Api::Custom {
        groups: &["infrastructure.cluster.x-k8s.io"],
        versions: &[
            "v1", "v1beta3", "v1beta2", "v1beta1", "v1alpha7", "v1alpha6", "v1alpha5", "v1alpha4", "v1alpha3",
            "v1alpha2", "v1alpha1",
        ],
    };
    const PLURAL: &'static str = "infrastructuremachines";
    const OPTIONAL: bool = true;
    const KIND_SUFFIX: Option<&'static str> = Some("Machine");

    fn reduce(_: Ignored, status: Status, _: InfrastructureState, _: &Context) -> InfrastructureState {
        let failure = (!status.failure_message.is_empty())
            .then(|| masked_cause(&status.failure_reason, &status.failure_message, None));
        // Paused and Deleting are False on a healthy object. Ready only sums up the other conditions.
        let is_fault = |it: &&Condition| {
            it.status == "False" && !it.message.is_empty() && !["Paused", "Deleting"].contains(&it.r#type.as_str())
        };
        let worst =
            status.conditions.iter().filter(is_fault).min_by_key(|it| (it.r#type == "Ready", it.severity != "Error"));
        InfrastructureState {
            fault: failure.or(worst.map(|it| masked_cause(&it.reason, &it.message, it.last_transition_time))),
        }
    }
}
