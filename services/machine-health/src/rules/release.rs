//! Taking a managed machine down. Each step follows from what the host and the Node show, so a crash repeats none
//! that is done and skips none that is not: cordon, drain, wipe, wait, delete the Node, and remove the claim last.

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
    BareMetalHost, Node, Reason,
    hold::{self, Hold, WantedBy},
    host,
    link::Link,
    lose,
    managed::{NODE_IGNORED, Situation, restrained},
    tenure::Tenure,
};
use crate::rules::effect::Effect;

/// Begins a machine's deletion. One that has begun goes on as it was, unless it is now to keep its host.
pub(crate) fn begin(mut machine: Machine, reason: Reason, message: &str, keep_host: bool, time: Time) -> Machine {
    if let Some(deletion) = &mut machine.deletion {
        deletion.keep_host |= keep_host;
        // Less holds a caller back than a policy, so a caller takes over a remediation that is on hold.
        if deletion.reason == Reason::Remediated && machine.reason == Reason::HostOnHold {
            (deletion.reason, deletion.message) = (reason.to_string(), message.to_owned());
        }
        return machine;
    }
    let is_replaced = matches!(reason, Reason::Remediated | Reason::MachineDeleted) && !keep_host;
    let failed = is_replaced && machine.health() == Health::Unhealthy && machine.host.is_some();
    let (reason, message) = (reason.to_string(), message.to_owned());
    let deletion = Deletion {
        time: Some(time),
        reason: reason.clone(),
        message: message.clone(),
        failed,
        keep_host,
        drain_time: None,
    };
    Machine {
        phase: Phase::Deleting.into(),
        reason,
        message,
        deletion: Some(deletion),
        advice: String::new(),
        ..machine
    }
}

#[allow(clippy::large_enum_variant, reason = "there is only ever one, on the stack")]
enum Step {
    /// Nothing may be done before the feeds are confirmed through this time.
    Unproven(Option<Time>),
    Take(Reason, String, Option<Effect>),
    Done,
}

pub(super) fn step(mut machine: Machine, situation: &Situation) -> (Update<Machine>, Option<Effect>) {
    let (deletion, now) = (machine.deletion.clone().unwrap_or_default(), situation.judge.now);
    match &situation.link {
        Link::Node(node) => (machine.node, machine.node_delete_time) = (Some(node.reference()), None),
        Link::Gone(_, time) => machine.node_delete_time = *time,
        Link::Ambiguous(_) | Link::None => {}
    }
    let wanted_by = if deletion.reason == Reason::Remediated { WantedBy::Remediation } else { WantedBy::Caller };
    let hold = hold::find(&machine, situation, wanted_by);
    // The time for a drain runs only while one can go on, and runs out only on an attempt that has failed.
    let can_drain = situation.restraint.is_none() && !situation.effects_paused && hold.is_none();
    let cordoned = match &situation.link {
        Link::Node(node) if node.state.unschedulable && can_drain => node.observe_time.max(now).max(deletion.time),
        _ => None,
    };
    let drain_time = cordoned.and(deletion.drain_time.or(cordoned));
    machine.deletion = Some(Deletion { drain_time, ..deletion.clone() });
    let drain_deadline = drain_time
        .zip(situation.drain_timeout)
        .map(|(began, timeout)| began + timeout)
        .filter(|_| !situation.refusal.is_empty());
    let must_drain = drain_deadline.is_none() || now < drain_deadline;
    match next(&machine, &deletion, must_drain, hold, situation) {
        Step::Unproven(deadline) => (Update { record: machine, since: None, deadline }, None),
        Step::Take(reason, message, effect) => {
            let record =
                Machine { reason: reason.to_string(), message: format!("{} {message}", deletion.message), ..machine };
            (Update { record, since: None, deadline: drain_deadline.filter(|_| must_drain) }, effect)
        }
        Step::Done if deletion.keep_host => {
            let message = format!("{} Muster let go of its host, and left it as it was.", deletion.message);
            (Update::new(lose(machine, Reason::OutOfScope.to_string(), message), None), None)
        }
        Step::Done => {
            let end_time = situation.host().and_then(|host| host.observe_time).max(now);
            let (phase, health) = (Phase::Deleted.into(), Health::Unknown.into());
            let Deletion { reason, message, .. } = deletion;
            (Update::new(Machine { phase, health, reason, message, end_time, ..machine }, end_time), None)
        }
    }
}

fn next(machine: &Machine, deletion: &Deletion, must_drain: bool, hold: Option<Hold>, situation: &Situation) -> Step {
    let wait = |reason, message: &str| Step::Take(reason, message.to_owned(), None);
    let own = situation.own_host(machine);
    let is_unseen = situation.tenure.as_ref().is_some_and(Tenure::is_unseen);
    match situation.restraint {
        _ if machine.host.is_none() => return Step::Done,
        Some(Reason::NotManaged) if deletion.keep_host => return Step::Done,
        Some(reason) => return wait(reason, restrained(reason)),
        None if situation.judge.now < deletion.time => return Step::Unproven(deletion.time),
        None if is_unseen && deletion.keep_host => return Step::Done,
        None if is_unseen => {
            return wait(Reason::HostStateUnknown, "Its host is ignored or not watched, or cannot be parsed.");
        }
        None => {}
    }
    let unclaim = |effect| Step::Take(Reason::ReleasingHost, "Its claim is being removed.".to_owned(), Some(effect));
    // A claim may still be on its way. Claiming with no image shuts it out, or else shows that it has arrived.
    if let Some(host) = situation.host().filter(|host| machine.claim_time.is_none() && host::is_free(host)) {
        return unclaim(Effect::claim(host, machine, None));
    }
    let finish = own.map_or(Step::Done, |host| unclaim(Effect::Unclaim(Target::version_of(host))));
    if deletion.keep_host {
        return finish;
    }
    if situation.is_node_ignored() {
        return wait(Reason::NodeNotSeen, NODE_IGNORED);
    }

    // If the host is someone else's now, a Node that works is theirs too.
    let node = match &situation.link {
        Link::Node(node) if !situation.node_is_shared && (own.is_some() || node.state.unready_since.is_some()) => {
            Some(&**node)
        }
        _ => None,
    };
    if let Some(host) = own {
        if Stage::of(&host.state.state) == Stage::Unknown {
            let message = format!("Its host is in the state {:?}, which Muster does not act on.", host.state.state);
            return wait(Reason::HostStateUnknown, &message);
        }
        if let Some(hold) = hold {
            return wait(hold.reason, &format!("{} Its host is not wiped meanwhile.", hold.message));
        }
        if host.state.has_image {
            // That a provisioned host has no Node needs proof, since the feed of Nodes may be behind that of hosts.
            let provisioned = machine.provision_time.min(host.observe_time);
            if node.is_none() && situation.judge.now < provisioned {
                return Step::Unproven(provisioned);
            }
            let draining = node.filter(|_| must_drain).and_then(|node| drain(machine, node, &situation.refusal));
            return draining.unwrap_or_else(|| deprovisioning(host, Some(wipe(machine, host))));
        }
        if is_deprovisioning(host) {
            return deprovisioning(host, None);
        }
    }
    node.map_or(finish, |node| {
        let message = format!("Its Node {} is being deleted.", node.name);
        Step::Take(Reason::DeletingNode, message, Some(Effect::DeleteNode(Target::of(node))))
    })
}

fn wipe(machine: &Machine, host: &BareMetalHost) -> Effect {
    let has_user_data = machine.template.as_ref().is_some_and(|template| !template.user_data_secret.is_empty());
    // The operator refuses `online: false` on a host with `disablePowerOff`. An observation that an older Muster stored
    // has neither field.
    let may_power_off = host.state.online.is_some() && !host.state.power_off_disabled;
    let power_off = may_power_off && !host.state.externally_provisioned;
    Effect::Wipe { host: Target::version_of(host), has_user_data, power_off }
}

fn drain(machine: &Machine, node: &Node, refusal: &str) -> Option<Step> {
    let effect = match node.annotations.get(DRAINED_ANNOTATION) {
        _ if !node.state.unschedulable => Effect::Cordon(Target::of(node)),
        Some(drained_for) if *drained_for == machine.uid => return None,
        _ => Effect::Drain {
            node: Target::of(node),
            machine_uid: machine.uid.clone(),
            is_ready: node.state.unready_since.is_none(),
        },
    };
    Some(Step::Take(
        Reason::Draining,
        sentence(format!("Its Node {} is being drained", node.name), refusal),
        Some(effect),
    ))
}

fn is_deprovisioning(host: &BareMetalHost) -> bool {
    match Stage::of(&host.state.state) {
        _ if host.state.externally_provisioned => false,
        Stage::Provisioning | Stage::Provisioned | Stage::Deprovisioning => true,
        Stage::Unregistered => host.state.provision_time.is_some(),
        _ => false,
    }
}

fn deprovisioning(host: &BareMetalHost, effect: Option<Effect>) -> Step {
    let held_up = if host.state.paused || host.state.detached { "it is paused or detached" } else { "" };
    let detail = host.state.error.as_ref().map_or(held_up, |error| &error.message);
    Step::Take(Reason::Deprovisioning, sentence(format!("Its host {} is being wiped", host.name), detail), effect)
}
