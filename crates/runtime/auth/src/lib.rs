//! Who is calling, whether they may, and how much they may ask. Kubernetes decides the first two.
//!
//! The [`Gate`] stands before every handler, and takes the right that a method needs from its name. So a new method
//! is guarded without anyone having to remember it. Handlers ask the [`Caller`] only for further rights.
//!
//! It may depend on `muster-api` and `muster-kube-access`.

mod caller;
mod gate;
mod limits;
mod methods;
mod review;

use std::time::Duration;

use muster_text::parse_duration_between;

pub use caller::{Caller, Pod, Right};
pub use gate::{Admission, AllowedCallers, Gate};

/// How callers are authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Auth {
    /// By their Kubernetes token
    Kubernetes,
    /// Not at all: anyone who can reach the port may call
    None,
}

/// Who may call a service, and how often.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// How callers are authenticated
    #[arg(long, env = "MUSTER_AUTH", default_value = "kubernetes", ignore_case = true)]
    pub auth: Auth,
    /// How long Kubernetes' word on a token or a right is relied on, and so how soon a withdrawal takes effect
    #[arg(long, env = "MUSTER_AUTH_CACHE", default_value = "30s")]
    #[arg(value_parser = |text: &str| parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(600)))]
    pub auth_cache: Duration,
    /// How many calls one caller may make in a second, or 0 for any number [default: 500, or 0 with no authentication]
    #[arg(long, env = "MUSTER_RATE_LIMIT")]
    pub rate_limit: Option<u32>,
}
