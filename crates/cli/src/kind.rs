//! The kinds of record, and what they all have.

use std::fmt::Debug;

use muster_api::{Time, v1::*};
use muster_text::path;
use prost::Message;
use serde_json::Value;

use crate::{columns::Columns, reach::Service};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Kind {
    #[value(alias = "fleet")]
    Fleets,
    #[value(alias = "machine")]
    Machines,
    #[value(aliases = ["set", "machineset", "machinesets"])]
    Sets,
    #[value(alias = "host")]
    Hosts,
    #[value(aliases = ["policy", "machinehealthpolicy", "machinehealthpolicies"])]
    Policies,
    #[value(aliases = ["pool", "workerpool", "workerpools"])]
    Pools,
    #[value(alias = "worker")]
    Workers,
    #[value(aliases = ["definition", "builddefinition", "builddefinitions"])]
    Definitions,
    #[value(alias = "build")]
    Builds,
}

impl Kind {
    pub fn singular(self) -> &'static str {
        ["fleet", "machine", "set", "host", "policy", "pool", "worker", "definition", "build"][self as usize]
    }

    pub fn plural(self) -> String {
        if self == Self::Policies { "policies".to_owned() } else { format!("{}s", self.singular()) }
    }

    pub fn service(self) -> Service {
        match self {
            Self::Builds | Self::Definitions => Service::Builds,
            Self::Workers | Self::Pools => Service::Workers,
            _ => Service::Machines,
        }
    }
}

/// The fields that every record has.
pub(crate) struct Header<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub etag: &'a str,
    pub phase: &'static str,
    pub reason: &'a str,
    pub message: &'a str,
    pub reconcile_error: &'a str,
    pub create_time: Option<Time>,
    pub update_time: Option<Time>,
    pub observe_time: Option<Time>,
}

impl Header<'_> {
    /// The name for people. Only this cluster's own fleet has none.
    pub fn shown_name(&self) -> &str {
        if self.name.is_empty() { "(local)" } else { self.name }
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        path(self.namespace, self.shown_name())
    }
}

impl Kind {
    /// The counts that a manifest must give, because reading a missing one as 0 would take away what is running.
    pub(crate) fn required_counts(self) -> &'static [&'static str] {
        if self == Self::Sets { &["replicas"] } else { &[] }
    }
}

/// The filter for builds that have not ended.
pub(crate) const OPEN: &str = "phase = PENDING OR phase = RUNNING OR phase = SUSPENDED";
/// The same for pools, machines, sets and hosts.
pub(crate) const LIVE: &str = "phase != DELETED AND phase != LOST";

pub(crate) trait Record: Columns + Message + Default + Clone + Debug + 'static {
    const KIND: Kind;
    /// Its type in the API.
    const MESSAGE: &'static str;
    const LIST: &'static str;

    fn header(&self) -> Header<'_>;

    /// Its JSON, with its type as `kind`.
    fn to_value(&self) -> anyhow::Result<Value> {
        let mut value = crate::json::to_value(Self::MESSAGE, self)?;
        value["kind"] = Self::MESSAGE.into();
        // Protobuf's JSON leaves out a 0, and `muster apply` must be able to read this back.
        for count in Self::KIND.required_counts() {
            if value[count].is_null() {
                value[count] = 0.into();
            }
        }
        Ok(value)
    }

    /// As in `build ci/compile-1`.
    fn title(&self) -> String {
        format!("{} {}", Self::KIND.singular(), self.header().path())
    }
}

macro_rules! records {
    ($($kind:ident: $message:ident, $list:literal;)*) => {
        $(impl Record for $message {
            const KIND: Kind = Kind::$kind;
            const MESSAGE: &'static str = stringify!($message);
            const LIST: &'static str = $list;

            fn header(&self) -> Header<'_> {
                let Self { namespace, name, uid, etag, reason, message, reconcile_error, .. } = self;
                let Self { create_time, update_time, observe_time, .. } = *self;
                let phase = self.phase().as_str_name();
                Header { namespace, name, uid, etag, phase, reason, message, reconcile_error, create_time, update_time, observe_time }
            }
        })*

        #[cfg(test)]
        const MESSAGES_AND_LISTS: [(&str, &str); 9] = [$((stringify!($message), $list)),*];
    };
}

records! {
    Builds: Build, "ListBuilds";
    Definitions: BuildDefinition, "ListBuildDefinitions";
    Workers: Worker, "ListWorkers";
    Pools: WorkerPool, "ListWorkerPools";
    Machines: Machine, "ListMachines";
    Hosts: Host, "ListHosts";
    Sets: MachineSet, "ListMachineSets";
    Policies: MachineHealthPolicy, "ListMachineHealthPolicies";
    Fleets: FleetStatus, "ListFleetStatuses";
}

/// Awaits a function that is generic over [`Record`], for a kind that is known only at run time.
macro_rules! for_kind {
    ($kind:expr, $function:ident $arguments:tt) => {{
        use muster_api::v1;
        match $kind {
            Kind::Builds => $function::<v1::Build> $arguments.await,
            Kind::Definitions => $function::<v1::BuildDefinition> $arguments.await,
            Kind::Workers => $function::<v1::Worker> $arguments.await,
            Kind::Pools => $function::<v1::WorkerPool> $arguments.await,
            Kind::Machines => $function::<v1::Machine> $arguments.await,
            Kind::Hosts => $function::<v1::Host> $arguments.await,
            Kind::Sets => $function::<v1::MachineSet> $arguments.await,
            Kind::Policies => $function::<v1::MachineHealthPolicy> $arguments.await,
            Kind::Fleets => $function::<v1::FleetStatus> $arguments.await,
        }
    }};
}
pub(crate) use for_kind;

#[cfg(test)]
mod tests {
    use super::*;

    /// The verbs send one message for many methods, which is right only while this holds.
    #[test]
    fn methods_of_one_family_have_the_same_fields() {
        let shape = |name: String, record: &str| -> Vec<_> {
            let message = crate::json::descriptor(&name).unwrap();
            let field = |field: prost_reflect::FieldDescriptor| {
                let is_record = field.kind().as_message().is_some_and(|message| message.name() == record);
                (field.number(), if is_record { "record".to_owned() } else { field.name().to_owned() })
            };
            message.fields().map(field).collect()
        };
        for (message, list) in MESSAGES_AND_LISTS {
            for end in ["Request", "Response"] {
                assert_eq!(shape(format!("{list}{end}"), message), shape(format!("ListBuilds{end}"), "Build"));
            }
        }
        for message in ["Worker", "Machine"] {
            for end in ["Request", "Response"] {
                let mut expected = shape(format!("WatchBuilds{end}"), "Build");
                // The verbs have no use for this one, and skip it.
                expected.extend(((message, end) == ("Machine", "Response")).then(|| (5, "staleness_changed".into())));
                assert_eq!(shape(format!("Watch{message}s{end}"), message), expected);
            }
            assert_eq!(shape(format!("Explain{message}Request"), ""), shape("ExplainBuildRequest".into(), ""));
        }
        for message in ["MachineSet", "MachineHealthPolicy"] {
            for verb in ["Get", "Create", "Update"] {
                let model = shape(format!("{verb}BuildDefinitionRequest"), "BuildDefinition");
                assert_eq!(shape(format!("{verb}{message}Request"), message), model);
            }
        }
    }
}
