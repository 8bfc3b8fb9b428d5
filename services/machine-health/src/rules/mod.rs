//! The life of a machine, and Muster's verdict on its health. The two are separate: a RUNNING machine can be sick.

#[cfg(test)]
mod tests;

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::NodeState,
    v1::{
        Machine,
        machine::{Address, Health, Phase},
    },
};
use muster_model::{Kind, Observed, Seen, Update, pod::sentence, track};

use crate::record::Machines;

type Node = Observed<NodeState>;

/// How long a Node may be unready before it is UNHEALTHY.
const UNREADY_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(strum::Display)]
#[allow(clippy::enum_variant_names, reason = "the names are the reasons that users see")]
enum Reason {
    NodeReady,
    NodeNotReady,
    NodeNotReadyTimeout,
    NodeDeleted,
}

struct Verdict {
    health: Health,
    reason: Reason,
    message: String,
    since: Option<Time>,
    deadline: Option<Time>,
}

/// `now` is the time through which every change to Nodes has been seen.
pub(crate) fn decide(machine: Option<Machine>, node: &Seen<NodeState>, now: Option<Time>) -> Option<Update<Machine>> {
    let (phase, health) = (Phase::Lost.into(), Health::Unknown.into());
    let lose = |machine, reason, message| Machine { phase, health, reason, message, end_time: None, ..machine };
    track::<Machines, _>(machine, node, |machine, node| follow(machine, node, now), lose)
}

fn follow(machine: Machine, node: &Node, now: Option<Time>) -> Update<Machine> {
    if Machines::is_final(&machine) {
        return Update::new(machine, None);
    }
    let deleted = |message: &str, since| (Reason::NodeDeleted, message.to_owned(), Some(since));
    let Verdict { health, reason, message, since, deadline } = verdict(node, now);
    let (phase, health, (reason, message, since)) = match node.deletion_began() {
        None => (Phase::Running, health, (reason, message, since)),
        Some(began) if node.is_deleted() => (Phase::Deleted, Health::Unknown, deleted("The Node was deleted.", began)),
        Some(began) => (Phase::Deleting, health, deleted("The Node is being deleted.", began)),
    };
    let addresses = node
        .state
        .addresses
        .iter()
        .map(|found| Address { r#type: found.r#type.clone(), address: found.address.clone() });
    let record = Machine {
        phase: phase.into(),
        health: health.into(),
        reason: reason.to_string(),
        message,
        node: Some(node.reference()),
        provider_id: node.state.provider_id.clone(),
        addresses: addresses.collect(),
        unready_time: node.state.unready_since,
        end_time: since.filter(|_| phase == Phase::Deleted),
        ..machine
    };
    Update { record, since, deadline: deadline.filter(|_| phase != Phase::Deleted) }
}

fn verdict(node: &Node, now: Option<Time>) -> Verdict {
    let ready = node.state.conditions.iter().find(|condition| condition.r#type == "Ready");
    let cause = ready.and_then(|ready| ready.cause.clone()).unwrap_or_default();
    let Some(unready_since) = node.state.unready_since else {
        let message = "The Node is ready.".to_owned();
        return Verdict {
            health: Health::Healthy,
            reason: Reason::NodeReady,
            message,
            since: cause.time,
            deadline: None,
        };
    };

    let state = ready.map_or_else(|| "it has never reported".to_owned(), |ready| format!("Ready is {}", ready.status));
    let timeout = unready_since + UNREADY_TIMEOUT;
    if now >= Some(timeout) {
        let start = format!("The Node has been unready for over {} ({state})", duration::show(UNREADY_TIMEOUT));
        let message = sentence(start, &cause.message);
        Verdict {
            health: Health::Unhealthy,
            reason: Reason::NodeNotReadyTimeout,
            message,
            since: Some(timeout),
            deadline: None,
        }
    } else {
        let message = sentence(format!("The Node is not ready ({state})"), &cause.message);
        Verdict {
            health: Health::Suspect,
            reason: Reason::NodeNotReady,
            message,
            since: Some(unready_since),
            deadline: Some(timeout),
        }
    }
}
