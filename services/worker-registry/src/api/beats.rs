//! Storing heartbeats. Heartbeats that arrive together go to the store in one call.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use muster_api::{
    error::Fault,
    limits::BATCH_ITEMS,
    store::{Entry, Key, put_beats_request::Sign},
    v1::{Worker, WorkerPool},
};
use muster_model::{
    Kind,
    kinds::{Pools, Workers},
};
use muster_store_client::Store;
use muster_telemetry::trace;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tonic::Status;
use tracing::{Instrument, Span, field::Empty};

use crate::rules::settings::Limits;

/// How long a batch may hold up the next batch. A call to the store that hangs must not make every worker seem silent.
const BATCH_WAIT: Duration = Duration::from_millis(50);
/// How long a pool's heartbeat period is cached.
const PERIOD_CACHE_TIME: Duration = Duration::from_secs(1);

/// What storing a heartbeat found.
pub(super) struct StoredBeat {
    /// The sender's record, if it has one.
    pub worker: Option<Arc<Worker>>,
    /// How often the sender should send heartbeats.
    pub period: Duration,
}

/// Heartbeat periods, by their pool's uid.
type Periods = HashMap<String, Duration>;

struct Call {
    sign: Sign,
    span: Span,
    reply: oneshot::Sender<Result<StoredBeat, Status>>,
}

/// The queue needs no bound of its own: it has a few items for each open gRPC call, and the server limits open calls.
pub(crate) struct BeatBatcher(mpsc::UnboundedSender<Call>);

impl BeatBatcher {
    pub(crate) fn start(store: Store) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut calls = Vec::new();
            let mut periods = Periods::new();
            let mut cached_since = Instant::now();
            while queue.recv_many(&mut calls, BATCH_ITEMS).await > 0 {
                if cached_since.elapsed() > PERIOD_CACHE_TIME {
                    periods.clear();
                    cached_since = Instant::now();
                }
                let batch = tokio::spawn(store_batch(store.clone(), std::mem::take(&mut calls), periods));
                periods = timeout(BATCH_WAIT, batch).await.ok().and_then(Result::ok).unwrap_or_default();
            }
        });
        Self(sender)
    }

    pub(super) async fn put(&self, sign: Sign) -> Result<StoredBeat, Status> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Call { sign, span: Span::current(), reply }).ok();
        answer.await.map_err(|_| Fault::ShuttingDown.status("the worker-registry is shutting down; retry"))?
    }
}

/// Stores a batch and replies to each call. Returns the cache of periods, for the next batch.
async fn store_batch(store: Store, calls: Vec<Call>, mut periods: Periods) -> Periods {
    let span =
        || tracing::info_span!(parent: None, "store heartbeats", muster.heartbeats = calls.len(), trace_id = Empty);
    let span = trace::batch(span, calls.iter().map(|call| &call.span));
    let found = put(&store, calls.iter().map(|call| call.sign.clone()).collect(), &mut periods).instrument(span).await;
    for Call { sign, reply, .. } in calls {
        let stored = found.as_ref().map_err(Status::clone).map(|workers| {
            let worker = workers.get(&sign.id).cloned();
            let period = worker.as_ref().and_then(|worker| periods.get(&worker.pool_uid));
            StoredBeat { worker, period: period.copied().unwrap_or_else(|| Limits::of(None).heartbeat_period) }
        });
        reply.send(stored).ok();
    }
    periods
}

/// Stores heartbeats, returns their workers by uid, and adds the periods of those workers' pools to `periods`.
async fn put(store: &Store, signs: Vec<Sign>, periods: &mut Periods) -> Result<HashMap<String, Arc<Worker>>, Status> {
    let entries = store.put_beats(Workers::NAME, signs).await?;
    let workers: HashMap<_, Arc<Worker>> = decoded(&entries).map(|(uid, worker)| (uid, Arc::new(worker))).collect();
    let unknown = workers.values().map(|worker| &worker.pool_uid).filter(|uid| !periods.contains_key(*uid));
    let keys: BTreeSet<_> = unknown.map(|uid| Key::new(Pools::NAME, uid)).collect();
    if !keys.is_empty() {
        let pools = store.get(keys.into_iter().collect()).await?.entries;
        periods
            .extend(decoded::<WorkerPool>(&pools).map(|(uid, pool)| (uid, Limits::of(Some(&pool)).heartbeat_period)));
    }
    Ok(workers)
}

fn decoded<T: Message + Default>(entries: &[Entry]) -> impl Iterator<Item = (String, T)> {
    entries.iter().filter_map(|entry| Some((entry.key().id.clone(), T::decode(&entry.body[..]).ok()?)))
}
