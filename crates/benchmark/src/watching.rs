//! How soon a change to a pod reaches those who watch.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, future::try_join_all, stream};
use kube::{
    Client,
    api::{ListParams, Patch, PatchParams, WatchParams},
    core::Request,
};
use muster_api::v1::{
    GetWorkerRequest, WatchWorkersRequest, worker::Phase, worker_registry_client::WorkerRegistryClient,
};
use muster_sandbox::Service;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::timeout};

use crate::{
    installation::Installation,
    load::{percentile, until},
    objects::{self, POOL},
    report::{Figure, Report, Target},
    size::Size,
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);

/// When something happened to each pod, by its number.
type Times = HashMap<usize, Instant>;

pub async fn patch_status(client: &Client, pod: usize, status: &Value) -> anyhow::Result<()> {
    let (name, patch) = (objects::pod_name(pod), Patch::Strategic(json!({"status": status})));
    client
        .request_text(Request::new(PODS).patch_subresource("status", &name, &PatchParams::default(), &patch)?)
        .await?;
    Ok(())
}

/// A change that moves a worker's phase, adds to its history and alters its pool's counts.
async fn make_unready(client: &Client, pod: usize) -> anyhow::Result<()> {
    let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": objects::TIME});
    patch_status(client, pod, &json!({"conditions": [condition]})).await
}

fn number_of(pod_name: &str) -> anyhow::Result<usize> {
    Ok(pod_name.rsplit('-').next().unwrap_or_default().parse()?)
}

/// The pods, each of which can be changed once.
pub struct PodChanger {
    pub client: Client,
    pub pods: usize,
    pub next: usize,
}

impl PodChanger {
    /// A pod of each pool in turn.
    fn pod_at(&self, turn: usize) -> usize {
        let pools = self.pods / POOL;
        turn % pools * POOL + turn / pools
    }

    /// The pods that the next changes will be to.
    fn upcoming(&self, count: usize) -> HashSet<usize> {
        (self.next..self.next + count).map(|turn| self.pod_at(turn)).collect()
    }

    fn take(&mut self) -> anyhow::Result<usize> {
        ensure!(self.next < self.pods, "every pod has been changed; shrink the run less");
        self.next += 1;
        Ok(self.pod_at(self.next - 1))
    }

    pub async fn change_one(&mut self) -> anyhow::Result<usize> {
        let pod = self.take()?;
        make_unready(&self.client, pod).await.map(|()| pod)
    }

    /// Waits until a pod's worker shows its change.
    pub async fn await_worker(muster: &Installation, pod: usize) -> anyhow::Result<()> {
        let mut registry = WorkerRegistryClient::new(muster.channel(Service::WorkerRegistry)?);
        let request =
            GetWorkerRequest { namespace: "default".into(), name: objects::pod_name(pod), ..Default::default() };
        until("a worker is unready", Duration::from_millis(50), async || {
            Ok(registry.get_worker(request.clone()).await?.into_inner().phase() == Phase::Unready)
        })
        .await
    }

    /// Changes pods at a steady rate, however long each change takes. Returns when each request was sent.
    async fn change(&mut self, count: usize, per_second: usize) -> anyhow::Result<Times> {
        let (start, step) = (Instant::now(), Duration::from_secs(1) / u32::try_from(per_second)?);
        let plan = (1..=u32::try_from(count)?).map(|turn| Ok((self.take()?, start + step * turn)));
        let plan = plan.collect::<anyhow::Result<Vec<_>>>()?;
        let change = async |(pod, due): (usize, Instant)| {
            tokio::time::sleep_until(due.into()).await;
            let sent = Instant::now();
            make_unready(&self.client, pod).await.map(|()| (pod, sent))
        };
        stream::iter(plan).map(change).buffer_unordered(200).try_collect().await
    }

    pub async fn latency(
        &mut self,
        when: &str,
        median_target: Target,
        muster: &Installation,
        size: Size,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let count = 100 * usize::try_from(size.seconds(20).as_secs())?;
        let arrivals = [self.watch_pods(count).await?, watch_workers(muster, self.upcoming(count)).await?];
        let sent = self.change(count, 100).await?;
        let delays = delays(&sent, arrivals).await?;
        for (percent, target) in [(50, median_target), (99, Target::AtMost(3.0))] {
            let (bare, own) = (percentile(&delays[0], percent)?, percentile(&delays[1], percent)?);
            let work = format!("A pod's patch until `WatchWorkers` has it, at 100 a second, {when}: p{percent}");
            report.ratio(&work, own, ("a bare watch", bare), target);
        }
        Ok(())
    }

    /// A thousand clients watch every worker. One asks for a snapshot too, and never reads.
    pub async fn many_watchers(
        &mut self,
        muster: &mut Installation,
        size: Size,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let (before, count) = (muster.peak_memory()?, 10 * usize::try_from(size.seconds(40).as_secs())?);
        let mut stalled = WorkerRegistryClient::new(muster.channel(Service::WorkerRegistry)?);
        let _unread = stalled.watch_workers(WatchWorkersRequest::default()).await?;
        let watches = stream::iter(1..size.of(1000)).map(|_| watch_workers(muster, self.upcoming(count))).buffered(20);
        let arrivals: Vec<_> = watches.try_collect().await?;
        let sent = self.change(count, 10).await?;
        let slowest = percentile(&delays(&sent, arrivals).await?.concat(), 99)?;
        report.figure(
            &format!("{} watching clients, one stalled, at 10 changes a second: p99", size.of(1000)),
            slowest,
            Target::AtMost(1000.0),
        );
        let growth = Figure(muster.peak_memory()?.0 - before.0, "MiB");
        report.figure("… growth of peak memory", growth, Target::AtMost(200.0));
        Ok(())
    }

    async fn watch_pods(&self, count: usize) -> anyhow::Result<JoinHandle<anyhow::Result<Times>>> {
        let list: Value = self.client.request(Request::new(PODS).list(&ListParams::default().limit(1))?).await?;
        let version = list["metadata"]["resourceVersion"].as_str().context("a list has no resourceVersion")?;
        let request = Request::new(PODS).watch(&WatchParams::default().disable_bookmarks(), version)?;
        let name_in = |line: std::io::Result<String>| {
            let line = line?;
            number_of(line.split(r#""name":""#).nth(1).and_then(|rest| rest.split('"').next()).unwrap_or_default())
        };
        Ok(note_arrivals("the API server", self.client.request_stream(request).await?.lines().map(name_in), count))
    }
}

/// Notes when the workers of these pods turn UNREADY. An Event changes a worker too, and must not count.
async fn watch_workers(
    muster: &Installation,
    pods: HashSet<usize>,
) -> anyhow::Result<JoinHandle<anyhow::Result<Times>>> {
    let request = WatchWorkersRequest { changes_only: true, ..Default::default() };
    let responses = WorkerRegistryClient::new(muster.channel(Service::WorkerRegistry)?).watch_workers(request).await?;
    let workers = responses.into_inner().map_ok(|response| stream::iter(response.workers).map(anyhow::Ok));
    let unready =
        workers.err_into::<anyhow::Error>().try_flatten().try_filter(|it| ready(it.phase() == Phase::Unready));
    let count = pods.len();
    let numbers = unready.and_then(|it| ready(number_of(&it.name))).try_filter(move |pod| ready(pods.contains(pod)));
    Ok(note_arrivals("Muster", numbers, count))
}

/// Notes when each pod is first heard of, until so many have been.
fn note_arrivals(
    server: &'static str,
    pods: impl Stream<Item = anyhow::Result<usize>> + Send + 'static,
    count: usize,
) -> JoinHandle<anyhow::Result<Times>> {
    tokio::spawn(async move {
        let (mut pods, mut times) = (std::pin::pin!(pods), Times::new());
        while times.len() < count {
            let pod = pods.try_next().await?;
            let pod =
                pod.with_context(|| format!("{server} ended a watch after {} of {count} changes", times.len()))?;
            times.entry(pod).or_insert_with(Instant::now);
        }
        Ok(times)
    })
}

/// How long each change took to reach each watcher. It fails if one never did.
async fn delays(
    sent: &Times,
    arrivals: impl IntoIterator<Item = JoinHandle<anyhow::Result<Times>>>,
) -> anyhow::Result<Vec<Vec<Duration>>> {
    let arrivals = timeout(DELIVERY_TIMEOUT, try_join_all(arrivals)).await.context("a watcher missed a change")??;
    let of_one = |arrived: anyhow::Result<Times>| {
        let arrived = arrived?;
        sent.iter().map(|(pod, sent)| Ok(*arrived.get(pod).context("a watcher missed a change")? - *sent)).collect()
    };
    arrivals.into_iter().map(of_one).collect()
}
