//! A small cluster with something going on in it.

use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};

use crate::manifests::{Script, create, job, node, workload};

const BUILD_EVERY: Duration = Duration::from_secs(20);

/// The builds, in turn: a series, its team, and what its container does.
const BUILDS: [(&str, &str, Script<'_>); 3] = [
    ("compile", "infra", &[("run-for", "3s")]),
    ("unit-tests", "web", &[("run-for", "1s"), ("exit-code", "3"), ("exit-message", "2 of 118 tests failed")]),
    ("link", "infra", &[("run-for", "2s"), ("exit-code", "137"), ("exit-reason", "OOMKilled")]),
];

/// Two Nodes, without which no pod would run.
pub async fn add_nodes(client: &Client) -> anyhow::Result<()> {
    create(client, &node("node-1", None)).await?;
    create(client, &node("node-2", None)).await.map(drop)
}

/// A sick Node, a pool, and one build of each series.
pub async fn populate(client: &Client) -> anyhow::Result<()> {
    let cluster = [node("node-3", Some(Duration::from_secs(600))), workload("Deployment", "queue", 3, &[])];
    for manifest in cluster.into_iter().chain((0..BUILDS.len()).map(build)) {
        create(client, &manifest).await?;
    }
    Ok(())
}

/// Starts another build now and then, for ever.
pub async fn keep_building(client: Client) {
    for turn in BUILDS.len().. {
        tokio::time::sleep(BUILD_EVERY).await;
        // The API server may be restarting, or the user may have taken the name. The next one will do.
        create(&client, &build(turn)).await.ok();
    }
}

fn build(turn: usize) -> Value {
    let (series, team, script) = BUILDS[turn % BUILDS.len()];
    let mut job = job(&format!("{series}-{}", turn / BUILDS.len() + 1), script);
    job["metadata"]["labels"] = json!({"team": team, "muster.dev/series": series});
    job["spec"]["ttlSecondsAfterFinished"] = json!(120);
    job
}
