//! Whether a tracked or managed machine still has its host.

use muster_api::{Time, store::HostState, v1::ObjectReference};
use muster_model::{Loss, Proof, Seen, host::Stage};

use super::{health::HealthStatus, objects::BareMetalHost, reason::Reason};

/// A machine's host, as far as Muster can see it.
pub(crate) struct HostLink {
    pub reference: ObjectReference,
    pub host: Seen<HostState>,
    /// A different host that exists under the same name.
    pub successor: Option<BareMetalHost>,
}

impl HostLink {
    pub(crate) fn present(&self) -> Option<&BareMetalHost> {
        if let Seen::Present(host) = &self.host { Some(host) } else { None }
    }

    /// The host's provisioning state. Empty if the host is not present.
    pub(super) fn host_state(&self) -> String {
        self.present().map(|host| host.state.state.clone()).unwrap_or_default()
    }

    /// Whether the host is ignored, not watched, or cannot be parsed.
    pub(super) fn is_unseen(&self) -> bool {
        matches!(self.host, Seen::Unknown | Seen::Lost(_, Loss::Unwatched | Loss::Excluded(_)))
    }

    /// UNHEALTHY if the machine has lost its host, UNKNOWN if Muster cannot tell, and `None` if all is well.
    pub(super) fn fault(
        &self,
        is_consumer: impl Fn(&HostState) -> bool,
        provision_time: Option<Time>,
        proof: Proof,
    ) -> Option<HealthStatus> {
        let message = |what: &str| format!("Its host {} {what}.", self.reference.name);
        let lost = |reason: Reason, what: &str, time: Option<Time>| {
            Some(HealthStatus::unhealthy(reason, message(what), time.or(proof.time())))
        };
        let unknown = |what: &str| Some(HealthStatus::unknown(Reason::HostStateUnknown, message(what)));
        if self.is_unseen() {
            return unknown("is ignored or not watched, or cannot be parsed");
        }
        let Some(host) = self.present().filter(|host| host.delete_time.is_none()) else {
            let time = self.host.last().and_then(|host| host.deletion_began().or(host.observe_time));
            return match &self.successor {
                Some(new) => {
                    lost(Reason::HostReplaced, "was deleted, and another has its name", time.or(new.create_time))
                }
                None => lost(Reason::HostDeleted, "was deleted", time),
            };
        };
        let state = &host.state;
        let stage = Stage::of(&state.state);
        let was_provisioned = provision_time.is_some();
        match &state.consumer {
            None => lost(Reason::HostReleased, "had its claim removed", host.observe_time),
            Some(other) if !is_consumer(state) => {
                lost(Reason::HostTaken, &format!("was claimed by the {} {}", other.kind, other.name), host.observe_time)
            }
            Some(_) if was_provisioned && (stage.is_wiped() || state.deprovision_time > provision_time) => {
                lost(Reason::HostDeprovisioned, "was deprovisioned", state.deprovision_time.or(host.observe_time))
            }
            Some(_) if stage == Stage::Unknown || (stage == Stage::Unreported && was_provisioned) => {
                unknown(&format!("is in the state {:?}, which Muster does not act on", state.state))
            }
            Some(_) => None,
        }
    }
}
