//! Whether a Cluster API cluster has a running control plane, without which its fleet is not available.

use muster_api::{Time, v1::machine::Phase};

use super::objects::{MachineObject, PENDING, phase_of};

/// What a fleet's Machines show of its control plane.
pub(crate) enum ControlPlane {
    /// A Machine of the control plane is running, or the workers show that the control plane is up.
    Running,
    /// The control plane has these Machines, and none is running.
    Down { names: Vec<String>, have_all_failed: bool, start_time: Option<Time> },
    /// The control plane has no Machines, as when it is hosted, and every worker is still waiting for it.
    Awaited { start_time: Option<Time> },
    /// The fleet has no Machines at all.
    Unknown,
}

impl ControlPlane {
    /// `machines` are those of a Cluster API cluster.
    pub(crate) fn of(machines: &[MachineObject]) -> Self {
        let active = machines.iter().filter(|machine| phase_of(machine) != Phase::Deleting);
        let (members, workers): (Vec<_>, Vec<_>) = active.partition(|machine| is_control_plane(machine));
        let first_start = |machines: &[&MachineObject]| {
            machines.iter().filter_map(|machine| machine.state.start_time.or(machine.create_time)).min()
        };
        // Cluster API keeps a worker Pending until the control plane has been initialized.
        let is_pending = |machine: &&MachineObject| {
            machine.state.provision_time.is_none() && ["", PENDING].contains(&machine.state.phase.as_str())
        };
        if members.iter().any(|member| phase_of(member) == Phase::Running) {
            Self::Running
        } else if !members.is_empty() {
            Self::Down {
                names: members.iter().map(|member| member.name.clone()).collect(),
                have_all_failed: members.iter().all(|member| phase_of(member) == Phase::Failed),
                start_time: first_start(&members),
            }
        } else if workers.is_empty() {
            Self::Unknown
        } else if workers.iter().all(is_pending) {
            Self::Awaited { start_time: first_start(&workers) }
        } else {
            Self::Running
        }
    }

    /// Why the control plane keeps the bootstrap from being over, if it does.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        match self {
            Self::Down { .. } => Some("No machine of its control plane is running."),
            Self::Awaited { .. } => {
                Some("Every machine is Pending, so nothing shows that its control plane is running.")
            }
            Self::Running | Self::Unknown => None,
        }
    }

    /// Whether the control plane is down and has a Machine of this name.
    pub(super) fn has(&self, name: &String) -> bool {
        matches!(self, Self::Down { names, .. } if names.contains(name))
    }

    /// When the wait for the control plane began.
    pub(super) fn start_time(&self) -> Option<Time> {
        match self {
            Self::Down { start_time, .. } | Self::Awaited { start_time } => *start_time,
            Self::Running | Self::Unknown => None,
        }
    }
}

fn is_control_plane(machine: &MachineObject) -> bool {
    machine.labels.contains_key("cluster.x-k8s.io/control-plane")
        || machine.owner_api_version.starts_with("controlplane.cluster.x-k8s.io/")
}
