//! Machines, hosts, sets, policies and fleets as the store and filters see them.

use muster_api::{
    holds,
    store::Key,
    v1::{
        FleetStatus, Host, Machine, MachineHealthPolicy, MachineSet, ObjectReference, fleet_status, host,
        machine::{Health, Phase},
        machine_health_policy, machine_set,
    },
};
use muster_domain_service::Judged;
use muster_model::{Field, Kind, derived_uid, record_header};
use strum::VariantNames;

fn key_of(source: Option<&ObjectReference>) -> Option<Key> {
    source.map(|source| Key::new(&source.kind, &source.uid))
}

/// The claim of a managed set or policy on its name.
fn on_name(managed: bool, namespace: &str, name: &str) -> String {
    if managed { format!("{namespace}/{name}") } else { String::new() }
}

/// The kind of record that a machine is.
pub struct Machines;

impl Kind for Machines {
    type Record = Machine;
    type Private = ();
    const NAME: &'static str = "machine";
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<Machine>] = &[
        Field::Choice("health", Health::VARIANTS.split_at(1).1, |machine| Some(machine.health().as_str_name())),
        Field::Text("fleet", |machine| Some(&machine.fleet)),
        Field::Text("machine_set", |machine| Some(&machine.machine_set)),
        Field::Text("machine_set_uid", |machine| Some(&machine.machine_set_uid)),
        Field::Text("host.name", |machine| Some(&machine.host.as_ref()?.name)),
        Field::Text("host.uid", |machine| Some(&machine.host.as_ref()?.uid)),
        Field::Text("node.name", |machine| Some(&machine.node.as_ref()?.name)),
        Field::Text("node.uid", |machine| Some(&machine.node.as_ref()?.uid)),
        Field::Text("source.kind", |machine| Some(&machine.source.as_ref()?.kind)),
        Field::Text("source.uid", |machine| Some(&machine.source.as_ref()?.uid)),
        Field::Text("source_phase", |machine| Some(&machine.source_phase)),
        Field::Text("provider_id", |machine| Some(&machine.provider_id)),
        Field::Flag("ever_healthy", |machine| machine.ever_healthy),
        Field::Time("unready_time", |machine| machine.unready_time),
        Field::Time("end_time", |machine| machine.end_time),
    ];
    record_header!(Phase);

    fn is_ended(machine: &Machine) -> bool {
        matches!(machine.phase(), Phase::Deleted | Phase::Lost)
    }

    fn subject(machine: &Machine) -> Option<Key> {
        key_of(machine.source.as_ref())
    }

    /// The UID of the host that a managed machine holds.
    fn claim(machine: &Machine) -> String {
        held_host(machine).map(|host| host.uid.clone()).unwrap_or_default()
    }
}

impl Judged for Machines {
    const VERDICT_FIELD: &'static str = "health";
    const WITHHELD: &'static str = "UNKNOWN";

    fn withhold(machine: &mut Machine) {
        machine.set_health(Health::Unknown);
        machine.advice.clear();
    }
}

/// The host that a managed machine has chosen or claimed, and not lost.
pub(crate) fn held_host(machine: &Machine) -> Option<&ObjectReference> {
    machine.host.as_ref().filter(|_| machine.managed && !machine.host_lost && !Machines::is_ended(machine))
}

/// The kind of record that a host is.
pub struct Hosts;

impl Kind for Hosts {
    type Record = Host;
    type Private = ();
    const NAME: &'static str = "host";
    const FIELDS: &'static [Field<Host>] = &[
        Field::Text("state", |host| Some(&host.state)),
        Field::Text("consumer.name", |host| Some(&host.consumer.as_ref()?.name)),
        Field::Text("consumer.uid", |host| Some(&host.consumer.as_ref()?.uid)),
        Field::Flag("failing_repeatedly", |host| host.failing_repeatedly),
        Field::Time("end_time", |host| host.end_time),
    ];
    record_header!(host::Phase);

    fn is_ended(host: &Host) -> bool {
        matches!(host.phase(), host::Phase::Deleted | host::Phase::Lost)
    }

    fn subject(host: &Host) -> Option<Key> {
        key_of(host.source.as_ref())
    }
}

/// The kind of record that a machine set is.
pub struct Sets;

impl Kind for Sets {
    type Record = MachineSet;
    type Private = ();
    const NAME: &'static str = "machine_set";
    const IS_DECLARED: bool = true;
    const FIELDS: &'static [Field<MachineSet>] = &[
        Field::Text("fleet", |set| Some(&set.fleet)),
        Field::Number("replicas", |set| Some(set.replicas.into())),
        Field::Flag("paused", |set| set.paused),
        Field::Flag("ready", |set| holds(&set.conditions, "Ready")),
        Field::Flag("looping", |set| holds(&set.conditions, "ReplacementLoop")),
        Field::Time("end_time", |set| set.end_time),
    ];
    record_header!(machine_set::Phase);

    fn is_ended(set: &MachineSet) -> bool {
        matches!(set.phase(), machine_set::Phase::Deleted | machine_set::Phase::Lost)
    }

    fn subject(set: &MachineSet) -> Option<Key> {
        key_of(set.source.as_ref())
    }

    fn claim(set: &MachineSet) -> String {
        on_name(set.managed, &set.namespace, &set.name)
    }
}

/// The kind of record that a policy is.
pub struct Policies;

impl Kind for Policies {
    type Record = MachineHealthPolicy;
    type Private = ();
    const NAME: &'static str = "machine_health_policy";
    const IS_DECLARED: bool = true;
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<MachineHealthPolicy>] =
        &[Field::Flag("remediate", |policy| policy.remediate), Field::Time("end_time", |policy| policy.end_time)];
    record_header!(machine_health_policy::Phase);

    fn is_ended(policy: &MachineHealthPolicy) -> bool {
        policy.phase() != machine_health_policy::Phase::Active
    }

    fn subject(policy: &MachineHealthPolicy) -> Option<Key> {
        key_of(policy.source.as_ref())
    }

    fn claim(policy: &MachineHealthPolicy) -> String {
        on_name(policy.managed, &policy.namespace, &policy.name)
    }
}

/// The kind of record that a fleet's status is.
pub struct Fleets;

impl Kind for Fleets {
    type Record = FleetStatus;
    type Private = ();
    const NAME: &'static str = "fleet";
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<FleetStatus>] = &[
        Field::Flag("latched", |fleet| fleet.latched),
        Field::Flag("degraded", |fleet| holds(&fleet.conditions, "Degraded")),
    ];
    record_header!(fleet_status::Phase);

    /// The record of a workload cluster that has gone is deleted, so that the next of its name is gated afresh.
    fn is_ended(_: &FleetStatus) -> bool {
        false
    }

    fn subject(_: &FleetStatus) -> Option<Key> {
        None
    }
}

/// Which cluster machines belong to. The default is this one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FleetId {
    pub namespace: String,
    pub name: String,
}

impl FleetId {
    /// The fleet of something in `namespace` whose `fleet` field is `name`.
    pub(crate) fn of(namespace: &str, name: &str) -> Self {
        if name.is_empty() { Self::default() } else { Self { namespace: namespace.to_owned(), name: name.to_owned() } }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.name.is_empty()
    }

    pub(crate) fn uid(&self) -> String {
        derived_uid::<Fleets>(&[&self.namespace, &self.name])
    }
}
