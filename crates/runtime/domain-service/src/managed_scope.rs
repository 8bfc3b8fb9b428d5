//! Where a domain service may write to Kubernetes.

use std::{sync::Arc, time::Duration};

use muster_api::error::Fault;
use muster_connect::kubernetes::{Cluster, explain};
use muster_model::EffectError;
use muster_store_client::Store;
use muster_text::quote;
use tonic::Status;

use crate::settings::Settings;

/// What it means for an effect that Kubernetes refused its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectFailure {
    /// The effect is already done, or its object has changed or gone. The feed will show which.
    Obsolete,
    /// The request may work later.
    Transient,
    /// The request will never work.
    Permanent,
}

impl EffectFailure {
    /// What an error means for a write to an object that was seen.
    pub fn of(error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Obsolete,
            _ => Self::Transient,
        }
    }
}

/// The namespaces that Muster manages, and a client for their cluster.
#[derive(Clone)]
pub struct ManagedScope {
    namespaces: Arc<[String]>,
    /// `None` if there are no namespaces, so that a service that only tracks needs no credentials.
    cluster: Option<Cluster>,
    pub(crate) store: Store,
}

impl ManagedScope {
    /// Reads the kubeconfig, if any namespace is managed.
    pub async fn new<const PORT: u16, const ADMIN_PORT: u16>(
        settings: &Settings<PORT, ADMIN_PORT>,
    ) -> anyhow::Result<Self> {
        Self::writing_elsewhere_too(settings, false).await
    }

    /// The same, but it also reads the kubeconfig if the service `writes_elsewhere`, outside the managed namespaces.
    pub async fn writing_elsewhere_too<const PORT: u16, const ADMIN_PORT: u16>(
        settings: &Settings<PORT, ADMIN_PORT>,
        writes_elsewhere: bool,
    ) -> anyhow::Result<Self> {
        let namespaces: Arc<[String]> = settings.manage.manage_namespaces.0.clone().into();
        let writes = writes_elsewhere || !namespaces.is_empty();
        let cluster = if writes { Some(Cluster::connect(&settings.kubernetes).await?) } else { None };
        Ok(Self::over(namespaces, cluster, Store::new(&settings.store)?))
    }

    /// The scope of a service that never writes to Kubernetes.
    pub fn none<const PORT: u16, const ADMIN_PORT: u16>(settings: &Settings<PORT, ADMIN_PORT>) -> anyhow::Result<Self> {
        Ok(Self::over(Arc::default(), None, Store::new(&settings.store)?))
    }

    /// Manages these namespaces of a cluster, whose records are in `store`.
    pub fn over(namespaces: Arc<[String]>, cluster: Option<Cluster>, store: Store) -> Self {
        Self { namespaces, cluster, store }
    }

    /// The managed namespaces.
    pub fn namespaces(&self) -> &[String] {
        &self.namespaces
    }

    /// Refuses a write to another cluster.
    pub fn check_cluster(&self, cluster: &str) -> Result<(), Status> {
        if !cluster.is_empty() && cluster != self.store.cluster() {
            let problem =
                format!("this Muster writes only to {:?}; call the one in {}", self.store.cluster(), quote(cluster));
            return Err(Fault::NotManaged.in_field("cluster", problem));
        }
        Ok(())
    }

    /// Refuses a write to a namespace that is not managed. An empty name is let through.
    pub fn check_namespace(&self, namespace: &str) -> Result<(), Status> {
        if namespace.is_empty() || self.namespaces.iter().any(|managed| managed == namespace) {
            return Ok(());
        }
        let fix = "add it to the chart's manage.namespaces (manage.machineNamespaces for hosts), or without the chart \
                   to MUSTER_MANAGE_NAMESPACES";
        let problem = format!("Muster may not write in {}; {fix}", quote(namespace));
        Err(Fault::NotManaged.in_field("namespace", problem))
    }

    /// Performs one request to Kubernetes as an effect. `classify` says what an error means.
    pub async fn perform<F>(
        &self,
        send: impl FnOnce(kube::Client) -> F,
        classify: impl FnOnce(&kube::Error) -> EffectFailure,
    ) -> Result<(), EffectError>
    where
        F: Future<Output = kube::Result<()>>,
    {
        let transient = |message: &str| EffectError { message: message.to_owned(), permanent: false };
        let client = self.client().await.map_err(|status| transient(status.message()))?;
        let answer = tokio::time::timeout(Duration::from_secs(20), send(client)).await;
        let Err(error) = answer.map_err(|_| transient("the API server does not answer"))? else { return Ok(()) };
        match classify(&error) {
            EffectFailure::Obsolete => Ok(()),
            failure => Err(EffectError { message: explain(&error), permanent: failure == EffectFailure::Permanent }),
        }
    }

    /// The client, with no check of which cluster it reaches. `None` if nothing is managed.
    pub(crate) fn unchecked_client(&self) -> Option<kube::Client> {
        self.cluster.as_ref().map(|cluster| cluster.client.clone())
    }

    /// A client, after checking that it reaches the cluster that the records are about.
    pub async fn client(&self) -> Result<kube::Client, Status> {
        let cluster =
            self.cluster.as_ref().ok_or_else(|| Fault::NotManaged.status("MUSTER_MANAGE_NAMESPACES is empty"))?;
        let identity = cluster.identity().await.map_err(|problem| Fault::KubernetesUnavailable.status(problem))?;
        self.store.bind(identity).await?;
        Ok(cluster.client.clone())
    }
}
