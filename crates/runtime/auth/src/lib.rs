//! Authentication, authorization and per-caller limits. Kubernetes says who a caller is and what the caller may do.
//!
//! The [`Gate`] runs before every handler. It derives the right that a method needs from the method's name, so a new
//! method is protected by default. A handler that needs further rights checks them with [`Caller::require`].
//!
//! This crate may depend on the core crates and on `muster-connect`.

mod caller;
mod gate;
mod identity;
mod limits;
mod methods;
mod request;
mod review;
mod right;
mod settings;

pub use caller::Caller;
pub use gate::{Admission, AllowedCallers, FindNamespace, Gate};
pub use identity::Pod;
pub use limits::{Permit, Quota};
pub use methods::RecordAddress;
pub use request::take_token;
pub use review::is_for_muster;
pub use right::Right;
pub use settings::{Auth, Settings};
