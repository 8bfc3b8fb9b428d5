//! Whether a machine still has its host. Tracked and managed machines ask this alike.

use muster_api::{
    Time,
    store::HostState,
    v1::{ObjectReference, machine::Health},
};
use muster_model::{Loss, Seen, host::Stage};

use super::{BareMetalHost, Reason, health::Verdict};

/// A machine's host, as far as it can be seen.
pub(crate) struct Tenure {
    pub reference: ObjectReference,
    pub host: Seen<HostState>,
    /// Another host that has its name now.
    pub successor: Option<BareMetalHost>,
}

impl Tenure {
    pub(super) fn present(&self) -> Option<&BareMetalHost> {
        if let Seen::Present(host) = &self.host { Some(host) } else { None }
    }

    /// Whether nothing can be said of it.
    pub(super) fn is_unseen(&self) -> bool {
        matches!(self.host, Seen::Unknown | Seen::Lost(_, Loss::Unwatched | Loss::Excluded(_)))
    }

    /// UNHEALTHY if the host has been taken away, UNKNOWN if that cannot be told, and `None` if all is well.
    pub(super) fn trouble(
        &self,
        is_ours: impl Fn(&HostState) -> bool,
        provisioned: Option<Time>,
        now: Option<Time>,
    ) -> Option<Verdict> {
        let name = &self.reference.name;
        let lost = |reason, what: &str, time: Option<Time>| {
            Some(Verdict::new(Health::Unhealthy, reason, format!("Its host {name} {what}."), time.or(now)))
        };
        let unknown = |what: &str| Some(Verdict::unknown(Reason::HostStateUnknown, format!("Its host {name} {what}.")));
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
        let (state, stage) = (&host.state, Stage::of(&host.state.state));
        match &state.consumer {
            None => lost(Reason::HostReleased, "had its claim removed", host.observe_time),
            Some(other) if !is_ours(state) => {
                lost(Reason::HostTaken, &format!("was claimed by the {} {}", other.kind, other.name), host.observe_time)
            }
            Some(_) if provisioned.is_some() && (stage.is_wiped() || state.deprovision_time > provisioned) => {
                lost(Reason::HostDeprovisioned, "was deprovisioned", state.deprovision_time.or(host.observe_time))
            }
            Some(_) if stage == Stage::Unknown || (stage == Stage::Unreported && provisioned.is_some()) => {
                unknown(&format!("is in the state {:?}, which Muster does not act on", state.state))
            }
            Some(_) => None,
        }
    }
}
