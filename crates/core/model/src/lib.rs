//! The vocabulary that rules are written in: what was seen, what a record is, and what deciding returns.
//!
//! Everything here is synchronous and has no I/O and no clock. It may depend on `muster-api`, `muster-filter` and `muster-text`.

mod cache;
pub mod column;
mod decision;
mod domain;
mod effect;
pub mod events;
pub mod feed;
pub mod history;
pub mod host;
pub mod kinds;
pub mod marks;
mod memo;
mod observed;
mod proof;
mod reason;
mod record;
pub mod signal;
pub mod span;
pub mod steps;
mod target;
mod track;
mod trailer;
mod uid;
mod view;
pub mod workload;

pub use cache::{Cache, Topic};
pub use decision::{Decision, note};
pub use domain::{Domain, Follow, Role, Route};
pub use effect::{EffectError, Failure};
pub use memo::{Memo, memo_id};
pub use observed::{BUILT_IN, CLUSTER_API, KARPENTER, Loss, OPENSHIFT, ObjectState, Observed, Seen};
pub use proof::Proof;
pub use reason::TrackingReason;
pub use record::{
    Field, Header, HeaderMut, Judged, Kind, PROBLEM_FIELD, Settable, UNNAMED, Update, fields_of, set_condition,
    signal_between, to_write,
};
pub use target::Target;
pub use track::{Scope, derived_uid, track, tracked_uid};
pub use trailer::kept_events;
pub use uid::{HasObjectUid, ObjectUid, RecordUid};
pub use view::{LoopStatus, Reads, View};
