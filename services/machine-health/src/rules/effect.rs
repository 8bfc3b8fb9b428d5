//! The changes to Kubernetes that a rule can ask for.

use muster_api::{
    store::Observation,
    v1::{HostTemplate, Machine},
};
use muster_model::Target;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Writes a machine's host lease. With a template, also has the host provisioned.
    Claim {
        host: Target,
        machine: String,
        machine_uid: String,
        template: Option<HostTemplate>,
    },
    /// Removes a host's image, which makes the bare-metal operator wipe the host.
    Wipe {
        host: Target,
        has_user_data: bool,
        /// Whether to set `online` to false as well.
        power_off: bool,
    },
    /// Removes a host lease.
    Unclaim(Target),
    SetProviderId {
        node: Target,
        provider_id: String,
    },
    Cordon(Target),
    /// Evicts a Node's pods, and annotates the Node once the pods are gone.
    Drain {
        node: Target,
        machine_uid: String,
        is_ready: bool,
    },
    DeleteNode(Target),
}

impl Effect {
    pub(crate) fn claim(host: &Observation, machine: &Machine, template: Option<HostTemplate>) -> Self {
        Self::Claim {
            host: Target::version_of(host),
            machine: machine.name.clone(),
            machine_uid: machine.uid.clone(),
            template,
        }
    }
}
