//! Why things fail in Kubernetes, read the same way by every service.
//!
//! [`pod`] and [`events`] say *what happened*, as a reason and a sentence. The table [`CAUSES`] then says whose fault
//! that is, whether a retry could help, and what to do.
//!
//! It may depend on `muster-api`, `muster-model` and `muster-text`.

mod departure;
pub mod events;
pub mod pod;
mod reason;
mod scheduling;
mod table;

pub use departure::{Departure, NODE_EVENTS_NAMESPACE};
pub use reason::KubeReason;
pub use scheduling::{blames_claim, is_outage_taint};
pub use table::{CAUSES, CauseRule, Symptoms};
