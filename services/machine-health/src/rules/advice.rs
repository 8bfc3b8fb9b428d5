//! What to tell the owner of an UNHEALTHY machine: whether anything will replace the machine, and what to do if not.

use muster_api::{
    store::node_state::Condition,
    v1::{
        Machine, MachineHealthPolicy,
        machine::{Health, Phase},
    },
};
use muster_model::{KARPENTER, Kind, Proof, Update, kinds::Machines};

use super::{
    health::HealthEvaluator,
    hold::Hold,
    machine::is_active,
    reason::Reason,
    thresholds::{self, Thresholds},
};

/// The policies that apply to one machine, and what else decides whether anything will replace the machine.
#[derive(Default)]
pub(crate) struct AppliedPolicies {
    pub policies: Vec<MachineHealthPolicy>,
    /// The uids of the policies that have too many unhealthy machines to allow a replacement.
    pub blocking_policies: Vec<String>,
    /// The uids of the MachineHealthChecks that are paused.
    pub paused_checks: Vec<String>,
    /// The conditions of a tracked Machine's Node.
    pub node_conditions: Vec<Condition>,
    /// True for a Machine that no check replaces: it has no owner, is paused, or has `skip-remediation`.
    pub is_exempt_from_checks: bool,
    /// Why a managed machine's host must not be wiped.
    pub hold: Option<Hold>,
}

impl AppliedPolicies {
    pub(crate) fn evaluator(&self, proof: Proof) -> HealthEvaluator {
        HealthEvaluator { thresholds: Thresholds::new(&self.policies), proof }
    }

    /// Records on a machine which policies apply, and what to do about the machine.
    pub(crate) fn annotate(&self, mut update: Update<Machine>) -> Update<Machine> {
        let machine = &mut update.record;
        if !Machines::is_ended(machine) {
            machine.policies = self.policies.iter().map(|policy| policy.name.clone()).collect();
            machine.policy_uids = self.policies.iter().map(|policy| policy.uid.clone()).collect();
        }
        let needs_advice = machine.health() == Health::Unhealthy && is_active(machine);
        machine.advice = if needs_advice { self.advice(machine) } else { String::new() };
        update
    }

    fn advice(&self, machine: &Machine) -> String {
        if machine.reason == Reason::InsufficientResources {
            return "Add a host, or lower its set's replicas.".to_owned();
        }
        let is_remediated = machine.managed && self.policies.iter().any(|policy| policy.remediate);
        if let Some(hold) = &self.hold {
            let consequence = if is_remediated { " Muster does not replace it meanwhile." } else { "" };
            return format!("{}{consequence}", hold.message);
        }

        let is_relevant = |policy: &&MachineHealthPolicy| policy.managed || self.would_act(policy, machine);
        let relevant: Vec<_> = self.policies.iter().filter(is_relevant).collect();
        if let Some(policy) = relevant.iter().find(|policy| self.blocking_policies.contains(&policy.uid)) {
            return format!("Look for a shared cause first: more machines are unhealthy than {} allows.", policy.name);
        }
        match relevant.iter().find(|policy| !policy.managed) {
            Some(check) if !self.is_exempt_from_checks => {
                format!("The MachineHealthCheck {} is in charge of replacing it.", check.name)
            }
            _ if is_remediated => "Muster will replace it; its set's Remediating condition says when.".to_owned(),
            _ if machine.managed => "Repair it, or replace it with DeleteMachine, which wipes its host.".to_owned(),
            _ if machine.source_group == KARPENTER => {
                "Repair it, or delete the NodeClaim so that Karpenter launches another.".to_owned()
            }
            _ if machine.machine_set.is_empty() => "Repair it. No set would replace it.".to_owned(),
            _ => "Repair it, or delete the Machine so that its set replaces it.".to_owned(),
        }
    }

    /// Whether a MachineHealthCheck is not paused, and looks for the fault that the machine has.
    fn would_act(&self, check: &MachineHealthPolicy, machine: &Machine) -> bool {
        if machine.managed || self.paused_checks.contains(&check.uid) {
            return false;
        }
        let is_checked = |found: &Condition| {
            check.node_conditions.iter().any(|named| named.r#type == found.r#type && named.status == found.status)
        };
        let has_checked_condition = self.node_conditions.iter().any(is_checked);
        let times_out_startup = machine.node.is_none() && !thresholds::ignores_startup(check);

        let has_failed = machine.phase() == Phase::Failed
            || Reason::is_among(&machine.reason, &[Reason::NodeDeleted, Reason::HealthCheckFailed]);
        has_checked_condition || times_out_startup || (has_failed && !thresholds::is_special_purpose(check))
    }
}
