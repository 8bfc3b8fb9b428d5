//! One feed: resuming from its checkpoint, listing when it must, and confirming how far it has seen.
//!
//! The *checkpoint* is the resourceVersion from which the watch resumes. A *round* is one watch request.
//!
//! `reader` has the feed's state. `list` and `watch` are the two ways of reading, and `run` is the loop that chooses
//! between them. `custom` handles what is special about CRDs, and `events` and `event_limits` about Kubernetes Events.

mod custom;
mod event_limits;
mod events;
mod list;
mod reader;
mod run;
mod watch;

pub(crate) use reader::{Context, FeedReader};
