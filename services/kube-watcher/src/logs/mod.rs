//! Capturing the logs of containers that fail.
//!
//! The pod feed queues a request and goes on, so no log holds up a feed. Each request becomes a task, which waits for
//! its turn, fetches the log, and stores it. If the log cannot be had, the task stores why.

mod fetch;

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroU32,
    sync::{Arc, LazyLock},
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use kube::Client;
use muster_api::{
    error::Fault,
    store::{Entry, Key, Observation, PodState},
    v1::ContainerLog,
};
use muster_logs::{CaptureScope, WantedLog, stored, wanted_logs};
use muster_model::Observed;
use muster_observe::find_source;
use muster_store_client::{Term, transaction};
use muster_telemetry::metrics::Counters;
use prost::Message;
use tokio::{
    sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::Status;

use self::fetch::Miss;

/// The most requests of each urgency that may wait. Further ones are dropped.
const QUEUE_LENGTH: usize = 5000;
const FETCHES_AT_ONCE: usize = 16;
/// A Node that does not answer holds this many fetches, and leaves the rest to other Nodes.
const FETCHES_FOR_NODE: usize = 4;
const FETCHES_FOR_BACKLOG: usize = 2;
/// Nodes share this many semaphores, by the hash of their names.
const NODE_LANES: usize = 256;
const FETCHES_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();
const FETCH_BURST: NonZeroU32 = NonZeroU32::new(200).unwrap();
/// This bounds the copies of logs in the store's change log.
const STORED_KIB_PER_SECOND: NonZeroU32 = NonZeroU32::new(256).unwrap();
const STORED_KIB_BURST: NonZeroU32 = NonZeroU32::new(64 << 10).unwrap();
/// A fresh request that has waited this long is stored as a miss.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// The backlog leaves out older runs. Otherwise each new leader would bring back logs that retention has removed.
const BACKLOG_AGE: Duration = Duration::from_secs(86_400);
/// How long to wait for the feed of a pod's owner, which may be behind the pod's own.
const OWNER_WAIT_SECONDS: u32 = 60;
/// A pod's ReplicaSet and that one's Deployment, or its TaskRun and that one's PipelineRun.
const OWNERS_ASKED: usize = 2;
/// How long to wait before each further try, after a failure that may pass.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];
/// The most logs that are in memory, between their fetch and their commit. Each takes up to 75 KiB.
const LOGS_IN_MEMORY: usize = 512;

static CAPTURES: LazyLock<Counters> = LazyLock::new(|| {
    Counters::new("log_captures", "result", "Logs of containers that were wanted")
        .starting(&["stored", "missed", "dropped"])
});

type Pod = Observed<PodState>;

/// How soon a log must be fetched.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// The watch has just shown the failure, and the pod may go within a second.
    Fresh,
    /// The failure came in a list, or from an earlier leader that may have stored the log already.
    Backlog,
}

struct Request {
    pod: Arc<Pod>,
    wanted: WantedLog,
    urgency: Urgency,
    _place_in_queue: OwnedSemaphorePermit,
}

/// Where the pod feeds ask for logs.
pub(crate) struct LogQueue {
    /// Bounded by `places`.
    requests: mpsc::UnboundedSender<Request>,
    /// The free places, by urgency.
    places: [Arc<Semaphore>; 2],
    scope: CaptureScope,
}

impl LogQueue {
    /// Asks for the logs that are wanted of a pod now, and were not `before`. Both are encoded observations.
    pub(crate) fn request(&self, pod: &[u8], before: Option<&[u8]>, urgency: Urgency) {
        let Some(pod) = Pod::decode(pod).filter(|pod| self.scope.covers_pod(pod)).map(Arc::new) else { return };
        let mut wanted = wanted_logs(&pod);
        if !wanted.is_empty() {
            let already_asked = before.and_then(Pod::decode).map(|before| wanted_logs(&before)).unwrap_or_default();
            wanted.retain(|log| !already_asked.contains(log));
        }
        for wanted in wanted {
            match self.places[urgency as usize].clone().try_acquire_owned() {
                Ok(place) => {
                    drop(self.requests.send(Request { pod: pod.clone(), wanted, urgency, _place_in_queue: place }))
                }
                Err(_) => CAPTURES.inc("dropped"),
            }
        }
    }
}

/// A queue, and the task that serves it. The task returns only when the term is over.
pub(crate) fn open(term: Term, client: Client, scope: CaptureScope) -> (LogQueue, impl Future<Output = Status>) {
    LazyLock::force(&CAPTURES);
    let (sender, mut requests) = mpsc::unbounded_channel();
    let capturer = Arc::new(Capturer {
        term,
        client,
        scope: scope.clone(),
        logs_in_memory: Semaphore::new(LOGS_IN_MEMORY),
        fetches: Semaphore::new(FETCHES_AT_ONCE),
        backlog_fetches: Semaphore::new(FETCHES_FOR_BACKLOG),
        node_fetches: std::array::from_fn(|_| Semaphore::new(FETCHES_FOR_NODE)),
        node_hasher: RandomState::new(),
        fetch_rate: RateLimiter::direct(Quota::per_second(FETCHES_PER_SECOND).allow_burst(FETCH_BURST)),
        store_rate: RateLimiter::direct(Quota::per_second(STORED_KIB_PER_SECOND).allow_burst(STORED_KIB_BURST)),
    });
    let serving = async move {
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                Some(request) = requests.recv() => drop(tasks.spawn(capturer.clone().capture(request))),
                Some(done) = tasks.join_next() => {
                    if let Ok(Err(status)) = done {
                        return status;
                    }
                }
                else => return Fault::Internal.status("the feeds have stopped"),
            }
        }
    };
    let places = [(); 2].map(|()| Arc::new(Semaphore::new(QUEUE_LENGTH)));
    (LogQueue { requests: sender, places, scope }, serving)
}

struct Capturer {
    term: Term,
    client: Client,
    scope: CaptureScope,
    logs_in_memory: Semaphore,
    fetches: Semaphore,
    backlog_fetches: Semaphore,
    node_fetches: [Semaphore; NODE_LANES],
    node_hasher: RandomState,
    fetch_rate: DefaultDirectRateLimiter,
    store_rate: DefaultDirectRateLimiter,
}

impl Capturer {
    /// Serves one request. An error means that the term is over.
    async fn capture(self: Arc<Self>, request: Request) -> Result<(), Status> {
        let Request { pod, wanted, urgency, .. } = &request;
        let _backlog_turn = match urgency {
            Urgency::Fresh => None,
            Urgency::Backlog => Some(self.backlog_fetches.acquire().await),
        };
        let is_old = wanted.end_time.is_some_and(|end| end + BACKLOG_AGE < self.term.clock().now());
        let key = stored::key(&pod.uid, &wanted.container, wanted.run, wanted.stage);
        let has_text = |entry: Entry| stored::decode(&entry).is_ok_and(|log| log.miss.is_empty());
        if *urgency == Urgency::Backlog && (is_old || self.get(key).await.is_some_and(has_text)) {
            return Ok(());
        }

        let log = ContainerLog {
            pod: Some(pod.reference()),
            container: wanted.container.clone(),
            run: wanted.run,
            stage: wanted.stage.into(),
            ..ContainerLog::default()
        };
        let mut delays = RETRY_DELAYS.into_iter();
        let (mut log, _memory) = loop {
            match self.fetch_in_turn(pod, wanted, log.clone()).await {
                Ok((log, memory)) => break (log, Some(memory)),
                Err(miss) => match delays.next().filter(|_| miss.may_pass) {
                    Some(delay) => sleep(delay).await,
                    None => break (ContainerLog { miss: miss.why, ..log }, None),
                },
            }
        };
        // The owners are asked after the fetch, which cannot wait.
        if !self.do_owners_allow(pod).await {
            return Ok(());
        }
        log.capture_time = Some(self.term.clock().now());
        let Ok(writes) = stored::writes(&pod.namespace, &log) else { return Ok(()) };
        let result = if std::mem::take(&mut log).miss.is_empty() { "stored" } else { "missed" };
        self.term.commit(vec![transaction(Vec::new(), writes)]).await?;
        CAPTURES.inc(result);
        Ok(())
    }

    /// Fills in a log's text. The permit stands for the memory that the text takes.
    async fn fetch_in_turn(
        &self,
        pod: &Pod,
        wanted: &WantedLog,
        log: ContainerLog,
    ) -> Result<(ContainerLog, SemaphorePermit<'_>), Miss> {
        let lane = self.node_hasher.hash_one(&pod.state.node) as usize % NODE_LANES;
        let turn = async {
            let node_turn = self.node_fetches[lane].acquire().await?;
            let memory = self.logs_in_memory.acquire().await?;
            let turn = self.fetches.acquire().await?;
            self.fetch_rate.until_ready().await;
            Ok::<_, AcquireError>((memory, [node_turn, turn]))
        };
        let Ok(Ok((memory, _turns))) = timeout(LONGEST_WAIT, turn).await else {
            return Err(Miss::lasting("too many containers failed at once"));
        };

        let (written, is_cut) = fetch::log(&self.client, pod, wanted).await?;
        let cleaning = tokio::task::spawn_blocking(move || stored::with_text(log, &written, is_cut));
        let log = cleaning.await.map_err(|_| Miss::lasting("its text could not be processed"))?;
        // Text shrinks to about a quarter when it is compressed.
        let kib = NonZeroU32::MIN.saturating_add((log.encoded_len() >> 12).try_into().unwrap_or(0));
        self.store_rate.until_n_ready(kib).await.ok();
        Ok((log, memory))
    }

    /// Whether the pod's Job or workload lets its logs be stored. An owner that cannot be found may have declined.
    async fn do_owners_allow(&self, pod: &Pod) -> bool {
        let mut child = Observation::clone(pod);
        for _ in 0..OWNERS_ASKED {
            let source = child.owner.as_ref().and_then(|owner| find_source(&child.owner_api_version, &owner.kind));
            let Some((reference, (source, _))) = child.owner.as_ref().zip(source) else { break };
            // The owner of a Job may not be watched, and a Job's build does not depend on that owner.
            if ["CronJob", "JobSet"].contains(&source.kind) {
                break;
            }
            match self.await_observation(Key::new(source.stored_kind, &reference.uid)).await {
                Some(owner) if self.scope.covers_owner(source.stored_kind, &owner) => child = owner,
                _ => return false,
            }
        }
        true
    }

    async fn await_observation(&self, key: Key) -> Option<Observation> {
        for _ in 0..OWNER_WAIT_SECONDS {
            if let Some(entry) = self.get(key.clone()).await {
                return Observation::decode(entry.body).ok();
            }
            sleep(Duration::from_secs(1)).await;
        }
        None
    }

    /// An entry, if it exists. This waits while the store is away.
    async fn get(&self, key: Key) -> Option<Entry> {
        loop {
            match self.term.store().get(vec![key.clone()]).await {
                Ok(mut found) => return found.entries.pop(),
                Err(_) => sleep(Duration::from_secs(5)).await,
            }
        }
    }
}
