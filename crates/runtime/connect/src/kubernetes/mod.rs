//! Reaching a Kubernetes cluster, and telling which one it is.

pub mod kubeconfig;
pub mod retry_after;

use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};
use muster_text::{describe, parse_namespace, quote};

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The kubeconfig context [default: the current one, or the pod's service account]
    #[arg(long, env = "MUSTER_CONTEXT")]
    pub context: Option<String>,
    /// What tells this cluster from all others [default: the UID of a namespace]
    #[arg(long, env = "MUSTER_CLUSTER_IDENTITY")]
    pub cluster_identity: Option<String>,
    /// That namespace [default: kube-system]
    #[arg(long, env = "MUSTER_IDENTITY_NAMESPACE")]
    pub identity_namespace: Option<String>,
}

/// Where Muster may write.
#[derive(Clone, Debug, clap::Args)]
pub struct ManageSettings {
    /// Namespaces in which Muster may write, comma-separated [default: none]
    #[arg(long, env = "MUSTER_MANAGE_NAMESPACES", default_value = "", hide_default_value = true)]
    pub manage_namespaces: Namespaces,
}

/// A connection to a cluster.
#[derive(Clone)]
pub struct Cluster {
    /// The client. It never retries by itself, and it honours `Retry-After`.
    pub client: Client,
    given_identity: Option<String>,
    identity_namespace: String,
}

impl Cluster {
    /// Reads the kubeconfig, or else the pod's service account. It sends no request.
    pub async fn connect(settings: &Settings) -> anyhow::Result<Self> {
        let context = settings.context.clone().filter(|context| !context.is_empty());
        let is_chosen = context.is_some() || kubeconfig::is_named_by_variable();
        let config = match kubeconfig::load(None, context.as_deref()).await {
            Ok((config, _)) => config,
            Err(problem) if is_chosen => return Err(problem),
            Err(problem) => {
                Config::incluster().map_err(|_| anyhow!("{problem}, and this is not a pod; set KUBECONFIG"))?
            }
        };
        Ok(Self::over(kubeconfig::client(config)?, settings))
    }

    /// The cluster that a client reaches.
    pub fn over(client: Client, settings: &Settings) -> Self {
        let [given_identity, namespace] = [&settings.cluster_identity, &settings.identity_namespace]
            .map(|text| text.clone().filter(|text| !text.is_empty()));
        Self { client, given_identity, identity_namespace: namespace.unwrap_or_else(|| "kube-system".to_owned()) }
    }

    /// What tells this cluster from all others, and from itself after it is rebuilt.
    pub async fn identity(&self) -> Result<String, String> {
        if let Some(identity) = &self.given_identity {
            return Ok(identity.clone());
        }
        let namespaces = Api::<Namespace>::all(self.client.clone());
        match tokio::time::timeout(Duration::from_secs(10), namespaces.get(&self.identity_namespace)).await {
            Ok(Ok(namespace)) => {
                namespace.metadata.uid.ok_or_else(|| format!("the namespace {} has no UID", self.identity_namespace))
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                Err(format!("{}; allow that, or set MUSTER_CLUSTER_IDENTITY", status.message))
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => {
                Err(format!("{}; see MUSTER_IDENTITY_NAMESPACE", status.message))
            }
            Ok(Err(error)) => Err(format!("cannot reach the API server: {}", explain(&error))),
            Err(_) => Err("the API server does not answer".to_owned()),
        }
    }
}

/// An error of kube in words that are safe to log and store.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        // These can carry the environment and output of a credential plugin.
        kube::Error::Auth(_) => {
            "the credentials in the kubeconfig could not be obtained; try them with kubectl".to_owned()
        }
        kube::Error::Service(inner) if inner.is::<kube::client::AuthError>() => {
            "the credentials in the kubeconfig could not be renewed; try them with kubectl".to_owned()
        }
        other => describe(other),
    }
}

/// A list of namespaces.
#[derive(Clone, Debug, Default)]
pub struct Namespaces(pub Vec<String>);

impl std::str::FromStr for Namespaces {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MOST: usize = 200;
        let mut names: Vec<_> =
            text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        match names.iter().find(|name| parse_namespace(name).is_err()) {
            Some(name) => Err(format!("{} is not the name of a namespace; separate names with commas", quote(name))),
            None if names.len() > MOST => Err(format!("at most {MOST} namespaces can be named")),
            None => Ok(Self(names)),
        }
    }
}
