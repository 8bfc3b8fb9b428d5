//! What a caller's request changes, and which hosts may be wiped as a result.
//!
//! A request chooses the machines to delete in its own transaction. So the hosts that it reports are exactly the hosts
//! that are released.

use muster_api::{
    Time,
    v1::{
        DeleteMachineRequest, Machine, MachineHealthPolicy, MachineSet, ObjectReference, machine_health_policy,
        machine_set::Phase,
    },
};
use muster_model::kinds::held_host;

use super::{
    machine::is_active,
    policy,
    reason::{PolicyReason, Reason},
    release, remediation, scaling,
};

const JUST_CREATED: &str = "It has just been created.";

/// The records to store for a request.
pub(crate) struct Change {
    pub set: Option<MachineSet>,
    /// The machines whose deletion the request begins or alters.
    pub deleted: Vec<Machine>,
    /// The hosts that may be wiped because of the request, by name.
    pub affected_hosts: Vec<ObjectReference>,
}

impl Change {
    /// Whether a host is to be wiped for one of the `deleted` machines.
    pub(crate) fn wipes_hosts(&self) -> bool {
        self.deleted.iter().any(|machine| host_to_wipe(machine).is_some())
    }
}

pub(crate) fn new_set(set: MachineSet, now: Time) -> MachineSet {
    let (reason, message) = ("Scaling".to_owned(), JUST_CREATED.to_owned());
    MachineSet { phase: Phase::Active.into(), reason, message, managed: true, edit_time: Some(now), ..set }
}

pub(crate) fn is_unpaused(old: &MachineSet, new: &MachineSet) -> bool {
    old.paused && !new.paused
}

/// Replaces `old` with `set`, and begins to delete the members that `set` has no room for.
/// `policies` are those of the set's namespace. They are read only if the set [is unpaused](is_unpaused).
pub(crate) fn update_set(
    old: &MachineSet,
    mut set: MachineSet,
    members: &[Machine],
    policies: &[MachineHealthPolicy],
    now: Time,
) -> Change {
    let deleted = scaling::surplus(&set, members, now);
    let mut hosts: Vec<_> = deleted.iter().filter_map(host_to_wipe).collect();
    // Each of these changes may let a deletion continue that was waiting.
    if is_unpaused(old, &set) || set.phase() == Phase::Deleting || set.drain_timeout != old.drain_timeout {
        let others = members.iter().filter(|member| deleted.iter().all(|machine| machine.uid != member.uid));
        hosts.extend(others.filter_map(host_to_wipe));
    }
    if is_unpaused(old, &set) {
        let is_due_for_remediation = |machine: &&Machine| {
            remediation::is_candidate(machine)
                && policies.iter().any(|policy| policy.remediate && machine.policy_uids.contains(&policy.uid))
        };
        hosts.extend(members.iter().filter(is_due_for_remediation).filter_map(held_host));
    }
    let affected_hosts = sorted_by_name(hosts);
    if set != *old || !deleted.is_empty() {
        set.edit_time = Some(now);
    }
    Change { set: Some(set), deleted, affected_hosts }
}

/// Whether deleting a set would release the hosts of its members. Once a deletion keeps the hosts, it always does.
pub(crate) fn deletion_releases_hosts(set: &MachineSet, members: &[Machine], keep_hosts: bool) -> bool {
    !members.is_empty() && !keep_hosts && !set.keep_hosts
}

/// Whether the caller must confirm a set's deletion with `force`. A deletion that has begun was confirmed already.
pub(crate) fn deletion_needs_force(set: &MachineSet, members: &[Machine], keep_hosts: bool) -> bool {
    set.phase() == Phase::Active && deletion_releases_hosts(set, members, keep_hosts)
}

/// Begins a set's deletion, or repeats it. The set is unpaused, because a pause would stop the deletion.
pub(crate) fn delete_set(old: &MachineSet, members: &[Machine], keep_hosts: bool, now: Time) -> Change {
    let mut set = MachineSet { keep_hosts: keep_hosts || old.keep_hosts, paused: false, ..old.clone() };
    if set.phase() == Phase::Active {
        set.set_phase(Phase::Deleting);
        set.reason = "Deleting".to_owned();
        set.message = "It is being deleted.".to_owned();
    }
    update_set(old, set, members, &[], now)
}

/// Begins a managed machine's deletion, or repeats it. `set` is the machine's set.
pub(crate) fn delete_machine(
    machine: Machine,
    set: Option<MachineSet>,
    request: &DeleteMachineRequest,
    now: Time,
) -> Change {
    // The set is written even if its size stays. That write conflicts with any scale-down that still counted the machine.
    let set = set.filter(|_| machine.deletion.is_none()).map(|set| {
        let replicas = (set.replicas - i32::from(request.shrink_set)).max(0);
        MachineSet { replicas, edit_time: Some(now), ..set }
    });
    let message = "Its deletion was asked for.";
    let machine = release::begin(machine, Reason::MachineDeleted, message, request.keep_host, now);
    Change { set, affected_hosts: Vec::from_iter(host_to_wipe(&machine).cloned()), deleted: vec![machine] }
}

pub(crate) fn new_policy(policy: MachineHealthPolicy, now: Time) -> MachineHealthPolicy {
    let phase = machine_health_policy::Phase::Active.into();
    let (reason, message) = (PolicyReason::RemediationAllowed.to_string(), JUST_CREATED.to_owned());
    MachineHealthPolicy { phase, reason, message, managed: true, edit_time: Some(now), ..policy }
}

/// The hosts that remediation may wipe once a policy is `changed`: under that policy, or under a policy that takes over
/// its machines. The other arguments are the namespace's managed policies, MachineHealthChecks and managed machines.
pub(crate) fn hosts_exposed_by_policy(
    changed: &MachineHealthPolicy,
    before: &[MachineHealthPolicy],
    checks: &[MachineHealthPolicy],
    machines: &[Machine],
) -> Vec<ObjectReference> {
    let after: Vec<_> = before.iter().filter(|policy| policy.name != changed.name).chain([changed]).cloned().collect();
    let is_exposed = |machine: &&Machine| {
        let old_policy = policy::choose(machine, before);
        let new_policy = policy::choose(machine, &after);
        let has_check = checks.iter().any(|check| machine.policy_uids.contains(&check.uid));
        let is_affected = old_policy.into_iter().chain(new_policy).any(|policy| policy.name == changed.name);
        is_active(machine) && !has_check && is_affected && new_policy.is_some_and(|policy| policy.remediate)
    };
    sorted_by_name(machines.iter().filter(is_exposed).filter_map(held_host).collect())
}

/// The host that a machine's deletion wipes, or may have wiped already.
fn host_to_wipe(machine: &Machine) -> Option<&ObjectReference> {
    let keeps_host = machine.deletion.as_ref()?.keep_host;
    held_host(machine).filter(|_| !keeps_host || machine.reason == Reason::Deprovisioning)
}

fn sorted_by_name(mut hosts: Vec<&ObjectReference>) -> Vec<ObjectReference> {
    hosts.sort_by_key(|host| &host.name);
    hosts.dedup();
    hosts.into_iter().cloned().collect()
}
