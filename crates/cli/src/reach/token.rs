//! The token to show to an installed Muster.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::FutureExt;
use http::header::AUTHORIZATION;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, Config, api::PostParams, client::ConfigExt};
use muster_connect::kubernetes::explain;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tonic::{Status, metadata::AsciiMetadataValue};
use tower::{BoxError, Layer, ServiceExt};

use super::Target;

/// How long a token is used before its source is asked again.
const KEPT: Duration = Duration::from_secs(60);

pub(super) struct Tokens {
    client: Client,
    config: Config,
    file: Option<PathBuf>,
    account: Option<(String, String)>,
    latest: Mutex<Option<(Instant, AsciiMetadataValue)>>,
}

impl Tokens {
    pub(super) fn new(client: Client, config: Config, target: &Target) -> Self {
        Self {
            client,
            config,
            file: target.token_file.clone(),
            account: target.account.clone(),
            latest: Mutex::default(),
        }
    }

    /// The value for `authorization`. `viewer` is the account to fall back on if the kubeconfig has no token.
    pub(super) async fn header(&self, viewer: (&str, &str)) -> Result<AsciiMetadataValue, Status> {
        let mut latest = self.latest.lock().await;
        if let Some((_, header)) = latest.as_ref().filter(|(time, _)| time.elapsed() < KEPT) {
            return Ok(header.clone());
        }
        let token = match (&self.file, &self.account) {
            (Some(path), _) => File::open(path)
                .and_then(|file| io::read_to_string(file.take(1 << 20)))
                .map_err(|error| Status::unauthenticated(format!("cannot read {}: {error}", path.display())))?,
            (None, Some((namespace, name))) => self.mint((namespace, name), "").await?,
            (None, None) => match own_token(&self.config).await? {
                Some(token) => token,
                None => self.mint(viewer, "Muster needs a token and the kubeconfig has none; ").await?,
            },
        };
        let header = format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>();
        let mut header = header.map_err(|_| Status::unauthenticated("the token is not one line of ASCII"))?;
        header.set_sensitive(true);
        Ok(latest.insert((Instant::now(), header)).1.clone())
    }

    async fn mint(&self, (namespace, name): (&str, &str), why: &str) -> Result<String, Status> {
        let request = json!({"spec": {"audiences": [muster_api::DOMAIN], "expirationSeconds": 600}});
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let answer: kube::Result<Value> =
            accounts.create_subresource("token", name, &PostParams::default(), &request).await;
        answer.map(|answer| answer["status"]["token"].as_str().unwrap_or_default().to_owned()).map_err(|error| {
            let problem = format!("{why}cannot get a token of the account {namespace}/{name}: {}", explain(&error));
            match error {
                kube::Error::Api(status) if matches!(status.code, 401 | 403 | 404) => Status::unauthenticated(format!(
                    "{problem}; give --account with one whose tokens you may create, or --token-file"
                )),
                _ => Status::unavailable(problem),
            }
        })
    }
}

/// The token that kube would send: from the file, from OIDC or from an exec plugin.
async fn own_token(config: &Config) -> Result<Option<String>, Status> {
    // Muster would see the token's owner, who has more rights than this context is meant to have.
    if config.auth_info.impersonate.is_some() {
        return Ok(None);
    }
    // The error can carry the environment and output of a credential plugin.
    let failed =
        || Status::unauthenticated("the credentials in the kubeconfig could not be obtained; try them with kubectl");
    let Some(layer) = config.auth_layer().map_err(|_| failed())? else { return Ok(None) };
    let echo = tower::service_fn(|request: http::Request<String>| {
        std::future::ready(Ok::<_, BoxError>(http::Response::new(request.headers().get(AUTHORIZATION).cloned())))
    });
    let header =
        layer.layer(echo).oneshot(http::Request::new(String::new())).boxed().await.map_err(|_| failed())?.into_body();
    Ok(header.and_then(|header| Some(header.to_str().ok()?.strip_prefix("Bearer ")?.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_users_own_bearer_token_is_taken_from_a_kubeconfig() {
        let plugin = |script: &str| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}});
        let token_of = async |user| {
            let mut config = Config::new(http::Uri::from_static("https://127.0.0.1:1"));
            config.auth_info = serde_json::from_value(user).unwrap();
            own_token(&config).await
        };
        for (user, token) in [
            (json!({"token": "plain"}), Some("plain")),
            (
                plugin(r#"echo '{"status": {"token": "made", "expirationTimestamp": "2999-01-01T00:00:00Z"}}'"#),
                Some("made"),
            ),
            (json!({"token": "plain", "as": "someone-else"}), None),
            (json!({"username": "me", "password": "secret"}), None),
            (json!({"client-certificate": "me.crt", "client-key": "me.key"}), None),
        ] {
            assert_eq!(token_of(user).await.unwrap().as_deref(), token);
        }
        assert!(!token_of(plugin("echo secret; exit 1")).await.unwrap_err().message().contains("secret"));
    }
}
