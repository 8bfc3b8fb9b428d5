//! A real etcd, API server and controller manager.

use std::{
    fs,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use rcgen::KeyPair;
use serde_json::json;
use uuid::Uuid;

use crate::{
    port::{Port, http_get},
    program::Program,
    sandbox::Sandbox,
    tools::Tool,
};

/// Variables that would send a sandbox's loopback traffic somewhere else.
pub(crate) const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// A Kubernetes control plane with no scheduler and no kubelet. [`crate::kubelet`] stands in for both.
pub struct ControlPlane {
    controller_manager: Program,
    api_server: Program,
    etcd: Program,
    /// An administrator's client.
    pub client: Client,
    /// An administrator's kubeconfig, whose context is called `muster`.
    pub kubeconfig: PathBuf,
    /// Where etcd keeps its data.
    pub etcd_data: PathBuf,
    etcd_port: Port,
    _other_ports: [Port; 2],
}

impl ControlPlane {
    /// Makes an empty one and starts it.
    pub async fn create(sandbox: &Sandbox) -> anyhow::Result<Self> {
        let folder = sandbox.files().join("kubernetes");
        fs::create_dir(&folder)?;
        let (etcd_port, peer_port, api_port) = (Port::any()?, Port::any()?, Port::any()?);
        let (token, accounts) = (Uuid::new_v4().simple().to_string(), KeyPair::generate()?);
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "muster", "cluster": {
                "server": format!("https://{api_port}"),
                "certificate-authority": folder.join("serving.crt"),
            }}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "muster", "context": {"cluster": "muster", "user": "admin"}}],
            "current-context": "muster",
        });
        for (name, content) in [
            ("tokens.csv", format!("{token},admin,1,system:masters\n")),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("serving.key", serving.signing_key.serialize_pem()),
            ("serving.crt", serving.cert.pem()),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            fs::write(folder.join(name), content)?;
        }

        let program = |tool: Tool, path, flags: String| {
            let mut program = Program::new(sandbox, tool.into(), path);
            program.hide_variables(&[&PROXY_VARIABLES[..], &["ETCD_", "KUBE"]].concat());
            program.command.current_dir(&folder).args(flags.split_whitespace());
            program
        };
        let (clients, peers) = (etcd_port.url(), peer_port.url());
        let etcd = format!(
            "--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers} \
             --heartbeat-interval=50 --election-timeout=250"
        );
        // A loopback address cannot be the endpoint of a Service, hence no endpoint reconciler.
        let api_server = format!(
            "--etcd-servers={clients} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --tls-cert-file=serving.crt --tls-private-key-file=serving.key --endpoint-reconciler-type=none \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.pub \
             --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=ExternalIP",
            api_port.address().port()
        );
        // No kubelet renews the Nodes' leases, so the node lifecycle controller would mark them all unreachable.
        let controller_manager = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
             --controllers=*,-node-lifecycle-controller --service-account-private-key-file=accounts.key \
             --flex-volume-plugin-dir=volume-plugins --kube-api-qps=500 --kube-api-burst=1000";

        let kubeconfig = folder.join("kubeconfig");
        let (manager, server) = (Tool::KubeControllerManager, Tool::KubeApiserver);
        let mut control_plane = Self {
            etcd: program(Tool::Etcd, Tool::Etcd.path().await?, etcd),
            api_server: program(server, server.path().await?, api_server),
            controller_manager: program(manager, manager.path().await?, controller_manager.to_owned()),
            client: connect(&kubeconfig).await?,
            kubeconfig,
            etcd_data: folder.join("etcd"),
            etcd_port,
            _other_ports: [peer_port, api_port],
        };
        control_plane.start().await?;
        Ok(control_plane)
    }

    /// Starts all three, and waits until pods can be made. The API server begins with no watch history.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.stop();
        let (client, etcd) = (&self.client, self.etcd_port.address());
        self.etcd.start()?;
        self.etcd.wait_until(async || http_get(etcd, "/health").await.is_some_and(|(code, _)| code == 200)).await?;

        self.api_server.start()?;
        let is_ready = async || match http::Request::get("/readyz").body(Vec::new()) {
            Ok(request) => client.request_text(request).await.is_ok(),
            Err(_) => false,
        };
        self.api_server.wait_until(is_ready).await?;
        self.start_controller_manager().await
    }

    /// Starts the controller manager alone, and waits until pods can be made.
    pub async fn start_controller_manager(&mut self) -> anyhow::Result<()> {
        self.controller_manager.start()?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), "default");
        self.controller_manager.wait_until(async || accounts.get("default").await.is_ok()).await
    }

    /// Replaces [`Self::client`], which works only while the Tokio runtime that made it runs.
    pub async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.client = connect(&self.kubeconfig).await?;
        Ok(())
    }

    /// Kills all three.
    pub fn stop(&mut self) {
        self.programs().into_iter().for_each(Program::kill);
    }

    /// A certificate for the loopback address, and its key.
    pub(crate) fn serving_files(&self) -> [PathBuf; 2] {
        ["serving.crt", "serving.key"].map(|name| self.kubeconfig.with_file_name(name))
    }

    /// Where etcd listens for clients.
    pub fn etcd_url(&self) -> String {
        self.etcd_port.url()
    }

    /// The controller manager, the API server and etcd.
    pub fn programs(&mut self) -> [&mut Program; 3] {
        [&mut self.controller_manager, &mut self.api_server, &mut self.etcd]
    }
}

async fn connect(kubeconfig: &Path) -> anyhow::Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    (config.proxy_url, config.default_retry) = (None, false);
    Ok(Client::try_from(config)?)
}
