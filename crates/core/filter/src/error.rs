//! The error for a filter that cannot be parsed.

/// What is wrong with a filter, and where.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} (at character {column})")]
pub struct Error {
    pub(crate) message: String,
    pub(crate) column: usize,
}
