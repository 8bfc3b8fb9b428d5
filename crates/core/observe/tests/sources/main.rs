//! Tests of the table of sources.

#![allow(clippy::unwrap_used, clippy::panic, reason = "panicking is how a test fails")]

mod chart;
mod fixtures;
mod fold;
