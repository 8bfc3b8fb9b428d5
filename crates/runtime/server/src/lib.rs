//! What makes a Muster service a well-behaved process: its gRPC stack, its probes and its shutdown.
//!
//! It may depend on `muster-api`, `muster-auth`, `muster-telemetry` and `muster-transport`.

mod admin;
mod call;
mod grpc;
mod listener;
mod process;
mod readiness;
mod reflection;
mod report;
mod stream;

pub use grpc::{Grpc, GrpcService, GrpcSettings};
pub use process::{AdminSettings, Process};
pub use readiness::Readiness;
pub use stream::{Responses, cut_off_if_slow};
