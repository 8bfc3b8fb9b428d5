//! Reduces Kubernetes objects to observations. An observation holds the fields that rules need, and the history that
//! the object's latest version has lost, such as its first start.
//!
//! A *source* is one Kubernetes kind that Muster watches. Each source parses only the fields that it needs, so env
//! values and commands are never parsed or stored. [`SOURCES`] lists the sources, and says how to add one.
//!
//! This crate has no I/O. It may depend only on other core crates.

mod events;
mod fold;
mod keyed_hash;
mod nulls;
mod object;
mod selector;
mod skipped;
mod source;
mod source_info;
mod sources;
mod timetable;

pub use fold::{FoldContext, Folded, Unidentified, version_order};
pub use nulls::drop_nulls;
pub use skipped::Skipped;
pub use source::{Api, Narrowing};
pub use source_info::{Family, SourceInfo};
pub use sources::{SOURCES, find_source, owner_with_state, template_changes};
pub use timetable::Timetable;
