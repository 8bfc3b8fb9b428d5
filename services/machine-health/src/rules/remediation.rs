//! Replacing an unhealthy managed machine. That wipes its host, so every doubt counts against it.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Machine, MachineHealthPolicy, MachineSet,
        machine::{Health, Phase},
    },
};
use muster_model::set_condition;
use muster_text::show_duration;

use super::{Node, Reason, hold::Hold, is_staying, policy::Census, release, scaling::shortfall, set::streak_before};

const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4 * 3600);
/// After an outage Nodes come back one by one, and the last must not be taken for dead.
const CALM: Duration = Duration::from_secs(300);

/// An unhealthy member, the policy that would replace it, and all that bears on that.
pub(crate) struct Case {
    pub machine: Machine,
    pub policy: MachineHealthPolicy,
    /// Why its host may not be wiped, if it may not.
    pub hold: Option<Hold>,
    /// All that the policy judges, as the cluster shows them now and not as they were last recorded.
    pub peers: Vec<Machine>,
    /// The set that last had a machine replaced under the policy, with its members, if that is another.
    pub other_set: Option<(MachineSet, Vec<Machine>)>,
    /// All of the cluster's.
    pub nodes: Vec<Node>,
    /// When the newest of all this was stored.
    pub latest: Option<Time>,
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

pub(crate) enum Outcome {
    /// The machine with its deletion begun, and its policy, whose write keeps two sets from acting at once.
    Replace(Box<(Machine, MachineHealthPolicy)>),
    Wait(Option<Time>),
}

/// Whether replacing a machine could help. One that has no host would only be followed by another.
pub(crate) fn is_candidate(machine: &Machine) -> bool {
    is_staying(machine) && machine.health() == Health::Unhealthy && machine.host.is_some()
}

pub(crate) fn decide(set: &mut MachineSet, members: &[Machine], case: Option<Case>, now: Option<Time>) -> Outcome {
    let is_under_way = |machine: &&Machine| {
        machine.phase() == Phase::Deleting
            && machine.deletion.as_ref().is_some_and(|it| it.reason == Reason::Remediated)
    };
    let condemned = (std::mem::take(&mut set.condemned_machine_uid), set.condemn_time.take());
    let ((reason, message), outcome) = match (members.iter().find(is_under_way), case) {
        (Some(machine), _) => (replacing(machine), Outcome::Wait(None)),
        (None, None) => ((State::Idle, "No machine is to be replaced.".to_owned()), Outcome::Wait(None)),
        (None, Some(case)) => {
            // The reason to act may be the first half of a backlog, whose second half takes it away again.
            let proof_needed = condemned.1.filter(|_| condemned.0 == case.machine.uid).or(case.latest);
            let hindrance = hindrance(set, members, &case, now);
            let unconfirmed = || {
                (set.condemned_machine_uid, set.condemn_time) = (case.machine.uid.clone(), proof_needed);
                (State::Confirming, "Muster is confirming its view of the cluster.".to_owned(), proof_needed)
            };
            match (hindrance, now.filter(|now| Some(*now) >= proof_needed)) {
                (None, Some(now)) => replace(case, now),
                (hindrance, _) => {
                    let (reason, why, until) = hindrance.unwrap_or_else(unconfirmed);
                    ((reason, format!("{} is not being replaced. {why}", case.machine.name)), Outcome::Wait(until))
                }
            }
        }
    };
    set_condition(&mut set.conditions, "Remediating", reason == State::Replacing, (reason.to_string(), message), now);
    outcome
}

fn replacing(machine: &Machine) -> (State, String) {
    let held = |state| (state, format!("The replacement of {} is on hold. {}", machine.name, machine.message));
    if machine.reason == Reason::HostOnHold {
        held(State::HostOnHold)
    } else if machine.reason == Reason::UnlinkedNode || machine.reason == Reason::AmbiguousNode {
        held(State::UnlinkedNode)
    } else {
        (State::Replacing, format!("{} is being replaced.", machine.name))
    }
}

fn replace(Case { machine, mut policy, .. }: Case, now: Time) -> ((State, String), Outcome) {
    let (cause, message) =
        (replacing(&machine), format!("The policy {} replaces it. {}", policy.name, machine.message));
    (policy.last_remediated_machine_uid, policy.last_remediated_set_uid) =
        (machine.uid.clone(), machine.machine_set_uid.clone());
    (cause, Outcome::Replace((release::begin(machine, Reason::Remediated, &message, false, now), policy).into()))
}

/// Why the machine may not be replaced, and until when if that is known.
fn hindrance(
    set: &MachineSet,
    members: &[Machine],
    case: &Case,
    now: Option<Time>,
) -> Option<(State, String, Option<Time>)> {
    if let Some(Hold { reason, message, until }) = case.hold.clone() {
        let state = if reason == Reason::HostOnHold { State::HostOnHold } else { State::UnlinkedNode };
        return Some((state, message, until));
    }

    let staying = case.peers.iter().filter(|peer| is_staying(peer));
    let others: Vec<_> = staying.clone().filter(|peer| peer.health() != Health::Healthy).cloned().collect();
    let total = staying.count();
    if let Some(excess) = (Census { total, healthy: total - others.len(), others }).excess(&case.policy) {
        return Some((State::TooManyUnhealthy, excess, None));
    }

    let is_of_set = |node: &&Node| {
        members
            .iter()
            .filter(|member| is_staying(member))
            .filter_map(|member| member.node.as_ref())
            .any(|own| own.uid == node.uid)
    };
    let own: Vec<_> = case.nodes.iter().filter(is_of_set).collect();
    let outage = last_down(&case.nodes, case.nodes.len() / 2 + 1).max(last_down(own.iter().copied(), own.len().max(2)));
    if outage == Some(Down::Still) {
        return Some((
            State::Outage,
            "Most Nodes, or all of this set's, are down at once, so the cause is not in it.".to_owned(),
            None,
        ));
    }

    let is_changing = |other: &&Machine| {
        other.managed
            && (other.phase() == Phase::Deleting || (other.health() == Health::Suspect && !other.ever_healthy))
    };
    let changing = case
        .peers
        .iter()
        .chain(members)
        .chain(case.other_set.iter().flat_map(|(_, members)| members))
        .find(is_changing);
    let short = case
        .other_set
        .as_ref()
        .filter(|(set, members)| shortfall(set, members) > 0)
        .map(|(set, _)| format!("A machine of {}", set.name));
    if let Some(other) = changing.map(|other| other.name.clone()).or(short) {
        return Some((State::OneAtATime, format!("{other} is still coming or going."), None));
    }

    if let Some((doublings, since)) =
        u32::try_from(streak_before(set, case.machine.create_time) - 1).ok().zip(case.machine.health_time)
    {
        let backoff = FIRST_BACKOFF.saturating_mul(1 << doublings.min(16)).min(LONGEST_BACKOFF);
        if now < Some(since + backoff) {
            let why = format!(
                "Its predecessor failed too, so it is given {} more, until {}.",
                show_duration(backoff),
                since + backoff
            );
            return Some((State::BackingOff, why, Some(since + backoff)));
        }
    }
    match outage {
        Some(Down::Until(end)) if now < Some(end + CALM) => Some((
            State::Outage,
            format!("Nodes are coming back from an outage, and have until {}.", end + CALM),
            Some(end + CALM),
        )),
        _ => None,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Down {
    Until(Time),
    Still,
}

/// The latest time at which `count` of these Nodes can have been unready together. It is read from the Nodes, so an
/// outage counts whether or not this reconciler was there to see it.
fn last_down<'a>(nodes: impl IntoIterator<Item = &'a Node>, count: usize) -> Option<Down> {
    let down = |node: &Node| {
        node.state.unready_since.map(|_| Down::Still).or_else(|| node.state.outages.last()?.end_time.map(Down::Until))
    };
    let mut each: Vec<_> = nodes.into_iter().filter_map(down).collect();
    each.sort();
    each.into_iter().nth_back(count - 1)
}
