//! The loop that every domain shares: follow the store, decide, commit, perform effects, retry.
//!
//! [`Engine`] tracks which keys are due, and does no I/O. [`lead`] runs an engine against the store.
//!
//! This crate may depend on the core crates, `muster-store-client` and `muster-telemetry`.

mod agenda;
mod engine;
mod lead;
mod marks;
mod mirror;
mod permission;
mod retry;
mod spans;
mod tombstones;

pub use engine::{Engine, Proposal};
pub use lead::{Performer, lead};
pub use marks::{MarkStorage, VersionedMark};
