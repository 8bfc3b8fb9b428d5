//! Taking heartbeats to the store. Those that arrive together go in one call.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use muster_api::{
    error::Fault,
    limits::BATCH_ITEMS,
    store::{Entry, Key, put_beats_request::Sign},
    v1::{Worker, WorkerPool},
};
use muster_model::Kind;
use muster_store_client::Store;
use muster_telemetry::trace;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tonic::Status;
use tracing::{Instrument, Span, field::Empty};

use crate::{
    record::{Pools, Workers},
    rules::settings::Limits,
};

/// How long a call holds up the next. One that hangs must not make every worker seem silent.
const TURN: Duration = Duration::from_millis(50);

/// The worker that a heartbeat is from, if there is one, and how often it should send them.
pub(super) type Heard = (Option<Worker>, Duration);

struct Call {
    sign: Sign,
    span: Span,
    reply: oneshot::Sender<Result<Heard, Status>>,
}

/// The queue holds one item for each open call, and those are limited.
pub(crate) struct Beats(mpsc::UnboundedSender<Call>);

impl Beats {
    pub(crate) fn start(store: Store) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut calls = Vec::new();
            while queue.recv_many(&mut calls, BATCH_ITEMS).await > 0 {
                timeout(TURN, tokio::spawn(answer(store.clone(), std::mem::take(&mut calls)))).await.ok();
            }
        });
        Self(sender)
    }

    pub(super) async fn put(&self, sign: Sign) -> Result<Heard, Status> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Call { sign, span: Span::current(), reply }).ok();
        answer.await.map_err(|_| Fault::ShuttingDown.status("the worker-registry is shutting down; retry"))?
    }
}

async fn answer(store: Store, calls: Vec<Call>) {
    let span =
        || tracing::info_span!(parent: None, "store heartbeats", muster.heartbeats = calls.len(), trace_id = Empty);
    let span = trace::batch(span, calls.iter().map(|call| &call.span));
    let found = put(&store, calls.iter().map(|call| call.sign.clone()).collect()).instrument(span).await;
    for Call { sign, reply, .. } in calls {
        let heard = found.as_ref().map_err(Status::clone).map(|(workers, pools)| {
            let worker = workers.get(&sign.id).cloned();
            let pool = worker.as_ref().and_then(|worker| pools.get(&worker.pool_uid));
            (worker, Limits::of(pool).heartbeat_period)
        });
        reply.send(heard).ok();
    }
}

async fn put(
    store: &Store,
    signs: Vec<Sign>,
) -> Result<(HashMap<String, Worker>, HashMap<String, WorkerPool>), Status> {
    let workers: HashMap<_, Worker> = by_uid(&store.put_beats(Workers::NAME, signs).await?);
    let pools: BTreeSet<_> = workers.values().map(|worker| Key::new(Pools::NAME, &worker.pool_uid)).collect();
    Ok((workers, by_uid(&store.get(pools.into_iter().collect()).await?.entries)))
}

fn by_uid<T: Message + Default>(entries: &[Entry]) -> HashMap<String, T> {
    entries.iter().filter_map(|entry| Some((entry.key().id.clone(), T::decode(&entry.body[..]).ok()?))).collect()
}
