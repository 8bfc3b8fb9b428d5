//! Machines, hosts, sets, policies and fleets: the kinds of the machine-health service.

use muster_api::{
    holds,
    store::{Key, MachineState},
    true_condition,
    v1::{
        FleetStatus, Host, Machine, MachineHealthPolicy, MachineSet, ObjectReference, Problem, fleet_status, host,
        machine::{Health, Phase},
        machine_health_policy, machine_set,
        problem::Severity,
        timeline_entry::Weight,
    },
};
use strum::VariantNames;

use super::info::{ApiService, kinds};
use crate::{
    KARPENTER, ObjectState,
    column::{Columns, Shown},
    record::{Field, Judged, Kind, Settable, settable, weight_by_problem},
    record_header,
};

kinds! {
    Fleets(FleetStatus) {
        singular: "fleet", plural: "fleets", aliases: &[],
        service: ApiService::Machines, indexed: &[]
    }
    Machines(Machine) {
        singular: "machine", plural: "machines", aliases: &[],
        service: ApiService::Machines, indexed: &[]
    }
    Sets(MachineSet) {
        singular: "set", plural: "sets", aliases: &["machineset", "machinesets"],
        service: ApiService::Machines, indexed: &[]
    }
    Hosts(Host) {
        singular: "host", plural: "hosts", aliases: &[],
        service: ApiService::Machines, indexed: &[]
    }
    Policies(MachineHealthPolicy) {
        singular: "policy", plural: "policies", aliases: &["machinehealthpolicy", "machinehealthpolicies"],
        service: ApiService::Machines, indexed: &[]
    }
}

fn key_of(source: Option<&ObjectReference>) -> Option<Key> {
    source.map(|source| Key::new(&source.kind, &source.uid))
}

/// The unique claim of a managed set or policy on its name.
fn name_claim(managed: bool, namespace: &str, name: &str) -> String {
    if managed { format!("{namespace}/{name}") } else { String::new() }
}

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
        Field::Text("departure", |machine| Some(&machine.departure)),
        Field::Flag("ever_healthy", |machine| machine.ever_healthy),
        Field::Time("unready_time", |machine| machine.unready_time),
        Field::Time("end_time", |machine| machine.end_time),
    ];
    record_header!(Phase);

    fn is_ended(machine: &Machine) -> bool {
        matches!(machine.phase(), Phase::Deleted | Phase::Lost)
    }

    fn subject(machine: &Machine) -> Option<Key> {
        // A NodeClaim is stored as a Machine.
        let as_machine =
            |key: Key| if machine.source_group == KARPENTER { Key::new(MachineState::KIND, &key.id) } else { key };
        key_of(machine.source.as_ref()).map(as_machine)
    }

    /// The UID of the host that a managed machine holds.
    fn claim(machine: &Machine) -> String {
        held_host(machine).map(|host| host.uid.clone()).unwrap_or_default()
    }

    fn problem(machine: &Machine) -> Option<Problem> {
        let (severity, state) = match (machine.phase(), machine.health()) {
            (Phase::Failed, _) => (Severity::Error, "FAILED"),
            (Phase::Deleting, _) if machine.deletion.as_ref().is_some_and(|deletion| deletion.stuck) => {
                (Severity::Error, "DELETING")
            }
            (_, Health::Unhealthy) => (Severity::Error, "UNHEALTHY"),
            (_, Health::Suspect) => (Severity::Warning, "SUSPECT"),
            _ => return None,
        };
        Some(Problem {
            severity: severity.into(),
            start_time: machine.health_time.or(machine.observe_time),
            ..Self::header(machine).problem(format!("is {state} ({})", machine.reason))
        })
    }

    fn weight(machine: &Machine) -> Weight {
        // A machine is SUSPECT all the while that it first comes up.
        if machine.health() == Health::Suspect && !machine.ever_healthy && machine.phase() != Phase::Failed {
            return Weight::Notable;
        }
        let least = if machine.departure.is_empty() { Weight::Routine } else { Weight::Notable };
        weight_by_problem::<Self>(machine).max(least)
    }

    fn node(machine: &Machine) -> &str {
        // The Node of a workload cluster may have the name of one in this cluster.
        machine.node.as_ref().filter(|_| !machine.node_is_remote).map_or("", |node| &node.name)
    }

    fn withhold(machine: &mut Machine) {
        machine.set_health(Health::Unknown);
        machine.advice.clear();
    }

    fn columns(machine: &Machine) -> Columns<'_> {
        Columns {
            usual: vec![
                ("HEALTH", Shown::State(machine.health().as_str_name())),
                ("REASON", Shown::Text(&machine.reason)),
            ],
            wide: vec![
                ("MACHINE_SET", Shown::Text(&machine.machine_set)),
                ("FLEET", Shown::Text(&machine.fleet)),
                ("NODE.NAME", Shown::name_of(&machine.node)),
                ("HOST.NAME", Shown::name_of(&machine.host)),
            ],
        }
    }
}

impl Judged for Machines {
    const VERDICT_FIELD: &'static str = "health";
    const WITHHELD: &'static str = "UNKNOWN";
}

/// The host that a managed machine has chosen or claimed, and not lost.
pub fn held_host(machine: &Machine) -> Option<&ObjectReference> {
    machine.host.as_ref().filter(|_| machine.managed && !machine.host_lost && !Machines::is_ended(machine))
}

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

    fn problem(host: &Host) -> Option<Problem> {
        let last_failure = host.failures.last();
        let (state, cause) = match last_failure {
            Some(failure) if host.failing_repeatedly => ("keeps failing", &failure.message),
            _ if !host.error.is_empty() => ("has an error", &host.error),
            _ => return None,
        };
        let start_time = last_failure.and_then(|failure| failure.time).or(host.observe_time);
        Some(Problem { cause: cause.clone(), start_time, ..Self::header(host).problem(state) })
    }

    fn columns(host: &Host) -> Columns<'_> {
        Columns {
            usual: vec![("STATE", Shown::Text(&host.state)), ("CONSUMER.NAME", Shown::name_of(&host.consumer))],
            wide: vec![
                ("REASON", Shown::Text(&host.reason)),
                ("POWERED", Shown::Flag(host.powered_on)),
                ("FAILURES", Shown::Number(host.failures.len() as i64)),
            ],
        }
    }
}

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
    const SETTABLE: &'static [Settable<Self::Record>] = settable![
        labels,
        replicas,
        paused,
        delete_order,
        drain_timeout,
        template.selector,
        template.image,
        template.user_data_secret
    ];
    record_header!(machine_set::Phase);

    fn is_ended(set: &MachineSet) -> bool {
        matches!(set.phase(), machine_set::Phase::Deleted | machine_set::Phase::Lost)
    }

    fn subject(set: &MachineSet) -> Option<Key> {
        key_of(set.source.as_ref())
    }

    fn claim(set: &MachineSet) -> String {
        name_claim(set.managed, &set.namespace, &set.name)
    }

    fn problem(set: &MachineSet) -> Option<Problem> {
        let looping = true_condition(&set.conditions, "ReplacementLoop")?;
        Some(Problem {
            cause: looping.message.clone(),
            start_time: looping.last_transition_time.or(set.observe_time),
            ..Self::header(set).problem("keeps replacing machines")
        })
    }

    fn columns(set: &MachineSet) -> Columns<'_> {
        Columns {
            usual: vec![
                ("HEALTHY", Shown::Ratio(set.healthy_count, set.replicas)),
                ("REASON", Shown::Text(&set.reason)),
                ("MANAGED", Shown::Flag(set.managed)),
            ],
            wide: vec![
                ("RUNNING", Shown::Number(set.running_count.into())),
                ("FLEET", Shown::Text(&set.fleet)),
                ("PAUSED", Shown::Flag(set.paused)),
            ],
        }
    }
}

impl Kind for Policies {
    type Record = MachineHealthPolicy;
    type Private = ();
    const NAME: &'static str = "machine_health_policy";
    const IS_DECLARED: bool = true;
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<MachineHealthPolicy>] =
        &[Field::Flag("remediate", |policy| policy.remediate), Field::Time("end_time", |policy| policy.end_time)];
    const SETTABLE: &'static [Settable<Self::Record>] =
        settable![labels, selector, remediate, max_unhealthy, startup_timeout, provision_timeout, node_conditions];
    record_header!(machine_health_policy::Phase);

    fn is_ended(policy: &MachineHealthPolicy) -> bool {
        policy.phase() != machine_health_policy::Phase::Active
    }

    fn subject(policy: &MachineHealthPolicy) -> Option<Key> {
        key_of(policy.source.as_ref())
    }

    fn claim(policy: &MachineHealthPolicy) -> String {
        name_claim(policy.managed, &policy.namespace, &policy.name)
    }

    fn columns(policy: &MachineHealthPolicy) -> Columns<'_> {
        Columns {
            usual: vec![
                ("HEALTHY", Shown::Ratio(policy.healthy_count, policy.machine_count)),
                ("REMEDIATE", Shown::Flag(policy.remediate)),
                ("REASON", Shown::Text(&policy.reason)),
            ],
            wide: vec![("SELECTOR", Shown::Text(&policy.selector)), ("MANAGED", Shown::Flag(policy.managed))],
        }
    }
}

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

    /// A fleet never ends. Its record is deleted with its workload cluster, so a later cluster of that name starts afresh.
    fn is_ended(_: &FleetStatus) -> bool {
        false
    }

    fn subject(_: &FleetStatus) -> Option<Key> {
        None
    }

    fn problem(fleet: &FleetStatus) -> Option<Problem> {
        let header = Self::header(fleet);
        match fleet.phase() {
            fleet_status::Phase::Degraded => {
                let since = true_condition(&fleet.conditions, "Degraded").and_then(|it| it.last_transition_time);
                Some(Problem { start_time: since.or(fleet.observe_time), ..header.problem("is DEGRADED") })
            }
            fleet_status::Phase::Initializing => {
                Some(Problem { severity: Severity::Warning.into(), ..header.problem("is INITIALIZING") })
            }
            _ => None,
        }
    }

    fn weight(fleet: &FleetStatus) -> Weight {
        let is_coming_up = fleet.phase() == fleet_status::Phase::Initializing;
        if is_coming_up { Weight::Notable } else { weight_by_problem::<Self>(fleet) }
    }

    fn columns(fleet: &FleetStatus) -> Columns<'_> {
        Columns {
            usual: vec![
                ("HEALTHY", Shown::Ratio(fleet.healthy_count, fleet.machine_count)),
                ("REASON", Shown::Text(&fleet.reason)),
            ],
            wide: vec![
                ("RUNNING", Shown::Number(fleet.running_count.into())),
                ("EXPECTED", Shown::Number(fleet.expected_count.into())),
            ],
        }
    }
}
