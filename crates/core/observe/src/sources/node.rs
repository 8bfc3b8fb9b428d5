//! Nodes.

use muster_api::{
    Time,
    store::{Cause, NodeState, node_state},
};
use muster_causes::Departure;
use muster_text::clip;
use serde::Deserialize;

use super::future_time::{is_future, plausible_cause, plausible_time};
use crate::{
    object::{Condition, NAME_BYTES, push_recent},
    source::{Api, Context, Source},
};

/// The limit on each of a Node's lists: conditions, addresses and taints.
const KEPT: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Taint {
    key: String,
    effect: String,
    time_added: Option<Time>,
}

impl From<Taint> for node_state::Taint {
    fn from(Taint { key, effect, time_added }: Taint) -> Self {
        Self { key: clip(key, NAME_BYTES), effect: clip(effect, NAME_BYTES), add_time: time_added }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub conditions: Vec<Condition>,
    pub addresses: Vec<Address>,
    #[serde(rename = "nodeInfo")]
    pub node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Address {
    r#type: String,
    address: String,
}

pub(super) fn addresses(found: Vec<Address>) -> Vec<node_state::Address> {
    let address = |Address { r#type, address }| node_state::Address { r#type, address: clip(address, NAME_BYTES) };
    found.into_iter().take(KEPT).map(address).collect()
}

fn ready(conditions: &[node_state::Condition]) -> Option<&node_state::Condition> {
    conditions.iter().find(|condition| condition.r#type == "Ready")
}

/// When the condition Ready last changed.
fn readiness_time(conditions: &[node_state::Condition]) -> Option<Time> {
    ready(conditions)?.cause.as_ref()?.time
}

pub(crate) struct Nodes;

impl Source for Nodes {
    type State = NodeState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("v1");
    const PLURAL: &'static str = "nodes";
    const NAMESPACED: bool = false;

    fn reduce(spec: Spec, mut status: Status, earlier: NodeState, context: &Context) -> NodeState {
        // Ready goes first, so that the limit never drops it.
        status.conditions.sort_by(|a, b| (a.r#type != "Ready", &a.r#type).cmp(&(b.r#type != "Ready", &b.r#type)));
        let condition = |condition: &Condition| {
            let is_same =
                |old: &&node_state::Condition| old.r#type == condition.r#type && old.status == condition.status;
            let stored = earlier.conditions.iter().find(is_same).and_then(|old| old.cause.as_ref());
            node_state::Condition {
                r#type: condition.r#type.clone(),
                status: condition.status.clone(),
                cause: Some(plausible_cause(condition, stored, context.now)),
            }
        };
        let conditions: Vec<_> = status.conditions.iter().take(KEPT).map(condition).collect();
        let is_ready = ready(&conditions).is_some_and(|ready| ready.status == "True");
        let changed_at = readiness_time(&conditions);

        // If Ready changed during a gap, the Node may have been ready in between. Its outage then starts again.
        let is_same_outage = !context.after_gap || readiness_time(&earlier.conditions) == changed_at;
        let unready_since =
            earlier.unready_since.filter(|_| is_same_outage).or(changed_at).unwrap_or(context.create_time);
        let unready_since = plausible_time(unready_since, earlier.unready_since, context.now);

        let mut outages = earlier.outages;
        if is_ready && earlier.unready_since.is_some() {
            push_recent(&mut outages, node_state::Outage { start_time: earlier.unready_since, end_time: changed_at });
        }
        // An older Muster may have stored an outage that ends in the future.
        outages.retain(|outage| !outage.end_time.is_some_and(|end| is_future(end, context.now)));

        let boot_id = clip(status.node_info.boot_id, NAME_BYTES);
        // A reboot during a gap cannot be dated.
        let has_rebooted = !earlier.boot_id.is_empty() && boot_id != earlier.boot_id && !context.after_gap;
        let mut state = NodeState {
            departure: None,
            boot_id,
            reboot_time: if has_rebooted { Some(context.now) } else { earlier.reboot_time },
            provider_id: clip(spec.provider_id, 1024),
            addresses: addresses(status.addresses),
            conditions,
            unready_since: (!is_ready).then_some(unready_since),
            outages,
            unschedulable: spec.unschedulable,
            openshift_machine: clip(
                context.annotations.get("machine.openshift.io/machine").cloned().unwrap_or_default(),
                2 * NAME_BYTES,
            ),
            taints: spec.taints.into_iter().take(KEPT).map(Into::into).collect(),
        };
        state.departure = departure(&state, earlier.departure, context);
        state
    }
}

/// The labels with which the clouds and Karpenter mark a spot instance, and their values.
const SPOT_LABELS: [(&str, &str); 5] = [
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-spot", "true"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("karpenter.sh/capacity-type", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

fn departure(node: &NodeState, earlier: Option<Cause>, context: &Context) -> Option<Cause> {
    let is_spot = SPOT_LABELS.iter().any(|(key, value)| context.labels.get(*key).is_some_and(|found| found == value));
    // Once a Node that shuts down has stopped reporting, its status no longer says why.
    let known = earlier.as_ref().and_then(|earlier| earlier.reason.parse::<Departure>().ok());
    let remembered = known.filter(|known| node.unready_since.is_some() && *known != Departure::Cordoned);
    let departure = Departure::shown_by(node, is_spot).max(remembered)?;
    // A cordon may be much older than what follows it.
    let is_same = known == Some(departure) || known > Some(Departure::Cordoned);
    let time = earlier.filter(|_| is_same).map_or(Some(context.now), |earlier| earlier.time);
    Some(Cause { reason: departure.to_string(), message: String::new(), time })
}
