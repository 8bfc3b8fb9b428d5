//! What must hold for any input that Muster parses itself.
//!
//! Each file in [`areas`] has the properties of one kind of input, and good samples of it. Two things feed it: a seeded
//! test, which damages the samples and runs with all other tests, and a libFuzzer target, which the script `run` starts.
//!
//! It may depend on any other crate, and nothing depends on it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "panicking is how a property fails")]

mod area;
pub mod areas;
mod growth;
mod secret;

pub use area::Area;
