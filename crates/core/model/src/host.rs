//! What the state of a BareMetalHost means. The watcher's fold and the rules read it the same way.

use muster_api::store::HostState;

/// The states of a host, grouped by what they say of an image on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its operator has not written a state.
    Unreported,
    /// Its operator is not in touch with it, which says nothing of what it runs.
    Unregistered,
    /// It is being inspected or prepared, and has no image.
    Preparing,
    /// It has no image, and is ready for one.
    Available,
    /// An image is being written.
    Provisioning,
    /// It runs an image.
    Provisioned,
    /// Its image is being removed.
    Deprovisioning,
    /// A state that Muster does not know, and so does not act on.
    Unknown,
}

impl Stage {
    /// The stage of a state.
    pub fn of(state: &str) -> Self {
        match state {
            "" => Self::Unreported,
            "registering" | "unmanaged" => Self::Unregistered,
            "inspecting" | "match profile" | "preparing" => Self::Preparing,
            "available" | "ready" => Self::Available,
            "provisioning" => Self::Provisioning,
            "provisioned" | "externally provisioned" => Self::Provisioned,
            "deprovisioning" | "powering off before delete" | "deleting" => Self::Deprovisioning,
            _ => Self::Unknown,
        }
    }

    /// Whether a host that was provisioned has lost its image if it is now at this stage.
    pub fn is_wiped(self) -> bool {
        matches!(self, Self::Preparing | Self::Available | Self::Provisioning | Self::Deprovisioning)
    }
}

/// A sign that someone is working on a host, or has taken it out of service on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    /// Its operator has been told to leave it alone.
    Paused,
    /// Its operator has let go of it.
    Detached,
    /// Its operator is updating its firmware or its settings.
    Servicing,
    /// Such an update has failed.
    ServicingFailed,
    /// Its spec has `online: false`.
    Offline,
    /// An annotation asks for a reboot, or keeps it powered off.
    Rebooting,
    /// Something other than its operator provisions it.
    ExternallyProvisioned,
}

impl Maintenance {
    /// The strongest sign that a host shows.
    pub fn of(host: &HostState) -> Option<Self> {
        // An observation that an older Muster stored does not have the spec's `online`.
        let seems_offline = !host.powered_on && Stage::of(&host.state) == Stage::Provisioned;
        let is_offline = host.online.map_or(seems_offline, |online| !online);
        let servicing_failed = host.error.as_ref().is_some_and(|error| error.reason == "servicing error");
        let signs = [
            (host.paused, Self::Paused),
            (host.detached, Self::Detached),
            (host.servicing, Self::Servicing),
            (servicing_failed, Self::ServicingFailed),
            (is_offline, Self::Offline),
            (host.rebooting, Self::Rebooting),
            (host.externally_provisioned, Self::ExternallyProvisioned),
        ];
        signs.into_iter().find_map(|(is_shown, sign)| is_shown.then_some(sign))
    }
}
