//! 30,000 pods on a real API server: first sync, restart, idling and heartbeats.

use anyhow::{Context, ensure};
use kube::{Client, api::ListParams, core::Request};
use muster_api::v1::{
    HeartbeatWorkerRequest, heartbeat_worker_response::Instruction, worker_registry_client::WorkerRegistryClient,
};
use muster_sandbox::{ControlPlane, Service, Yard};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    Size,
    load::{CLIENTS, percentile, rate, time},
    objects::{PODS_PER_NODE, POOL},
    populate::populate,
    report::{Figure, Report, Target},
    rig::{HEAD, Rig},
    watching::Stage,
    writes::{CRD, custom_resource_updates},
};

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (yard, pods) = (Yard::new()?, size.of(30_000).next_multiple_of(POOL));
    let mut cluster = ControlPlane::create(&yard).await?;
    let (client, nodes) = (cluster.client.clone(), pods.div_ceil(PODS_PER_NODE));
    let custom_resources = custom_resource_updates(&client, size).await?;
    populate(&mut cluster, pods, nodes).await?;

    let mut rig = Rig::start(&yard, Some(cluster.kubeconfig.clone())).await?;
    // The first list also waits for the API server's cache.
    list_pods(&client).await?;
    let mut lists = Vec::new();
    for _ in 0..3 {
        lists.push(time(list_pods(&client)).await?);
    }
    let sync = time(rig.first_sync(pods, nodes)).await?;
    let work = format!("First sync of {pods} pods and {nodes} Nodes");
    report.ratio(&work, sync, ("a bare list of the pods", percentile(&lists, 50)?), Target::AtMost(4.0));
    sleep(size.seconds(15)).await;
    report.figure("Peak memory of all five", rig.peak_memory()?, Target::AtMost(200.0));
    report.figure("… with the binary's pages, which they share, counted once", rig.peak_memory_shared()?, Target::None);
    for (service, peak) in rig.peaks()? {
        report.figure(&format!("… of the {}", <&str>::from(service)), peak, Target::None);
    }
    let on_disk = rig.bytes_each(&["entries", "terms", "history"], pods).await?;
    report.figure("On disk for a worker, its pod and a transition", on_disk, Target::None);

    let mut stage = Stage { client, pods, next: 0 };
    restart(&mut rig, &mut stage, size, report).await?;
    idle(&mut rig, size, report).await?;
    stage.latency(&rig, size, report).await?;
    stage.crowd(&mut rig, size, report).await?;
    let beats = heartbeats(&mut rig, size).await?;
    report.ratio(
        &format!("Heartbeats of {} workers, 64 clients", size.of(10_000)),
        beats,
        (CRD, custom_resources),
        Target::AtLeast(8.0),
    );
    Ok(())
}

/// Fetches every page, and reads only where the next one begins.
async fn list_pods(client: &Client) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Metadata {
        r#continue: Option<String>,
    }
    let mut params = ListParams::default().limit(500);
    loop {
        let page = client.request_text(Request::new("/api/v1/pods").list(&params)?).await?;
        let (_, metadata) = page.split_once(r#""metadata":"#).context("a list has no metadata")?;
        match Metadata::deserialize(&mut serde_json::Deserializer::from_str(metadata))?.r#continue {
            Some(token) if !token.is_empty() => params = params.continue_token(&token),
            _ => return Ok(()),
        }
    }
}

/// How many entries other than feeds have been written after a revision.
async fn written_after(rig: &mut Rig, revision: i64) -> anyhow::Result<Figure> {
    let count = sqlx::query_scalar("SELECT count(*)::float8 FROM store.entries WHERE revision > $1 AND kind <> 'feed'");
    Ok(Figure(count.bind(revision).fetch_one(&mut rig.sql).await?, ""))
}

async fn restart(rig: &mut Rig, stage: &mut Stage, size: Size, report: &mut Report) -> anyhow::Result<()> {
    rig.stop().await?;
    let revision = rig.number(HEAD).await?;
    report.figure("Restart of all five, until ready", time(rig.run(&Service::ALL)).await?, Target::AtMost(2000.0));
    sleep(size.seconds(20)).await;
    report.figure("… records and observations written", written_after(rig, revision).await?, Target::AtMost(0.0));
    report.figure("… peak memory", rig.peak_memory()?, Target::None);

    rig.stop().await?;
    let changed = stage.change_one().await?;
    let catching_up = async {
        rig.run(&Service::ALL).await?;
        Stage::await_worker(rig, changed).await
    };
    report.figure("… until a change made meanwhile shows", time(catching_up).await?, Target::None);
    sleep(size.seconds(10)).await;
    Ok(())
}

async fn idle(rig: &mut Rig, size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (length, revision, before) = (size.seconds(60), rig.number(HEAD).await?, rig.processor_time()?);
    sleep(length).await;
    let share = Figure(100.0 * (rig.processor_time()? - before).div_duration_f64(length), "% of a core");
    report.figure("Idle, all five", share, Target::AtMost(1.0));
    report.figure("… records and observations written", written_after(rig, revision).await?, Target::AtMost(0.0));
    Ok(())
}

async fn heartbeats(rig: &mut Rig, size: Size) -> anyhow::Result<Figure> {
    let some = sqlx::query_scalar("SELECT id FROM store.entries WHERE kind = 'worker' LIMIT $1");
    let uids: Vec<String> = some.bind(i64::try_from(size.of(10_000))?).fetch_all(&mut rig.sql).await?;
    let client = |own| anyhow::Ok((WorkerRegistryClient::new(rig.channel(Service::WorkerRegistry)?), own));
    let shares = (0..CLIENTS).map(|first| uids.iter().skip(first).step_by(CLIENTS).cycle());
    rate(shares.map(client).collect::<Result<Vec<_>, _>>()?, size.seconds(12), async |(client, own)| {
        let uid = own.next().context("a client has no worker")?.clone();
        let answer = client.heartbeat_worker(HeartbeatWorkerRequest { uid, ..Default::default() }).await?.into_inner();
        ensure!(answer.instruction() == Instruction::Continue, "a heartbeat was not taken: {answer:?}");
        Ok(1)
    })
    .await
}
