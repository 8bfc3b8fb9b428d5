//! What is read to judge a tracked Machine or a managed one.

use muster_api::{
    Time, duration,
    store::{HealthCheckState, HostState, MachineSetState, MachineState, NodeState},
    v1::{Machine, MachineHealthPolicy, ObjectReference, machine::Health},
};
use muster_filter::Selector;
use muster_model::{
    HasObjectUid, Kind, OPENSHIFT, ObjectState, ObjectUid, Observed, RecordUid, Scope, Seen, Update, View, tracked_uid,
};

use super::{MachineDomain, links::By, nodes, unlinked};
use crate::{
    record::{Machines, Policies, Sets},
    rules::{
        BareMetalHost, Reason,
        advice::{self, Circumstances},
        effect::Effect,
        health::Judge,
        hold::{self, Hold},
        host::claimant,
        link::{Claimant, Link},
        managed,
        policy::{self, Thresholds},
        provider_id::{self, HostId},
        tenure::Tenure,
        tracked,
    },
};

type Source = Observed<MachineState>;

/// The policies that judge one machine.
#[derive(Default)]
pub(super) struct Jury {
    policies: Vec<MachineHealthPolicy>,
    circumstances: Circumstances,
}

/// What the rules make of a managed machine.
pub(super) struct Managed {
    pub update: Update<Machine>,
    pub effect: Option<Effect>,
    pub host: Option<BareMetalHost>,
    /// Why it may not be remediated.
    pub hold: Option<Hold>,
}

impl Jury {
    pub(super) fn of(machine: &Machine, view: &mut View<'_>) -> Self {
        let [own, everywhere] = [machine.namespace.as_str(), ""].map(|namespace| By::Namespace(namespace).link());
        let checks = view.linked_objects::<HealthCheckState>(&own);
        let mut policies = policy::checks_of(machine, &checks);
        if policies.is_empty() {
            let all =
                [view.record_summaries::<Policies>(&own), view.record_summaries::<Policies>(&everywhere)].concat();
            policies.extend(policy::choose(machine, &all).cloned());
        }
        let records =
            policies.iter().filter_map(|policy| view.record_summary::<Policies>(&RecordUid::new(&policy.uid)));
        let paused = checks.iter().filter(|check| check.state.paused);
        let circumstances = Circumstances {
            blocking_policies: records.filter(policy::is_blocking).map(|policy| policy.uid).collect(),
            paused_checks: paused.map(|check| tracked_uid::<Policies>(&check.object_uid()).to_string()).collect(),
            ..Circumstances::default()
        };
        Self { policies, circumstances }
    }

    pub(super) fn judge(&self, now: Option<Time>) -> Judge {
        Judge { thresholds: Thresholds::new(&self.policies), now }
    }

    pub(super) fn sign(&self, mut update: Update<Machine>) -> Update<Machine> {
        if Machines::is_ended(&update.record) {
            update.record.advice.clear();
        } else {
            advice::advise(&mut update.record, &self.policies, &self.circumstances);
        }
        update
    }
}

/// The time through which all that a managed machine or set in a namespace depends on has been seen.
pub(super) fn managed_clock(namespace: &str, view: &mut View<'_>) -> Option<Time> {
    let checks = view.proof_in_group::<HealthCheckState>(OPENSHIFT, namespace).time();
    view.proof::<HostState>(namespace).time().min(view.proof::<NodeState>("").time()).min(checks)
}

/// The set of a Machine that has no owner: the only one whose selector matches, which is about to adopt it.
pub(super) fn adopter<'a>(
    machine: &Source,
    sets: &'a [Observed<MachineSetState>],
) -> Option<&'a Observed<MachineSetState>> {
    let mut matching = sets.iter().filter(|set| {
        let selector =
            set.state.selector.as_ref().filter(|text| !text.is_empty()).and_then(|text| text.parse::<Selector>().ok());
        let is_beside =
            set.namespace == machine.namespace && set.group == machine.group && set.state.fleet == machine.state.fleet;
        is_beside && selector.is_some_and(|selector| selector.matches(&machine.labels))
    });
    matching.next().filter(|_| matching.next().is_none())
}

impl MachineDomain {
    pub(super) fn judge_tracked(
        &self,
        uid: &ObjectUid,
        view: &mut View<'_>,
    ) -> (Option<Update<Machine>>, Seen<MachineState>) {
        let seen = view.guarded_object::<MachineState>(uid).unless(|machine| self.scope.exclusion(machine));
        let (record, mut jury) = (view.guarded_record::<Machines>(&tracked_uid::<Machines>(uid)), Jury::default());
        let update = tracked::decide(record, &seen, |machine, source| {
            jury = Jury::of(machine, view);
            let (group, namespace) = (&source.group, &source.namespace);
            let (tenure, host_namespace) = tracked_host(machine, source, view).unzip();
            let proofs = [
                view.proof_in_group::<MachineState>(group, namespace).time(),
                view.proof_in_group::<HealthCheckState>(group, namespace).time(),
                view.proof::<NodeState>("").time(),
            ];
            let now = proofs
                .into_iter()
                .chain(host_namespace.map(|namespace| view.proof::<HostState>(&namespace).time()))
                .min()
                .flatten();
            let set = match &source.owner {
                Some(_) => source.owner_in(group, MachineSetState::KIND).cloned(),
                None => {
                    adopter(source, &view.linked_objects(&By::Namespace(namespace).link())).map(Observed::reference)
                }
            };
            let set = set.map(|set| (set.name.clone(), tracked_uid::<Sets>(&set.object_uid()).to_string()));
            let link = nodes::link(&Claimant::tracked(source), machine, view);
            let unready_since = match &link {
                Link::Node(node) => node.state.unready_since,
                Link::Gone(node, _) => view
                    .guarded_object::<NodeState>(&node.object_uid())
                    .last()
                    .and_then(|node| node.state.unready_since),
                Link::Ambiguous(_) | Link::None => {
                    source.state.reported_node.as_ref().and_then(|node| node.unready_since)
                }
            };
            let node =
                if let Link::Node(node) = &link { Some(&node.state) } else { source.state.reported_node.as_ref() };
            jury.circumstances.node_conditions = node.map(|node| node.conditions.clone()).unwrap_or_default();
            jury.circumstances.is_exempt_from_checks =
                source.owner.is_none() || source.state.paused || source.state.skips_remediation;
            tracked::Situation { judge: jury.judge(now), link, unready_since, tenure, set }
        });
        (update.map(|update| jury.sign(update)), seen)
    }

    pub(super) fn judge_managed(&self, machine: Machine, view: &mut View<'_>) -> Managed {
        let (mut jury, set) = (
            Jury::of(&machine, view),
            view.record_summary::<Sets>(&RecordUid::new(&machine.machine_set_uid)).unwrap_or_default(),
        );
        let mut claimed = view.linked_objects::<HostState>(&By::Claimant(&machine.uid).link());
        claimed.retain(|host| machine.claim_time.is_none() && host.namespace == machine.namespace);
        let host = machine
            .host
            .clone()
            .filter(|chosen| claimed.is_empty() || claimed.iter().any(|host| host.uid == chosen.uid));
        let tenure = host.or(claimed.first().map(Observed::reference)).map(|host| {
            let tenure = tenure(&machine.namespace, host, view);
            let exclusion = |host: &BareMetalHost| {
                Scope::default().exclusion(host).filter(|_| claimant(&host.state) == Some(&machine.uid))
            };
            Tenure { host: tenure.host.unless(exclusion), ..tenure }
        });

        let link = nodes::link(&Claimant::managed(&machine), &machine, view);
        let node_is_shared = match &link {
            Link::Node(node) if machine.deletion.is_some() => {
                let is_own = |rival: &Claimant| {
                    rival.named.as_ref().is_some_and(|named| named.uid == node.uid || named.name == node.name)
                };
                let is_weak = !Claimant::managed(&machine).is_active;
                nodes::rivals(node, view).iter().any(|rival| {
                    rival.uid != machine.uid && rival.is_active && rival.matches(node) && (is_weak || is_own(rival))
                })
            }
            _ => false,
        };
        let may_be_wiped = machine.deletion.is_some() || machine.health() == Health::Unhealthy;
        let unlinked_nodes = match tenure.as_ref().map(|tenure| &tenure.host) {
            Some(Seen::Present(host)) if may_be_wiped && host.state.has_image && !Machines::is_ended(&machine) => {
                unlinked::names(&machine, host, &link, view)
            }
            _ => Vec::new(),
        };
        let effects_paused = view.effects_paused();
        let refusal = view.effect_error().filter(|_| !effects_paused);
        let situation = managed::Situation {
            judge: jury.judge(managed_clock(&machine.namespace, view)),
            restraint: if self.managed_namespaces.contains(&machine.namespace) {
                set.paused.then_some(Reason::Paused)
            } else {
                Some(Reason::NotManaged)
            },
            effects_paused,
            acting_since: view.status().acting_since,
            template: set.template.unwrap_or_default(),
            drain_timeout: duration::from_proto(set.drain_timeout),
            refusal: refusal.map(|error| error.message.clone()).unwrap_or_default(),
            tenure,
            link,
            node_is_shared,
            unlinked_nodes,
        };
        let (update, effect) = managed::decide(machine, &situation);
        let hold = hold::before_remediation(&update.record, &situation);
        jury.circumstances.hold.clone_from(&hold);
        let mut update = jury.sign(update);
        // The advice changes when the hold ends.
        let advice_ends = hold.as_ref().and_then(|hold| hold.until).filter(|_| !update.record.advice.is_empty());
        update.deadline = update.deadline.into_iter().chain(advice_ends).min();
        Managed { update, effect, hold, host: situation.tenure.and_then(|tenure| tenure.host.last().cloned()) }
    }
}

fn tenure(namespace: &str, reference: ObjectReference, view: &mut View<'_>) -> Tenure {
    let named = view.linked_objects::<HostState>(&By::HostName(namespace, &reference.name).link());
    let successor = named.into_iter().find(|host| host.is_present() && host.uid != reference.uid);
    let host =
        if reference.uid.is_empty() { Seen::Absent } else { view.guarded_object::<HostState>(&reference.object_uid()) };
    Tenure { reference, host, successor }
}

/// The host of a tracked Machine and its namespace, if hosts can be seen there.
fn tracked_host(machine: &Machine, source: &Source, view: &mut View<'_>) -> Option<(Tenure, String)> {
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
                is_machine && tracked::has_claimed(source, &host.state)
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
    let tenure = tenure(namespace, reference, view);
    (tenure.host.last().is_some() || view.peek_is_served::<HostState>(namespace))
        .then(|| (tenure, namespace.to_owned()))
}
