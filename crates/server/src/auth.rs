//! Who may call a service.

/// How callers are authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Auth {
    /// By their Kubernetes token (not available in this version)
    Kubernetes,
    /// Not at all: anyone who can reach the port may call
    None,
}

/// The choice of [`Auth`].
#[derive(Clone, Debug, clap::Args)]
pub struct AuthSettings {
    /// How callers are authenticated
    #[arg(long, env = "MUSTER_AUTH", default_value = "kubernetes", ignore_case = true)]
    pub auth: Auth,
}
