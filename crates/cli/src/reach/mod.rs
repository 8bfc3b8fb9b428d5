//! Finding a Muster: at given addresses, in a running `muster dev`, or in the cluster of the kubeconfig.

pub mod dev;
mod installed;
mod token;

use std::{path::PathBuf, time::Duration};

use anyhow::{anyhow, bail};
use http::Uri;
use kube::Config;
use muster_connect::{grpc::parse_url, kubernetes::kubeconfig};
use muster_model::kinds::ApiService;
use muster_text::{parse_account, parse_cluster, parse_namespace, quote};
use tonic::transport::Endpoint;

use crate::terminal::{Tone, remark};
pub use installed::Installed;
pub(crate) use installed::Tunnel;

/// The flag that gives a service's URL.
pub(crate) fn url_flag(service: ApiService) -> &'static str {
    ["--store", "--workers-url", "--builds-url", "--machines-url", "--findings-url"][service as usize]
}

/// Makes a connection notice within 15 s that the other end has gone.
pub(crate) fn with_keep_alive(endpoint: Endpoint) -> Endpoint {
    endpoint.http2_keep_alive_interval(Duration::from_secs(5)).keep_alive_timeout(Duration::from_secs(10))
}

/// Which Muster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Which Muster")]
pub struct Target {
    /// The kubeconfig context [default: a running `muster dev`, or else the current one]
    #[arg(long, env = "MUSTER_CONTEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub context: Option<String>,
    /// The kubeconfig file [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The namespace that Muster is installed in. Its pods are shown your token [default: muster]
    #[arg(long, env = "MUSTER_INSTALL_NAMESPACE", value_parser = parse_namespace)]
    pub install_namespace: Option<String>,
    /// Call as this service account, as NAMESPACE/NAME, with a short-lived token that only Muster accepts
    #[arg(long, env = "MUSTER_ACCOUNT", value_parser = parse_account, conflicts_with = "token_file")]
    pub account: Option<(String, String)>,
    /// A file with the token to show, instead of the kubeconfig's
    #[arg(long, env = "MUSTER_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// The name of a cluster in Muster's database [default: its own; for `store` at a URL, default]
    #[arg(long, env = "MUSTER_CLUSTER", value_parser = parse_cluster)]
    pub cluster: Option<String>,
    /// Use the default ports on this machine, as Docker Compose publishes them
    #[arg(long)]
    pub local: bool,
    /// The build-tracker's URL. With any URL, Muster is not looked for in a cluster
    #[arg(long, env = "MUSTER_BUILDS_URL", value_parser = parse_url)]
    pub builds_url: Option<Uri>,
    /// The worker-registry's URL
    #[arg(long, env = "MUSTER_WORKERS_URL", value_parser = parse_url)]
    pub workers_url: Option<Uri>,
    /// The machine-health's URL
    #[arg(long, env = "MUSTER_MACHINES_URL", value_parser = parse_url)]
    pub machines_url: Option<Uri>,
    /// The findings service's URL
    #[arg(long, env = "MUSTER_FINDINGS_URL", value_parser = parse_url)]
    pub findings_url: Option<Uri>,
    /// The authorities that may have signed the certificates at those URLs, in PEM [default: the system's]
    #[arg(long, env = "MUSTER_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
}

/// How to get to the services.
pub enum Route {
    /// At URLs, in the order of [`ApiService`].
    Direct(Box<[Option<Uri>; 5]>),
    /// Through the API server.
    Installed(Box<Installed>),
}

/// A Muster that was found.
pub struct Found {
    /// How to get there.
    pub route: Route,
    /// Which it is, for people.
    pub place: String,
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
}

impl Target {
    /// Picks the Muster. It sends no request.
    pub async fn find(&self) -> anyhow::Result<Found> {
        let direct = |urls, place: &str, namespace: &str| Found {
            route: Route::Direct(Box::new(urls)),
            place: place.to_owned(),
            namespace: namespace.to_owned(),
        };
        let names_cluster = self.context.is_some() || self.kubeconfig.is_some() || self.install_namespace.is_some();
        let mut urls = [
            None,
            self.workers_url.clone(),
            self.builds_url.clone(),
            self.machines_url.clone(),
            self.findings_url.clone(),
        ];
        for (url, port) in urls.iter_mut().zip(7400..).filter(|_| self.local) {
            url.get_or_insert(format!("http://127.0.0.1:{port}").parse()?);
        }
        if self.has_address() {
            if names_cluster || self.account.is_some() {
                bail!(
                    "both an address (--local, MUSTER_BUILDS_URL or the like) and a cluster (--context, --kubeconfig, \
                     --install-namespace or --account) are given; leave one out"
                );
            }
            return Ok(direct(urls, if self.local { "this machine" } else { "the given URLs" }, "default"));
        }

        let (sandboxes, loaded) = (dev::running(), self.load().await);
        if let Ok((config, _)) = &loaded
            && let Some(sandbox) = sandboxes.iter().find(|sandbox| config.cluster_url == *sandbox.api_server)
            && self.install_namespace.is_none()
        {
            return Ok(direct(sandbox.urls(), "muster dev", &config.default_namespace));
        }
        let is_chosen = names_cluster || kubeconfig::is_named_by_variable();
        let (config, place) = match (&sandboxes[..], loaded) {
            (_, loaded) if is_chosen => loaded?,
            ([], Ok(loaded)) => loaded,
            ([], Err(problem)) => {
                Config::incluster().map(|config| (config, "this cluster".to_owned())).map_err(|_| {
                    anyhow!(
                        "no Muster was found: `muster dev` is not running, and {problem}; start it, or set KUBECONFIG"
                    )
                })?
            }
            ([sandbox], loaded) => {
                if let Ok((_, passed_over)) = loaded {
                    remark(Tone::Faint, &format!("Using `muster dev`, not {passed_over}. --context picks a cluster."));
                }
                return Ok(direct(sandbox.urls(), "muster dev", "default"));
            }
            (several, _) => {
                let flags: Vec<_> = several.iter().map(|sandbox| sandbox.flag.as_str()).collect();
                bail!("`muster dev` is running {} times; pick one with {}", several.len(), flags.join(" or "));
            }
        };
        let namespace = config.default_namespace.clone();
        Ok(Found { route: Route::Installed(Box::new(Installed::new(config, self)?)), place, namespace })
    }

    /// The URL of the context's API server.
    pub async fn api_server(&self) -> anyhow::Result<String> {
        Ok(self.load().await?.0.cluster_url.to_string())
    }

    pub(crate) async fn load(&self) -> anyhow::Result<(Config, String)> {
        let (config, context) = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        Ok((config, format!("the context {}", quote(&context))))
    }

    /// Whether Muster is given by its address.
    pub(crate) fn has_address(&self) -> bool {
        self.local
            || [&self.workers_url, &self.builds_url, &self.machines_url, &self.findings_url]
                .iter()
                .any(|url| url.is_some())
    }
}
