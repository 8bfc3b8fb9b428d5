//! The state-store's logic that needs no I/O: which transactions are applied, and what each watch is told about them.
//!
//! The real store and the simulation's in-memory store both run this code. This crate may depend only on other core
//! crates.

mod change_log;
mod check;
pub mod errors;
mod plan;
mod timeline_position;
pub mod valid;

pub use change_log::LoggedTransaction;
pub use check::check_transactions;
pub use plan::{CheckedTransaction, HistoryRow, LogRow, Plan, Spans, StoredState, TransactionResult, plan};
pub use timeline_position::TimelinePosition;

/// Why effects are paused after `muster store restored`.
pub const OPERATOR_SAID_RESTORED: &str = "an operator ran `muster store restored`";
