//! A Machine of OpenShift or Cluster API, or a NodeClaim of Karpenter. Its phase comes from its controller, and Muster decides its health.

use muster_api::{
    Time,
    store::{Cause, HostState, MachineState},
    v1::{
        Machine,
        machine::{Health, Phase},
    },
};
use muster_model::{CLUSTER_API, KARPENTER, Kind, Seen, Update, kinds::Machines, track};
use muster_text::sentence;

use super::{
    health::{HealthEvaluator, HealthStatus},
    host_link::HostLink,
    leaving,
    machine::end_as_lost,
    node_link::NodeLink,
    objects::{MachineObject, phase_of, record_addresses},
    reason::Reason,
    situation::{Neighbours, TrackedSituation, WaitingRequest},
    tracked_deletion,
};

/// `gather` is called only if the record can still change, so that a finished record depends on nothing else.
pub(crate) fn decide(
    machine: Option<Machine>,
    source: &Seen<MachineState>,
    gather: impl FnOnce(&Machine, &MachineObject) -> TrackedSituation,
) -> Option<Update<Machine>> {
    let step = |machine: Machine, source: &MachineObject| {
        if !Machines::is_final(&machine) {
            let machine = copy_fields(machine, source);
            return follow(&gather(&machine, source), machine, source);
        }
        // The Node feed may yet show that the Machine had failed before it was deleted.
        // And the Event that says why a NodeClaim was never launched may come after its deletion.
        let was_never_launched = source.group == KARPENTER && machine.provision_time.is_none();
        let may_gain_cause = machine.deletion.as_ref().is_some_and(|deletion| !deletion.failed || was_never_launched);
        if source.is_deleted() && may_gain_cause {
            return tracked_deletion::settle_failure(&gather(&machine, source), machine);
        }
        Update::new(machine, None)
    };
    track::<Machines, _>(machine, source, step, end_as_lost)
}

fn copy_fields(machine: Machine, source: &MachineObject) -> Machine {
    let state = &source.state;
    Machine {
        source: Some(source.reference()),
        source_group: source.group.clone(),
        source_phase: state.phase.clone(),
        fleet: state.fleet.clone(),
        provider_id: state.provider_id.clone(),
        addresses: record_addresses(&state.addresses),
        provision_time: state.provision_time,
        ..machine
    }
}

fn follow(situation: &TrackedSituation, mut machine: Machine, source: &MachineObject) -> Update<Machine> {
    machine.set_phase(phase_of(source));
    let (set_name, set_uid) = situation.set.clone().unwrap_or_default();
    machine.machine_set = set_name;
    machine.machine_set_uid = set_uid.to_string();
    if let Some(link) = &situation.host_link {
        machine.host = Some(link.reference.clone());
        machine.host_state = link.host_state();
    }
    if matches!(machine.phase(), Phase::Deleting | Phase::Deleted) {
        return tracked_deletion::follow(situation, machine, source);
    }
    machine.deletion = None;

    let mut by_node = node_health(situation, &mut machine, source);
    let Neighbours { departure, request, infrastructure_fault, .. } = &situation.neighbours;
    match &situation.node_link {
        NodeLink::Node(node) => {
            by_node = leaving::adjust(by_node, &mut machine, &node.state, *departure, situation.evaluator.proof)
        }
        NodeLink::Gone(..) => leaving::add_cause(&mut by_node.message, &mut machine, *departure),
        NodeLink::Ambiguous(_) | NodeLink::None => {}
    }
    // Before the machine is provisioned, `provisioning_health` gives this fault.
    if let Some(fault) = infrastructure_fault.as_ref().filter(|_| source.state.provision_time.is_some()) {
        let words = if fault.message.is_empty() { &fault.reason } else { &fault.message };
        by_node.message += &format!(" {}", sentence("Its provider reports a fault", words));
    }
    if let Some(WaitingRequest { name, is_its_own }) = request {
        by_node.message += &match is_its_own {
            true => format!(" Its kubelet's certificate request {name} has not been approved."),
            false => {
                format!(" The certificate request {name} of some kubelet has not been approved, and may be its own.")
            }
        };
    }
    let (lost_host, proof_needed) = lost_host(situation, &machine, source);
    let failed_check = source.state.check_failed.as_ref().filter(|_| by_node.health != Health::Unhealthy);
    let failed_check = failed_check.map(|cause| {
        let message = sentence("A MachineHealthCheck has found it unhealthy", &cause.message);
        HealthStatus::unhealthy(Reason::HealthCheckFailed, message, cause.time)
    });
    let status = lost_host.or_else(|| HealthStatus::of_controller_error(source)).or(failed_check).unwrap_or(by_node);
    let mut update = status.apply_to(machine);
    update.deadline = update.deadline.into_iter().chain(proof_needed).min();
    update
}

/// Whether a host's consumer is this Machine, or the infrastructure machine that claims hosts on its behalf.
pub(crate) fn is_consumer(source: &MachineObject, host: &HostState) -> bool {
    let Some(consumer) = &host.consumer else { return false };
    let consumer_group = host.consumer_api_version.split('/').next().unwrap_or_default();
    // An unknown API group matches any group.
    let is_in = |group: &str| consumer_group.is_empty() || group.is_empty() || consumer_group == group;
    let name_matches = consumer.name == source.name || consumer.name == source.state.infrastructure;
    match consumer.kind.as_str() {
        "Machine" if !consumer.uid.is_empty() => consumer.uid == source.uid,
        "Machine" => name_matches && is_in(&source.group),
        _ => name_matches && is_in(&source.state.infrastructure_group),
    }
}

/// UNHEALTHY if a provisioned Machine has lost its host. If that still needs proof, the time that the proof must reach.
fn lost_host(
    situation: &TrackedSituation,
    machine: &Machine,
    source: &MachineObject,
) -> (Option<HealthStatus>, Option<Time>) {
    let (Some(link), Some(_)) = (&situation.host_link, source.state.provision_time) else { return (None, None) };
    let proof = situation.evaluator.proof;
    let fault = link.fault(|host| is_consumer(source, host), source.state.provision_time, proof);
    let Some(status) = fault.filter(|fault| fault.health == Health::Unhealthy) else { return (None, None) };
    // The host feed may lag behind a provisioning, and the Machine feed behind a deletion. Both look like a lost host.
    let last_seen = source.observe_time.max(link.host.last().and_then(|host| host.observe_time));
    let is_proven = last_seen.is_none_or(|time| proof.reaches(time));
    let is_certain = is_proven || matches!(link.host, Seen::Deleted(_)) || machine.reason == status.reason;
    if is_certain { (Some(status), None) } else { (None, last_seen) }
}

fn node_health(situation: &TrackedSituation, machine: &mut Machine, source: &MachineObject) -> HealthStatus {
    let (state, evaluator) = (&source.state, &situation.evaluator);
    match (&situation.node_link, &state.node) {
        (NodeLink::None, Some(named)) if source.group == CLUSTER_API => {
            machine.node = Some(named.clone());
            remote_node_health(evaluator, machine, state)
        }
        (NodeLink::None, Some(named)) if state.node_seen_time.is_none_or(|time| evaluator.proof.reaches(time)) => {
            evaluator.provisioned(machine, &NodeLink::Gone(named.clone(), state.node_seen_time))
        }
        (NodeLink::None, Some(named)) => {
            let message = format!("Its Node {} has not been seen yet.", named.name);
            HealthStatus { deadline: state.node_seen_time, ..HealthStatus::unknown(Reason::NodeNotSeen, message) }
        }
        (NodeLink::None, None) if state.provision_time.is_none() => provisioning_health(situation, source),
        (link, _) => {
            if matches!(link, NodeLink::None | NodeLink::Ambiguous(_)) {
                machine.node = None;
            }
            evaluator.provisioned(machine, link)
        }
    }
}

fn provisioning_health(situation: &TrackedSituation, source: &MachineObject) -> HealthStatus {
    let time = source.state.start_time.or(source.create_time);
    if let Some(host) = situation.host_link.as_ref().and_then(HostLink::present)
        && let Some(error) = host.state.error.clone()
    {
        let what = format!("Its host {} has an error", host.name);
        return situation.evaluator.provisioning(Reason::HostError, &what, Cause { time, ..error });
    }
    // The Machine's own condition often only counts the steps, as in "0 of 3 completed".
    let fault = situation.neighbours.infrastructure_fault.as_ref().or(source.state.obstacle.as_ref());
    let Cause { reason, message, .. } = fault.cloned().unwrap_or_default();
    let cause = Cause { message: if message.is_empty() { reason } else { message }, time, ..Cause::default() };
    situation.evaluator.provisioning(Reason::Provisioning, "It is not provisioned yet", cause)
}

/// Muster cannot see a Node in a workload cluster, so it relies on what the Machine's conditions say of the Node.
fn remote_node_health(evaluator: &HealthEvaluator, machine: &mut Machine, state: &MachineState) -> HealthStatus {
    machine.node_is_remote = true;
    machine.unready_time = None;
    machine.node_delete_time = state.node_missing.as_ref().and_then(|cause| cause.time);
    if let Some(cause) = &state.node_missing {
        HealthStatus::unhealthy(Reason::NodeDeleted, sentence("Its Node no longer exists", &cause.message), cause.time)
    } else if let Some(node) = &state.reported_node {
        evaluator.node_conditions(machine, node)
    } else {
        let detail = state.node_unseen.as_ref().map_or("", |cause| &cause.message);
        HealthStatus::unknown(Reason::NodeNotSeen, sentence("Its controller does not say how its Node is", detail))
    }
}
