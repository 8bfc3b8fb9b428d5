//! Karpenter's NodeClaims. Each stands for one machine, so they reduce to the state of a Machine.

use muster_api::{
    store::{MachineState, NodeState},
    v1::ObjectReference,
};
use muster_model::{KARPENTER, ObjectState};
use muster_text::clip;
use serde::Deserialize;

use super::future_time::{plausible_cause, plausible_time};
use crate::{
    object::{Condition, Ignored, NAME_BYTES, find_condition},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    node_name: String,
    #[serde(rename = "providerID")]
    provider_id: String,
    conditions: Vec<Condition>,
}

pub(crate) struct NodeClaims;

impl Source for NodeClaims {
    type State = MachineState;
    type Spec = Ignored;
    type Status = Status;
    const API: Api = Api::Custom { groups: &[KARPENTER], versions: &["v1", "v1beta1"] };
    const KIND: &'static str = "NodeClaim";
    const PLURAL: &'static str = "nodeclaims";
    const NAMESPACED: bool = false;
    const OPTIONAL: bool = true;

    fn reduce(_: Ignored, status: Status, earlier: MachineState, context: &Context) -> MachineState {
        let holds = |r#type| find_condition(&status.conditions, r#type, "True");
        // A step that fails leaves its condition Unknown, with a reason. One that has not been tried has this reason.
        let unfinished = |r#type: &str| {
            status
                .conditions
                .iter()
                .find(|it| it.r#type == r#type && it.status != "True" && it.reason != "AwaitingReconciliation")
        };
        let name = clip(status.node_name.clone(), NAME_BYTES);
        let node =
            (!name.is_empty()).then(|| ObjectReference { kind: NodeState::KIND.to_owned(), name, uid: String::new() });
        let launched_at = holds("Launched").map(|launched| launched.last_transition_time.unwrap_or(context.now));
        let phase = match (&node, launched_at) {
            (Some(_), _) => "Running",
            (None, Some(_)) => "Provisioned",
            (None, None) => "Provisioning",
        };
        let deletion_step = ["Drained", "VolumesDetached"].into_iter().find_map(unfinished);
        MachineState {
            phase: phase.to_owned(),
            provider_id: clip(status.provider_id.clone(), 1024),
            obstacle: unfinished("Launched")
                .map(|found| plausible_cause(found, earlier.obstacle.as_ref(), context.now)),
            deletion_obstacle: deletion_step.filter(|_| context.delete_time.is_some()).map(Condition::cause),
            provision_time: earlier.provision_time.or(launched_at.map(|time| plausible_time(time, None, context.now))),
            start_time: Some(plausible_time(context.create_time, earlier.start_time, context.now)),
            node_seen_time: earlier.node_seen_time.or(node.is_some().then_some(context.now)),
            disruption: holds("DisruptionReason").map(|it| clip(it.reason.clone(), NAME_BYTES)).unwrap_or_default(),
            node,
            ..MachineState::default()
        }
    }
}
