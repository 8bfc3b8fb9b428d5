//! Whether a Cluster API cluster has a running control plane, without which its fleet is not available.

use muster_api::{Time, store::MachineState, v1::machine::Phase};
use muster_model::Observed;

use super::tracked::phase_of;

/// What a fleet's Machines show of its control plane.
#[derive(Default)]
pub(crate) enum ControlPlane {
    /// It runs, or it is this cluster's own.
    #[default]
    Running,
    /// It has these Machines, and none of them is running.
    Down { names: Vec<String>, have_all_failed: bool, start_time: Option<Time> },
    /// It has no Machines, as when it is hosted, and no other Machine has got past waiting for it.
    Awaited { start_time: Option<Time> },
    /// The fleet has no Machines at all.
    Unknown,
}

impl ControlPlane {
    /// `machines` are those of a Cluster API cluster.
    pub(crate) fn of(machines: &[Observed<MachineState>]) -> Self {
        let staying = machines.iter().filter(|machine| phase_of(machine) != Phase::Deleting);
        let (members, workers): (Vec<_>, Vec<_>) = staying.partition(|machine| is_control_plane(machine));
        let first_start = |machines: &[&Observed<MachineState>]| {
            machines.iter().filter_map(|machine| machine.state.start_time.or(machine.create_time)).min()
        };
        // Cluster API keeps a worker Pending until the control plane has been initialized.
        let is_pending = |machine: &&Observed<MachineState>| {
            machine.state.provision_time.is_none() && ["", "Pending"].contains(&machine.state.phase.as_str())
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

    /// Why it keeps the gate from passing, if it does.
    pub(super) fn problem(&self) -> Option<&'static str> {
        match self {
            Self::Down { .. } => Some("No machine of its control plane is running."),
            Self::Awaited { .. } => {
                Some("Every machine is Pending, so nothing shows that its control plane is running.")
            }
            Self::Running | Self::Unknown => None,
        }
    }

    pub(super) fn has_member(&self, name: &String) -> bool {
        matches!(self, Self::Down { names, .. } if names.contains(name))
    }

    /// Since when it has been waited for.
    pub(super) fn start_time(&self) -> Option<Time> {
        match self {
            Self::Down { start_time, .. } | Self::Awaited { start_time } => *start_time,
            Self::Running | Self::Unknown => None,
        }
    }
}

fn is_control_plane(machine: &Observed<MachineState>) -> bool {
    machine.labels.contains_key("cluster.x-k8s.io/control-plane")
        || machine.owner_api_version.starts_with("controlplane.cluster.x-k8s.io/")
}
