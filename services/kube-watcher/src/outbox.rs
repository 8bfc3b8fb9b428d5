//! The bounded buffer between a feed and the store.
//!
//! Each transaction holds some observations and the feed as it stood after the last of them. So the stored checkpoint
//! is always exactly as far as the stored observations, wherever the watcher dies.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, LazyLock},
};

use muster_api::{
    error::Fault,
    limits::TRANSACTION_BYTES,
    store::{Feed, Guard, Key, Write, commit_response::Outcome},
};
use muster_model::feed;
use muster_store_client::{Term, transaction};
use muster_telemetry::{metrics::Counters, trace};
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    time::timeout_at,
};
use tonic::Status;
use tracing::{Instrument, Span, field::Empty};

use crate::confirmations::Confirmations;

/// What an update takes in memory beyond its encoded size.
const OVERHEAD_BYTES: usize = 1024;
/// The most observations in one transaction.
const BATCH: usize = 250;

static PAUSES: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("feed_pauses", "reason", "Times that a feed had to stop reading"));

struct Update {
    write: Option<Write>,
    feed: Feed,
    /// The update's share of the budget. It is released when the update has been committed.
    budget: OwnedSemaphorePermit,
}

/// How many bytes the outboxes of all feeds may hold in total.
#[derive(Clone)]
pub(crate) struct Budget {
    free: Arc<Semaphore>,
    size: usize,
}

impl Budget {
    pub(crate) fn new(size: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(size)), size }
    }
}

pub(crate) struct Outbox {
    /// Bounded by `budget`.
    updates: mpsc::UnboundedSender<Update>,
    budget: Budget,
    /// How many updates are waiting to be put in a transaction.
    backlog: watch::Sender<usize>,
}

/// An outbox for the feed that is stored at `revision`, and the task that empties it.
pub(crate) fn open(
    term: Term,
    revision: i64,
    budget: Budget,
    confirmations: Confirmations,
) -> (Outbox, impl Future<Output = Status>) {
    let (updates, receiver) = mpsc::unbounded_channel();
    let backlog = watch::Sender::new(0);
    (Outbox { updates, budget, backlog: backlog.clone() }, deliver(term, revision, receiver, backlog, confirmations))
}

impl Outbox {
    /// Whether every feed's updates have been committed.
    pub(crate) fn is_all_delivered(&self) -> bool {
        self.budget.free.available_permits() == self.budget.size
    }

    /// Whether the store is behind with this feed's updates, or half of the shared buffer is in use.
    pub(crate) fn is_backed_up(&self) -> bool {
        *self.backlog.borrow() > 2 * BATCH || self.budget.free.available_permits() < self.budget.size / 2
    }

    /// Waits until the store has nearly caught up. A watch that waits may find its history expired, so only lists and
    /// feeds of Events call this.
    pub(crate) async fn wait_for_store(&self) {
        self.backlog.subscribe().wait_for(|backlog| *backlog <= 2 * BATCH).await.ok();
    }

    /// Queues a write and the feed's state after it. Waits while the buffer is full.
    pub(crate) async fn send(&self, write: Option<Write>, feed: Feed) {
        let bytes = OVERHEAD_BYTES + write.as_ref().map_or(0, Message::encoded_len);
        if self.budget.free.available_permits() < bytes {
            PAUSES.inc("buffer_full");
        }
        let budget = self.budget.free.clone().acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).await;
        self.backlog.send_modify(|backlog| *backlog += 1);
        if !budget.is_ok_and(|budget| self.updates.send(Update { write, feed, budget }).is_ok()) {
            // Delivery has failed, which is about to end the term.
            pending().await
        }
    }
}

/// The updates that go into one transaction.
struct Batch {
    /// An observation holds all that its earlier versions did, so only the latest of each needs writing.
    writes: BTreeMap<Option<Key>, Write>,
    feed: Feed,
    budget: OwnedSemaphorePermit,
}

impl Batch {
    fn of(Update { write, feed, budget }: Update) -> Self {
        Self { writes: write.map(|write| (write.key().cloned(), write)).into_iter().collect(), feed, budget }
    }

    fn has_room(&self) -> bool {
        self.writes.len() < BATCH && self.budget.num_permits() < TRANSACTION_BYTES / 2
    }

    fn add(&mut self, update: Update) {
        let later = Self::of(update);
        self.writes.extend(later.writes);
        self.budget.merge(later.budget);
        self.feed = later.feed;
    }
}

async fn deliver(
    term: Term,
    mut revision: i64,
    mut updates: mpsc::UnboundedReceiver<Update>,
    backlog: watch::Sender<usize>,
    confirmations: Confirmations,
) -> Status {
    // The feed as this term last stored it.
    let mut stored = Feed::default();
    while let Some(first) = updates.recv().await {
        let mut batch = Batch::of(first);
        let tick = confirmations.next_tick();
        let is_routine = |batch: &Batch| batch.writes.is_empty() && confirmations.is_routine(&stored, &batch.feed);
        // Any news ends the wait, and takes the confirmation along.
        while is_routine(&batch) && batch.has_room() {
            let Ok(Some(next)) = timeout_at(tick, updates.recv()).await else { break };
            batch.add(next);
        }
        while batch.has_room() {
            let Ok(next) = updates.try_recv() else { break };
            batch.add(next);
        }
        let is_shared = is_routine(&batch);
        let Batch { writes, feed, budget: _held_until_committed } = batch;
        backlog.send_replace(updates.len());

        // A transaction that only confirms the feed comes every few seconds, and is not worth a trace.
        let span = if writes.is_empty() {
            Span::none()
        } else {
            let kind = feed::kubernetes_kind(&feed);
            let name = format!("observe {kind}");
            tracing::info_span!(parent: None, "observe", otel.name = name, muster.kind = kind, muster.objects = writes.len(), trace_id = Empty)
        };
        let guard = Guard { key: Some(feed::key(&feed)), revision, quiet_since: None };
        let own_write = Write::put(feed::entry(&feed));
        let committed = if is_shared {
            confirmations.commit(guard, own_write).await.and_then(|outcome| revision_of(outcome.as_ref()))
        } else {
            let writes = writes.into_values().chain([own_write]).collect();
            commit(&term, vec![guard], writes).instrument(trace::adopt(span, "")).await
        };
        match committed {
            Ok(committed) => (revision, stored) = (committed, feed),
            Err(status) => return status,
        }
    }
    pending().await
}

/// Commits one transaction and returns its revision. Only the leader writes these entries, so a refused commit ends the term.
pub(crate) async fn commit(term: &Term, guards: Vec<Guard>, writes: Vec<Write>) -> Result<i64, Status> {
    revision_of(term.commit(vec![transaction(guards, writes)]).await?.outcomes.first())
}

fn revision_of(outcome: Option<&Outcome>) -> Result<i64, Status> {
    match outcome {
        Some(outcome) if outcome.revision != 0 => Ok(outcome.revision),
        refused => Err(Fault::Internal.status(format!("the store refused observations: {refused:?}"))),
    }
}
