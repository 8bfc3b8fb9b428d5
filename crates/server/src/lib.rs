//! What makes a Muster service a well-behaved process: its gRPC stack, its probes and its shutdown.
//!
//! It may depend on `muster-api` and `muster-telemetry`.

mod admin;
mod auth;
mod call;
mod grpc;
mod process;
mod stream;

pub use auth::{Auth, AuthSettings};
pub use grpc::{Grpc, GrpcService, GrpcSettings};
pub use process::{AdminSettings, Process, Readiness};
pub use stream::{Responses, cut_off_if_slow};
