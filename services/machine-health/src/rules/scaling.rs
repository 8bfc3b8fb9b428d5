//! A managed set: making its machines, choosing their hosts, and choosing who goes.

use std::cmp::Reverse;

use muster_api::{
    Time,
    v1::{
        Machine, MachineSet,
        machine::{self, Health},
        machine_set::{DeleteOrder, Phase},
    },
};
use muster_model::{Kind, Update, derived_uid};

use super::{BareMetalHost, Reason, health::Verdict, host, is_staying, release, set};
use crate::record::Machines;

pub(crate) struct Situation {
    /// The hosts of its namespace that can be claimed and that no machine has chosen, the most reliable first.
    pub free_hosts: Vec<BareMetalHost>,
    /// The uids of members that a host's claim already names.
    pub claimants: Vec<String>,
    pub has_crd: bool,
    pub may_write: bool,
    pub now: Option<Time>,
}

/// Whether a set has a machine to make or to find a host for.
pub(crate) fn needs_hosts(set: &MachineSet, members: &[Machine]) -> bool {
    shortfall(set, members) > 0 || members.iter().any(is_waiting)
}

pub(crate) fn is_waiting(machine: &Machine) -> bool {
    is_staying(machine) && machine.host.is_none()
}

/// Machines that are being deleted still hold their hosts, so they count.
pub(super) fn shortfall(set: &MachineSet, members: &[Machine]) -> usize {
    let live = members.iter().filter(|machine| !Machines::is_ended(machine)).count();
    usize::try_from(set.replicas).unwrap_or(0).saturating_sub(live)
}

/// The members that must go, with their deletion begun.
pub(crate) fn surplus(set: &MachineSet, members: &[Machine], now: Time) -> Vec<Machine> {
    if set.phase() == Phase::Deleting {
        let begin = |machine: &Machine| {
            release::begin(machine.clone(), Reason::SetDeleted, "Its set was deleted.", set.keep_hosts, now)
        };
        let live = members.iter().filter(|machine| !Machines::is_ended(machine));
        return live.filter_map(|machine| Some(begin(machine)).filter(|going| going != machine)).collect();
    }
    let mut staying: Vec<_> = members.iter().filter(|machine| is_staying(machine) && !set.paused).collect();
    staying.sort_by_key(|machine| {
        let age = machine.create_time;
        let by_age = if set.delete_order() == DeleteOrder::Oldest { (age, None) } else { (None, Some(Reverse(age))) };
        (rank(machine), by_age, &machine.name)
    });
    staying.truncate(staying.len().saturating_sub(usize::try_from(set.replicas).unwrap_or(0)));
    let message = format!("Its set was scaled down to {}.", set.replicas);
    staying
        .into_iter()
        .map(|machine| release::begin(machine.clone(), Reason::ScaledDown, &message, false, now))
        .collect()
}

/// The lowest goes first.
fn rank(machine: &Machine) -> u8 {
    match () {
        () if machine.marked_for_deletion => 0,
        () if machine.host.is_none() => 1,
        () if machine.phase() == machine::Phase::Failed || machine.reason == Reason::HostError => 2,
        () if machine.node.is_none() || machine.node_delete_time.is_some() => 3,
        () if machine.health() == Health::Unhealthy => 4,
        () => 5,
    }
}

/// The members to add or change, and when to look again.
pub(crate) fn plan(
    set: &mut MachineSet,
    members: &[Machine],
    situation: &Situation,
) -> (Vec<Update<Machine>>, Option<Time>) {
    if !situation.may_write || set.paused {
        return (Vec::new(), None);
    }
    // What was asked for at some time is not done on an older view of the cluster.
    let Some(now) = situation.now.filter(|now| Some(*now) >= set.edit_time) else { return (Vec::new(), set.edit_time) };
    let going = surplus(set, members, now);
    if !going.is_empty() || set.phase() != Phase::Active {
        return (going.into_iter().map(|machine| Update::new(machine, Some(now))).collect(), None);
    }

    let mut waiting: Vec<_> = members
        .iter()
        .filter(|machine| is_waiting(machine) && !situation.claimants.contains(&machine.uid))
        .cloned()
        .collect();
    waiting.sort_by(|a, b| (a.create_time, &a.name).cmp(&(b.create_time, &b.name)));
    for _ in 0..shortfall(set, members) {
        let new = create(set, members.iter().chain(&waiting), now);
        waiting.push(new);
    }
    let template = set.template.clone().unwrap_or_default();
    let mut hosts = situation.free_hosts.iter().filter(|host| host::is_selected(host, &template.selector));
    let place = |machine: Machine| match hosts.next() {
        Some(host) => {
            let verdict = Verdict::new(
                Health::Suspect,
                Reason::ClaimingHost,
                format!("The host {} is being claimed.", host.name),
                Some(now),
            );
            verdict.on(Machine { host: Some(host.reference()), template: Some(template.clone()), ..machine })
        }
        None => {
            let message = match template.selector.as_str() {
                _ if !situation.has_crd => "The cluster has no BareMetalHost CRD.".to_owned(),
                "" => format!("No host in {} is free; ListHosts says why not.", set.namespace),
                selector => {
                    format!("No host in {} is free and matches {selector}; ListHosts says why not.", set.namespace)
                }
            };
            Verdict::new(Health::Unhealthy, Reason::InsufficientResources, message, Some(now)).on(machine)
        }
    };
    (waiting.into_iter().map(place).collect(), None)
}

fn create<'a>(set: &mut MachineSet, others: impl Iterator<Item = &'a Machine> + Clone, now: Time) -> Machine {
    loop {
        set.created_count += 1;
        // With the time, so that a restored database does not make the same machine again and inherit its claim.
        let uid = derived_uid::<Machines>(&[&set.uid, &set.created_count.to_string(), &now.to_string()]);
        let name = format!("{}-{}", set.name, &uid[..5]);
        if others.clone().all(|other| other.name != name) {
            return Machine {
                namespace: set.namespace.clone(),
                name,
                uid,
                labels: set.labels.clone(),
                phase: machine::Phase::Provisioning.into(),
                managed: true,
                create_time: Some(now),
                observe_time: Some(now),
                machine_set: set.name.clone(),
                machine_set_uid: set.uid.clone(),
                ..Machine::default()
            };
        }
    }
}

/// The status of a managed set whose members are as given.
pub(crate) fn report(set: MachineSet, members: &[Machine], may_write: bool, now: Option<Time>) -> Update<MachineSet> {
    let because = |reason: &str, message: &str| Some((reason.to_owned(), message.to_owned()));
    let trouble = match set.phase() {
        Phase::Deleting if set.keep_hosts => {
            because("Deleting", "It is being deleted, and its hosts are left running.")
        }
        _ if !may_write => {
            because("NotManaged", "Its namespace is not in MUSTER_MANAGE_NAMESPACES, so Muster leaves it as it is.")
        }
        Phase::Deleting => because("Deleting", "It is being deleted, and its hosts are being released."),
        _ if set.paused => because("Paused", "It is paused."),
        _ => None,
    };
    let update = set::tally(set, members, trouble, now);
    if update.record.phase() == Phase::Deleting && members.iter().all(Machines::is_ended) {
        let (time, kept) = (now.max(update.record.edit_time), update.record.keep_hosts);
        return set::end(
            update.record,
            if kept { "It was deleted, and its hosts were left running." } else { "It was deleted." },
            time,
        );
    }
    update
}
