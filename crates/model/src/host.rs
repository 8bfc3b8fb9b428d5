//! What the state of a BareMetalHost means. The watcher's fold and the rules read it the same way.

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
