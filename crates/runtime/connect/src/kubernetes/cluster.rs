//! The client for a cluster, and the cluster's identity.

use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};

use crate::kubernetes::{error::explain, kubeconfig};

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The kubeconfig context [default: the current one, or the pod's service account]
    #[arg(long, env = "MUSTER_CONTEXT")]
    pub context: Option<String>,
    /// A text that identifies this cluster [default: the UID of a namespace]
    #[arg(long, env = "MUSTER_CLUSTER_IDENTITY")]
    pub cluster_identity: Option<String>,
    /// The namespace whose UID identifies this cluster [default: kube-system]
    #[arg(long, env = "MUSTER_IDENTITY_NAMESPACE")]
    pub identity_namespace: Option<String>,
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
    /// Creates a client from the kubeconfig, or else from the pod's service account. No request is sent.
    pub async fn connect(settings: &Settings) -> anyhow::Result<Self> {
        let context = settings.context.clone().filter(|context| !context.is_empty());
        let is_chosen = context.is_some() || kubeconfig::is_named_by_variable();
        let config = match kubeconfig::load(None, context.as_deref()).await {
            Ok((config, _)) => config,
            Err(error) if is_chosen => return Err(error),
            Err(error) => Config::incluster().map_err(|_| anyhow!("{error}, and this is not a pod; set KUBECONFIG"))?,
        };
        Ok(Self::over(kubeconfig::client(config)?, settings))
    }

    /// Wraps an existing client.
    pub fn over(client: Client, settings: &Settings) -> Self {
        let non_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let identity_namespace = non_empty(&settings.identity_namespace).unwrap_or_else(|| "kube-system".to_owned());
        Self { client, given_identity: non_empty(&settings.cluster_identity), identity_namespace }
    }

    /// A text that differs between clusters, and that changes when a cluster is rebuilt.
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
