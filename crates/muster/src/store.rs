//! `muster store`: what only an operator can tell the store.

use anyhow::{Context, anyhow, ensure};
use http::Uri;
use muster_api::store::{MarkRestoredRequest, ResumeEffectsRequest, UnbindClusterRequest};
use muster_cli::{
    reach::{Route, Target},
    terminal::{Tone, escape, print, remark},
};
use muster_connect::grpc::parse_url;
use muster_model::kinds::ApiService;
use muster_store_client::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make readers start afresh and pause effects, for every cluster in the database
    Restored(Settings),
    /// Let Muster write to the cluster again, after a restore or failover paused it
    Resume(Settings),
    /// Free a cluster's name for the next cluster whose kube-watcher asks for it
    Rebind(Settings),
}

#[derive(clap::Args)]
pub struct Settings {
    /// The state-store's URL [default: that of `muster dev`; in a cluster, the verb is run in the store's own pod]
    #[arg(long, env = "MUSTER_STORE", value_parser = parse_url)]
    store: Option<Uri>,
    /// Where to ask why the state-store is not ready, if nothing answers at its URL
    #[arg(long, env = "MUSTER_STORE_FALLBACK", value_parser = parse_url)]
    store_fallback: Option<Uri>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let (verb, Settings { store, store_fallback, target }) = match &command {
        Command::Restored(settings) => ("restored", settings),
        Command::Resume(settings) => ("resume", settings),
        Command::Rebind(settings) => ("rebind", settings),
    };
    let url = if let Some(url) = store {
        let names_cluster =
            target.kubeconfig.is_some() || target.context.is_some() || target.install_namespace.is_some();
        ensure!(
            !names_cluster,
            "both the store's URL (--store or MUSTER_STORE) and a cluster are given; leave one out"
        );
        url.clone()
    } else {
        let found = target.find().await?;
        remark(Tone::Faint, &format!("Telling the store in {}.", found.place));
        match found.route {
            Route::Direct(urls) => {
                urls[ApiService::Store as usize].clone().context("the store's URL is not known; give --store")?
            }
            // The store takes these verbs only from its own account, so they take the right to exec in its pod.
            Route::Installed(installed) => {
                let cluster = target.cluster.iter().flat_map(|name| ["--cluster", name]);
                let arguments: Vec<_> = ["store", verb].into_iter().chain(cluster).collect();
                return report(installed.run_in(muster_model::kinds::ApiService::Store, &arguments).await);
            }
        }
    };
    let store = Store::new(&muster_store_client::Settings {
        store: url,
        store_fallback: store_fallback.clone(),
        tls_ca: target.tls_ca.clone(),
        token_file: target.token_file.clone(),
        cluster: target.cluster.clone().unwrap_or_else(|| "default".to_owned()),
    })?;
    report(tell(&store, &command).await.map_err(|status| anyhow!("{}", status.message())))
}

fn report(outcome: anyhow::Result<String>) -> anyhow::Result<()> {
    Ok(print(&format!("{}\n", escape(&outcome?)))?)
}

async fn tell(store: &Store, command: &Command) -> Result<String, tonic::Status> {
    Ok(match command {
        Command::Restored(_) => {
            let done = store.call(async |mut rpc, _| rpc.mark_restored(MarkRestoredRequest {}).await).await?;
            format!(
                "Readers will start afresh, and effects are paused, for every cluster. Clusters in the database: {}. \
                 Run `muster store resume` for each.",
                done.clusters.join(", ")
            )
        }
        Command::Resume(_) => {
            let done =
                store.call(async |mut rpc, cluster| rpc.resume_effects(ResumeEffectsRequest { cluster }).await).await?;
            let outcome = if done.were_paused { "Effects are resumed." } else { "Effects were not paused." };
            format!("{outcome} This is for the cluster {} alone.", store.cluster())
        }
        Command::Rebind(_) => {
            let done =
                store.call(async |mut rpc, cluster| rpc.unbind_cluster(UnbindClusterRequest { cluster }).await).await?;
            format!("The name {} is free. It was bound to {:?}.", store.cluster(), done.previous_identity)
        }
    })
}
