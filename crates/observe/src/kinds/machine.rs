//! The Machines of OpenShift and of both versions of Cluster API. Their fields do not clash, so one shape reads all.

use muster_api::{
    Time,
    store::{Cause, MachineState, NodeState},
    text::clip,
    v1::ObjectReference,
};
use muster_model::ObjectState;
use serde::Deserialize;
use serde_json::Value;

use super::node::{self, Address};
use crate::{
    fold::{Api, Life, Reduce},
    object::{Condition, NAME_BYTES, Reference, cause, find},
};

pub(super) const VERSIONS: Api = Api::Custom(&["v1beta2", "v1beta1"]);

/// The conditions that keep a Machine from being provisioned while they are False, the earliest step first.
const STEPS: [&str; 6] = [
    "BootstrapConfigReady",
    "BootstrapReady",
    "InfrastructureReady",
    "MachineCreation",
    "MachineCreated",
    "InstanceExists",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    cluster_name: String,
    infrastructure_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: Option<String>,
    #[serde(flatten)]
    errors: Errors,
    addresses: Vec<Address>,
    node_ref: Option<Reference>,
    conditions: Vec<Condition>,
    last_updated: Option<Time>,
    v1beta2: Conditions,
    /// Any shape that a provider likes, so it must not be able to make the Machine unreadable.
    provider_status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Vec<Condition>,
}

/// The places where a controller puts the error of a Machine or a MachineSet.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Errors {
    #[serde(rename = "errorReason", alias = "failureReason")]
    reason: Option<String>,
    #[serde(rename = "errorMessage", alias = "failureMessage")]
    message: Option<String>,
    deprecated: Option<Box<Deprecated>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: Errors,
}

impl Errors {
    /// The error, which began at `time` unless it is still the `earlier` one.
    pub(super) fn cause(self, earlier: Option<Cause>, time: Time) -> Option<Cause> {
        match (self.reason.unwrap_or_default(), self.message.unwrap_or_default()) {
            (reason, message) if reason.is_empty() && message.is_empty() => {
                self.deprecated?.v1beta1.cause(earlier, time)
            }
            (reason, message) => {
                let earlier = earlier.filter(|earlier| earlier.reason == reason);
                Some(cause(&reason, &message, earlier.map_or(Some(time), |earlier| earlier.time)))
            }
        }
    }
}

impl Reduce for MachineState {
    const API: Api = VERSIONS;
    const PLURAL: &'static str = "machines";
    type Spec = Spec;
    type Status = Status;

    fn reduce(spec: Spec, status: Status, earlier: Self, life: &Life) -> Self {
        let from_provider = serde_json::from_value::<Conditions>(status.provider_status).unwrap_or_default();
        let conditions = [status.v1beta2.conditions, status.conditions, from_provider.conditions].concat();
        let (phase, provider_id) = (status.phase.unwrap_or_default(), spec.provider_id.unwrap_or_default());
        let changed_at = status.last_updated.unwrap_or(life.now);

        let node = status.node_ref.filter(|node| !node.name.is_empty());
        let node = node.map(|node| ObjectReference { kind: NodeState::KIND.to_owned(), ..node.into() });
        let is_provisioned = match phase.as_str() {
            "Provisioned" | "Running" | "Updating" => true,
            "Pending" | "Provisioning" | "Failed" => false,
            _ => !provider_id.is_empty(),
        };
        let exists = ["InfrastructureReady", "InstanceExists"].iter().find_map(|step| find(&conditions, step, "True"));
        let provisioned_at = exists.and_then(|exists| exists.last_transition_time).unwrap_or(changed_at);

        let mut state = Self {
            error: status.errors.cause(earlier.error, changed_at),
            obstacle: STEPS.iter().find_map(|step| find(&conditions, step, "False")).map(Condition::cause),
            check_failed: find(&conditions, "HealthCheckSucceeded", "False").map(Condition::cause),
            provision_time: earlier.provision_time.or((is_provisioned || node.is_some()).then_some(provisioned_at)),
            node_seen_time: earlier.node_seen_time.filter(|_| earlier.node == node).or(node.as_ref().map(|_| life.now)),
            node,
            phase: clip(phase, NAME_BYTES),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            provider_id: clip(provider_id, 1024),
            addresses: node::addresses(status.addresses),
            host: clip(life.annotations.get("metal3.io/BareMetalHost").cloned().unwrap_or_default(), 2 * NAME_BYTES),
            infrastructure: clip(spec.infrastructure_ref.name, NAME_BYTES),
            ..Self::default()
        };
        if state.node.is_some() {
            report_node(&mut state, &conditions, earlier.reported_node.unwrap_or_default(), life);
        }
        state
    }
}

/// Reads what Cluster API says of a Node that may be in another cluster.
fn report_node(state: &mut MachineState, conditions: &[Condition], earlier: NodeState, life: &Life) {
    let of_type = |name: &&str| conditions.iter().find(|condition| condition.r#type == *name);
    let Some(found) = ["NodeReady", "NodeHealthy"].iter().find_map(of_type) else { return };
    match found.reason.as_str() {
        "NodeNotFound" | "NodeDeleted" => state.node_missing = Some(found.cause()),
        "ConnectionDown" | "InspectionFailed" | "NodeInspectionFailed" | "InternalError" => {
            state.node_unseen = Some(found.cause());
        }
        _ => {
            // NodeHealthy is also False for memory or disk pressure, and then says which conditions it means.
            let is_other = found.message.contains("Node condition ") && !found.message.contains("Node condition Ready");
            let status = if is_other { "True" } else { &found.status }.to_owned();
            let conditions = vec![Condition { r#type: "Ready".to_owned(), status, ..found.clone() }];
            let status = node::Status { conditions, addresses: Vec::new() };
            state.reported_node = Some(NodeState::reduce(node::Spec::default(), status, earlier, life));
        }
    }
}
