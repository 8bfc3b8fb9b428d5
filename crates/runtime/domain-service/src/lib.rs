//! What the domain services share: reading and editing any kind of record, knowing where they may write, and running
//! a reconciler.
//!
//! It may depend on the other shared crates, and on no service.

mod aggregate;
mod census;
mod edit;
mod effects_lease;
pub mod exactly;
mod freshness;
mod mandate;
mod mask;
mod records;
mod request;
mod service;
mod token;
mod verdicts;

pub use aggregate::Aggregated;
pub use census::Tally;
pub use edit::{Edit, check_request_id, request_id_or_new};
pub use mandate::{Mandate, Refusal};
pub use mask::masked;
pub use muster_auth::{Caller, Right};
pub use records::{Changes, Page, Records};
pub use request::{Listing, Lookup, Watching, check_labels, check_name};
pub use service::{Service, Settings, kinds_of};
pub use verdicts::{Judged, Verdicts, WatchEvent};

/// What a gRPC handler returns.
pub type Reply<T> = Result<tonic::Response<T>, tonic::Status>;
