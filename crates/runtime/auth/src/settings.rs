//! The flags and variables for authentication and rate limits.

use std::time::Duration;

use muster_text::{parse_account, parse_duration_between};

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
    /// How long Kubernetes' answer about a token or a right is cached, and so how soon a revocation takes effect
    #[arg(long, env = "MUSTER_AUTH_CACHE", default_value = "30s")]
    #[arg(value_parser = |text: &str| parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(600)))]
    pub auth_cache: Duration,
    /// How many calls one caller may make in a second, or 0 for any number [default: 500, or 0 with no authentication]
    #[arg(long, env = "MUSTER_RATE_LIMIT")]
    pub rate_limit: Option<u32>,
    /// The gateway's service account, as NAMESPACE/NAME. Limits by address then apply to each of the gateway's clients
    #[arg(long, env = "MUSTER_GATEWAY_ACCOUNT", value_parser = parse_account)]
    pub gateway_account: Option<(String, String)>,
}
