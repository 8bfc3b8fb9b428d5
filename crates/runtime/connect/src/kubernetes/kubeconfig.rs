//! Reading a kubeconfig, with errors that show none of its secrets.

use std::{path::Path, time::Duration};

use anyhow::{anyhow, bail};
use kube::{
    Client, Config,
    client::ClientBuilder,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use muster_text::quote;

use crate::kubernetes::{error::explain, retry_after::HonourRetryAfter};

/// Whether `KUBECONFIG` is set. If so, the user chose that cluster, and falling back to another would be wrong.
pub fn is_named_by_variable() -> bool {
    std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty())
}

/// Loads one context of a kubeconfig, and returns it with its name. The defaults are kubectl's.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<(Config, String)> {
    // The parser's message quotes the file, which may hold a token.
    let kubeconfig = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| match error {
        KubeconfigError::Parse(_) => anyhow!("the kubeconfig cannot be parsed (`kubectl config view` says where)"),
        other => anyhow!("the kubeconfig cannot be read ({other})"),
    })?;
    if kubeconfig.contexts.is_empty() {
        bail!("the kubeconfig has no context; name another file with --kubeconfig or KUBECONFIG");
    }
    let wanted = context.or(kubeconfig.current_context.as_deref()).unwrap_or_default().to_owned();
    if !kubeconfig.contexts.iter().any(|context| context.name == wanted) {
        let names: Vec<_> = kubeconfig.contexts.iter().map(|context| quote(&context.name)).collect();
        bail!("the kubeconfig has no context {} (--context takes one of [{}])", quote(&wanted), names.join(", "));
    }
    let options = KubeConfigOptions { context: Some(wanted.clone()), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
    Ok((config.map_err(|error| anyhow!("the kubeconfig cannot be used ({error})"))?, wanted))
}

/// A client that never retries by itself, and that enforces the API server's `Retry-After` on its users.
pub fn client(mut config: Config) -> anyhow::Result<Client> {
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let builder = ClientBuilder::try_from(config)
        .map_err(|error| anyhow!("the kubeconfig cannot be used ({})", explain(&error)))?;
    Ok(builder.with_layer(&tower::layer::layer_fn(HonourRetryAfter::new)).build())
}
