//! What to do about an UNHEALTHY machine.

use muster_api::{
    store::node_state::Condition,
    v1::{
        Machine, MachineHealthPolicy,
        machine::{Health, Phase},
    },
};

use super::{Reason, hold::Hold, is_staying, policy};

/// What decides whether anything will replace a machine, beyond its record and its policies.
#[derive(Default)]
pub(crate) struct Circumstances {
    /// The uids of its policies that have too many unhealthy machines to allow a replacement.
    pub blocking_policies: Vec<String>,
    /// The uids of its MachineHealthChecks that are paused.
    pub paused_checks: Vec<String>,
    /// The conditions of a tracked Machine's Node.
    pub node_conditions: Vec<Condition>,
    /// True for a Machine that no check replaces: it has no owner, is paused, or has `skip-remediation`.
    pub is_exempt_from_checks: bool,
    /// Why a managed machine's host may not be wiped.
    pub hold: Option<Hold>,
}

/// Notes on a machine which policies judged it, and what to do about it.
pub(crate) fn advise(machine: &mut Machine, policies: &[MachineHealthPolicy], circumstances: &Circumstances) {
    (machine.policies, machine.policy_uids) =
        policies.iter().map(|policy| (policy.name.clone(), policy.uid.clone())).unzip();
    let needs_advice = machine.health() == Health::Unhealthy && is_staying(machine);
    machine.advice = if needs_advice { advice(machine, policies, circumstances) } else { String::new() };
}

fn advice(machine: &Machine, policies: &[MachineHealthPolicy], circumstances: &Circumstances) -> String {
    if machine.reason == Reason::InsufficientResources {
        return "Add a host, or lower its set's replicas.".to_owned();
    }
    let is_remediated = machine.managed && policies.iter().any(|policy| policy.remediate);
    if let Some(hold) = &circumstances.hold {
        let consequence = if is_remediated { " Muster does not replace it meanwhile." } else { "" };
        return format!("{}{consequence}", hold.message);
    }

    let is_concerned = |policy: &&MachineHealthPolicy| policy.managed || finds_fault(policy, machine, circumstances);
    let concerned: Vec<_> = policies.iter().filter(is_concerned).collect();
    if let Some(policy) = concerned.iter().find(|policy| circumstances.blocking_policies.contains(&policy.uid)) {
        return format!("Look for a shared cause first: more machines are unhealthy than {} allows.", policy.name);
    }
    match concerned.iter().find(|policy| !policy.managed) {
        Some(check) if !circumstances.is_exempt_from_checks => {
            format!("The MachineHealthCheck {} is in charge of replacing it.", check.name)
        }
        _ if is_remediated => "Muster will replace it; its set's Remediating condition says when.".to_owned(),
        _ if machine.managed => "Repair it, or replace it with DeleteMachine, which wipes its host.".to_owned(),
        _ if machine.machine_set.is_empty() => "Repair it. No set would replace it.".to_owned(),
        _ => "Repair it, or delete the Machine so that its set replaces it.".to_owned(),
    }
}

/// Whether a MachineHealthCheck is at work, and looks for what is wrong with a machine.
fn finds_fault(check: &MachineHealthPolicy, machine: &Machine, circumstances: &Circumstances) -> bool {
    if machine.managed || circumstances.paused_checks.contains(&check.uid) {
        return false;
    }
    let names = |found: &Condition| {
        check.node_conditions.iter().any(|named| named.r#type == found.r#type && named.status == found.status)
    };
    let names_a_condition = circumstances.node_conditions.iter().any(names);
    let times_out_startup = machine.node.is_none() && !policy::ignores_startup(check);

    let has_failed = machine.phase() == Phase::Failed
        || machine.reason == Reason::NodeDeleted
        || machine.reason == Reason::HealthCheckFailed;
    names_a_condition || times_out_startup || (has_failed && !policy::is_special_purpose(check))
}
