//! The lifecycle and the health of machines, as pure functions.
//!
//! Phase and health are separate: a RUNNING machine can be UNHEALTHY. A machine is a Node by itself, a *tracked*
//! Machine of OpenShift or Cluster API, or a *managed* machine that Muster runs on a BareMetalHost. A managed machine
//! holds its host by a *host lease*: the host's `consumerRef` names the machine. To *claim* a host is to write that
//! lease. To *wipe* a host is to remove its image.
//!
//! | question | file |
//! |---|---|
//! | What becomes of a Node that has no Machine? | `node` |
//! | What becomes of a tracked Machine? | `tracked`, then `tracked_deletion` |
//! | What becomes of a managed machine? | `managed`, then `release` |
//! | What forbids a wipe? Every path to a wipe asks this first. | `hold` |
//! | How healthy is a machine, and what should its owner do? | `health`, `advice` |
//! | Which policies apply, and with which timeouts? | `policy`, `thresholds` |
//! | Which Node is a machine's? | `node_link`, from the signs in `identity` and `provider_id` |
//! | Does a machine still have its host? | `host_link` |
//! | Is a host free, and does it keep failing? | `host` |
//! | What does a set report? | `set` |
//! | Which machines does a managed set create, delete or replace? | `scaling`, `remediation` |
//! | What does a call to the API change? | `edits` |
//! | Has a cluster finished its bootstrap? | `fleet`, `control_plane` |
//! | Which of OpenShift's two copies of an object counts? | `mirror` |
//!
//! The rules read `objects` and a `situation`, give a `reason`, and may ask for an `effect`.

pub(crate) mod advice;
pub(crate) mod control_plane;
pub(crate) mod edits;
pub(crate) mod effect;
pub(crate) mod fleet;
pub(crate) mod health;
pub(crate) mod hold;
pub(crate) mod host;
pub(crate) mod host_link;
pub(crate) mod identity;
mod leaving;
pub(crate) mod machine;
pub(crate) mod managed;
pub(crate) mod mirror;
pub(crate) mod node;
pub(crate) mod node_link;
pub(crate) mod objects;
pub(crate) mod policy;
pub(crate) mod provider_id;
pub(crate) mod reason;
mod release;
pub(crate) mod remediation;
pub(crate) mod scaling;
pub(crate) mod set;
pub(crate) mod situation;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod thresholds;
pub(crate) mod tracked;
mod tracked_deletion;
