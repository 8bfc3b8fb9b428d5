//! Muster as real processes, against real Postgres and a real API server. One binary, so that it links once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "panicking is how a test fails")]

mod api;
mod builds;
mod dev;
mod harness;
mod reconcile;
mod recovery;
mod settings;
mod store;
mod watcher;
mod workers;
