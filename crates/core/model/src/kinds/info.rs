//! One row of the table of kinds, and records whose kind is known only at run time.

use std::fmt::Debug;

use muster_api::{store::Filter, v1::Problem};
use muster_filter::FieldType;
use prost::{DecodeError, Message};

use crate::{
    column::Columns,
    record::{Header, Kind, live_problems},
};

/// A service that has a gRPC API, in the order of the default ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the name of a service")]
pub enum ApiService {
    Store,
    Workers,
    Builds,
    Machines,
    Findings,
}

impl ApiService {
    /// The services of the public API, from the ground up.
    pub const PUBLIC: [Self; 4] = [Self::Findings, Self::Machines, Self::Workers, Self::Builds];

    /// The name that `muster serve` takes.
    pub const fn name(self) -> &'static str {
        ["state-store", "worker-registry", "build-tracker", "machine-health", "findings"][self as usize]
    }

    /// The full name of the gRPC service.
    pub fn grpc_name(self) -> &'static str {
        [
            "muster.store.v1.StateStore",
            "muster.v1.WorkerRegistry",
            "muster.v1.BuildTracker",
            "muster.v1.MachineHealth",
            "muster.v1.Findings",
        ][self as usize]
    }
}

/// What programs that handle every kind of record need to know about one kind.
#[derive(Debug)]
pub struct KindInfo {
    /// The name in the store, in metrics and in `MUSTER_RETENTION`, such as `worker_pool`.
    pub name: &'static str,
    /// What people call one record, such as `pool`.
    pub singular: &'static str,
    /// What people call several.
    pub plural: &'static str,
    /// Other words that the command line takes for the kind.
    pub aliases: &'static [&'static str],
    /// The record's message in `muster.v1`, such as `WorkerPool`.
    pub message: &'static str,
    /// The service that decides and serves the records.
    pub service: ApiService,
    /// The kind's own fields that the store must index. The namespace, labels, phase and problem always are.
    pub indexed: &'static [&'static str],
    /// The fields that a filter may use, apart from labels.
    pub filter_fields: fn() -> Vec<(&'static str, FieldType)>,
    /// See [`Kind::listed_across_namespaces`].
    pub listed_across_namespaces: fn() -> Option<Filter>,
    /// Decodes a record of this kind.
    pub decode: Decode<Box<dyn AnyRecord>>,
}

/// A function that decodes a record.
pub type Decode<R> = fn(&[u8]) -> Result<R, DecodeError>;

impl PartialEq for KindInfo {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl KindInfo {
    /// The plural of the message, as in the names of the List and Watch methods.
    pub fn message_plural(&self) -> String {
        match self.message.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if self.message.ends_with('s') => format!("{}es", self.message),
            None => format!("{}s", self.message),
        }
    }

    /// The path of a record's page. `cluster` is empty for the gateway's own.
    pub fn page_path(&self, cluster: &str, uid: &str) -> String {
        let query = if cluster.is_empty() { String::new() } else { format!("?cluster={cluster}") };
        format!("/{}/{uid}{query}", self.plural)
    }

    /// The kind's resource in RBAC rules, such as `workerpools`.
    pub fn resource(&self) -> String {
        self.message_plural().to_lowercase()
    }
}

/// The message of a kind that is in the table.
pub trait Record: Message + Default + Clone + PartialEq + Debug + 'static {
    /// The kind.
    type Kind: Kind<Record = Self>;
    /// The kind's row in the table.
    const INFO: &'static KindInfo;
}

/// A record of any kind in the table.
pub trait AnyRecord: Debug + Send + Sync {
    /// The row of the record's kind.
    fn info(&self) -> &'static KindInfo;
    /// The fields that every record has.
    fn header(&self) -> Header<'_>;
    /// See [`Kind::columns`].
    fn columns(&self) -> Columns<'_>;
    /// Why the record needs attention. Empty once it has ended.
    fn live_problems(&self) -> Vec<Problem>;
    /// See [`Kind::withhold`].
    fn withhold(&mut self);
    /// The encoded message.
    fn to_bytes(&self) -> Vec<u8>;

    /// The record's kind and name for people, as in `build ci/compile-1`.
    fn title(&self) -> String {
        format!("{} {}", self.info().singular, self.header().path())
    }
}

impl<R: Record> AnyRecord for R {
    fn info(&self) -> &'static KindInfo {
        R::INFO
    }

    fn header(&self) -> Header<'_> {
        R::Kind::header(self)
    }

    fn columns(&self) -> Columns<'_> {
        R::Kind::columns(self)
    }

    fn live_problems(&self) -> Vec<Problem> {
        live_problems::<R::Kind>(self)
    }

    fn withhold(&mut self) {
        R::Kind::withhold(self);
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }
}

/// Declares a family's rows of the table. Each row gets a unit struct, which must then implement [`Kind`].
macro_rules! kinds {
    ($($kind:ident($message:ident) { $($field:ident: $value:expr),* })*) => {
        $(
            #[doc = concat!("The kind whose records are [`", stringify!($message), "`] messages.")]
            pub struct $kind;

            impl super::info::Record for $message {
                type Kind = $kind;
                const INFO: &'static super::info::KindInfo = &super::info::KindInfo {
                    name: $kind::NAME,
                    message: stringify!($message),
                    filter_fields: crate::record::fields_of::<$kind>,
                    listed_across_namespaces: $kind::listed_across_namespaces,
                    decode: |bytes| Ok(Box::new(<$message as prost::Message>::decode(bytes)?)),
                    $($field: $value),*
                };
            }
        )*
        pub(super) const FAMILY: &[&super::info::KindInfo] = &[$(<$message as super::info::Record>::INFO),*];
    };
}
pub(super) use kinds;
