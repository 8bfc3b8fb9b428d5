//! For testing rules with no I/O: Kubernetes objects as JSON, and a [`World`] that runs them through the real fold,
//! the real engine and a domain's rules.
//!
//! Only tests may depend on it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "panicking is how a test fails")]

mod damage;
mod objects;
mod world;

pub use damage::{damaged, damaged_bytes};
pub use objects::{
    Object, at, config_map, custom, deployment, event, job, node, pod, refusal, replica_set, stamp, stateful_set,
    to_struct,
};
pub use world::World;
