//! Muster with authentication and TLS, against a real API server's tokens and RBAC.

mod explain;
mod findings;
mod gate;
mod gateway;
mod logs;
mod problems;
mod rights;
mod tls;

use std::path::PathBuf;

use kube::api::PostParams;
use muster_api::v1::{ListBuildsRequest, build_tracker_client::BuildTrackerClient};
use muster_connect::grpc::{Connection, Destination};
use muster_sandbox::{Service, manifests::api_of};
use serde_json::{Value, json};

use crate::harness::{Lab, Proxy, until_ok};

fn account(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}})
}

impl Lab {
    /// Muster, not yet started, which authenticates through a proxy and manages `default`. The account `default/boss`
    /// may do anything.
    async fn secured() -> (Self, Proxy) {
        let mut lab = Self::prepare().await;
        let proxy = Proxy::start(&lab).await;
        lab.add_namespace("muster").await;
        lab.renew_certificate();
        let store = lab.backend.replica.grpc.url().replace("http:", "https:");
        for service in Service::with_findings() {
            let name = format!("m-{}", <&str>::from(service));
            lab.create(&account("muster", &name)).await;
            let token = lab.token("muster", &name, json!({"audiences": ["muster.dev"]})).await;
            for (variable, file) in [
                ("MUSTER_TLS_CERT", lab.file("tls.crt")),
                ("MUSTER_TLS_KEY", lab.file("tls.key")),
                ("MUSTER_TLS_CA", lab.file("tls.crt")),
                ("MUSTER_TOKEN_FILE", token),
            ] {
                lab.set(service, variable, file);
            }
            let variables = [
                ("MUSTER_AUTH", "kubernetes"),
                ("MUSTER_AUTH_CACHE", "1s"),
                ("MUSTER_SERVICE_ACCOUNTS", "muster/m"),
                ("MUSTER_MANAGE_NAMESPACES", "default"),
                ("MUSTER_STORE", &store),
            ];
            lab.replica(service).program.command.envs(variables).env("KUBECONFIG", &proxy.kubeconfig);
        }
        lab.create(&account("default", "boss")).await;
        lab.grant("boss", None, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await;
        (lab, proxy)
    }

    /// Starts all five, and waits until the builds are fresh. Returns the boss's token.
    async fn start_secured(&mut self) -> PathBuf {
        Service::ALL.into_iter().for_each(|service| self.restart(service));
        for service in Service::ALL {
            self.replica(service).ready().await.unwrap();
        }
        let boss = self.token("default", "boss", json!({})).await;
        let tracker = BuildTrackerClient::new(self.connect(Service::BuildTracker, Some(&boss)));
        until_ok(
            async || tracker.clone().list_builds(ListBuildsRequest::default()).await,
            |list| !list.get_ref().freshness.as_ref().unwrap().stale,
        )
        .await;
        boss
    }

    fn file(&self, name: &str) -> PathBuf {
        self.backend.wiring.sandbox.files().join(name)
    }

    /// The certificate is its own authority.
    fn renew_certificate(&self) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(self.file("tls.key"), made.signing_key.serialize_pem()).unwrap();
        std::fs::write(self.file("tls.crt"), made.cert.pem()).unwrap();
    }

    /// A file with a new token of an account.
    async fn token(&self, namespace: &str, name: &str, spec: Value) -> PathBuf {
        let accounts = api_of(&self.cluster.client, &account(namespace, name));
        let answer: Value =
            accounts.create_subresource("token", name, &PostParams::default(), &json!({"spec": spec})).await.unwrap();
        let path = self.file(&format!("token-{}", rand::random::<u64>()));
        std::fs::write(&path, answer["status"]["token"].as_str().unwrap()).unwrap();
        path
    }

    /// Gives an account of `default` rights in a namespace, or everywhere. Returns the binding.
    async fn grant(&self, account: &str, namespace: Option<&str>, rules: Value) -> Value {
        let (api, name) = ("rbac.authorization.k8s.io/v1", format!("{account}-{}", rand::random::<u32>()));
        self.create(&json!({"apiVersion": api, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}))
            .await;
        self.create(&json!({
            "apiVersion": api,
            "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"namespace": namespace, "name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
        }))
        .await
    }

    /// A new account of `default` with these verbs on all of Muster's resources there, its token and its binding.
    async fn user(&self, name: &str, verbs: &[&str]) -> (PathBuf, Value) {
        self.create(&account("default", name)).await;
        let binding = self
            .grant(name, Some("default"), json!([{"apiGroups": ["muster.dev"], "resources": ["*"], "verbs": verbs}]))
            .await;
        (self.token("default", name, json!({})).await, binding)
    }

    fn connect(&self, service: Service, token: Option<&PathBuf>) -> Connection {
        let url = self.url(service);
        let (authorities, token) =
            (Some(("authorities", self.file("tls.crt"))), token.map(|path| ("token", path.clone())));
        Destination { url: url.replace("http:", "https:").parse().unwrap(), authorities, token, fallback: None }
            .connection(|endpoint| endpoint)
            .unwrap()
    }
}
