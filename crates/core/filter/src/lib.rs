//! Choosing records and objects: the filter language of the API, and Kubernetes label selectors.
//!
//! This crate has no I/O. It may depend on `muster-api` and `muster-text`.

mod error;
mod evaluate;
mod parse;
mod period;
mod selector;
mod token;

pub use error::Error;
pub use evaluate::{holds, matches};
pub use parse::{FieldType, parse};
pub use period::period;
pub use selector::{Selector, Selectors, is_label};

#[cfg(test)]
mod tests;
