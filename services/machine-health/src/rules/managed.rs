//! A managed machine, from the moment that its set has chosen a host for it until its deletion begins.

use std::time::Duration;

use muster_api::{
    Time,
    store::Cause,
    v1::{
        HostTemplate, Machine,
        machine::{Address, Health, Phase},
    },
};
use muster_model::{Kind, Scope, Target, Update, host::Stage, marks::DELETE_MACHINE_ANNOTATION};

use super::{
    BareMetalHost, Reason,
    health::{Judge, Verdict},
    host,
    link::Link,
    provider_id, release,
    tenure::Tenure,
};
use crate::{record::Machines, rules::effect::Effect};

pub(crate) struct Situation {
    pub judge: Judge,
    /// Its host; or, while it has seen no claim of its own, one that has such a claim.
    pub tenure: Option<Tenure>,
    pub link: Link,
    /// True if another machine that works has the same Node.
    pub node_is_shared: bool,
    /// The names of the Nodes that may be running on its host, but are not linked to it. They are looked for only
    /// while it is UNHEALTHY or being deleted.
    pub unlinked_nodes: Vec<String>,
    /// Why Muster may not write for it now, if it may not.
    pub restraint: Option<Reason>,
    /// Whether Muster may write nothing at all just now. Its effects are still asked for, and wait.
    pub effects_paused: bool,
    /// When such a pause last ended. Time before that does not count against a claim.
    pub acting_since: Option<Time>,
    /// Its set's, as it is now.
    pub template: HostTemplate,
    pub drain_timeout: Option<Duration>,
    /// Why its last effect failed. Empty while effects are paused, since none is tried.
    pub refusal: String,
}

impl Situation {
    pub(super) fn host(&self) -> Option<&BareMetalHost> {
        self.tenure.as_ref()?.present()
    }

    pub(super) fn is_node_ignored(&self) -> bool {
        matches!(&self.link, Link::Node(node) if Scope::is_ignored(node))
    }

    /// Its host, if that has its claim.
    pub(super) fn own_host(&self, machine: &Machine) -> Option<&BareMetalHost> {
        self.host().filter(|host| host::claimant(&host.state) == Some(&machine.uid))
    }
}

pub(super) const NODE_IGNORED: &str = "Its Node has the annotation muster.dev/ignore.";

pub(super) fn restrained(reason: Reason) -> &'static str {
    match reason {
        Reason::Paused => "Its set is paused.",
        _ => "Its namespace is not in MUSTER_MANAGE_NAMESPACES.",
    }
}

pub(crate) fn decide(mut machine: Machine, situation: &Situation) -> (Update<Machine>, Option<Effect>) {
    if Machines::is_ended(&machine) {
        return (Update::new(machine, None), None);
    }
    let had_identity = !machine.provider_id.is_empty();
    take_note(&mut machine, situation);
    if !had_identity && !machine.provider_id.is_empty() {
        // Its Node is found by what was just noted, so nothing may be done before that has been looked for.
        if machine.phase() == Phase::Provisioning {
            machine.set_phase(Phase::Provisioned);
            return (situation.judge.linked(&mut machine, &Link::None).on(machine), None);
        }
        return (Update::new(machine, None), None);
    }
    if machine.deletion.is_some() {
        return release::step(machine, situation);
    }
    let (update, effect) = match &situation.tenure {
        None => (Update::new(machine, None), None),
        Some(tenure) if machine.claim_time.is_none() => claim(machine, tenure, situation),
        Some(tenure) => run(machine, tenure, situation),
    };
    (update, effect.filter(|_| situation.restraint.is_none()))
}

/// Notes what its host says, whatever its phase.
fn take_note(machine: &mut Machine, situation: &Situation) {
    let Some(tenure) = situation.tenure.as_ref().filter(|tenure| !tenure.is_unseen()) else { return };
    machine.host_state = tenure.present().map(|host| host.state.state.clone()).unwrap_or_default();
    let Some(host) = situation.own_host(machine) else {
        machine.host_lost = machine.claim_time.is_some();
        return;
    };
    (machine.host, machine.host_lost) = (Some(host.reference()), false);
    machine.claim_time = machine.claim_time.or(host.observe_time);
    let node = if let Link::Node(node) = &situation.link { Some(&node.annotations) } else { None };
    machine.marked_for_deletion =
        node.into_iter().chain([&host.annotations]).any(|marks| marks.contains_key(DELETE_MACHINE_ANNOTATION));

    if !host.state.has_image {
        // They may be given to another machine now, whose Node must not be taken for this one's.
        machine.addresses.clear();
    } else if Stage::of(&host.state.state) == Stage::Provisioned && machine.phase() != Phase::Failed {
        machine.provision_time = machine.provision_time.or(host.state.provision_time);
        if machine.provider_id.is_empty() {
            machine.provider_id = provider_id::of(host);
        }
        let ips = host.state.ips.iter().map(|ip| ("InternalIP", ip));
        let names = ["Hostname", "InternalDNS"].map(|kind| (kind, &host.state.hostname));
        machine.addresses.clear();
        for (kind, address) in ips.chain(names).filter(|(_, address)| !address.is_empty()) {
            let address = Address { r#type: kind.to_owned(), address: address.clone() };
            if !machine.addresses.contains(&address) {
                machine.addresses.push(address);
            }
        }
    }
}

/// The chosen host is given up only in a version that no claim was sent for, so a late claim cannot land on it.
fn claim(mut machine: Machine, tenure: &Tenure, situation: &Situation) -> (Update<Machine>, Option<Effect>) {
    // A claim may be refused for its image, which the set can put right. The selector stays, so that the choice does.
    let template =
        HostTemplate { selector: machine.template.take().unwrap_or_default().selector, ..situation.template.clone() };
    let name = &tenure.reference.name;
    machine.template = Some(template.clone());
    let suspect = |reason, message: String| Verdict::new(Health::Suspect, reason, message, situation.judge.now);
    match tenure.present().filter(|host| host::is_free(host) && host::is_selected(host, &template.selector)) {
        Some(host) => {
            let verdict = match situation.restraint {
                Some(reason) => {
                    suspect(reason, format!("The host {name} is not being claimed. {}", restrained(reason)))
                }
                None if machine.reason == Reason::ProvisioningTimeout => {
                    return (Update::new(machine.clone(), None), Some(Effect::claim(host, &machine, Some(template))));
                }
                None if !situation.refusal.is_empty() => {
                    let since = machine.health_time.max(situation.acting_since);
                    let cause = Cause { message: situation.refusal.clone(), time: since, ..Cause::default() };
                    situation.judge.provisioning(
                        Reason::ClaimingHost,
                        &format!("The host {name} cannot be claimed"),
                        cause,
                    )
                }
                None => suspect(Reason::ClaimingHost, format!("The host {name} is being claimed.")),
            };
            let effect = Effect::claim(host, &machine, Some(template));
            (verdict.on(machine), Some(effect))
        }
        None if tenure.is_unseen() => {
            let message = format!("The host {name} is ignored or not watched, or cannot be parsed.");
            (Verdict::unknown(Reason::HostStateUnknown, message).on(machine), None)
        }
        None => {
            (machine.host, machine.host_state) = (None, String::new());
            (suspect(Reason::FindingHost, format!("The host {name} was no longer free.")).on(machine), None)
        }
    }
}

fn run(mut machine: Machine, tenure: &Tenure, situation: &Situation) -> (Update<Machine>, Option<Effect>) {
    let (judge, name) = (&situation.judge, &tenure.reference.name);
    let trouble = tenure.trouble(|host| host::claimant(host) == Some(&machine.uid), machine.provision_time, judge.now);
    let trouble = trouble.or_else(|| {
        let host = tenure.present().filter(|host| !host.state.has_image)?;
        let message = format!("Its host {name} had its image removed.");
        Some(Verdict::new(Health::Unhealthy, Reason::HostDeprovisioned, message, host.observe_time))
    });
    if machine.phase() == Phase::Failed {
        // A successor may be seen at once or only later, and the reason must not depend on which.
        return match trouble
            .filter(|verdict| machine.reason == Reason::HostDeleted && verdict.reason == Reason::HostReplaced)
        {
            Some(verdict) => (verdict.on(machine), None),
            None => (Update::new(machine, None), None),
        };
    }
    if let Some(verdict) = trouble {
        if verdict.health == Health::Unhealthy {
            // So that the next machine with these addresses can link to the Node.
            machine.addresses.clear();
            machine.set_phase(Phase::Failed);
            machine.set_health(Health::Suspect);
        }
        return (verdict.on(machine), None);
    }

    if machine.provision_time.is_none() {
        let error = tenure.present().and_then(|host| host.state.error.clone());
        let (reason, what) = match error {
            Some(_) => (Reason::HostError, format!("Its host {name} has an error")),
            None => (Reason::Provisioning, format!("Its host {name} is being provisioned")),
        };
        let cause = Cause { time: machine.claim_time, ..error.unwrap_or_default() };
        return (judge.provisioning(reason, &what, cause).on(machine), None);
    }
    let verdict = judge.linked(&mut machine, &situation.link);
    if situation.is_node_ignored() {
        return (Verdict::unknown(Reason::NodeNotSeen, NODE_IGNORED).on(machine), None);
    }
    machine.set_phase(if machine.node.is_some() { Phase::Running } else { Phase::Provisioned });
    let effect = match &situation.link {
        Link::Node(node) if node.state.provider_id.is_empty() && node.unreadable.is_empty() => {
            Some(Effect::SetProviderId { node: Target::of(node), provider_id: machine.provider_id.clone() })
        }
        _ => None,
    };
    (verdict.on(machine), effect)
}
