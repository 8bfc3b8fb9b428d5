//! What is read to decide a set.

use muster_api::{
    store::{HostState, MachineSetState, NodeState},
    v1::{Machine, MachineHealthPolicy, machine_set::Phase},
};
use muster_model::{Decision, HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid, Scope, Update, View, tracked_uid};

use super::{
    MachineDomain,
    links::{By, Group},
    machine::{Managed, managed_clock},
};
use crate::{
    record::{Hosts, Machines, Policies, Sets},
    rules::{
        BareMetalHost,
        effect::Effect,
        remediation::{self, Case, Outcome},
        scaling, set,
    },
};

fn members(set_uid: &str, view: &mut View<'_>) -> Vec<Machine> {
    view.linked_records::<Machines>(&By::Set(set_uid).link(), usize::MAX)
}

pub(super) fn follow_tracked(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    let (source, set_uid) = (
        view.guarded_object::<MachineSetState>(uid).unless(|set| Scope::default().exclusion(set)),
        tracked_uid::<Sets>(uid),
    );
    let now = source.last().and_then(|set| view.proof_in_group::<MachineSetState>(&set.group, &set.namespace).time());
    let update = set::track_set(view.guarded_record::<Sets>(&set_uid), &source, &members(&set_uid, view), now);
    view.decision::<Sets, _, _>(update, source.last())
}

impl MachineDomain {
    pub(super) fn run_set(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(mut set) = view.guarded_record::<Sets>(uid).filter(|set| !Sets::is_ended(set)) else {
            return Decision::default();
        };
        let (mut members, now) = (members(uid, view), managed_clock(&set.namespace, view));
        let may_write = self.managed_namespaces.contains(&set.namespace);
        let waiting = members.iter().filter(|machine| scaling::is_waiting(machine)).map(|machine| machine.uid.clone());
        let situation = scaling::Situation {
            claimants: waiting.filter(|uid| view.count_objects::<HostState>(&By::Claimant(uid).link()) > 0).collect(),
            free_hosts: if scaling::needs_hosts(&set, &members) {
                free_hosts(&set.namespace, view)
            } else {
                Vec::new()
            },
            has_crd: view.peek_is_served::<HostState>(&set.namespace),
            may_write,
            now,
        };
        let (mut changes, mut deadline) = scaling::plan(&mut set, &members, &situation);
        changes.retain(|change| !members.contains(&change.record));

        let mut writes = Vec::new();
        if changes.is_empty() && deadline.is_none() {
            let may_act = may_write && !set.paused && set.phase() == Phase::Active && !view.effects_paused();
            let mut candidates: Vec<_> =
                members.iter().filter(|machine| may_act && remediation::is_candidate(machine)).collect();
            candidates.sort_by_key(|machine| (machine.health_time, &machine.name));
            let case = self.first_case(&candidates, view);
            match remediation::decide(&mut set, &members, case, now) {
                Outcome::Wait(until) => deadline = until,
                Outcome::Replace(replaced) => {
                    changes.push(Update::new(replaced.0, now));
                    writes.extend(view.write_beside::<Policies>(Update::new(replaced.1, None)));
                }
            }
        }
        members.retain(|member| changes.iter().all(|change| change.record.uid != member.uid));
        members.extend(changes.iter().map(|change| change.record.clone()));
        members.sort_by(|a, b| a.uid.cmp(&b.uid));

        let mut decision =
            view.decision::<Sets, HostState, _>(Some(scaling::report(set, &members, may_write, now)), None);
        decision.writes.extend(
            writes.into_iter().chain(changes.into_iter().filter_map(|change| view.write_beside::<Machines>(change))),
        );
        decision.wake_at(deadline);
        decision
    }

    /// The first candidate that is not on hold, so that a hold on one machine delays no other. Failing that, the first
    /// whose hold ends by itself, or else the first.
    fn first_case(&self, candidates: &[&Machine], view: &mut View<'_>) -> Option<Case> {
        let mut judged: Vec<_> = candidates.iter().filter_map(|machine| self.judge_candidate(machine, view)).collect();
        judged.sort_by_key(|(managed, _)| managed.hold.as_ref().map(|hold| (hold.until.is_none(), hold.until)));
        let (managed, policy) = judged.into_iter().next()?;
        Some(self.case(managed, policy, view))
    }

    /// After a restart a set may be decided before its machines are, so their records are not good enough to wipe by.
    fn judge_candidate(&self, recorded: &Machine, view: &mut View<'_>) -> Option<(Managed, MachineHealthPolicy)> {
        let policy_uid = recorded.policy_uids.first()?;
        view.record_summary::<Policies>(&RecordUid::new(policy_uid)).filter(|policy| policy.remediate)?;
        let managed = self.judge_managed(view.guarded_record::<Machines>(&RecordUid::new(&recorded.uid))?, view);
        let machine = &managed.update.record;
        let policy = view
            .guarded_record::<Policies>(&RecordUid::new(policy_uid))
            .filter(|_| machine.policy_uids == recorded.policy_uids && remediation::is_candidate(machine))?;
        Some((managed, policy))
    }

    fn case(&self, managed: Managed, policy: MachineHealthPolicy, view: &mut View<'_>) -> Case {
        let (machine, hold) = (managed.update.record, managed.hold);
        let peers = [Group::All, Group::Deleting]
            .map(|group| view.linked_records::<Machines>(&By::Policy(&policy.uid, group).link(), usize::MAX));
        let peers =
            view.without_guards(|view| peers.into_iter().flatten().map(|peer| self.judge_again(peer, view)).collect());
        let other_set = Some(&policy.last_remediated_set_uid)
            .filter(|uid| !uid.is_empty())
            .and_then(|uid| view.guarded_record::<Sets>(&RecordUid::new(uid)))
            .filter(|set| set.uid != machine.machine_set_uid && set.phase() == Phase::Active && !set.paused);
        let other_set = other_set.map(|set| (set.clone(), members(&set.uid, view)));
        Case {
            machine,
            policy,
            hold,
            peers,
            other_set,
            nodes: view.linked_objects(&By::Present.link()),
            latest: view.status().latest_commit,
        }
    }

    fn judge_again(&self, machine: Machine, view: &mut View<'_>) -> Machine {
        let update = match &machine.source {
            Some(source) if source.kind == NodeState::KIND => self.judge_node(&source.object_uid(), view).0,
            Some(source) => self.judge_tracked(&source.object_uid(), view).0,
            None => Some(self.judge_managed(machine.clone(), view).update),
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
