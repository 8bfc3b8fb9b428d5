//! What the rules can ask to have done to Kubernetes.

use muster_api::{
    store::Observation,
    v1::{HostTemplate, Machine},
};
use muster_model::Target;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Claims a host for a machine, and has it provisioned if there is a template.
    Claim {
        host: Target,
        machine: String,
        machine_uid: String,
        template: Option<HostTemplate>,
    },
    /// Takes a host's image away, which makes its operator wipe it.
    Wipe {
        host: Target,
        has_user_data: bool,
        /// Whether to set `online` to false as well.
        power_off: bool,
    },
    Unclaim(Target),
    SetProviderId {
        node: Target,
        provider_id: String,
    },
    Cordon(Target),
    /// Evicts a Node's pods, and annotates it once they have gone.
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
