//! `muster store`: what only an operator can tell the store.

use anyhow::anyhow;
use muster_api::store::{MarkRestoredRequest, ResumeEffectsRequest, UnbindClusterRequest};
use muster_store_client::{Settings, Store};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say that a dump was loaded, so that every reader starts afresh
    Restored(Settings),
    /// Let Muster write to the cluster again, after a restore or failover paused it
    Resume(Settings),
    /// Free a cluster's name for the next cluster whose kube-watcher asks for it
    Rebind(Settings),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let report = match command {
        Command::Restored(settings) => {
            let store = Store::new(&settings);
            let done = store.call(async |mut rpc, _| rpc.mark_restored(MarkRestoredRequest {}).await).await;
            done.map(|done| {
                format!("Readers will start afresh, and effects wait for `muster store resume`. Clusters in the database: {}.", done.clusters.join(", "))
            })
        }
        Command::Resume(settings) => {
            let store = Store::new(&settings);
            let done =
                store.call(async |mut rpc, cluster| rpc.resume_effects(ResumeEffectsRequest { cluster }).await).await;
            done.map(|done| {
                if done.were_paused { "Effects are resumed." } else { "Effects were not paused." }.to_owned()
            })
        }
        Command::Rebind(settings) => {
            let store = Store::new(&settings);
            let done =
                store.call(async |mut rpc, cluster| rpc.unbind_cluster(UnbindClusterRequest { cluster }).await).await;
            done.map(|done| {
                format!("The name {} is free. It was bound to {:?}.", settings.cluster, done.previous_identity)
            })
        }
    };
    println!("{}", report.map_err(|status| anyhow!("{}", status.message()))?);
    Ok(())
}
