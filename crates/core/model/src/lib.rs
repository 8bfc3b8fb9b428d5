//! The vocabulary that rules are written in: what was seen, what a record is, and what deciding returns.
//!
//! Everything here is synchronous and has no I/O and no clock. It may depend on `muster-api` and `muster-filter`.

mod cache;
mod domain;
pub mod feed;
pub mod history;
pub mod host;
pub mod marks;
mod observed;
pub mod pod;
mod record;
mod target;
mod track;
mod view;
pub mod workload;

pub use cache::{Cache, Topic};
pub use domain::{Decision, Domain, EffectError, Follow, Role, Route, Uid, note};
pub use observed::{CLUSTER_API, Loss, OPENSHIFT, ObjectState, Observed, Seen};
pub use record::{Field, Header, HeaderMut, Kind, Update, fields_of, set_condition, to_write};
pub use target::Target;
pub use track::{Scope, derived_uid, track, tracked_uid};
pub use view::{Failure, Reads, View};
