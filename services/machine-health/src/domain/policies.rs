//! What is read to decide a policy, and to find the policies that apply to a machine.

use muster_api::{
    store::{HealthCheckState, NodeState},
    v1::{Machine, MachineHealthPolicy, machine::Health},
};
use muster_model::{
    Decision, HasObjectUid, Kind, ObjectUid, RecordUid, View,
    kinds::{Machines, Policies},
    tracked_uid,
};
use prost::Message;

use super::links::{By, Group};
use crate::rules::{
    advice::AppliedPolicies,
    effect::Effect,
    policy::{self, PolicyCounts},
};

pub(super) fn follow_check(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    let check = view.guarded_object::<HealthCheckState>(uid);
    let record_uid = tracked_uid::<Policies>(uid);
    let record = view.guarded_record::<Policies>(&record_uid);
    let proof = check.last().map(|check| view.proof_in_group::<HealthCheckState>(&check.group, &check.namespace));
    let update = policy::decide_check(record, &check, &counts(&record_uid, view), proof.unwrap_or_default());
    view.decision::<Policies, _, _>(update, check.last())
}

pub(super) fn follow_managed(uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
    let live = view.guarded_record::<Policies>(uid).filter(|policy| !Policies::is_ended(policy));
    let update = live.map(|policy| policy::update_status(policy, &counts(uid, view), view.proof::<NodeState>("")));
    view.decision::<Policies, NodeState, _>(update, None)
}

fn counts(policy_uid: &RecordUid, view: &mut View<'_>) -> PolicyCounts {
    let group = |group| By::Policy(policy_uid, group).link();
    PolicyCounts {
        total: view.count_records::<Machines>(&group(Group::All)),
        healthy: view.count_records::<Machines>(&group(Group::With(Health::Healthy))),
        not_healthy: view.linked_records::<Machines>(&group(Group::NotHealthy), 10),
    }
}

pub(super) fn applied_to(machine: &Machine, view: &mut View<'_>) -> AppliedPolicies {
    let [own, everywhere] = [machine.namespace.as_str(), ""].map(|namespace| By::Namespace(namespace).link());
    let checks = view.linked_objects::<HealthCheckState>(&own);
    let mut policies = policy::checks_of(machine, &checks);
    if policies.is_empty() {
        let all = [own, everywhere].map(|link| view.record_summaries::<Policies>(&link)).concat();
        policies.extend(policy::choose(machine, &all).cloned());
    }
    let records = policies.iter().filter_map(|policy| view.record_summary::<Policies>(&RecordUid::new(&policy.uid)));
    let paused = checks.iter().filter(|check| check.state.paused);
    AppliedPolicies {
        blocking_policies: records.filter(policy::is_blocking).map(|policy| policy.uid).collect(),
        paused_checks: paused.map(|check| tracked_uid::<Policies>(&check.object_uid()).to_string()).collect(),
        policies,
        ..AppliedPolicies::default()
    }
}

/// The part of a policy that its machines read, so that its counts do not wake them all.
pub(super) fn thresholds_of(policy: &MachineHealthPolicy) -> Vec<u8> {
    let MachineHealthPolicy { selector, node_conditions, startup_timeout, provision_timeout, remediate, .. } =
        policy.clone();
    MachineHealthPolicy {
        selector,
        node_conditions,
        startup_timeout,
        provision_timeout,
        remediate,
        ..Default::default()
    }
    .encode_to_vec()
}
