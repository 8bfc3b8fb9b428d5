//! Getting in through the gateway: signing in, `muster ui`, and the limits on each client.

use futures::future::join_all;
use muster_sandbox::{Port, Program, Replica, manifests::job};

use super::*;
use crate::harness::{Browser, binary, curl, node_script, until};

const CLIENT_SECRET: &str = "correct-horse-battery";

impl Lab {
    fn https_urls(&self) -> Vec<(&'static str, String)> {
        self.urls().into_iter().map(|(name, url)| (name, url.replace("http:", "https:"))).collect()
    }

    /// A gateway with authentication and TLS that has not been started, and its URL.
    async fn secured_gateway(&mut self) -> (Replica, String) {
        self.create(&account("muster", "m-gateway")).await;
        self.set(Service::BuildTracker, "MUSTER_GATEWAY_ACCOUNT", "muster/m-gateway");
        let mut gateway = self.backend.wiring.gateway(&[]).unwrap();
        let url = format!("https://{}", gateway.grpc);
        gateway.program.command.envs(self.https_urls()).env("MUSTER_AUTH", "kubernetes").envs([
            ("MUSTER_TLS_CERT", self.file("tls.crt")),
            ("MUSTER_TLS_KEY", self.file("tls.key")),
            ("MUSTER_TLS_CA", self.file("tls.crt")),
            ("MUSTER_TOKEN_FILE", self.token("muster", "m-gateway", json!({"audiences": ["muster.dev"]})).await),
        ]);
        (gateway, url)
    }

    /// Starts an identity provider, and makes the API server trust it. Its user `ada` may read the namespace `default`.
    async fn provider(&mut self, issuer: &str, gateway_url: &str) -> Program {
        let mut provider = node_script(&self.backend.wiring.sandbox, "provider").await;
        provider.command.envs([("ISSUER", issuer), ("GATEWAY", gateway_url), ("SECRET", CLIENT_SECRET)]);
        provider.command.env("CERTIFICATE", self.file("tls.crt")).env("KEY", self.file("tls.key"));
        provider.start().unwrap();
        let (discovery, authority) = (format!("{issuer}/.well-known/openid-configuration"), self.file("tls.crt"));
        let authority = authority.to_str().unwrap();
        provider.wait_until(async || curl(&discovery, &["--cacert", authority]).await.status == 200).await.unwrap();

        let [_, api_server, _] = self.cluster.programs();
        api_server.command.args(["--oidc-issuer-url", issuer, "--oidc-ca-file", authority]);
        api_server.command.args(["--oidc-client-id=muster", "--oidc-username-prefix=people:"]);
        self.cluster.start().await.unwrap();
        let (_, binding) = self.user("reader", &["get", "list"]).await;
        self.patch(&binding, json!({"subjects": [{"kind": "User", "name": "people:ada"}]})).await;
        provider
    }
}

#[tokio::test]
async fn people_get_in_by_a_provider_a_token_or_a_one_time_link_and_rbac_decides_what_they_see() {
    let (mut lab, _proxy) = Lab::secured().await;
    let ((mut gateway, url), issuer_port) = (lab.secured_gateway().await, Port::any().unwrap());
    let (issuer, sandbox) = (format!("https://{issuer_port}"), lab.backend.wiring.sandbox.clone());
    let _provider = lab.provider(&issuer, &url).await;
    gateway.program.command.env("MUSTER_OIDC_CA", lab.file("tls.crt")).envs([
        ("MUSTER_PUBLIC_URL", &*url),
        ("MUSTER_OIDC_ISSUER", &issuer),
        ("MUSTER_OIDC_CLIENT_ID", "muster"),
        ("MUSTER_OIDC_CLIENT_SECRET", CLIENT_SECRET),
    ]);
    gateway.program.start().unwrap();
    let boss = lab.start_secured().await;
    let token = std::fs::read_to_string(&boss).unwrap();
    lab.add_namespace("other").await;
    for (namespace, name) in [("default", "mine"), ("other", "hidden")] {
        let mut manifest = job(name, &[("run-for", "0s"), ("exit-code", "1")]);
        manifest["metadata"]["namespace"] = json!(namespace);
        lab.create(&manifest).await;
    }
    let tracker = BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&boss)));
    let failed = ListBuildsRequest { filter: "phase = FAILED".into(), ..Default::default() };
    let list = async || tracker.clone().list_builds(failed.clone()).await.map(|list| list.into_inner().builds);
    let builds = until_ok(list, |builds| builds.len() == 2).await;
    let uid = |name: &str| builds.iter().find(|build| build.name == name).unwrap().uid.as_str();

    let mut ui = Program::new(&sandbox, "ui", binary());
    ui.command.args(["ui", "builds", "--no-browser"]).env_clear().envs(lab.https_urls());
    ui.command.env("MUSTER_TLS_CA", lab.file("tls.crt")).env("MUSTER_TOKEN_FILE", &boss);
    ui.start().unwrap();
    let printed = until(async || ui.output(), |printed| printed.contains("Ctrl-C")).await;
    let link = printed.lines().next().unwrap();
    assert_eq!(curl(link, &["--header", "Host: other.example"]).await.error(), "403 PERMISSION_DENIED");

    let variables = [
        ("GATEWAY", &*url),
        ("ISSUER", &issuer),
        ("TOKEN", &token),
        ("OWN_BUILD", uid("mine")),
        ("HIDDEN_BUILD", uid("hidden")),
        ("UI_LINK", link),
    ];
    Browser::start(&sandbox, "sign-in", &variables).await.passes().await;
    let logs = [gateway.program.output(), ui.output(), lab.replica(Service::BuildTracker).program.output()].concat();
    assert!(["eyJ", "hunter2", CLIENT_SECRET].iter().all(|secret| !logs.contains(secret)), "{logs}");
}

#[tokio::test]
async fn a_client_that_guesses_tokens_is_limited_and_the_others_behind_the_gateway_are_not() {
    let (mut lab, _proxy) = Lab::secured().await;
    let (mut gateway, url) = lab.secured_gateway().await;
    gateway.program.start().unwrap();
    lab.set(Service::BuildTracker, "MUSTER_RATE_LIMIT", "5");
    let unseen = std::fs::read_to_string(lab.user("reader", &["list"]).await.0).unwrap();
    lab.start_secured().await;
    gateway.ready().await.unwrap();
    let (builds, authority) = (format!("{url}/v1/builds?namespace=default"), lab.file("tls.crt"));
    let call = async |from: &str, token: &str, pretends_to_be: &str| {
        let headers = [format!("Authorization: Bearer {token}"), format!("X-Forwarded-For: {pretends_to_be}")];
        let authority = authority.to_str().unwrap();
        curl(&builds, &["--cacert", authority, "--interface", from, "-H", &headers[0], "-H", &headers[1]]).await
    };
    assert_eq!(call("127.0.0.2", "hunter2", "").await.error(), "401 UNAUTHENTICATED");

    let guess = async |_| {
        let (guess, address) = (rand::random::<u64>().to_string(), format!("192.0.2.{}", rand::random::<u8>()));
        call("127.0.0.2", &guess, &address).await.error()
    };
    let is_limited = |errors: &Vec<String>| errors.iter().any(|error| error == "429 RATE_LIMITED");
    until(async || join_all((0..20).map(guess)).await, is_limited).await;
    let (_, answer) = tokio::join!(join_all((0..20).map(guess)), call("127.0.0.3", &unseen, ""));
    answer.json();
}
