//! Provider IDs that name a BareMetalHost.

use super::objects::BareMetalHost;

const SCHEME: &str = "baremetalhost:///";

/// The parts of a provider ID. A part that the ID does not have is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct HostId<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

pub(super) fn of(host: &BareMetalHost) -> String {
    format!("{SCHEME}{}/{}/{}", host.namespace, host.name, host.uid)
}

/// Parses the IDs of OpenShift and Muster (`baremetalhost:///…`), and of Cluster API's Metal3 provider (`metal3://…`).
pub(crate) fn host_in(id: &str) -> Option<HostId<'_>> {
    let metal3_path = id.strip_prefix("metal3://");
    let parts: Vec<_> = id.strip_prefix(SCHEME).or(metal3_path)?.split('/').collect();
    match (&parts[..], metal3_path.is_some()) {
        _ if parts.contains(&"") => None,
        (&[namespace, name, uid], false) => Some(HostId { namespace, name, uid }),
        (&[namespace, name], false) | (&[namespace, name, _], true) => Some(HostId { namespace, name, uid: "" }),
        (&[uid], true) => Some(HostId { uid, ..HostId::default() }),
        _ => None,
    }
}

/// The ID without the host's UID. A host keeps its stem when it is recreated under the same name.
pub(crate) fn stem(id: &str) -> &str {
    match host_in(id) {
        Some(HostId { uid, .. }) if id.starts_with(SCHEME) && !uid.is_empty() => {
            id.rsplit_once('/').map_or(id, |(stem, _)| stem)
        }
        _ => id,
    }
}

/// Whether two IDs are set and name the same thing. An ID with no UID matches every ID that has its stem.
pub(super) fn same(a: &str, b: &str) -> bool {
    !a.is_empty() && (a == b || a == stem(b) || b == stem(a))
}

/// Whether two IDs rule out a link. Only stems are compared: a Node's ID cannot change when its host is recreated.
pub(super) fn disagree(a: &str, b: &str) -> bool {
    !a.is_empty() && !b.is_empty() && stem(a) != stem(b)
}

/// Whether an ID is empty, or only repeats the Node's name as those of K3s and RKE2 do.
pub(super) fn names_no_machine(id: &str) -> bool {
    id.is_empty() || id.starts_with("k3s://") || id.starts_with("rke2://")
}
