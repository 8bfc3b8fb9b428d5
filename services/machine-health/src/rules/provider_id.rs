//! Provider IDs that name a BareMetalHost.

use super::BareMetalHost;

const SCHEME: &str = "baremetalhost:///";

/// What a provider ID says of a host. What it does not say is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct HostId<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

pub(super) fn of(host: &BareMetalHost) -> String {
    format!("{SCHEME}{}/{}/{}", host.namespace, host.name, host.uid)
}

pub(crate) fn host_in(id: &str) -> Option<HostId<'_>> {
    let (path, is_metal3) =
        id.strip_prefix(SCHEME).map(|path| (path, false)).or(id.strip_prefix("metal3://").zip(Some(true)))?;
    match (&path.split('/').collect::<Vec<_>>()[..], is_metal3) {
        (parts, _) if parts.contains(&"") => None,
        (&[namespace, name, uid], false) => Some(HostId { namespace, name, uid }),
        (&[namespace, name], false) | (&[namespace, name, _], true) => Some(HostId { namespace, name, uid: "" }),
        (&[uid], true) => Some(HostId { uid, ..HostId::default() }),
        _ => None,
    }
}

/// The ID without a host's UID. IDs that are the same have the same stem, and so do those of a host and its successor.
pub(crate) fn stem(id: &str) -> &str {
    match host_in(id) {
        Some(HostId { uid, .. }) if id.starts_with(SCHEME) && !uid.is_empty() => {
            id.rsplit_once('/').map_or(id, |(stem, _)| stem)
        }
        _ => id,
    }
}

/// Whether two IDs are set and name the same thing. An older one, with no UID, is the same as any of its stem.
pub(super) fn same(a: &str, b: &str) -> bool {
    !a.is_empty() && (a == b || a == stem(b) || b == stem(a))
}

/// Whether two IDs rule out a link. A Node outlives a host that is made again, and its ID can never be changed.
pub(super) fn disagree(a: &str, b: &str) -> bool {
    !a.is_empty() && !b.is_empty() && stem(a) != stem(b)
}

/// Whether an ID is empty, or only repeats the Node's name as those of K3s and RKE2 do.
pub(super) fn names_no_machine(id: &str) -> bool {
    id.is_empty() || id.starts_with("k3s://") || id.starts_with("rke2://")
}
