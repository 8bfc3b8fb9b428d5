//! A tracked Machine that is being deleted, and whether it had failed by then.
//!
//! The record's last verdict knows best, but it is as old as the reconciler's last run and the slowest feed. So it
//! counts only where the objects do not contradict it, and the Node's readiness counts only once there is proof.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Machine,
        machine::{Deletion, Health, Phase},
    },
};
use muster_model::Update;
use muster_text::sentence;

use super::{
    Reason,
    link::Link,
    tracked::{Situation, Source, judge_error},
};

const COMING_UP: [Reason; 6] = [
    Reason::InsufficientResources,
    Reason::Provisioning,
    Reason::HostError,
    Reason::ProvisioningTimeout,
    Reason::AwaitingNode,
    Reason::NodeStartupTimeout,
];
const UNREADY: [Reason; 2] = [Reason::NodeNotReady, Reason::NodeNotReadyTimeout];

/// The blame waits for the time of the deletion, and keeps gone objects in the store meanwhile. A time that is further
/// ahead of the store's clock than this is not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// A reason and a message.
type Trouble = (String, String);

fn is_among(reasons: &[Reason], reason: &String) -> bool {
    reasons.iter().any(|known| *reason == *known)
}

/// Its Node and host are being taken down on purpose now, so the verdict stays what it was.
pub(super) fn leave(mut machine: Machine, source: &Source, situation: &Situation) -> Update<Machine> {
    let latest_believed = source.observe_time.map(|seen| seen + LONGEST_WAIT);
    let began = source.deletion_began().filter(|began| Some(*began) <= latest_believed).or(source.observe_time);
    if machine.deletion.is_none() {
        machine.deletion = Some(at_first_sight(&machine, source, situation, began));
    }
    match &situation.link {
        Link::Node(node) => machine.node = Some(node.reference()),
        Link::Gone(node, time) => (machine.node, machine.node_delete_time) = (Some(node.clone()), *time),
        _ => machine.node = machine.node.or(source.state.node.clone()),
    }
    if source.is_deleted() || machine.health() == Health::Unspecified {
        machine.set_health(Health::Unknown);
    }
    let began = machine.deletion.as_ref().and_then(|deletion| deletion.time);
    machine.end_time = began.max(source.observe_time).filter(|_| source.is_deleted());
    blame(situation, machine)
}

fn at_first_sight(machine: &Machine, source: &Source, situation: &Situation, began: Option<Time>) -> Deletion {
    let because = |holds: bool, reason: Reason, message: &str| holds.then(|| (reason.to_string(), message.to_owned()));
    let (state, unready) = (&source.state, unreadiness(situation, began));
    let is_outdated = (is_among(&COMING_UP, &machine.reason) && state.node.is_some())
        || (is_among(&UNREADY, &machine.reason) && unready.is_none());
    let was_sick = matches!(machine.health(), Health::Suspect | Health::Unhealthy) && machine.health_time < began;

    let recorded = (was_sick && !is_outdated).then(|| (machine.reason.clone(), machine.message.clone()));
    let error = judge_error(source).map(|error| (error.reason, error.message));
    let by_its_own_account =
        because(state.check_failed.is_some(), Reason::HealthCheckFailed, "A MachineHealthCheck found it unhealthy.")
            .or(because(state.node.is_none() && machine.node.is_none(), Reason::AwaitingNode, "It never had a Node."));
    let failed = error.is_some()
        || by_its_own_account.is_some()
        || recorded.as_ref().is_some_and(|(reason, _)| !is_among(&UNREADY, reason));
    let (reason, message) = recorded.or(error).or(unready).or(by_its_own_account).unwrap_or_else(no_trouble);
    Deletion { time: began, reason, message, failed, ..Deletion::default() }
}

/// Settles whether its Node was unready, and puts the deletion in words. That may come after the ending.
pub(super) fn blame(situation: &Situation, mut machine: Machine) -> Update<Machine> {
    let mut deletion = machine.deletion.take().unwrap_or_default();
    let deadline = deletion.time.filter(|began| !deletion.failed && situation.judge.now < Some(*began));
    if !deletion.failed && deadline.is_none() {
        let unready = unreadiness(situation, deletion.time);
        deletion.failed = unready.is_some();
        if deletion.failed != is_among(&UNREADY, &deletion.reason) {
            (deletion.reason, deletion.message) = unready.unwrap_or_else(no_trouble);
        }
    }
    let what =
        if machine.phase() == Phase::Deleted { "The Machine was deleted" } else { "The Machine is being deleted" };
    machine.reason = Reason::MachineDeleted.to_string();
    machine.message = if deletion.failed {
        sentence(format!("{what}, and was not working"), &deletion.message)
    } else {
        sentence(what, "")
    };
    let since = machine.end_time.or(deletion.time);
    Update { record: Machine { deletion: Some(deletion), ..machine }, since, deadline }
}

fn unreadiness(situation: &Situation, began: Option<Time>) -> Option<Trouble> {
    let was_unready = situation.unready_since.is_some() && situation.unready_since < began;
    was_unready.then(|| (Reason::NodeNotReady.to_string(), "The Node was not ready.".to_owned()))
}

fn no_trouble() -> Trouble {
    (Reason::MachineDeleted.to_string(), String::new())
}
