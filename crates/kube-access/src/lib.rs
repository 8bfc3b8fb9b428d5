//! Reaching a Kubernetes cluster, and telling which one it is.
//!
//! It may depend on `muster-api`.

use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use muster_api::text::{describe, is_dns_name, quote};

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
    /// The client. It never retries by itself.
    pub client: Client,
    given_identity: Option<String>,
    identity_namespace: String,
}

impl Cluster {
    /// Reads the kubeconfig, or else the pod's service account. It sends no request.
    pub async fn connect(settings: &Settings) -> anyhow::Result<Self> {
        let context = settings.context.clone().filter(|context| !context.is_empty());
        let mut config = match load(context.clone()).await {
            Ok(config) => config,
            Err(problem)
                if context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty()) =>
            {
                return Err(anyhow!("{problem}"));
            }
            Err(problem) => {
                Config::incluster().map_err(|_| anyhow!("{problem}, and this is not a pod; set KUBECONFIG"))?
            }
        };
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        let client =
            Client::try_from(config).map_err(|error| anyhow!("cannot use the kubeconfig: {}", explain(&error)))?;
        Ok(Self::over(client, settings))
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

async fn load(context: Option<String>) -> Result<Config, String> {
    // The parser's own message quotes the file, and with it perhaps a token.
    let kubeconfig = Kubeconfig::read().map_err(|error| match error {
        KubeconfigError::Parse(_) => "the kubeconfig cannot be parsed; `kubectl config view` says where".to_owned(),
        other => format!("cannot read the kubeconfig: {other}"),
    })?;
    if let Some(wanted) = &context
        && !kubeconfig.contexts.iter().any(|context| context.name == *wanted)
    {
        let names: Vec<_> = kubeconfig.contexts.iter().map(|context| quote(&context.name)).collect();
        return Err(format!("the kubeconfig has no context {}; it has [{}]", quote(wanted), names.join(", ")));
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| format!("cannot use the kubeconfig: {error}"))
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
        match names.iter().find(|name| !is_dns_name(name, 63) || name.contains('.')) {
            Some(name) => Err(format!("{} is not the name of a namespace; separate names with commas", quote(name))),
            None if names.len() > MOST => Err(format!("at most {MOST} namespaces can be named")),
            None => Ok(Self(names)),
        }
    }
}
