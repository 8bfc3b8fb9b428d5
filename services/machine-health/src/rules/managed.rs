//! A managed machine, from when its set has chosen a host until its deletion begins: claim the host, wait for it to be
//! provisioned, wait for a Node, and watch that Node.

use muster_api::{
    store::Cause,
    v1::{
        HostTemplate, Machine,
        machine::{Address, Health, Phase},
    },
};
use muster_model::{Kind, Target, Update, host::Stage, kinds::Machines, marks::DELETE_MACHINE_ANNOTATION};

use super::{
    effect::Effect,
    health::HealthStatus,
    host,
    host_link::HostLink,
    node_link::NodeLink,
    objects::{BareMetalHost, HOSTNAME, INTERNAL_IP},
    provider_id,
    reason::Reason,
    release,
    situation::{ManagedSituation, NODE_IGNORED, describe_block},
};

pub(crate) fn decide(mut machine: Machine, situation: &ManagedSituation) -> (Update<Machine>, Option<Effect>) {
    if Machines::is_ended(&machine) {
        return (Update::new(machine, None), None);
    }
    let had_provider_id = !machine.provider_id.is_empty();
    copy_from_host(&mut machine, situation);
    if !had_provider_id && !machine.provider_id.is_empty() {
        // The Node is found by the provider ID and addresses that were just copied, so `situation` cannot have it yet.
        // Store them and do nothing else. The next run looks for the Node.
        if machine.phase() == Phase::Provisioning {
            machine.set_phase(Phase::Provisioned);
            return (situation.evaluator.provisioned(&mut machine, &NodeLink::None).apply_to(machine), None);
        }
        return (Update::new(machine, None), None);
    }
    if machine.deletion.is_some() {
        return release::step(machine, situation);
    }
    let (update, effect) = match &situation.host_link {
        None => (Update::new(machine, None), None),
        Some(link) if machine.claim_time.is_none() => claim(machine, link, situation),
        Some(link) => follow_leased_host(machine, link, situation),
    };
    (update, effect.filter(|_| situation.blocked_by.is_none()))
}

/// Updates the fields that come from the host. This happens in every phase.
fn copy_from_host(machine: &mut Machine, situation: &ManagedSituation) {
    let Some(link) = situation.host_link.as_ref().filter(|link| !link.is_unseen()) else { return };
    machine.host_state = link.host_state();
    let Some(host) = situation.leased_host(machine) else {
        machine.host_lost = machine.claim_time.is_some();
        return;
    };
    machine.host = Some(host.reference());
    machine.host_lost = false;
    machine.claim_time = machine.claim_time.or(host.observe_time);
    machine.marked_for_deletion = host.annotations.contains_key(DELETE_MACHINE_ANNOTATION)
        || situation.node_link.present().is_some_and(|node| node.annotations.contains_key(DELETE_MACHINE_ANNOTATION));

    if !host.state.has_image {
        // The addresses may go to another machine, whose Node must not be linked to this machine.
        machine.addresses.clear();
    } else if Stage::of(&host.state.state) == Stage::Provisioned && machine.phase() != Phase::Failed {
        machine.provision_time = machine.provision_time.or(host.state.provision_time);
        if machine.provider_id.is_empty() {
            machine.provider_id = provider_id::of(host);
        }
        machine.addresses = addresses_of(host);
    }
}

fn addresses_of(host: &BareMetalHost) -> Vec<Address> {
    let ips = host.state.ips.iter().map(|ip| (INTERNAL_IP, ip));
    let names = [HOSTNAME, "InternalDNS"].map(|kind| (kind, &host.state.hostname));
    let mut addresses = Vec::new();
    for (kind, address) in ips.chain(names).filter(|(_, address)| !address.is_empty()) {
        let address = Address { r#type: kind.to_owned(), address: address.clone() };
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

/// Claims the chosen host, or gives it up if it is no longer free.
///
/// A claim applies only to the version of the host that was seen free. The host is given up only at a later version,
/// so a delayed claim cannot succeed afterwards.
fn claim(mut machine: Machine, link: &HostLink, situation: &ManagedSituation) -> (Update<Machine>, Option<Effect>) {
    // Use the set's current image, in case a bad image got the claim refused. Keep the selector that chose the host.
    let selector = machine.template.take().unwrap_or_default().selector;
    let template = HostTemplate { selector, ..situation.template.clone() };
    machine.template = Some(template.clone());
    let name = &link.reference.name;
    let evaluator = &situation.evaluator;
    let suspect = |reason, message: String| HealthStatus::new(Health::Suspect, reason, message, evaluator.proof.time());

    if link.is_unseen() {
        let message = format!("The host {name} is ignored or not watched, or cannot be parsed.");
        return (HealthStatus::unknown(Reason::HostStateUnknown, message).apply_to(machine), None);
    }
    let is_claimable = |host: &&BareMetalHost| host::is_free(host) && host::is_selected(host, &template.selector);
    let Some(host) = link.present().filter(is_claimable) else {
        machine.host = None;
        machine.host_state.clear();
        return (suspect(Reason::FindingHost, format!("The host {name} was no longer free.")).apply_to(machine), None);
    };
    let effect = Some(Effect::claim(host, &machine, Some(template)));
    let status = match situation.blocked_by {
        Some(reason) => suspect(reason, format!("The host {name} is not being claimed. {}", describe_block(reason))),
        None if machine.reason == Reason::ProvisioningTimeout => return (Update::new(machine, None), effect),
        None if !situation.effect_error.is_empty() => {
            let time = machine.health_time.max(situation.acting_since);
            let cause = Cause { message: situation.effect_error.clone(), time, ..Cause::default() };
            evaluator.provisioning(Reason::ClaimingHost, &format!("The host {name} cannot be claimed"), cause)
        }
        None => suspect(Reason::ClaimingHost, format!("The host {name} is being claimed.")),
    };
    (status.apply_to(machine), effect)
}

/// A machine that has seen its host lease. Losing the host makes it FAILED for good.
fn follow_leased_host(
    mut machine: Machine,
    link: &HostLink,
    situation: &ManagedSituation,
) -> (Update<Machine>, Option<Effect>) {
    let (evaluator, name) = (&situation.evaluator, &link.reference.name);
    let fault = link.fault(|host| host::is_leased_to(host, &machine), machine.provision_time, evaluator.proof);
    let fault = fault.or_else(|| {
        let host = link.present().filter(|host| !host.state.has_image)?;
        let message = format!("Its host {name} had its image removed.");
        Some(HealthStatus::unhealthy(Reason::HostDeprovisioned, message, host.observe_time))
    });
    if machine.phase() == Phase::Failed {
        // A new host of the same name may be seen with the deletion or later. The reason must end up the same.
        return match fault {
            Some(fault) if machine.reason == Reason::HostDeleted && fault.reason == Reason::HostReplaced => {
                (fault.apply_to(machine), None)
            }
            _ => (Update::new(machine, None), None),
        };
    }
    if let Some(fault) = fault {
        if fault.health == Health::Unhealthy {
            // Lets the next machine with these addresses link to the Node.
            machine.addresses.clear();
            machine.set_phase(Phase::Failed);
            // Makes `apply_to` record a new failure, even if the machine was UNHEALTHY already.
            machine.set_health(Health::Suspect);
        }
        return (fault.apply_to(machine), None);
    }

    if machine.provision_time.is_none() {
        let error = link.present().and_then(|host| host.state.error.clone());
        let (reason, what) = match error {
            Some(_) => (Reason::HostError, format!("Its host {name} has an error")),
            None => (Reason::Provisioning, format!("Its host {name} is being provisioned")),
        };
        let cause = Cause { time: machine.claim_time, ..error.unwrap_or_default() };
        return (evaluator.provisioning(reason, &what, cause).apply_to(machine), None);
    }
    let status = evaluator.provisioned(&mut machine, &situation.node_link);
    if situation.is_node_ignored() {
        return (HealthStatus::unknown(Reason::NodeNotSeen, NODE_IGNORED).apply_to(machine), None);
    }
    machine.set_phase(if machine.node.is_some() { Phase::Running } else { Phase::Provisioned });
    let node = situation.node_link.present();
    let node_without_id = node.filter(|node| node.state.provider_id.is_empty() && node.unreadable.is_empty());
    let effect = node_without_id
        .map(|node| Effect::SetProviderId { node: Target::of(node), provider_id: machine.provider_id.clone() });
    (status.apply_to(machine), effect)
}
