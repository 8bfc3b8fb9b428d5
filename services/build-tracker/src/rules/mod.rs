//! The life of a build, as pure functions. Start with `tracked`.
//!
//! A Job's conditions decide its build's phase and times. The Job's *verdict* is its Complete or Failed condition.
//! Its pods supply the *details*, such as the cause of a failure, and may be seen before or after the verdict.
//!
//! | file | rule |
//! |---|---|
//! | `tracked`, `job_ending` | How a Job or a plain pod becomes a build, and when the build ends |
//! | `run`, `steps` | The same for the run of a pipeline engine, and which step failed it |
//! | `runner` | How the pod of a CI runner ends |
//! | `series` | What repeated builds share |
//! | `progress`, `obstacle`, `stuck`, `queue` | What an open build is doing, and what keeps it waiting |
//! | `attempts`, `nodes` | What a build keeps about each of its pods, and about their Nodes |
//! | `details` | How long an ended build waits for its pods' last states and Events |
//! | `deciding_attempt`, `failure`, `engine_words` | Which pod failed a build, and why |
//! | `evidence` | What became of each attempt, in words |
//! | `inferred` | How a Job ended that went while Muster was blind |
//! | `image` | Which image a successful build made |
//! | `definition` | When a definition gets a new build, or reuses an old one |
//! | `managed`, `hold` | When Muster creates, releases and removes the Job of a definition's build |
//! | `retry` | Whether and when an ended build runs again |
//! | `copying`, `copy` | How a tracked Job or run is copied exactly once, and what the copy is |
//! | `requests` | What a caller's request does to a definition or a build |
//! | `schedule` | Whether a CronJob keeps its times |
//!
//! `observations`, `status` and `effect` hold the types that the rules take and return.

mod attempts;
pub(crate) mod copy;
pub(crate) mod copying;
pub(crate) mod deciding_attempt;
pub(crate) mod definition;
pub(crate) mod details;
pub(crate) mod effect;
mod engine_words;
pub(crate) mod evidence;
mod failure;
mod hold;
mod image;
pub(crate) mod inferred;
mod job_ending;
pub(crate) mod managed;
pub(crate) mod nodes;
pub(crate) mod observations;
mod obstacle;
mod progress;
pub(crate) mod queue;
pub(crate) mod requests;
pub(crate) mod retry;
pub(crate) mod run;
mod runner;
pub(crate) mod schedule;
mod series;
mod status;
pub(crate) mod steps;
mod stuck;
#[cfg(test)]
mod tests;
pub(crate) mod tracked;
pub(crate) mod unseen_pods;
