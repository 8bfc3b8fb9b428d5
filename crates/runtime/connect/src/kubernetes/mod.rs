//! Connecting to Kubernetes.

mod cluster;
mod error;
pub mod kubeconfig;
mod namespaces;
pub mod retry_after;

pub use cluster::{Cluster, Settings};
pub use error::explain;
pub use namespaces::{ManageSettings, Namespaces};
