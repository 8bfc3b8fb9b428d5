//! What the state-store decides with no I/O: which transactions go through, and what a watch is told of them.
//!
//! The store on Postgres and the simulation's model of it both run this. It may depend on `muster-api`,
//! `muster-filter` and `muster-telemetry`.

mod check;
pub mod errors;
mod logged;
mod plan;
pub mod valid;

pub use check::check_transactions;
pub use logged::LoggedTransaction;
pub use plan::{CheckedTransaction, HistoryRow, LogRow, Plan, StoredState, TransactionResult, plan};

/// Why effects are paused after `muster store restored`.
pub const OPERATOR_SAID_RESTORED: &str = "an operator ran `muster store restored`";
