//! Replacing an unhealthy managed machine. A replacement wipes the machine's host, so any doubt prevents it.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Machine, MachineHealthPolicy, MachineSet,
        machine::{Health, Phase},
    },
};
use muster_model::{Proof, set_condition};
use muster_text::show_duration;

use super::{
    hold::Hold, machine::is_active, objects::Node, policy::PolicyCounts, reason::Reason, release, scaling::shortfall,
    set::streak_before,
};

const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4 * 3600);
/// Nothing is replaced for this long after an outage. Nodes come back one by one, and the last is not dead.
const OUTAGE_GRACE: Duration = Duration::from_secs(300);

/// An unhealthy member of a set, with everything that decides whether it may be replaced.
pub(crate) struct Candidate {
    pub machine: Machine,
    /// The policy that would replace the machine.
    pub policy: MachineHealthPolicy,
    /// What forbids wiping the machine's host, if anything does.
    pub hold: Option<Hold>,
    /// All machines under the policy, evaluated afresh because their records may be out of date.
    pub peers: Vec<Machine>,
    /// The set in which the policy last replaced a machine, with its members. `None` if that is the machine's own set.
    pub other_set: Option<(MachineSet, Vec<Machine>)>,
    /// All Nodes of the cluster.
    pub nodes: Vec<Node>,
    /// When the newest of these inputs was stored.
    pub latest_commit: Option<Time>,
}

pub(crate) enum Outcome {
    /// Store both. The write to the policy conflicts with any other set that replaces a machine at the same moment.
    Replace { machine: Box<Machine>, policy: Box<MachineHealthPolicy> },
    /// Replace nothing. Decide again at this time, if there is one.
    Wait(Option<Time>),
}

/// The reasons of a set's Remediating condition.
#[derive(Clone, Copy, PartialEq, strum::Display)]
enum State {
    Idle,
    Confirming,
    Replacing,
    HostOnHold,
    UnlinkedNode,
    TooManyUnhealthy,
    Outage,
    OneAtATime,
    BackingOff,
}

/// Why a candidate is not replaced.
struct Obstacle {
    state: State,
    message: String,
    /// When the obstacle goes away by itself, if it does.
    until: Option<Time>,
}

/// Whether replacing a machine could help. If a machine found no host, its replacement would find none either.
pub(crate) fn is_candidate(machine: &Machine) -> bool {
    is_active(machine) && machine.health() == Health::Unhealthy && machine.host.is_some()
}

/// Decides whether to replace the candidate, and sets the set's Remediating condition.
pub(crate) fn decide(set: &mut MachineSet, members: &[Machine], candidate: Option<Candidate>, proof: Proof) -> Outcome {
    let ((state, message), outcome) = choose(set, members, candidate, proof);
    let reason_and_message = (state.to_string(), message);
    set_condition(&mut set.conditions, "Remediating", state == State::Replacing, reason_and_message, proof.time());
    outcome
}

fn choose(
    set: &mut MachineSet,
    members: &[Machine],
    candidate: Option<Candidate>,
    proof: Proof,
) -> ((State, String), Outcome) {
    // These two fields say which replacement awaits proof. They stay set only while nothing else is in its way.
    let awaiting_uid = std::mem::take(&mut set.condemned_machine_uid);
    let awaited_time = set.condemn_time.take();
    if let Some(machine) = members.iter().find(|machine| is_being_replaced(machine)) {
        return (progress(machine), Outcome::Wait(None));
    }
    let Some(candidate) = candidate else {
        return ((State::Idle, "No machine is to be replaced.".to_owned()), Outcome::Wait(None));
    };
    let wait = |Obstacle { state, message, until }| {
        ((state, format!("{} is not being replaced. {message}", candidate.machine.name)), Outcome::Wait(until))
    };
    if let Some(obstacle) = find_obstacle(set, members, &candidate, proof) {
        return wait(obstacle);
    }

    // The inputs may be the first half of a backlog, and the second half may show that the machine has recovered.
    let proof_needed = awaited_time.filter(|_| awaiting_uid == candidate.machine.uid).or(candidate.latest_commit);
    let is_proven = proof_needed.is_none_or(|time| proof.reaches(time));
    let Some(time) = proof.time().filter(|_| is_proven) else {
        set.condemned_machine_uid.clone_from(&candidate.machine.uid);
        set.condemn_time = proof_needed;
        let message = "Muster is confirming its view of the cluster.".to_owned();
        return wait(Obstacle { state: State::Confirming, message, until: proof_needed });
    };

    let Candidate { machine, mut policy, .. } = candidate;
    policy.last_remediated_machine_uid.clone_from(&machine.uid);
    policy.last_remediated_set_uid.clone_from(&machine.machine_set_uid);
    let progress = progress(&machine);
    let message = format!("The policy {} replaces it. {}", policy.name, machine.message);
    let machine = release::begin(machine, Reason::Remediated, &message, false, time);
    (progress, Outcome::Replace { machine: machine.into(), policy: policy.into() })
}

fn is_being_replaced(machine: &Machine) -> bool {
    machine.phase() == Phase::Deleting
        && machine.deletion.as_ref().is_some_and(|deletion| deletion.reason == Reason::Remediated)
}

/// The Remediating condition while a machine is being replaced.
fn progress(machine: &Machine) -> (State, String) {
    let held = |state| (state, format!("The replacement of {} is on hold. {}", machine.name, machine.message));
    if machine.reason == Reason::HostOnHold {
        held(State::HostOnHold)
    } else if machine.reason == Reason::UnlinkedNode || machine.reason == Reason::AmbiguousNode {
        held(State::UnlinkedNode)
    } else {
        (State::Replacing, format!("{} is being replaced.", machine.name))
    }
}

fn find_obstacle(set: &MachineSet, members: &[Machine], candidate: &Candidate, proof: Proof) -> Option<Obstacle> {
    let obstacle = |state, message, until| Some(Obstacle { state, message, until });
    if let Some(Hold { reason, message, until }) = candidate.hold.clone() {
        let state = if reason == Reason::HostOnHold { State::HostOnHold } else { State::UnlinkedNode };
        return obstacle(state, message, until);
    }
    if let Some(message) = PolicyCounts::of(&candidate.peers).too_many_unhealthy(&candidate.policy) {
        return obstacle(State::TooManyUnhealthy, message, None);
    }
    let outage = last_outage(members, &candidate.nodes);
    if outage == Some(Downtime::Ongoing) {
        let message = "Most Nodes, or all of this set's, are down at once, so the cause is not in it.";
        return obstacle(State::Outage, message.to_owned(), None);
    }
    if let Some(other) = change_in_progress(members, candidate) {
        return obstacle(State::OneAtATime, format!("{other} is still coming or going."), None);
    }
    if let Some((backoff, unhealthy_since)) = backoff(set, &candidate.machine).zip(candidate.machine.health_time)
        && !proof.reaches(unhealthy_since + backoff)
    {
        let (backoff, until) = (show_duration(backoff), unhealthy_since + backoff);
        let message = format!("Its predecessor failed too, so it is given {backoff} more, until {until}.");
        return obstacle(State::BackingOff, message, Some(until));
    }
    if let Some(Downtime::Ended(end)) = outage
        && !proof.reaches(end + OUTAGE_GRACE)
    {
        let until = end + OUTAGE_GRACE;
        let message = format!("Nodes are coming back from an outage, and have until {until}.");
        return obstacle(State::Outage, message, Some(until));
    }
    None
}

/// Names a managed machine that is starting, being deleted or yet to be created. Replacements go one at a time.
fn change_in_progress(members: &[Machine], candidate: &Candidate) -> Option<String> {
    let is_changing = |machine: &&Machine| {
        let is_starting = machine.health() == Health::Suspect && !machine.ever_healthy;
        machine.managed && (is_starting || machine.phase() == Phase::Deleting)
    };
    let other_members = candidate.other_set.iter().flat_map(|(_, members)| members);
    if let Some(machine) = candidate.peers.iter().chain(members).chain(other_members).find(is_changing) {
        return Some(machine.name.clone());
    }
    let (set, members) = candidate.other_set.as_ref()?;
    (shortfall(set, members) > 0).then(|| format!("A machine of {}", set.name))
}

/// The extra time for a machine whose predecessor failed too. It doubles with each further failure in a row.
fn backoff(set: &MachineSet, machine: &Machine) -> Option<Duration> {
    let doublings = u32::try_from(streak_before(set, machine.create_time) - 1).ok()?;
    Some(FIRST_BACKOFF.saturating_mul(1 << doublings.min(16)).min(LONGEST_BACKOFF))
}

/// A period of being unready. Periods that end later sort later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Downtime {
    Ended(Time),
    Ongoing,
}

/// The last outage: a time when most of the cluster's Nodes were down, or all of a set's and at least two.
/// It is read from the Nodes, so an outage counts even if this service was down too.
fn last_outage(members: &[Machine], nodes: &[Node]) -> Option<Downtime> {
    let member_nodes = members.iter().filter(|member| is_active(member)).filter_map(|member| member.node.as_ref());
    let set_nodes: Vec<_> = nodes.iter().filter(|node| member_nodes.clone().any(|own| own.uid == node.uid)).collect();
    let of_cluster = last_down_together(nodes, nodes.len() / 2 + 1);
    let of_set = last_down_together(set_nodes.iter().copied(), set_nodes.len().max(2));
    of_cluster.max(of_set)
}

/// The latest time until which `count` of these Nodes can have been unready together.
fn last_down_together<'a>(nodes: impl IntoIterator<Item = &'a Node>, count: usize) -> Option<Downtime> {
    let last_downtime = |node: &Node| match node.state.unready_since {
        Some(_) => Some(Downtime::Ongoing),
        None => node.state.outages.last()?.end_time.map(Downtime::Ended),
    };
    let mut downtimes: Vec<_> = nodes.into_iter().filter_map(last_downtime).collect();
    downtimes.sort();
    downtimes.into_iter().nth_back(count - 1)
}
