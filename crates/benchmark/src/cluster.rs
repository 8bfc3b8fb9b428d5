//! 30,000 pods on a real API server: first sync, restart, idling and heartbeats.

use std::time::Instant;

use anyhow::{Context, ensure};
use futures::stream;
use kube::{Client, api::ListParams, core::Request};
use muster_api::v1::{
    HeartbeatWorkerRequest, HeartbeatWorkersRequest, heartbeat_worker_response::Instruction,
    worker_registry_client::WorkerRegistryClient,
};
use muster_sandbox::{ControlPlane, Sandbox, Service};
use serde::Deserialize;
use tokio::{sync::mpsc, time::sleep};

use crate::{
    installation::{HEAD_REVISION, Installation},
    load::{CLIENTS, percentile, rate, time},
    memory::PeakShares,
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
    muster.run(&[Service::Findings]).await?;
    muster.run_gateway().await?;
    let began = Instant::now();
    muster.run(&Service::ALL[1..]).await?;
    let (processes, mut memory) = (muster.processes(), PeakShares::default());
    let syncing = async {
        muster.until_synced(pods, nodes).await?;
        let sync = began.elapsed();
        sleep(size.seconds(15)).await;
        anyhow::Ok(sync)
    };
    let sync = tokio::select! {
        sync = syncing => sync?,
        Err(error) = memory.follow(&processes) => return Err(error),
    };
    let work = format!("First sync of {pods} pods and {nodes} Nodes");
    report.ratio(&work, sync, ("a bare list of the pods", percentile(&lists, 50)?), Target::AtMost(1.5));
    report.figure("… peak PSS of all seven services", memory.total(), Target::AtMost(120.0));
    for ((name, share), (_, resident)) in memory.0.iter().zip(muster.peaks()?) {
        report.figure(&format!("… of the {name} (peak resident size {resident})"), *share, Target::None);
    }
    let on_disk = muster.bytes_each(&["entries", "terms", "history"], pods).await?;
    report.figure("On disk for a worker, its pod and a transition", on_disk, Target::None);

    let mut changer = PodChanger { client, pods, next: 0 };
    restart(&mut muster, &mut changer, size, report).await?;
    muster.run(&[Service::Findings]).await?;
    idle(&mut muster, size, report).await?;
    changer.latency("in a quiet cluster", Target::AtMost(1.3), &muster, size, report).await?;
    changer.many_watchers(&mut muster, size, report).await?;
    let work = format!("Heartbeats of {} workers, on 64 streams of 16 at a time", size.of(10_000));
    for (work, at_a_time, target) in [(&*work, 16, Target::AtLeast(16.0)), ("… of one at a time", 1, Target::None)] {
        report.ratio(work, heartbeats(&mut muster, at_a_time, size).await?, (CRD_BASELINE, custom_resources), target);
    }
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
    let count = sqlx::query_scalar(
        "SELECT count(*)::float8 FROM store.entries WHERE revision > $1 AND kind NOT IN ('feed', 'signal_feed')",
    );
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
    let (length, revision, before) = (size.seconds(30), muster.number(HEAD_REVISION).await?, muster.processor_time()?);
    sleep(length).await;
    let share = Figure(100.0 * (muster.processor_time()? - before).div_duration_f64(length), "% of a core");
    report.figure("Idle, all seven", share, Target::AtMost(1.0));
    report.figure("… records and observations written", written_after(muster, revision).await?, Target::AtMost(0.0));
    Ok(())
}

/// Each stream sends heartbeats of `at_a_time` workers, and waits for their answers before it sends more.
async fn heartbeats(muster: &mut Installation, at_a_time: usize, size: Size) -> anyhow::Result<Figure> {
    let some = sqlx::query_scalar("SELECT id FROM store.entries WHERE kind = 'worker' LIMIT $1");
    let uids: Vec<String> = some.bind(i64::try_from(size.of(10_000))?).fetch_all(&mut muster.sql).await?;
    let mut streams = Vec::new();
    for first in 0..CLIENTS {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let mut registry = WorkerRegistryClient::new(muster.channel(Service::WorkerRegistry)?);
        let answers = registry.heartbeat_workers(stream::poll_fn(move |context| receiver.poll_recv(context))).await?;
        streams.push((sender, answers.into_inner(), uids.iter().skip(first).step_by(CLIENTS).cycle()));
    }
    rate(streams, size.seconds(12), async |(sender, answers, own)| {
        for uid in own.take(at_a_time).cloned() {
            let heartbeat = Some(HeartbeatWorkerRequest { uid, ..Default::default() });
            sender.send(HeartbeatWorkersRequest { heartbeat })?;
        }
        for _ in 0..at_a_time {
            let answer = answers.message().await?.and_then(|response| response.answer).context("a stream has ended")?;
            ensure!(answer.instruction() == Instruction::Continue, "a heartbeat was not taken: {answer:?}");
        }
        Ok(at_a_time)
    })
    .await
}
