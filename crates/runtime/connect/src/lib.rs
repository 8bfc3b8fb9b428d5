//! Connections: gRPC with TLS and tokens, and Kubernetes through a kubeconfig or a service account.
//!
//! This crate may depend on the core crates and on `muster-telemetry`.

pub mod grpc;
pub mod kubernetes;
pub mod web;
