//! Deleting a managed machine: cordon, drain, wipe, wait, delete the Node, and remove the host lease last.
//!
//! Each step is chosen from what the host and the Node show. So after a crash no step is repeated or skipped.

use muster_api::{
    Time,
    v1::{
        Machine,
        machine::{Deletion, Health, Phase},
    },
};
use muster_model::{Target, Update, host::Stage, marks::DRAINED_ANNOTATION};
use muster_text::sentence;

use super::{
    effect::Effect,
    hold::{self, Hold, WantedBy},
    host,
    host_link::HostLink,
    machine::end_as_lost,
    node_link::NodeLink,
    objects::{BareMetalHost, Node},
    reason::Reason,
    situation::{ManagedSituation, NODE_IGNORED, describe_block},
};

/// Begins a machine's deletion. A deletion that has already begun continues, but can be told to keep the host.
pub(super) fn begin(mut machine: Machine, reason: Reason, message: &str, keep_host: bool, time: Time) -> Machine {
    if let Some(deletion) = &mut machine.deletion {
        deletion.keep_host |= keep_host;
        // Fewer holds apply to a caller than to a policy, so a caller takes over a remediation that is on hold.
        if deletion.reason == Reason::Remediated && machine.reason == Reason::HostOnHold {
            deletion.reason = reason.to_string();
            deletion.message = message.to_owned();
        }
        return machine;
    }
    let is_replaced = matches!(reason, Reason::Remediated | Reason::MachineDeleted) && !keep_host;
    let failed = is_replaced && machine.health() == Health::Unhealthy && machine.host.is_some();
    let (reason, message) = (reason.to_string(), message.to_owned());
    machine.set_phase(Phase::Deleting);
    machine.reason.clone_from(&reason);
    machine.message.clone_from(&message);
    machine.advice.clear();
    machine.deletion = Some(Deletion { time: Some(time), reason, message, failed, keep_host, ..Deletion::default() });
    machine
}

#[allow(clippy::large_enum_variant, reason = "there is only ever one, on the stack")]
enum Step {
    /// Do nothing until the proof reaches this time.
    AwaitProof(Time),
    /// Show this reason and message, and perform the effect if there is one.
    InProgress(Reason, String, Option<Effect>),
    Done,
}

/// Takes the next step of a deletion.
pub(super) fn step(mut machine: Machine, situation: &ManagedSituation) -> (Update<Machine>, Option<Effect>) {
    let proof = situation.evaluator.proof;
    let mut deletion = machine.deletion.clone().unwrap_or_default();
    match &situation.node_link {
        NodeLink::Node(node) => {
            machine.node = Some(node.reference());
            machine.node_delete_time = None;
        }
        NodeLink::Gone(_, time) => machine.node_delete_time = *time,
        NodeLink::Ambiguous(_) | NodeLink::None => {}
    }
    let wanted_by = if deletion.reason == Reason::Remediated { WantedBy::Remediation } else { WantedBy::Caller };
    let hold = hold::find(&machine, situation, wanted_by);

    // The drain's timeout runs only while the Node is cordoned and Muster is free to drain. Otherwise it starts again.
    let can_drain = situation.blocked_by.is_none() && !situation.effects_paused && hold.is_none();
    let draining_node = situation.node_link.present().filter(|node| node.state.unschedulable && can_drain);
    let start_if_new = draining_node.and_then(|node| node.observe_time.max(proof.time()).max(deletion.time));
    deletion.drain_time = start_if_new.map(|start| deletion.drain_time.unwrap_or(start));
    machine.deletion = Some(deletion.clone());
    // The timeout skips the drain only after an attempt has failed.
    let drain_timeout = situation.drain_timeout.filter(|_| !situation.effect_error.is_empty());
    let drain_deadline = deletion.drain_time.zip(drain_timeout).map(|(began, timeout)| began + timeout);
    let must_drain = drain_deadline.is_none_or(|deadline| !proof.reaches(deadline));

    match next_step(&machine, &deletion, must_drain, hold, situation) {
        Step::AwaitProof(time) => (Update { record: machine, since: None, deadline: Some(time) }, None),
        Step::InProgress(reason, message, effect) => {
            machine.reason = reason.to_string();
            machine.message = format!("{} {message}", deletion.message);
            (Update { record: machine, since: None, deadline: drain_deadline.filter(|_| must_drain) }, effect)
        }
        Step::Done if deletion.keep_host => {
            let message = format!("{} Muster let go of its host, and left it as it was.", deletion.message);
            (Update::new(end_as_lost(machine, Reason::OutOfScope.to_string(), message), None), None)
        }
        Step::Done => {
            let end_time = situation.host().and_then(|host| host.observe_time).max(proof.time());
            let (phase, health) = (Phase::Deleted.into(), Health::Unknown.into());
            let Deletion { reason, message, .. } = deletion;
            (Update::new(Machine { phase, health, reason, message, end_time, ..machine }, end_time), None)
        }
    }
}

fn next_step(
    machine: &Machine,
    deletion: &Deletion,
    must_drain: bool,
    hold: Option<Hold>,
    situation: &ManagedSituation,
) -> Step {
    let wait = |reason, message: &str| Step::InProgress(reason, message.to_owned(), None);
    let proof = situation.evaluator.proof;
    if machine.host.is_none() {
        return Step::Done;
    }
    match situation.blocked_by {
        Some(Reason::NotManaged) if deletion.keep_host => return Step::Done,
        Some(reason) => return wait(reason, describe_block(reason)),
        None => {}
    }
    // Never act on a view of the cluster that is older than the request.
    if let Some(time) = deletion.time.filter(|time| !proof.reaches(*time)) {
        return Step::AwaitProof(time);
    }
    if situation.host_link.as_ref().is_some_and(HostLink::is_unseen) {
        let message = "Its host is ignored or not watched, or cannot be parsed.";
        return if deletion.keep_host { Step::Done } else { wait(Reason::HostStateUnknown, message) };
    }

    let releasing =
        |effect| Step::InProgress(Reason::ReleasingHost, "Its claim is being removed.".to_owned(), Some(effect));
    // An earlier claim may still be in flight. A claim with no image changes the host's version, which makes the earlier
    // claim fail. If the earlier claim arrives first, its host lease shows and is removed below.
    if let Some(host) = situation.host().filter(|host| machine.claim_time.is_none() && host::is_free(host)) {
        return releasing(Effect::claim(host, machine, None));
    }
    let leased_host = situation.leased_host(machine);
    let last_step = leased_host.map_or(Step::Done, |host| releasing(Effect::Unclaim(Target::version_of(host))));
    if deletion.keep_host {
        return last_step;
    }
    if situation.is_node_ignored() {
        return wait(Reason::NodeNotSeen, NODE_IGNORED);
    }

    // If someone else has the host, a ready Node on that host is theirs too.
    let is_own = |node: &&Node| leased_host.is_some() || node.state.unready_since.is_some();
    let node = situation.node_link.present().filter(|node| !situation.node_is_shared && is_own(node));
    if let Some(host) = leased_host {
        if Stage::of(&host.state.state) == Stage::Unknown {
            let message = format!("Its host is in the state {:?}, which Muster does not act on.", host.state.state);
            return wait(Reason::HostStateUnknown, &message);
        }
        if let Some(hold) = hold {
            return wait(hold.reason, &format!("{} Its host is not wiped meanwhile.", hold.message));
        }
        if host.state.has_image {
            // The Node feed may be behind the host feed, so "this host has no Node" needs proof.
            let provision_time = machine.provision_time.min(host.observe_time);
            if let Some(time) = provision_time.filter(|time| node.is_none() && !proof.reaches(*time)) {
                return Step::AwaitProof(time);
            }
            let drain = node.filter(|_| must_drain).and_then(|node| drain(machine, node, &situation.effect_error));
            return drain.unwrap_or_else(|| deprovisioning(host, Some(wipe(machine, host))));
        }
        if is_deprovisioning(host) {
            return deprovisioning(host, None);
        }
    }
    node.map_or(last_step, |node| {
        let message = format!("Its Node {} is being deleted.", node.name);
        Step::InProgress(Reason::DeletingNode, message, Some(Effect::DeleteNode(Target::of(node))))
    })
}

/// The step that cordons or drains a Node. `None` once the Node has been drained for this machine.
fn drain(machine: &Machine, node: &Node, effect_error: &str) -> Option<Step> {
    let effect = if !node.state.unschedulable {
        Effect::Cordon(Target::of(node))
    } else if node.annotations.get(DRAINED_ANNOTATION) == Some(&machine.uid) {
        return None;
    } else {
        let is_ready = node.state.unready_since.is_none();
        Effect::Drain { node: Target::of(node), machine_uid: machine.uid.clone(), is_ready }
    };
    let message = sentence(format!("Its Node {} is being drained", node.name), effect_error);
    Some(Step::InProgress(Reason::Draining, message, Some(effect)))
}

fn wipe(machine: &Machine, host: &BareMetalHost) -> Effect {
    let has_user_data = machine.template.as_ref().is_some_and(|template| !template.user_data_secret.is_empty());
    // The bare-metal operator refuses `online: false` on a host with `disablePowerOff`. An observation that an older
    // Muster stored has neither field, so such a host is left powered on.
    let may_power_off = host.state.online.is_some() && !host.state.power_off_disabled;
    let power_off = may_power_off && !host.state.externally_provisioned;
    Effect::Wipe { host: Target::version_of(host), has_user_data, power_off }
}

/// Whether the operator has yet to finish wiping a host whose image has been removed.
fn is_deprovisioning(host: &BareMetalHost) -> bool {
    match Stage::of(&host.state.state) {
        _ if host.state.externally_provisioned => false,
        Stage::Provisioning | Stage::Provisioned | Stage::Deprovisioning => true,
        Stage::Unregistered => host.state.provision_time.is_some(),
        _ => false,
    }
}

fn deprovisioning(host: &BareMetalHost, effect: Option<Effect>) -> Step {
    let delay = if host.state.paused || host.state.detached { "it is paused or detached" } else { "" };
    let detail = host.state.error.as_ref().map_or(delay, |error| &error.message);
    Step::InProgress(Reason::Deprovisioning, sentence(format!("Its host {} is being wiped", host.name), detail), effect)
}
