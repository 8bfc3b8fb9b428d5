//! What the domain services share: List, Get, Watch and Explain for any kind of record, and running a reconciler.
//!
//! It may depend on the other shared crates, and on no service.

mod freshness;
mod records;
mod request;
mod service;
mod token;

pub use records::{Changes, Page, Records};
pub use request::{Listing, Lookup, Watching};
pub use service::{Service, Settings, no_effects};

/// What a gRPC handler returns.
pub type Reply<T> = Result<tonic::Response<T>, tonic::Status>;
