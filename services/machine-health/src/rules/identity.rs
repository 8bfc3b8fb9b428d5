//! The signs that a Node runs on a BareMetalHost: its label, its provider ID, its names and its addresses.
//!
//! A host's name and addresses were recorded at its inspection, so its Node may have different ones.

use std::{net::IpAddr, time::Duration};

use muster_api::Time;

use super::{
    objects::{BareMetalHost, HOSTNAME, Node, internal_ips, ready_condition},
    provider_id,
};

/// The label in which a Node gives the UID of its host.
pub(super) const HOST_UID_LABEL: &str = "metal3.io/uuid";

/// Allows for skew between the cluster's clock and the store's, and for the delay before a Node is marked unready.
const MARGIN: Duration = Duration::from_secs(60);

/// The UID of the host that a Node says it runs on, by its label or by its provider ID.
pub(crate) fn host_uid(node: &Node) -> Option<&str> {
    // Only `metal3://UID` counts. Muster writes the form with a name, and that ID stays when the host is recreated.
    let from_id = provider_id::host_in(&node.state.provider_id).filter(|id| id.name.is_empty()).map(|id| id.uid);
    node.labels.get(HOST_UID_LABEL).map(String::as_str).filter(|uid| !uid.is_empty()).or(from_id)
}

/// A Node's own name, and the host names that it reports.
pub(crate) fn names(node: &Node) -> impl Iterator<Item = &str> {
    let reported = node.state.addresses.iter().filter(|found| found.r#type == HOSTNAME).map(|found| &found.address);
    let labelled = node.labels.get("kubernetes.io/hostname");
    [&node.name].into_iter().chain(reported).chain(labelled).map(String::as_str)
}

/// A host name in lower case and without its domain. `None` for a name that does not tell hosts apart.
pub(crate) fn short_name(name: &str) -> Option<String> {
    let is_address = name.parse::<IpAddr>().is_ok();
    let short = if is_address { name } else { name.split('.').next()? };
    Some(short.to_ascii_lowercase()).filter(|short| !["", "localhost"].contains(&short.as_str()))
}

/// Whether a Node has a host name. The Node's name or `hostname` may leave out the domain.
pub(super) fn has_name(node: &Node, hostname: &str) -> bool {
    let Some(short) = short_name(hostname) else { return false };
    names(node).any(|name| {
        let domains_agree = name.eq_ignore_ascii_case(hostname) || !name.contains('.') || !hostname.contains('.');
        domains_agree && short_name(name).as_ref() == Some(&short)
    })
}

/// Whether a Node was created or last became ready after `time`, less the [`MARGIN`].
pub(crate) fn has_started_since(node: &Node, time: Option<Time>) -> bool {
    let ready = ready_condition(&node.state).filter(|ready| ready.status == "True");
    let ready_time = ready.and_then(|ready| ready.cause.as_ref()?.time);
    node.create_time.max(ready_time) >= time.map(|time| time - MARGIN)
}

/// Whether nothing on a Node says which machine it runs on.
pub(crate) fn is_anonymous(node: &Node) -> bool {
    host_uid(node).is_none() && provider_id::names_no_machine(&node.state.provider_id)
}

/// What a Node has in common with a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resemblance {
    /// The Node's label or provider ID names the host.
    Identity,
    /// The Node has the host name from the inspection, or the name of the BareMetalHost.
    Name,
    /// The Node has an address from the inspection. Or it is anonymous, and joined while the host had no working Node.
    AddressOrTiming,
}

/// The strongest sign that a Node runs on a host.
/// `nodeless_since` is the time since which the host has had no known working Node.
pub(crate) fn resemblance(node: &Node, host: &BareMetalHost, nodeless_since: Option<Time>) -> Option<Resemblance> {
    let id = provider_id::host_in(&node.state.provider_id).unwrap_or_default();
    let id_names_host = id.namespace == host.namespace && id.name == host.name;
    if id_names_host || host_uid(node) == Some(&host.uid) {
        return Some(Resemblance::Identity);
    }
    let host_names = [short_name(&host.state.hostname), short_name(&host.name)];
    if names(node).filter_map(short_name).any(|name| host_names.contains(&Some(name))) {
        return Some(Resemblance::Name);
    }
    let names_another_host = !id.name.is_empty();
    let has_address = !names_another_host && internal_ips(&node.state.addresses).any(|ip| host.state.ips.contains(ip));
    let joined_meanwhile = nodeless_since.is_some_and(|since| node.create_time >= Some(since - MARGIN));
    (has_address || (is_anonymous(node) && joined_meanwhile)).then_some(Resemblance::AddressOrTiming)
}
