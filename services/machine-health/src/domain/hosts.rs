//! What is read to decide a host, and to find the host of a machine.

use muster_api::{
    store::HostState,
    v1::{Machine, ObjectReference},
};
use muster_model::{
    Decision, HasObjectUid, Kind, ObjectState, ObjectUid, Observed, Scope, Seen, View,
    kinds::{Hosts, Machines},
    tracked_uid,
};

use super::links::By;
use crate::rules::{
    effect::Effect,
    host,
    host_link::HostLink,
    objects::{BareMetalHost, MachineObject},
    provider_id::{self, HostId},
    tracked,
};

pub(super) fn follow(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    let seen = view.guarded_object::<HostState>(uid);
    let record = view.guarded_record::<Hosts>(&tracked_uid::<Hosts>(uid));
    let machines = view.linked_records::<Machines>(&By::OnHost(uid).link(), usize::MAX);
    let is_orphan = seen.last().and_then(|host| host::lease_holder(&host.state)).is_some_and(|holder| {
        let holder = view.record_summary::<Machines>(&holder).filter(|machine| !Machines::is_ended(machine));
        // A machine that has not yet seen a lease of its own will adopt this one.
        !holder.is_some_and(|machine| machine.claim_time.is_none() || machines.contains(&machine))
    });
    let proof = seen.last().map(|host| view.proof::<HostState>(&host.namespace)).unwrap_or_default();
    view.decision::<Hosts, _, _>(host::decide(record, &seen, &machines, is_orphan, proof), seen.last())
}

/// The chosen host of a managed machine. Until the machine has seen its lease, a host that shows the lease comes first.
pub(super) fn of_managed(machine: &Machine, view: &mut View<'_>) -> Option<HostLink> {
    let mut leased = view.linked_objects::<HostState>(&By::LeaseHolder(&machine.uid).link());
    leased.retain(|host| machine.claim_time.is_none() && host.namespace == machine.namespace);
    let chosen =
        machine.host.clone().filter(|chosen| leased.is_empty() || leased.iter().any(|host| host.uid == chosen.uid));
    let link = link(&machine.namespace, chosen.or(leased.first().map(Observed::reference))?, view);
    let exclusion =
        |host: &BareMetalHost| Scope::default().exclusion(host).filter(|_| host::is_leased_to(&host.state, machine));
    Some(HostLink { host: link.host.unless(exclusion), ..link })
}

fn link(namespace: &str, reference: ObjectReference, view: &mut View<'_>) -> HostLink {
    let named = view.linked_objects::<HostState>(&By::HostName(namespace, &reference.name).link());
    let successor = named.into_iter().find(|host| host.is_present() && host.uid != reference.uid);
    let host =
        if reference.uid.is_empty() { Seen::Absent } else { view.guarded_object::<HostState>(&reference.object_uid()) };
    HostLink { reference, host, successor }
}

/// The host of a tracked Machine and its namespace, if hosts can be seen there.
pub(super) fn of_tracked(machine: &Machine, source: &MachineObject, view: &mut View<'_>) -> Option<(HostLink, String)> {
    let from_id = provider_id::host_in(&source.state.provider_id);
    let HostId { namespace, name, uid } = match (source.state.host.split_once('/'), from_id) {
        (Some(named), Some(id)) if named == (id.namespace, id.name) => id,
        (Some((namespace, name)), _) => HostId { namespace, name, uid: "" },
        (None, id) => id.unwrap_or_default(),
    };
    let namespace = if namespace.is_empty() { &source.namespace } else { namespace };
    // Once it is provisioned, the host that it was seen on is the only one that can be its host.
    let known = machine.host.as_ref().filter(|known| source.state.provision_time.is_some() && !known.uid.is_empty());
    let known =
        known.filter(|known| (name.is_empty() || known.name == name) && (uid.is_empty() || known.uid == uid)).cloned();
    let given = ObjectReference { kind: HostState::KIND.to_owned(), name: name.to_owned(), uid: uid.to_owned() };
    let reference = match (name, uid) {
        _ if known.is_some() => known?,
        ("", "") => {
            let consumer =
                if source.state.infrastructure.is_empty() { &source.name } else { &source.state.infrastructure };
            let mut claimed = view.linked_objects::<HostState>(&By::Consumer(namespace, consumer).link());
            claimed.retain(|host| {
                let is_machine =
                    host.state.consumer.as_ref().is_some_and(|consumer| consumer.kind.ends_with("Machine"));
                is_machine && tracked::is_consumer(source, &host.state)
            });
            <[_; 1]>::try_from(claimed).ok().map(|[host]| host.reference())?
        }
        ("", uid) => view.guarded_object::<HostState>(&ObjectUid::new(uid)).last()?.reference(),
        (name, "") => view
            .linked_objects::<HostState>(&By::HostName(namespace, name).link())
            .last()
            .map_or(given, Observed::reference),
        _ => given,
    };
    let link = link(namespace, reference, view);
    (link.host.last().is_some() || view.peek_is_served::<HostState>(namespace)).then(|| (link, namespace.to_owned()))
}
