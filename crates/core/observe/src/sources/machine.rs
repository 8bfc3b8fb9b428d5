//! The Machines of OpenShift and of both versions of Cluster API. Their fields do not clash, so one struct parses all.

use muster_api::{
    Time,
    store::{Cause, MachineState, NodeState},
    v1::ObjectReference,
};
use muster_model::{CLUSTER_API, OPENSHIFT, ObjectState};
use muster_text::clip;
use serde::Deserialize;
use serde_json::Value;

use super::{
    future_time::{plausible_cause, plausible_time},
    node::{self, Address},
};
use crate::{
    object::{Condition, NAME_BYTES, Reference, cause, find_condition},
    source::{Api, Context, Source},
};

/// Where Machines, MachineSets and MachineHealthChecks are served.
pub(super) const MACHINE_APIS: Api =
    Api::Custom { groups: &[CLUSTER_API, OPENSHIFT], versions: &["v1beta2", "v1beta1"] };

/// The steps of provisioning, in order. Each is a condition that is False while its step is unfinished.
const STEPS: [&str; 6] = [
    "BootstrapConfigReady",
    "BootstrapReady",
    "InfrastructureReady",
    "MachineCreation",
    "MachineCreated",
    "InstanceExists",
];

/// The same for the steps of a deletion.
const DELETION_STEPS: [&str; 7] = [
    "PreDrainDeleteHookSucceeded",
    "Drainable",
    "DrainingSucceeded",
    "Drained",
    "VolumeDetachSucceeded",
    "PreTerminateDeleteHookSucceeded",
    "Terminable",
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

/// Whether a Machine, MachineSet or MachineHealthCheck is paused, so that its controller ignores it.
pub(super) fn is_paused(conditions: &[Condition], context: &Context) -> bool {
    context.annotations.contains_key("cluster.x-k8s.io/paused")
        || find_condition(conditions, "Paused", "True").is_some()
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
    /// Each provider has its own format. It is parsed separately, so that it cannot make the Machine unreadable.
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
    /// The error, if any. It is dated `time`, unless it has the same reason as `earlier` and so keeps that date.
    pub(super) fn cause(self, earlier: Option<Cause>, time: Time) -> Option<Cause> {
        let (reason, message) = (self.reason.unwrap_or_default(), self.message.unwrap_or_default());
        if reason.is_empty() && message.is_empty() {
            return self.deprecated?.v1beta1.cause(earlier, time);
        }
        let earlier = earlier.filter(|earlier| earlier.reason == reason);
        Some(cause(&reason, &message, earlier.map_or(Some(time), |earlier| earlier.time)))
    }
}

pub(crate) struct Machines;

impl Source for Machines {
    type State = MachineState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = MACHINE_APIS;
    const PLURAL: &'static str = "machines";

    fn reduce(spec: Spec, status: Status, earlier: MachineState, context: &Context) -> MachineState {
        let from_provider = serde_json::from_value::<Conditions>(status.provider_status).unwrap_or_default();
        let conditions = [status.v1beta2.conditions, status.conditions, from_provider.conditions].concat();
        let (phase, provider_id) = (status.phase.unwrap_or_default(), spec.provider_id.unwrap_or_default());
        let changed_at = plausible_time(status.last_updated.unwrap_or(context.now), None, context.now);

        let node = status.node_ref.filter(|node| !node.name.is_empty());
        let node = node.map(|node| ObjectReference { kind: NodeState::KIND.to_owned(), ..node.into() });
        let is_provisioned = match phase.as_str() {
            "Provisioned" | "Running" | "Updating" => true,
            "Pending" | "Provisioning" | "Failed" => false,
            _ => !provider_id.is_empty(),
        };
        let exists =
            ["InfrastructureReady", "InstanceExists"].iter().find_map(|step| find_condition(&conditions, step, "True"));
        let provisioned_at = exists.and_then(|exists| exists.last_transition_time).unwrap_or(changed_at);

        let provision_time = earlier.provision_time.or((is_provisioned || node.is_some()).then_some(provisioned_at));
        let obstacle = STEPS.iter().find_map(|step| find_condition(&conditions, step, "False"));
        let unfinished_step = || DELETION_STEPS.iter().find_map(|step| find_condition(&conditions, step, "False"));
        let deletion_obstacle = find_condition(&conditions, "Deleting", "True").or_else(unfinished_step);
        let failed_check = find_condition(&conditions, "HealthCheckSucceeded", "False");
        let same_node_since = earlier.node_seen_time.filter(|_| earlier.node == node);

        let mut state = MachineState {
            error: status.errors.cause(earlier.error.clone(), changed_at),
            obstacle: obstacle.map(|found| plausible_cause(found, earlier.obstacle.as_ref(), context.now)),
            deletion_obstacle: deletion_obstacle.filter(|_| context.delete_time.is_some()).map(Condition::cause),
            check_failed: failed_check.map(|found| plausible_cause(found, earlier.check_failed.as_ref(), context.now)),
            provision_time: provision_time.map(|time| plausible_time(time, None, context.now)),
            start_time: Some(plausible_time(context.create_time, earlier.start_time, context.now)),
            node_seen_time: same_node_since.or(node.is_some().then_some(context.now)),
            node,
            phase: clip(phase, NAME_BYTES),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            provider_id: clip(provider_id, 1024),
            addresses: node::addresses(status.addresses),
            host: clip(context.annotations.get("metal3.io/BareMetalHost").cloned().unwrap_or_default(), 2 * NAME_BYTES),
            infrastructure_group: clip(spec.infrastructure_ref.group(), NAME_BYTES),
            infrastructure: clip(spec.infrastructure_ref.name, NAME_BYTES),
            paused: is_paused(&conditions, context),
            skips_remediation: context.annotations.contains_key("cluster.x-k8s.io/skip-remediation"),
            run_by_cluster_api: status.authoritative_api == CLUSTER_API_IN_CHARGE,
            ..MachineState::default()
        };
        if state.node.is_some() {
            read_node_conditions(&mut state, &conditions, earlier, context);
        }
        state
    }
}

/// Reads the conditions in which Cluster API reports on a Machine's Node. That Node may be in another cluster.
fn read_node_conditions(state: &mut MachineState, conditions: &[Condition], earlier: MachineState, context: &Context) {
    let of_type = |name: &&str| conditions.iter().find(|condition| condition.r#type == *name);
    let Some(found) = ["NodeReady", "NodeHealthy"].iter().find_map(of_type) else { return };
    match found.reason.as_str() {
        "NodeNotFound" | "NodeDeleted" => {
            state.node_missing = Some(plausible_cause(found, earlier.node_missing.as_ref(), context.now));
        }
        "ConnectionDown" | "InspectionFailed" | "NodeInspectionFailed" | "InternalError" => {
            state.node_unseen = Some(plausible_cause(found, earlier.node_unseen.as_ref(), context.now));
        }
        _ => {
            // NodeHealthy is also False under memory or disk pressure. Its message names the conditions at fault.
            let is_only_pressure =
                found.message.contains("Node condition ") && !found.message.contains("Node condition Ready");
            let status = if is_only_pressure { "True" } else { &found.status }.to_owned();
            let conditions = vec![Condition { r#type: "Ready".to_owned(), status, ..found.clone() }];
            let status = node::Status { conditions, ..node::Status::default() };
            let earlier = earlier.reported_node.unwrap_or_default();
            state.reported_node = Some(node::Nodes::reduce(node::Spec::default(), status, earlier, context));
        }
    }
}
