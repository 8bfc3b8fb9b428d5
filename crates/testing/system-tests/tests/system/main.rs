//! Muster as real processes, against real Postgres and a real API server. One binary, so that it links once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "panicking is how a test fails")]

mod api;
mod audit;
mod builds;
mod chaos;
mod cli;
mod compatibility;
mod crowds;
mod dev;
mod events;
mod findings;
mod gateway;
mod harness;
mod kubectl_habits;
mod logs;
mod machines;
mod reconcile;
mod recovery;
mod security;
mod settings;
mod silence;
mod sources;
mod store;
mod watcher;
mod workers;
