//! What is read to decide a set.

use muster_api::{
    store::{HostState, MachineSetState, NodeState},
    v1::{Machine, MachineHealthPolicy, machine_set::Phase},
};
use muster_model::{
    Decision, HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid, Scope, Update, View,
    kinds::{Hosts, Machines, Policies, Sets},
    tracked_uid,
};

use super::{
    links::{By, Group},
    machine::{Evaluation, managed_proof},
    settings::MachineDomain,
};
use crate::rules::{
    effect::Effect,
    objects::BareMetalHost,
    remediation::{self, Candidate, Outcome},
    scaling, set,
};

fn members(set_uid: &str, view: &mut View<'_>) -> Vec<Machine> {
    view.linked_records::<Machines>(&By::Set(set_uid).link(), usize::MAX)
}

pub(super) fn follow_tracked(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    let (source, set_uid) = (
        view.guarded_object::<MachineSetState>(uid).unless(|set| Scope::default().exclusion(set)),
        tracked_uid::<Sets>(uid),
    );
    let proof = source.last().map(|set| view.proof_in_group::<MachineSetState>(&set.group, &set.namespace));
    let update = set::decide_tracked(
        view.guarded_record::<Sets>(&set_uid),
        &source,
        &members(&set_uid, view),
        proof.unwrap_or_default(),
    );
    view.decision::<Sets, _, _>(update, source.last())
}

impl MachineDomain {
    pub(super) fn run_set(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(mut set) = view.guarded_record::<Sets>(uid).filter(|set| !Sets::is_ended(set)) else {
            return Decision::default();
        };
        let (mut members, proof) = (members(uid, view), managed_proof(&set.namespace, view));
        let may_write = self.managed_namespaces.contains(&set.namespace);
        let waiting = members.iter().filter(|machine| scaling::lacks_host(machine)).map(|machine| machine.uid.clone());
        let situation = scaling::SetSituation {
            lease_holders: waiting
                .filter(|uid| view.count_objects::<HostState>(&By::LeaseHolder(uid).link()) > 0)
                .collect(),
            free_hosts: if scaling::needs_hosts(&set, &members) {
                free_hosts(&set.namespace, view)
            } else {
                Vec::new()
            },
            has_host_crd: view.peek_is_served::<HostState>(&set.namespace),
            may_write,
            proof,
        };
        let (mut changes, mut deadline) = scaling::plan(&mut set, &members, &situation);
        changes.retain(|change| !members.contains(&change.record));

        let mut writes = Vec::new();
        if changes.is_empty() && deadline.is_none() {
            let may_act = may_write && !set.paused && set.phase() == Phase::Active && !view.effects_paused();
            let mut candidates: Vec<_> =
                members.iter().filter(|machine| may_act && remediation::is_candidate(machine)).collect();
            candidates.sort_by_key(|machine| (machine.health_time, &machine.name));
            let candidate = self.first_candidate(&candidates, view);
            match remediation::decide(&mut set, &members, candidate, proof) {
                Outcome::Wait(until) => deadline = until,
                Outcome::Replace { machine, policy } => {
                    changes.push(Update::new(*machine, proof.time()));
                    writes.extend(view.write_beside::<Policies>(Update::new(*policy, None)));
                }
            }
        }
        members.retain(|member| changes.iter().all(|change| change.record.uid != member.uid));
        members.extend(changes.iter().map(|change| change.record.clone()));
        members.sort_by(|a, b| a.uid.cmp(&b.uid));

        let mut decision =
            view.decision::<Sets, HostState, _>(Some(scaling::update_status(set, &members, &situation)), None);
        decision.writes.extend(
            writes.into_iter().chain(changes.into_iter().flat_map(|change| view.write_beside::<Machines>(change))),
        );
        decision.wake_at(deadline);
        decision
    }

    /// The first candidate that is not on hold, so that a hold on one machine delays no other. Failing that, the first
    /// whose hold ends by itself, or else the first.
    fn first_candidate(&self, candidates: &[&Machine], view: &mut View<'_>) -> Option<Candidate> {
        let mut evaluated: Vec<_> =
            candidates.iter().filter_map(|machine| self.evaluate_candidate(machine, view)).collect();
        evaluated.sort_by_key(|(managed, _)| managed.hold.as_ref().map(|hold| (hold.until.is_none(), hold.until)));
        let (managed, policy) = evaluated.into_iter().next()?;
        Some(self.with_surroundings(managed, policy, view))
    }

    /// Evaluates a machine afresh. After a restart its record may be outdated, and a wipe must not rely on that.
    fn evaluate_candidate(&self, recorded: &Machine, view: &mut View<'_>) -> Option<(Evaluation, MachineHealthPolicy)> {
        let policy_uid = recorded.policy_uids.first()?;
        view.record_summary::<Policies>(&RecordUid::new(policy_uid)).filter(|policy| policy.remediate)?;
        let managed = self.evaluate_managed(view.guarded_record::<Machines>(&RecordUid::new(&recorded.uid))?, view);
        let machine = &managed.update.record;
        let policy = view
            .guarded_record::<Policies>(&RecordUid::new(policy_uid))
            .filter(|_| machine.policy_uids == recorded.policy_uids && remediation::is_candidate(machine))?;
        Some((managed, policy))
    }

    fn with_surroundings(&self, managed: Evaluation, policy: MachineHealthPolicy, view: &mut View<'_>) -> Candidate {
        let (machine, hold) = (managed.update.record, managed.hold);
        let peers = [Group::All, Group::Deleting]
            .map(|group| view.linked_records::<Machines>(&By::Policy(&policy.uid, group).link(), usize::MAX));
        let peers = view
            .without_guards(|view| peers.into_iter().flatten().map(|peer| self.evaluate_again(peer, view)).collect());
        let other_set = Some(&policy.last_remediated_set_uid)
            .filter(|uid| !uid.is_empty())
            .and_then(|uid| view.guarded_record::<Sets>(&RecordUid::new(uid)))
            .filter(|set| set.uid != machine.machine_set_uid && set.phase() == Phase::Active && !set.paused);
        let other_set = other_set.map(|set| (set.clone(), members(&set.uid, view)));
        Candidate {
            machine,
            policy,
            hold,
            peers,
            other_set,
            nodes: view.linked_objects(&By::Present.link()),
            latest_commit: view.status().latest_commit,
        }
    }

    fn evaluate_again(&self, machine: Machine, view: &mut View<'_>) -> Machine {
        let update = match &machine.source {
            Some(source) if source.kind == NodeState::KIND => self.evaluate_node(&source.object_uid(), view).0,
            Some(source) => self.evaluate_tracked(&source.object_uid(), view).0,
            None => Some(self.evaluate_managed(machine.clone(), view).update),
        };
        update.map_or(machine, |update| update.record)
    }
}

/// A host that has failed goes last, so that a replacement gets other hardware if there is any.
fn free_hosts(namespace: &str, view: &mut View<'_>) -> Vec<BareMetalHost> {
    let mut hosts = view.linked_objects::<HostState>(&By::Free(namespace).link());
    hosts.retain(|host| view.count_records::<Machines>(&By::Holds(&host.uid).link()) == 0);
    hosts.sort_by_cached_key(|host| {
        let record = view.record_summary::<Hosts>(&tracked_uid::<Hosts>(&host.object_uid()));
        (record.and_then(|record| record.failures.last()?.time), host.name.clone())
    });
    hosts
}
