//! A Kubernetes cluster in memory: etcd, the part of the API that Muster uses, and the controllers that act on it.

mod api;
mod controllers;
mod discovery;
mod etcd;
pub(crate) mod harm;
mod model;
mod nodes;
mod rival;
mod watch;

pub(crate) use discovery::api_version_of;
pub(crate) use etcd::{Etcd, Path, holds_since, text};
pub(crate) use model::ModelCluster;
pub(crate) use nodes::STATIC_LABEL;
pub(crate) use rival::take_host;
