//! What every Muster service needs as a process: the gRPC server, probes, metrics and graceful shutdown.
//!
//! This crate may depend on the core crates, `muster-auth`, `muster-connect` and `muster-telemetry`.

mod admin;
mod call;
mod grpc;
mod listener;
mod port;
mod process;
mod readiness;
mod reflection;
mod report;
mod service;
mod stream;

pub use grpc::Grpc;
pub use port::{GrpcSettings, Port, Protocols, health_and_reflection, peer_of};
pub use process::{AdminSettings, Process};
pub use readiness::Readiness;
pub use service::GrpcService;
pub use stream::{Responses, cut_off_if_slow};
