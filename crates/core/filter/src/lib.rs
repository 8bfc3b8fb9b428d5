//! Choosing records and objects: the filter language of the API, and Kubernetes label selectors.
//!
//! It is pure, and may depend only on `muster-api`.

mod evaluate;
mod parse;
mod period;
mod selector;
mod token;

pub use evaluate::matches;
pub use parse::{FieldType, parse};
pub use period::period;
pub use selector::{Selector, is_label};

/// What is wrong with a filter, and where.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} (at character {column})")]
pub struct Error {
    problem: String,
    column: usize,
}

#[cfg(test)]
mod tests;
