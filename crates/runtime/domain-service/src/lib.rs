//! What the domain services share: reading and editing any kind of record, knowing where they may write, and running
//! a reconciler.
//!
//! It may depend on the core and runtime crates, and on no service.

mod access;
mod aggregate;
pub mod conditional;
mod edit;
mod effects_lease;
mod findings;
mod freshness;
mod logs;
mod managed_scope;
mod mask;
mod metrics;
mod problems;
mod records;
mod request;
mod service;
mod settings;
mod stored;
mod timeline;
mod token;
mod verdicts;

pub use access::right_on;
pub use aggregate::Aggregated;
pub use edit::Edit;
pub use findings::rights_to_members;
pub use logs::LogChoice;
pub use managed_scope::{EffectFailure, ManagedScope};
pub use mask::masked;
pub use metrics::GroupedGauge;
pub use muster_api::request::{ListOptions, Lookup, WatchOptions};
pub use muster_auth::{Caller, Right};
pub use muster_reconcile::Performer;
pub use problems::finish_problems;
pub use records::{Changes, Page, Reader, Records, advise};
pub use request::{check_labels, check_name, check_request_id, lookup_of, request_id_or_new};
pub use service::{Service, kinds_of};
pub use settings::Settings;
pub use token::Tokens;
pub use verdicts::{Verdicts, WatchEvent};

/// What a gRPC handler returns.
pub type Reply<T> = Result<tonic::Response<T>, tonic::Status>;
