//! What is read to decide a tracked Machine or a managed machine.

use muster_api::{
    duration,
    store::{HealthCheckState, HostState, MachineSetState, MachineState, NodeState},
    v1::{Machine, machine::Health},
};
use muster_model::{
    HasObjectUid, KARPENTER, Kind, OPENSHIFT, ObjectState, ObjectUid, Observed, Proof, RecordUid, Seen, Update, View,
    kinds::{Machines, Sets},
    tracked_uid,
};

use super::{hosts, links::By, neighbours, nodes, policies, settings::MachineDomain, unlinked};
use crate::rules::{
    advice::AppliedPolicies,
    effect::Effect,
    hold::{self, Hold},
    managed,
    node_link::{NodeLink, NodeMatcher},
    objects::{BareMetalHost, MachineObject},
    reason::Reason,
    set::adopter,
    situation::{ManagedSituation, TrackedSituation},
    tracked,
};

/// What the rules make of a managed machine.
pub(super) struct Evaluation {
    pub update: Update<Machine>,
    pub effect: Option<Effect>,
    pub host: Option<BareMetalHost>,
    /// Why the machine may not be remediated.
    pub hold: Option<Hold>,
}

/// The proof of every feed that a managed machine or set in a namespace depends on.
pub(super) fn managed_proof(namespace: &str, view: &mut View<'_>) -> Proof {
    let checks = view.proof_in_group::<HealthCheckState>(OPENSHIFT, namespace);
    view.proof::<HostState>(namespace).min(view.proof::<NodeState>("")).min(checks)
}

impl MachineDomain {
    pub(super) fn evaluate_tracked(
        &self,
        uid: &ObjectUid,
        view: &mut View<'_>,
    ) -> (Option<Update<Machine>>, Seen<MachineState>) {
        let seen = view.guarded_object::<MachineState>(uid).unless(|machine| self.scope.exclusion(machine));
        let record = view.guarded_record::<Machines>(&tracked_uid::<Machines>(uid));
        let mut applied = AppliedPolicies::default();
        let update = tracked::decide(record, &seen, |machine, source| {
            applied = policies::applied_to(machine, view);
            tracked_situation(machine, source, &mut applied, view)
        });
        (update.map(|update| applied.annotate(update)), seen)
    }

    pub(super) fn evaluate_managed(&self, machine: Machine, view: &mut View<'_>) -> Evaluation {
        let mut applied = policies::applied_to(&machine, view);
        let situation = self.managed_situation(&machine, &applied, view);
        let (update, effect) = managed::decide(machine, &situation);
        applied.hold = hold::before_remediation(&update.record, &situation);
        let mut update = applied.annotate(update);
        // The advice changes when the hold ends.
        let advice_ends =
            applied.hold.as_ref().and_then(|hold| hold.until).filter(|_| !update.record.advice.is_empty());
        update.deadline = update.deadline.into_iter().chain(advice_ends).min();
        let host = situation.host_link.and_then(|link| link.host.last().cloned());
        Evaluation { update, effect, hold: applied.hold, host }
    }

    fn managed_situation(&self, machine: &Machine, applied: &AppliedPolicies, view: &mut View<'_>) -> ManagedSituation {
        let set = view.record_summary::<Sets>(&RecordUid::new(&machine.machine_set_uid)).unwrap_or_default();
        let host_link = hosts::of_managed(machine, view);
        let matcher = NodeMatcher::managed(machine);
        let node_link = nodes::link(&matcher, machine, view);
        let node_being_deleted = node_link.present().filter(|_| machine.deletion.is_some());
        let node_is_shared =
            node_being_deleted.is_some_and(|node| matcher.shares(node, &nodes::competitors(node, view)));
        let may_be_wiped = machine.deletion.is_some() || machine.health() == Health::Unhealthy;
        let unlinked_nodes = match host_link.as_ref().and_then(|link| link.present()) {
            Some(host) if may_be_wiped && host.state.has_image && !Machines::is_ended(machine) => {
                unlinked::names(machine, host, &node_link, view)
            }
            _ => Vec::new(),
        };
        let is_managed = self.managed_namespaces.contains(&machine.namespace);
        let effects_paused = view.effects_paused();
        let effect_error = view.effect_error().filter(|_| !effects_paused);
        ManagedSituation {
            evaluator: applied.evaluator(managed_proof(&machine.namespace, view)),
            blocked_by: if is_managed { set.paused.then_some(Reason::Paused) } else { Some(Reason::NotManaged) },
            effects_paused,
            acting_since: view.status().acting_since,
            template: set.template.unwrap_or_default(),
            drain_timeout: duration::from_proto(set.drain_timeout),
            effect_error: effect_error.map(|error| error.message.clone()).unwrap_or_default(),
            host_link,
            node_link,
            node_is_shared,
            unlinked_nodes,
        }
    }
}

/// Also completes `applied` with the facts that decide whether a MachineHealthCheck would act.
fn tracked_situation(
    machine: &Machine,
    source: &MachineObject,
    applied: &mut AppliedPolicies,
    view: &mut View<'_>,
) -> TrackedSituation {
    let (group, namespace) = (&source.group, &source.namespace);
    let (host_link, host_namespace) = hosts::of_tracked(machine, source, view).unzip();
    let machine_proof = view.proof_in_group::<MachineState>(group, namespace);
    let mut proof = machine_proof.min(view.proof::<NodeState>(""));
    // Karpenter has no health checks.
    if group != KARPENTER {
        proof = proof.min(view.proof_in_group::<HealthCheckState>(group, namespace));
    }
    if let Some(namespace) = host_namespace {
        proof = proof.min(view.proof::<HostState>(&namespace));
    }
    let set = match &source.owner {
        Some(_) => source.owner_in(group, MachineSetState::KIND).cloned(),
        None => adopter(source, &view.linked_objects(&By::Namespace(namespace).link())).map(Observed::reference),
    };
    let set = set.map(|set| (set.name.clone(), tracked_uid::<Sets>(&set.object_uid())));

    let node_link = nodes::link(&NodeMatcher::tracked(source), machine, view);
    let node = node_link.present().map(|node| &node.state).or(source.state.reported_node.as_ref());
    let unready_since = match &node_link {
        NodeLink::Gone(gone, _) => {
            view.guarded_object::<NodeState>(&gone.object_uid()).last().and_then(|node| node.state.unready_since)
        }
        _ => node.and_then(|node| node.unready_since),
    };
    applied.node_conditions = node.map(|node| node.conditions.clone()).unwrap_or_default();
    applied.is_exempt_from_checks = source.owner.is_none() || source.state.paused || source.state.skips_remediation;
    let neighbours = neighbours::of(machine, source, &node_link, view);
    TrackedSituation {
        neighbours,
        machine_proof,
        evaluator: applied.evaluator(proof),
        node_link,
        unready_since,
        host_link,
        set,
    }
}
