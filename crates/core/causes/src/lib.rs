//! Why things fail in Kubernetes, read the same way by every service.
//!
//! It may depend on `muster-api`, `muster-model` and `muster-text`.

pub mod pod;
mod reason;

pub use reason::KubeReason;
