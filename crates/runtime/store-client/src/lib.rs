//! How the other services talk to the state-store: calls, commits that are retried until their outcome is known,
//! leases, the store's clock, and a watch that resumes by itself.
//!
//! It may depend on `muster-api`, `muster-telemetry` and `muster-transport`.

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
