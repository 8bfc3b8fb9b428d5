//! A private Postgres, a real Kubernetes control plane with a simulated kubelet and bare-metal operator, and Muster's five services, all as
//! child processes on loopback. `muster dev` and the tests both run on it.
//!
//! It may depend on `muster-api`. It runs the services as programs, and links none of them.

mod control_plane;
pub mod demo;
mod install;
pub mod kubelet;
pub mod machines;
pub mod manifests;
pub mod metal;
pub mod pipelines;
mod port;
mod postgres;
mod program;
mod sandbox;
mod services;
mod small_disk;
mod tools;

pub use control_plane::ControlPlane;
pub use port::{Port, http_get};
pub use postgres::Postgres;
pub use program::Program;
pub use sandbox::Sandbox;
pub use services::{Replica, Service, Wiring};
pub use small_disk::SmallDisk;
pub use tools::Tool;
