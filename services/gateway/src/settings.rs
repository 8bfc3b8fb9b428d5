//! The gateway's flags and variables.

use std::path::PathBuf;

use http::Uri;
use ipnet::IpNet;
use muster_auth::Auth;
use muster_connect::grpc::{parse_public_url, parse_url};
use muster_server::{AdminSettings, GrpcSettings};
use muster_text::parse_trace_url;

/// Settings of the gateway.
#[derive(clap::Args)]
#[group(skip)]
pub struct Settings {
    /// How visitors are authenticated. Give the other services the same
    #[arg(long, env = "MUSTER_AUTH", default_value = "kubernetes", ignore_case = true)]
    pub(crate) auth: Auth,
    /// Where people reach the gateway, such as https://muster.example
    #[arg(long, env = "MUSTER_PUBLIC_URL", value_parser = parse_public_url)]
    pub(crate) public_url: Option<String>,
    /// With no authentication: more host names that requests may have, comma-separated
    #[arg(long, env = "MUSTER_ALLOWED_HOSTS", value_delimiter = ',')]
    pub(crate) allowed_hosts: Vec<String>,
    /// The networks of the proxies whose X-Forwarded-For is believed, comma-separated, such as 10.0.0.0/8
    #[arg(long, env = "MUSTER_TRUSTED_PROXIES", value_delimiter = ',', value_parser = parse_network)]
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// A link to a trace, with {trace_id} where its ID goes
    #[arg(long, env = "MUSTER_TRACE_URL", value_parser = parse_trace_url)]
    pub(crate) trace_url: Option<String>,
    #[command(flatten)]
    pub(crate) services: ServiceSettings,
    #[command(flatten)]
    pub(crate) oidc: OidcSettings,
    #[command(flatten)]
    pub(crate) port: GrpcSettings<7480>,
    #[command(flatten)]
    pub(crate) admin: AdminSettings<7416>,
}

const LOCAL_BUILDS_URL: &str = "http://127.0.0.1:7402";

/// Where the domain services are.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct ServiceSettings {
    /// The worker-registry's URL, or none
    #[arg(long, env = "MUSTER_WORKERS_URL", default_value = "http://127.0.0.1:7401")]
    pub workers_url: ServiceUrl,
    /// The build-tracker's URL, or none
    #[arg(long, env = "MUSTER_BUILDS_URL", default_value = LOCAL_BUILDS_URL)]
    pub builds_url: ServiceUrl,
    /// The machine-health's URL, or none
    #[arg(long, env = "MUSTER_MACHINES_URL", default_value = "http://127.0.0.1:7403")]
    pub machines_url: ServiceUrl,
    /// The findings service's URL, or none [default: http://127.0.0.1:7404, or none if MUSTER_BUILDS_URL is given]
    #[arg(long, env = "MUSTER_FINDINGS_URL")]
    findings_url: Option<ServiceUrl>,
    /// The certificate authorities to trust for those services, in PEM [default: the system's]
    #[arg(long, env = "MUSTER_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// A file with the token of MUSTER_GATEWAY_ACCOUNT. It gives no right, and only vouches for a client's address
    #[arg(long, env = "MUSTER_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
}

impl ServiceSettings {
    /// The findings service is optional, so it is looked for on this machine only if the build-tracker is.
    pub fn findings_url(&self) -> ServiceUrl {
        let is_local = self.builds_url.0 == Some(http::Uri::from_static(LOCAL_BUILDS_URL));
        let local = ServiceUrl(is_local.then(|| http::Uri::from_static("http://127.0.0.1:7404")));
        self.findings_url.clone().unwrap_or(local)
    }
}

/// A service's URL. `None` if the install lacks the service.
#[derive(Clone)]
pub(crate) struct ServiceUrl(pub Option<Uri>);

impl std::str::FromStr for ServiceUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self((text.trim() != "none").then(|| parse_url(text)).transpose()?))
    }
}

/// Signing in by OpenID Connect.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct OidcSettings {
    /// The URL of an OpenID Connect issuer that the API server trusts [default: people paste a token]
    #[arg(long, env = "MUSTER_OIDC_ISSUER", requires = "oidc_client_id", requires = "public_url")]
    pub oidc_issuer: Option<String>,
    /// The client's ID there. The API server must accept it as an audience
    #[arg(long, env = "MUSTER_OIDC_CLIENT_ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,
    /// The client's secret, unless it is a public client
    #[arg(long, env = "MUSTER_OIDC_CLIENT_SECRET", hide_env_values = true)]
    pub oidc_client_secret: Option<String>,
    /// The scopes to ask for beside openid, comma-separated
    #[arg(long, env = "MUSTER_OIDC_SCOPES", value_delimiter = ',', default_value = "email,profile")]
    pub oidc_scopes: Vec<String>,
    /// The certificate authorities to trust for the issuer, in PEM [default: the system's]
    #[arg(long, env = "MUSTER_OIDC_CA")]
    pub oidc_ca: Option<PathBuf>,
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let address = || text.trim().parse::<std::net::IpAddr>().map(IpNet::from);
    text.trim().parse().or_else(|_| address()).map_err(|_| "expected an address, or a network such as 10.0.0.0/8")
}
