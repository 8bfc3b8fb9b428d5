//! 30,000 pods on a real API server: first sync, restart, idling and heartbeats.

use anyhow::{Context, ensure};
use kube::{Client, api::ListParams, core::Request};
use muster_api::v1::{
    HeartbeatWorkerRequest, heartbeat_worker_response::Instruction, worker_registry_client::WorkerRegistryClient,
};
use muster_sandbox::{ControlPlane, Sandbox, Service};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    installation::{HEAD_REVISION, Installation},
    load::{CLIENTS, percentile, rate, time},
    objects::{PODS_PER_NODE, POOL},
    populate::populate,
    report::{Figure, Report, Target},
    size::Size,
    watching::PodChanger,
    writes::{CRD_BASELINE, custom_resource_updates},
};

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, pods) = (Sandbox::new()?, size.of(30_000).next_multiple_of(POOL));
    let mut cluster = ControlPlane::create(&sandbox).await?;
    let (client, nodes) = (cluster.client.clone(), pods.div_ceil(PODS_PER_NODE));
    let custom_resources = custom_resource_updates(&client, size).await?;
    populate(&mut cluster, pods, nodes).await?;

    let mut muster = Installation::start(&sandbox, Some(cluster.kubeconfig.clone())).await?;
    // The first list also waits for the API server's cache.
    list_pods(&client).await?;
    let mut lists = Vec::new();
    for _ in 0..3 {
        lists.push(time(list_pods(&client)).await?);
    }
    let sync = time(muster.first_sync(pods, nodes)).await?;
    let work = format!("First sync of {pods} pods and {nodes} Nodes");
    report.ratio(&work, sync, ("a bare list of the pods", percentile(&lists, 50)?), Target::AtMost(4.0));
    sleep(size.seconds(15)).await;
    report.figure("Peak memory of all five", muster.peak_memory()?, Target::AtMost(200.0));
    report.figure(
        "… with the binary's pages, which they share, counted once",
        muster.peak_memory_shared()?,
        Target::None,
    );
    for (service, peak) in muster.peaks()? {
        report.figure(&format!("… of the {}", <&str>::from(service)), peak, Target::None);
    }
    let on_disk = muster.bytes_each(&["entries", "terms", "history"], pods).await?;
    report.figure("On disk for a worker, its pod and a transition", on_disk, Target::None);

    let mut changer = PodChanger { client, pods, next: 0 };
    restart(&mut muster, &mut changer, size, report).await?;
    idle(&mut muster, size, report).await?;
    changer.latency("in a quiet cluster", &muster, size, report).await?;
    changer.many_watchers(&mut muster, size, report).await?;
    let beats = heartbeats(&mut muster, size).await?;
    report.ratio(
        &format!("Heartbeats of {} workers, 64 clients", size.of(10_000)),
        beats,
        (CRD_BASELINE, custom_resources),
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
async fn written_after(muster: &mut Installation, revision: i64) -> anyhow::Result<Figure> {
    let count = sqlx::query_scalar("SELECT count(*)::float8 FROM store.entries WHERE revision > $1 AND kind <> 'feed'");
    Ok(Figure(count.bind(revision).fetch_one(&mut muster.sql).await?, ""))
}

async fn restart(
    muster: &mut Installation,
    changer: &mut PodChanger,
    size: Size,
    report: &mut Report,
) -> anyhow::Result<()> {
    muster.stop().await?;
    let revision = muster.number(HEAD_REVISION).await?;
    report.figure("Restart of all five, until ready", time(muster.run(&Service::ALL)).await?, Target::AtMost(2000.0));
    sleep(size.seconds(20)).await;
    report.figure("… records and observations written", written_after(muster, revision).await?, Target::AtMost(0.0));
    report.figure("… peak memory", muster.peak_memory()?, Target::None);

    muster.stop().await?;
    let changed = changer.change_one().await?;
    let catching_up = async {
        muster.run(&Service::ALL).await?;
        PodChanger::await_worker(muster, changed).await
    };
    report.figure("… until a change made meanwhile shows", time(catching_up).await?, Target::None);
    sleep(size.seconds(10)).await;
    Ok(())
}

async fn idle(muster: &mut Installation, size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (length, revision, before) = (size.seconds(60), muster.number(HEAD_REVISION).await?, muster.processor_time()?);
    sleep(length).await;
    let share = Figure(100.0 * (muster.processor_time()? - before).div_duration_f64(length), "% of a core");
    report.figure("Idle, all five", share, Target::AtMost(1.0));
    report.figure("… records and observations written", written_after(muster, revision).await?, Target::AtMost(0.0));
    Ok(())
}

async fn heartbeats(muster: &mut Installation, size: Size) -> anyhow::Result<Figure> {
    let some = sqlx::query_scalar("SELECT id FROM store.entries WHERE kind = 'worker' LIMIT $1");
    let uids: Vec<String> = some.bind(i64::try_from(size.of(10_000))?).fetch_all(&mut muster.sql).await?;
    let client = |own| anyhow::Ok((WorkerRegistryClient::new(muster.channel(Service::WorkerRegistry)?), own));
    let shares = (0..CLIENTS).map(|first| uids.iter().skip(first).step_by(CLIENTS).cycle());
    rate(shares.map(client).collect::<Result<Vec<_>, _>>()?, size.seconds(12), async |(client, own)| {
        let uid = own.next().context("a client has no worker")?.clone();
        let answer = client.heartbeat_worker(HeartbeatWorkerRequest { uid, ..Default::default() }).await?.into_inner();
        ensure!(answer.instruction() == Instruction::Continue, "a heartbeat was not taken: {answer:?}");
        Ok(1)
    })
    .await
}
