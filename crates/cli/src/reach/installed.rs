//! A Muster that the chart installed, reached through the API server.

use std::{collections::BTreeSet, io, sync::Arc};

use anyhow::{Context, anyhow, bail};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{AttachParams, ListParams, Portforwarder},
    client::{ConfigExt, UpgradeConnectionError},
};
use muster_connect::kubernetes::{explain, kubeconfig};
use muster_model::kinds::ApiService;
use muster_text::describe;
use tokio::io::{AsyncRead, AsyncReadExt, DuplexStream};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic::{
    Status,
    metadata::AsciiMetadataValue,
    transport::{Channel, Endpoint},
};

use super::{Target, token::Tokens, url_flag, with_keep_alive};

/// The pods of an installed Muster.
pub struct Installed {
    pods: Api<Pod>,
    namespace: String,
    tokens: Tokens,
}

/// A connection to one pod. It is not made again; the next one may have to go to another pod.
#[derive(Clone)]
pub(crate) struct Tunnel {
    pub channel: Channel,
    /// The install's viewer account, unless the pod asks for no token.
    viewer: Option<String>,
    _forwarder: Arc<Portforwarder>,
}

impl Installed {
    pub(super) fn new(config: Config, target: &Target) -> anyhow::Result<Self> {
        let client = kubeconfig::client(config.clone())?;
        // Never searched for: whoever can make a pod elsewhere could label it as Muster's, and be sent the token.
        let namespace = target.install_namespace.clone().unwrap_or_else(|| "muster".to_owned());
        Ok(Self {
            pods: Api::namespaced(client.clone(), &namespace),
            namespace,
            tokens: Tokens::new(client, config, target),
        })
    }

    pub(crate) fn client(&self) -> Client {
        self.pods.clone().into_client()
    }

    /// The best pod of a service: a ready one, or else one that runs and can say why it is not ready.
    async fn pod(&self, service: ApiService) -> Result<Pod, Status> {
        let (name, namespace) = (service.name(), &self.namespace);
        let selector = format!("app.kubernetes.io/name=muster,app.kubernetes.io/component={name}");
        let listed = self.pods.list(&ListParams::default().labels(&selector)).await;
        let pods = listed.map_err(|error| self.refusal("list the pods", &error))?.items;
        let releases: BTreeSet<_> = pods.iter().map(|pod| pod.labels().get("app.kubernetes.io/instance")).collect();
        if releases.len() > 1 {
            return Err(Status::failed_precondition(format!(
                "the namespace {namespace} has several Musters; install each in its own, or give {}",
                url_flag(service)
            )));
        }
        let problem = if pods.is_empty() {
            format!(
                "there is no {name} in the namespace {namespace}; if Muster is in another, give --install-namespace"
            )
        } else {
            format!("no pod of the {name} is running; see `kubectl -n {namespace} get pods`")
        };
        let is_running = |pod: &Pod| pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running");
        let rank = |pod: &Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
            (pod.metadata.deletion_timestamp.is_none(), is_ready)
        };
        pods.into_iter().filter(is_running).max_by_key(rank).ok_or_else(|| Status::unavailable(problem))
    }

    fn refusal(&self, action: &str, error: &kube::Error) -> Status {
        let code = match error {
            kube::Error::Api(status) => status.code,
            kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) => code.as_u16(),
            kube::Error::Auth(_) => 401,
            _ => 0,
        };
        let failed = format!("cannot {action} in the namespace {}", self.namespace);
        match code {
            401 => Status::unauthenticated(format!("{failed}: the kubeconfig's credentials are refused; log in again")),
            403 => Status::permission_denied(format!(
                "{failed}: it is forbidden; ask to be bound to the chart's role muster-connect there, or give --install-namespace"
            )),
            _ => Status::unavailable(format!("{failed}: {}", explain(error))),
        }
    }

    pub(crate) async fn tunnel(&self, service: ApiService) -> Result<Tunnel, Status> {
        let pod = self.pod(service).await?;
        let (name, spec) = (pod.name_any(), pod.spec.unwrap_or_default());
        let container = spec.containers.iter().find(|container| container.name == service.name());
        let ports = container.into_iter().flat_map(|container| container.ports.iter().flatten());
        let port = ports
            .filter(|port| port.name.as_deref() == Some("grpc"))
            .find_map(|port| port.container_port.try_into().ok());
        let (Some(container), Some(port)) = (container, port) else {
            return Err(Status::failed_precondition(format!(
                "the pod {name} has no port named grpc; give {}",
                url_flag(service)
            )));
        };
        let forwarder = self.pods.portforward(&name, &[port]).await;
        let mut forwarder = forwarder.map_err(|error| self.refusal(&format!("forward a port of {name}"), &error))?;
        let stream = forwarder.take_stream(port);
        let connect = async {
            let stream = stream.context("the port was not forwarded")?;
            let mut stream = Some(match setting(container, "MUSTER_TLS_CERT") {
                Some(_) => Either::Right(handshake(stream).await?),
                None => Either::Left(stream),
            });
            let once = tower::service_fn(move |_| {
                std::future::ready(stream.take().map(TokioIo::new).ok_or(io::Error::other("the tunnel has closed")))
            });
            anyhow::Ok(with_keep_alive(Endpoint::from_static("http://muster")).connect_with_connector(once).await?)
        };
        let channel = connect.await.map_err(|error| {
            Status::unavailable(format!("the pod {name} does not answer: {}", describe(error.as_ref())))
        })?;
        let account = spec.service_account_name.as_deref().unwrap_or_default();
        let viewer = format!("{}viewer", account.trim_end_matches(service.name()));
        let wants_token = setting(container, "MUSTER_AUTH") != Some("none");
        Ok(Tunnel { channel, viewer: wants_token.then_some(viewer), _forwarder: Arc::new(forwarder) })
    }

    pub(crate) async fn authorization(&self, tunnel: &Tunnel) -> Result<Option<AsciiMetadataValue>, Status> {
        match &tunnel.viewer {
            Some(viewer) => self.tokens.header((&self.namespace, viewer)).await.map(Some),
            None => Ok(None),
        }
    }

    /// Runs `muster` with these arguments in a pod of a service, with its account and its settings. Returns what it printed.
    pub async fn run_in(&self, service: ApiService, arguments: &[&str]) -> anyhow::Result<String> {
        let name = self.pod(service).await.map_err(|status| anyhow!("{}", status.message()))?.name_any();
        let (command, params) = ([&["muster"], arguments].concat(), AttachParams::default().container(service.name()));
        let mut process = self.pods.exec(&name, command, &params).await.map_err(|error| {
            anyhow!(
                "cannot run it in {}/{name}, which needs the right to exec there: {}",
                self.namespace,
                explain(&error)
            )
        })?;
        let (output, errors) = tokio::join!(read(process.stdout()), read(process.stderr()));
        let status = process.take_status().context("the command's status is missing")?.await;
        match status.and_then(|status| status.status).as_deref() {
            Some("Success") => Ok(output),
            _ if errors.is_empty() => bail!("the pod {name} did not say whether it worked; it is safe to repeat"),
            _ => bail!("{}", errors.trim_start_matches("error: ")),
        }
    }
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(1 << 20).read_to_end(&mut bytes).await.ok();
    }
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

fn setting<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    let variable = container.env.iter().flatten().rfind(|variable| variable.name == name)?;
    Some(variable.value.as_deref().unwrap_or_default())
}

/// The certificate is not checked. The API server has vouched for the pod, and the tunnel ends inside it; and the
/// authority is in a Secret beside the private key, which users must not be able to read.
async fn handshake(stream: DuplexStream) -> anyhow::Result<TlsStream<DuplexStream>> {
    let mut config = Config::new(http::Uri::from_static("https://muster"));
    (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(TlsConnector::from(Arc::new(tls)).connect("muster".try_into()?, stream).await?)
}
