//! A rule's access to records and observations. [`View`] notes what the rule reads, so no rule declares dependencies.
//!
//! | reads | a later change runs the rule again | a change before the commit refuses the commit |
//! |---|---|---|
//! | `guarded_…` | yes | yes |
//! | `linked_…`, `count_…`, `unguarded_…`, `queued_…` | yes | no |
//! | `…_summary`, `…_summaries` | only if the [summary](crate::Route::summarized_by) changed | no |
//! | `peek_…`, `status` | no | no |
//! | `proof…` | when the proof reaches the rule's deadline | no |
//!
//! A record that the rule writes is always guarded.

mod memos;
mod read;
mod write;

pub use read::{LoopStatus, Reads, View};
