//! The client of the state-store: single calls, leader election, commits that are retried until their outcome is known,
//! the store's clock, and a watch that resumes by itself.
//!
//! This crate may depend on the core crates, `muster-connect` and `muster-telemetry`.

mod backoff;
mod client;
mod clock;
mod election;
mod follow;
mod redial;

pub use backoff::Backoff;
pub use client::{Rpc, Settings, Store, to_store_error, transaction};
pub use clock::Clock;
pub use election::{Election, LeaseSettings, Term};
pub use follow::WATCH_SILENCE_LIMIT;
