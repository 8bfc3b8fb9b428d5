//! Reduces Kubernetes objects to observations, folding in what the latest state would lose.
//!
//! Each kind reads only the fields that rules need, so env values and the like are never parsed, let alone stored.
//! To add a kind, give it a state message, a file in `kinds/` and a line in [`KINDS`].
//!
//! It is pure, and may depend on `muster-api`, `muster-filter` and `muster-model`.

mod fold;
mod kinds;
mod nulls;
mod object;
mod selector;

pub use fold::{Api, Folded, Narrowing, Sighting, Unidentified, WatchedKind};
pub use kinds::KINDS;
pub use nulls::drop_nulls;
