//! The state-store in memory. It judges commits with the real store's rules, and one suite of tests holds both to the
//! same contract. It does not aggregate, which only metrics and summaries need.

mod api;
mod database;
mod leases;
mod model;
mod watch;

pub(crate) use database::CLUSTER;
pub use model::ModelStore;
