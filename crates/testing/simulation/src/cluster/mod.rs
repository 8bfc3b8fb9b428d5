//! A Kubernetes cluster in memory: etcd, the part of the API that Muster uses, and the controllers that act on it.

mod api;
mod controllers;
mod etcd;
mod model;
mod nodes;
mod rival;
mod watch;

pub(crate) use etcd::{Etcd, Path, text};
pub(crate) use model::ModelCluster;
pub(crate) use nodes::STATIC_LABEL;
pub(crate) use rival::take_host;
