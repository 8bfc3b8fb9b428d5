//! A managed set: creating its machines, choosing their hosts, and choosing which machines to delete.

use std::cmp::Reverse;

use muster_api::{
    Time,
    v1::{
        Machine, MachineSet,
        machine::{self, Health},
        machine_set::{DeleteOrder, Phase},
    },
};
use muster_model::{Kind, Proof, Update, derived_uid, kinds::Machines};

use super::{health::HealthStatus, host, machine::is_active, objects::BareMetalHost, reason::Reason, release, set};

pub(crate) struct SetSituation {
    /// The namespace's free hosts that no machine has chosen, the most reliable first.
    pub free_hosts: Vec<BareMetalHost>,
    /// The uids of members whose record has no host, although a host shows their lease. A restore can cause that.
    pub lease_holders: Vec<String>,
    pub has_host_crd: bool,
    /// Whether Muster manages the set's namespace.
    pub may_write: bool,
    /// The proof of every feed that the set depends on.
    pub proof: Proof,
}

/// Whether a set has a machine to create, or a machine that has no host.
pub(crate) fn needs_hosts(set: &MachineSet, members: &[Machine]) -> bool {
    shortfall(set, members) > 0 || members.iter().any(lacks_host)
}

pub(crate) fn lacks_host(machine: &Machine) -> bool {
    is_active(machine) && machine.host.is_none()
}

/// How many machines a set lacks. A machine that is being deleted still holds its host, so it is not replaced yet.
pub(super) fn shortfall(set: &MachineSet, members: &[Machine]) -> usize {
    let live = members.iter().filter(|machine| !Machines::is_ended(machine)).count();
    usize::try_from(set.replicas).unwrap_or(0).saturating_sub(live)
}

/// The members to add or change. If the set must first wait for proof, the time that the proof must reach.
pub(crate) fn plan(
    set: &mut MachineSet,
    members: &[Machine],
    situation: &SetSituation,
) -> (Vec<Update<Machine>>, Option<Time>) {
    if !situation.may_write || set.paused {
        return (Vec::new(), None);
    }
    // Never act on a view of the cluster that is older than the set's last edit.
    let is_proven = set.edit_time.is_none_or(|time| situation.proof.reaches(time));
    let Some(time) = situation.proof.time().filter(|_| is_proven) else { return (Vec::new(), set.edit_time) };
    let deleted = surplus(set, members, time);
    if !deleted.is_empty() || set.phase() != Phase::Active {
        return (deleted.into_iter().map(|machine| Update::new(machine, Some(time))).collect(), None);
    }

    let needs_host = |machine: &&Machine| lacks_host(machine) && !situation.lease_holders.contains(&machine.uid);
    let mut waiting: Vec<_> = members.iter().filter(needs_host).cloned().collect();
    waiting.sort_by(|a, b| (a.create_time, &a.name).cmp(&(b.create_time, &b.name)));
    for _ in 0..shortfall(set, members) {
        let new = create(set, members.iter().chain(&waiting), time);
        waiting.push(new);
    }
    let template = set.template.clone().unwrap_or_default();
    let no_host = match template.selector.as_str() {
        _ if !situation.has_host_crd => "The cluster has no BareMetalHost CRD.".to_owned(),
        "" => format!("No host in {} is free. Each host's record says why.", set.namespace),
        selector => {
            format!("No host in {} is free and matches {selector}. Each host's record says why.", set.namespace)
        }
    };
    let mut hosts = situation.free_hosts.iter().filter(|host| host::is_selected(host, &template.selector));
    let assign_host = |machine: Machine| match hosts.next() {
        Some(host) => {
            let machine = Machine { host: Some(host.reference()), template: Some(template.clone()), ..machine };
            let message = format!("The host {} is being claimed.", host.name);
            HealthStatus::new(Health::Suspect, Reason::ClaimingHost, message, Some(time)).apply_to(machine)
        }
        None => HealthStatus::unhealthy(Reason::InsufficientResources, no_host.clone(), Some(time)).apply_to(machine),
    };
    (waiting.into_iter().map(assign_host).collect(), None)
}

/// The members that the set has no room for, each with its deletion begun at `time`.
pub(super) fn surplus(set: &MachineSet, members: &[Machine], time: Time) -> Vec<Machine> {
    if set.phase() == Phase::Deleting {
        let begin_if_new = |old: &Machine| {
            let new = release::begin(old.clone(), Reason::SetDeleted, "Its set was deleted.", set.keep_hosts, time);
            (new != *old).then_some(new)
        };
        return members.iter().filter(|machine| !Machines::is_ended(machine)).filter_map(begin_if_new).collect();
    }
    if set.paused {
        return Vec::new();
    }
    let mut active: Vec<_> = members.iter().filter(|machine| is_active(machine)).collect();
    if set.delete_order() == DeleteOrder::Oldest {
        active.sort_by_key(|machine| (deletion_rank(machine), machine.create_time, &machine.name));
    } else {
        active.sort_by_key(|machine| (deletion_rank(machine), Reverse(machine.create_time), &machine.name));
    }
    let excess = active.len().saturating_sub(usize::try_from(set.replicas).unwrap_or(0));
    let message = format!("Its set was scaled down to {}.", set.replicas);
    let begin = |machine: &Machine| release::begin(machine.clone(), Reason::ScaledDown, &message, false, time);
    active.into_iter().take(excess).map(begin).collect()
}

/// A scale-down deletes the machines of the lowest rank first.
fn deletion_rank(machine: &Machine) -> u8 {
    match () {
        () if machine.marked_for_deletion => 0,
        () if machine.host.is_none() => 1,
        () if machine.phase() == machine::Phase::Failed || machine.reason == Reason::HostError => 2,
        () if machine.node.is_none() || machine.node_delete_time.is_some() => 3,
        () if machine.health() == Health::Unhealthy => 4,
        () => 5,
    }
}

/// A new member, whose name none of `others` has.
fn create<'a>(set: &mut MachineSet, others: impl Iterator<Item = &'a Machine> + Clone, time: Time) -> Machine {
    loop {
        set.created_count += 1;
        // The uid depends on the time. Otherwise a restored database would repeat a uid, and inherit its host lease.
        let uid = derived_uid::<Machines>(&[&set.uid, &set.created_count.to_string(), &time.to_string()]);
        let name = format!("{}-{}", set.name, &uid[..5]);
        if others.clone().all(|other| other.name != name) {
            return Machine {
                namespace: set.namespace.clone(),
                name,
                uid,
                labels: set.labels.clone(),
                phase: machine::Phase::Provisioning.into(),
                managed: true,
                create_time: Some(time),
                observe_time: Some(time),
                machine_set: set.name.clone(),
                machine_set_uid: set.uid.clone(),
                ..Machine::default()
            };
        }
    }
}

/// Updates a managed set's status from its members. A set that is being deleted ends with its last member.
pub(crate) fn update_status(set: MachineSet, members: &[Machine], situation: &SetSituation) -> Update<MachineSet> {
    let because = |reason, message: &str| Some((reason, message.to_owned()));
    let own_reason = match set.phase() {
        Phase::Deleting if set.keep_hosts => {
            because("Deleting", "It is being deleted, and its hosts are left running.")
        }
        _ if !situation.may_write => {
            because("NotManaged", "Its namespace is not in MUSTER_MANAGE_NAMESPACES, so Muster leaves it as it is.")
        }
        Phase::Deleting => because("Deleting", "It is being deleted, and its hosts are being released."),
        _ if set.paused => because("Paused", "It is paused."),
        _ => None,
    };
    let update = set::update_status(set, members, own_reason, situation.proof);
    if update.record.phase() != Phase::Deleting || !members.iter().all(Machines::is_ended) {
        return update;
    }
    let set = update.record;
    let end_time = situation.proof.time().max(set.edit_time);
    let message = if set.keep_hosts { "It was deleted, and its hosts were left running." } else { "It was deleted." };
    set::end(set, message, end_time)
}
