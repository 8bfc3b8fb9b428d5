//! The Machines of OpenShift and of both versions of Cluster API. Their fields do not clash, so one shape reads all.

use muster_api::{
    Time,
    store::{Cause, MachineState, NodeState},
    v1::ObjectReference,
};
use muster_model::ObjectState;
use muster_text::clip;
use serde::Deserialize;
use serde_json::Value;

use super::{
    machine_time::{believable, believable_cause},
    node::{self, Address},
};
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
    infrastructure_ref: InfrastructureRef,
}

/// Cluster API gives an `apiVersion` up to v1beta1, and an `apiGroup` from v1beta2.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InfrastructureRef {
    name: String,
    api_version: String,
    api_group: Option<String>,
}

impl InfrastructureRef {
    fn group(&self) -> String {
        let of_version = || self.api_version.split('/').next().unwrap_or_default().to_owned();
        self.api_group.clone().unwrap_or_else(of_version)
    }
}

/// The value of `authoritativeAPI` on an object of OpenShift that Cluster API has taken over.
pub(super) const CLUSTER_API_IN_CHARGE: &str = "ClusterAPI";

/// Whether the controller of a Machine, a MachineSet or a MachineHealthCheck has been told to leave it alone.
pub(super) fn is_paused(conditions: &[Condition], life: &Life) -> bool {
    life.annotations.contains_key("cluster.x-k8s.io/paused") || find(conditions, "Paused", "True").is_some()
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
    #[serde(rename = "authoritativeAPI")]
    authoritative_api: String,
    /// Any shape that a provider likes, so it must not be able to make the Machine unreadable.
    provider_status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Conditions {
    pub conditions: Vec<Condition>,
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
        let changed_at = believable(status.last_updated.unwrap_or(life.now), None, life.now);

        let node = status.node_ref.filter(|node| !node.name.is_empty());
        let node = node.map(|node| ObjectReference { kind: NodeState::KIND.to_owned(), ..node.into() });
        let is_provisioned = match phase.as_str() {
            "Provisioned" | "Running" | "Updating" => true,
            "Pending" | "Provisioning" | "Failed" => false,
            _ => !provider_id.is_empty(),
        };
        let exists = ["InfrastructureReady", "InstanceExists"].iter().find_map(|step| find(&conditions, step, "True"));
        let provisioned_at = exists.and_then(|exists| exists.last_transition_time).unwrap_or(changed_at);

        let provision_time = earlier.provision_time.or((is_provisioned || node.is_some()).then_some(provisioned_at));
        let obstacle = STEPS.iter().find_map(|step| find(&conditions, step, "False"));
        let failed_check = find(&conditions, "HealthCheckSucceeded", "False");

        let mut state = Self {
            error: status.errors.cause(earlier.error.clone(), changed_at),
            obstacle: obstacle.map(|found| believable_cause(found, earlier.obstacle.as_ref(), life.now)),
            check_failed: failed_check.map(|found| believable_cause(found, earlier.check_failed.as_ref(), life.now)),
            provision_time: provision_time.map(|time| believable(time, None, life.now)),
            start_time: Some(believable(life.create_time, earlier.start_time, life.now)),
            node_seen_time: earlier.node_seen_time.filter(|_| earlier.node == node).or(node.as_ref().map(|_| life.now)),
            node,
            phase: clip(phase, NAME_BYTES),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            provider_id: clip(provider_id, 1024),
            addresses: node::addresses(status.addresses),
            host: clip(life.annotations.get("metal3.io/BareMetalHost").cloned().unwrap_or_default(), 2 * NAME_BYTES),
            infrastructure_group: clip(spec.infrastructure_ref.group(), NAME_BYTES),
            infrastructure: clip(spec.infrastructure_ref.name, NAME_BYTES),
            paused: is_paused(&conditions, life),
            skips_remediation: life.annotations.contains_key("cluster.x-k8s.io/skip-remediation"),
            run_by_cluster_api: status.authoritative_api == CLUSTER_API_IN_CHARGE,
            ..Self::default()
        };
        if state.node.is_some() {
            report_node(&mut state, &conditions, earlier, life);
        }
        state
    }
}

/// Reads what Cluster API says of a Node that may be in another cluster.
fn report_node(state: &mut MachineState, conditions: &[Condition], earlier: MachineState, life: &Life) {
    let of_type = |name: &&str| conditions.iter().find(|condition| condition.r#type == *name);
    let Some(found) = ["NodeReady", "NodeHealthy"].iter().find_map(of_type) else { return };
    match found.reason.as_str() {
        "NodeNotFound" | "NodeDeleted" => {
            state.node_missing = Some(believable_cause(found, earlier.node_missing.as_ref(), life.now));
        }
        "ConnectionDown" | "InspectionFailed" | "NodeInspectionFailed" | "InternalError" => {
            state.node_unseen = Some(believable_cause(found, earlier.node_unseen.as_ref(), life.now));
        }
        _ => {
            // NodeHealthy is also False for memory or disk pressure, and then says which conditions it means.
            let is_other = found.message.contains("Node condition ") && !found.message.contains("Node condition Ready");
            let status = if is_other { "True" } else { &found.status }.to_owned();
            let conditions = vec![Condition { r#type: "Ready".to_owned(), status, ..found.clone() }];
            let status = node::Status { conditions, addresses: Vec::new() };
            let earlier = earlier.reported_node.unwrap_or_default();
            state.reported_node = Some(NodeState::reduce(node::Spec::default(), status, earlier, life));
        }
    }
}
