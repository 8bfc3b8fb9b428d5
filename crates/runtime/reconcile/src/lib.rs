//! The loop that every domain shares: follow the store, decide, commit, perform effects, retry.
//!
//! [`Engine`] is the bookkeeping and has no I/O. [`lead`] connects it to the store. It may depend on `muster-model`,
//! `muster-store-client` and what they do.

mod agenda;
mod engine;
mod graves;
mod lead;
mod marks;
mod mirror;
mod permission;
mod spans;

pub use engine::{Engine, Proposal};
pub use lead::{Performer, lead};
pub use marks::{MarkStorage, VersionedMark};
