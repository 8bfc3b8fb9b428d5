//! Whether a storm of Events delays the pod feed, or fills memory.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{Client, Config};
use muster_sandbox::{ControlPlane, Sandbox, manifests::event};
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::{
    installation::Installation,
    objects::{PODS_PER_NODE, POOL},
    populate::{call_etcd, populate},
    report::{Figure, Report, Target},
    size::Size,
    watching::PodChanger,
};

const EVENTS_PER_BATCH: usize = 100;
const TIME_BETWEEN_BATCHES: Duration = Duration::from_millis(100);

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, pods) = (Sandbox::new()?, size.of(4_000).next_multiple_of(POOL));
    let (mut cluster, nodes) = (ControlPlane::create(&sandbox).await?, pods.div_ceil(PODS_PER_NODE));
    populate(&mut cluster, pods, nodes).await?;
    let mut muster = Installation::start(&sandbox, Some(cluster.kubeconfig.clone())).await?;
    muster.first_sync(pods, nodes).await?;
    let mut changer = PodChanger { client: cluster.client.clone(), pods, next: 0 };
    changer.latency("with no Events", Target::None, &muster, size, report).await?;

    let pod_uids = sqlx::query_scalar("SELECT id FROM store.entries WHERE kind = 'Pod'");
    let etcd = Client::try_from(Config::new(cluster.etcd_url().parse()?))?;
    let storm = tokio::spawn(write_events(etcd, pod_uids.fetch_all(&mut muster.sql).await?));
    let mut before = muster.peak_memory()?;
    for minute in 1..=4 {
        sleep(size.seconds(60)).await;
        let now = muster.peak_memory()?;
        let work = format!("Growth of peak memory in minute {minute} of 1,000 Events a second");
        report.figure(&work, Figure(now.0 - before.0, "MiB"), Target::None);
        before = now;
    }
    changer.latency("in that storm", Target::None, &muster, size, report).await?;
    anyhow::ensure!(!storm.is_finished(), "the storm ended early: {:?}", storm.await);
    storm.abort();
    Ok(())
}

/// Writes Events straight to etcd, for ever. Every other one is about a known pod, and the rest about a new object each.
async fn write_events(etcd: Client, pod_uids: Vec<String>) -> anyhow::Result<()> {
    let put = |number: usize| {
        let name = format!("noisy-{number}");
        let uid = if number.is_multiple_of(2) { &pod_uids[number / 2 % pod_uids.len()] } else { &name };
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "uid": uid}});
        let message = format!("Readiness probe failed: request {number} timed out");
        let value = event(&pod, "Warning", "Unhealthy", &message, jiff::Timestamp::now()).to_string();
        let key = format!("/registry/events/default/{name}");
        json!({"request_put": {"key": STANDARD.encode(key), "value": STANDARD.encode(value)}})
    };
    let mut ticks = interval(TIME_BETWEEN_BATCHES);
    for first in (0..).step_by(EVENTS_PER_BATCH) {
        ticks.tick().await;
        let puts: Vec<_> = (first..first + EVENTS_PER_BATCH).map(put).collect();
        call_etcd(&etcd, "txn", json!({"success": puts})).await?;
    }
    Ok(())
}
