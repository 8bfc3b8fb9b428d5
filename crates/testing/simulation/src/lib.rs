//! A deterministic simulation. The watcher, the reconcilers, their effects and their API handlers are Muster's own code.
//! The cluster, the store and the network between them are models, on a virtual clock, and a seed decides the rest.
//!
//! A [`Schedule`] is a workload and the faults that strike it. [`run`] plays one, and `muster-invariants` judges it.
//! It may depend on any other crate, and only tests depend on it.

mod batch;
mod cluster;
mod faults;
mod network;
mod process;
mod recorder;
mod run;
mod schedule;
mod store;
mod webhook;
mod workloads;
mod world;

pub use batch::{Batch, Failure};
pub use network::{FaultPoint, RequestFault, RequestKind};
pub use process::Component;
pub use run::{Report, run};
pub use schedule::{Fault, Schedule};
pub use store::ModelStore;
pub use workloads::{Scenario, Workload};
