//! A Machine of OpenShift or Cluster API. It keeps its controller's phase, and the verdict is Muster's.

use muster_api::{
    Time,
    store::{Cause, HostState, MachineState},
    v1::{
        Machine,
        machine::{Health, Phase},
    },
};
use muster_model::{CLUSTER_API, Kind, Observed, Seen, Update, track};
use muster_text::sentence;

use super::{
    Reason, addresses,
    health::{Judge, Verdict},
    leaving::{blame, leave},
    link::Link,
    lose,
    tenure::Tenure,
};
use crate::record::Machines;

pub(super) type Source = Observed<MachineState>;

pub(crate) struct Situation {
    pub judge: Judge,
    pub link: Link,
    /// Since when its Node has been unready, even if that has gone since.
    pub unready_since: Option<Time>,
    pub tenure: Option<Tenure>,
    /// The name of its set, and the uid of that set's record.
    pub set: Option<(String, String)>,
}

pub(crate) fn decide(
    machine: Option<Machine>,
    source: &Seen<MachineState>,
    look: impl FnOnce(&Machine, &Source) -> Situation,
) -> Option<Update<Machine>> {
    let follow = |machine: Machine, source: &Source| {
        if Machines::is_final(&machine) {
            let is_open = source.is_deleted() && machine.deletion.as_ref().is_some_and(|deletion| !deletion.failed);
            return if is_open { blame(&look(&machine, source), machine) } else { Update::new(machine, None) };
        }
        let machine = describe(machine, source);
        follow(&look(&machine, source), machine, source)
    };
    track::<Machines, _>(machine, source, follow, lose)
}

fn describe(machine: Machine, source: &Source) -> Machine {
    let state = &source.state;
    Machine {
        source: Some(source.reference()),
        source_group: source.group.clone(),
        source_phase: state.phase.clone(),
        fleet: state.fleet.clone(),
        provider_id: state.provider_id.clone(),
        addresses: addresses(&state.addresses),
        provision_time: state.provision_time,
        ..machine
    }
}

/// The controller's phase. One that is empty or unknown is told from what the Machine has.
pub(crate) fn phase_of(source: &Source) -> Phase {
    match source.state.phase.as_str() {
        _ if source.is_deleted() => Phase::Deleted,
        _ if source.delete_time.is_some() => Phase::Deleting,
        "Deleting" | "Deleted" => Phase::Deleting,
        "Pending" | "Provisioning" => Phase::Provisioning,
        "Provisioned" => Phase::Provisioned,
        "Running" | "Updating" => Phase::Running,
        "Failed" => Phase::Failed,
        _ if source.state.node.is_some() => Phase::Running,
        _ if source.state.provision_time.is_some() => Phase::Provisioned,
        _ => Phase::Provisioning,
    }
}

fn follow(situation: &Situation, mut machine: Machine, source: &Source) -> Update<Machine> {
    machine.set_phase(phase_of(source));
    (machine.machine_set, machine.machine_set_uid) = situation.set.clone().unwrap_or_default();
    if let Some(tenure) = &situation.tenure {
        machine.host = Some(tenure.reference.clone());
        machine.host_state = tenure.present().map(|host| host.state.state.clone()).unwrap_or_default();
    }
    if matches!(machine.phase(), Phase::Deleting | Phase::Deleted) {
        return leave(machine, source, situation);
    }
    machine.deletion = None;

    let of_node = judge_node(situation, &mut machine, source);
    let (of_host, proof_needed) = judge_host(situation, &machine, source);
    let failed_check =
        source.state.check_failed.as_ref().filter(|_| of_node.health != Health::Unhealthy).map(|cause| {
            let message = sentence("A MachineHealthCheck has found it unhealthy", &cause.message);
            Verdict::new(Health::Unhealthy, Reason::HealthCheckFailed, message, cause.time)
        });
    let mut update = of_host.or_else(|| judge_error(source)).or(failed_check).unwrap_or(of_node).on(machine);
    update.deadline = update.deadline.into_iter().chain(proof_needed).min();
    update
}

pub(super) fn judge_error(source: &Source) -> Option<Verdict> {
    let state = &source.state;
    let lacks_host = |cause: &&Cause| {
        cause.reason == Reason::InsufficientResources || cause.message.to_lowercase().contains("no available host")
    };
    let obstacle = state.obstacle.iter().filter(|_| state.provision_time.is_none());
    if let Some(cause) = state.error.iter().chain(obstacle).find(lacks_host) {
        let message = sentence("There is no host or capacity for it", &cause.message);
        return Some(Verdict::new(Health::Unhealthy, Reason::InsufficientResources, message, cause.time));
    }
    let unexplained = || Cause { reason: String::new(), ..state.obstacle.clone().unwrap_or_default() };
    let cause = state.error.clone().or_else(|| (state.phase == "Failed").then(unexplained))?;
    let is_word = !cause.reason.is_empty() && cause.reason.chars().all(|c| c.is_ascii_alphanumeric());
    let reason = if is_word { cause.reason } else { Reason::MachineFailed.to_string() };
    let message = sentence("Its controller reports that it has failed", &cause.message);
    Some(Verdict::new(Health::Unhealthy, reason, message, cause.time.or(source.create_time)))
}

/// Whether a host's consumer is a Machine, or the infrastructure machine that claims hosts for it.
pub(crate) fn has_claimed(source: &Source, host: &HostState) -> bool {
    let Some(consumer) = &host.consumer else { return false };
    let consumer_group = host.consumer_api_version.split('/').next().unwrap_or_default();
    // A group that is not known cannot disagree.
    let is_in = |group: &str| consumer_group.is_empty() || group.is_empty() || consumer_group == group;
    let has_its_name = consumer.name == source.name || consumer.name == source.state.infrastructure;
    match consumer.kind.as_str() {
        "Machine" if !consumer.uid.is_empty() => consumer.uid == source.uid,
        "Machine" => has_its_name && is_in(&source.group),
        _ => has_its_name && is_in(&source.state.infrastructure_group),
    }
}

/// The verdict if its host has been taken away, or else the time through which that must first be confirmed.
fn judge_host(situation: &Situation, machine: &Machine, source: &Source) -> (Option<Verdict>, Option<Time>) {
    let (Some(tenure), Some(provisioned)) = (&situation.tenure, source.state.provision_time) else {
        return (None, None);
    };
    let trouble = tenure.trouble(|host| has_claimed(source, host), Some(provisioned), situation.judge.now);
    let Some(verdict) = trouble.filter(|verdict| verdict.health == Health::Unhealthy) else { return (None, None) };
    // Either feed may be ahead: of a host that is just being provisioned, or of a Machine that is just being deleted.
    let seen = source.observe_time.max(tenure.host.last().and_then(|host| host.observe_time));
    let is_certain =
        matches!(tenure.host, Seen::Deleted(_)) || machine.reason == verdict.reason || situation.judge.now >= seen;
    if is_certain { (Some(verdict), None) } else { (None, seen) }
}

fn judge_node(situation: &Situation, machine: &mut Machine, source: &Source) -> Verdict {
    let (state, judge) = (&source.state, &situation.judge);
    match (&situation.link, &state.node) {
        (Link::None, Some(named)) if source.group == CLUSTER_API => {
            (machine.node, machine.node_is_remote, machine.node_delete_time) = (Some(named.clone()), true, None);
            judge_remote(judge, machine, state)
        }
        (Link::None, Some(named)) if judge.now >= state.node_seen_time => {
            judge.linked(machine, &Link::Gone(named.clone(), state.node_seen_time))
        }
        (Link::None, Some(named)) => {
            let message = format!("Its Node {} has not been seen yet.", named.name);
            Verdict { deadline: state.node_seen_time, ..Verdict::unknown(Reason::NodeNotSeen, message) }
        }
        (Link::None, None) if state.provision_time.is_none() => {
            let host = situation.tenure.as_ref().and_then(Tenure::present);
            let since = |cause: Cause| Cause { time: state.start_time.or(source.create_time), ..cause };
            match host.and_then(|host| host.state.error.clone().zip(Some(&host.name))) {
                Some((error, host)) => {
                    judge.provisioning(Reason::HostError, &format!("Its host {host} has an error"), since(error))
                }
                None => {
                    let Cause { reason, message, .. } = state.obstacle.clone().unwrap_or_default();
                    let cause =
                        Cause { message: if message.is_empty() { reason } else { message }, ..Cause::default() };
                    judge.provisioning(Reason::Provisioning, "It is not provisioned yet", since(cause))
                }
            }
        }
        (link, _) => {
            if matches!(link, Link::None | Link::Ambiguous(_)) {
                machine.node = None;
            }
            judge.linked(machine, link)
        }
    }
}

/// A Node that cannot be seen from here is not a deleted one, so the Machine's own conditions decide.
fn judge_remote(judge: &Judge, machine: &mut Machine, state: &MachineState) -> Verdict {
    machine.unready_time = None;
    match (&state.node_missing, &state.reported_node) {
        (Some(cause), _) => {
            machine.node_delete_time = cause.time;
            Verdict::new(
                Health::Unhealthy,
                Reason::NodeDeleted,
                sentence("Its Node no longer exists", &cause.message),
                cause.time,
            )
        }
        (None, Some(node)) => judge.node(machine, node),
        (None, None) => {
            let detail = state.node_unseen.as_ref().map_or("", |cause| &cause.message);
            Verdict::unknown(Reason::NodeNotSeen, sentence("Its controller does not say how its Node is", detail))
        }
    }
}
