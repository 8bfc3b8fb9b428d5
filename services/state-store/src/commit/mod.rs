//! Applying commits. Each cluster has one queue, and the calls that are waiting in it form a batch, which is applied in
//! one Postgres transaction.

mod prefetch;
mod state;
mod write;

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use futures::FutureExt;
use muster_api::{
    error::Fault,
    limits::BATCH_ITEMS,
    store::{CommitRequest, CommitResponse, Position, commit_response::Outcome},
};
use muster_store_rules::{CheckedTransaction, Plan, TransactionResult, errors, plan, valid};
use muster_telemetry::trace;
use prost::Message;
use sqlx::{Connection, Postgres, pool::PoolConnection};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tracing::{Instrument, Span, field::Empty};

use self::{prefetch::Prefetched, state::SharedTransactions};
use crate::{
    change_log::ChangeLog,
    database::{self, Error, is_data_error, timed, with_timeout},
    incarnation,
    pool::Pool,
};

const QUEUE_LENGTH: usize = 1024;
/// A batch takes no more calls once it has this size. Larger batches are no faster, and a batch takes twenty times its
/// size in memory.
const BATCH_BYTES: usize = 384 << 10;
/// How long the writer keeps its connection while waiting for the next batch. Returning it to the pool costs two round
/// trips.
const KEEP_CONNECTION_FOR: Duration = Duration::from_millis(20);
/// A commit's statements have only one good plan, and planning them each time would cost as much as a small batch.
const BEGIN: &str = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan";

/// A call's response, with a reference to its batch. The last caller to drop the reference frees the batch, which keeps
/// that work off the writer's task.
type Reply = (Result<CommitResponse, Status>, SharedTransactions);

struct Call {
    transactions: Vec<CheckedTransaction>,
    bytes: usize,
    span: Span,
    reply: oneshot::Sender<Reply>,
}

/// The sending end of one cluster's commit queue.
pub(crate) struct Committer(mpsc::Sender<Call>);

impl Committer {
    pub(crate) fn start(pool: Pool, cluster: String, log: Arc<ChangeLog>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(Writer { pool, connection: None, cluster, log, last_range: None, prefetched: None }.run(receiver));
        Self(sender)
    }

    pub(crate) async fn commit(&self, request: CommitRequest) -> Result<CommitResponse, Status> {
        valid::commit(&request)?;
        let (reply, answer) = oneshot::channel();
        let busy = || Fault::Overloaded.status(format!("{QUEUE_LENGTH} commits are waiting for Postgres; retry later"));
        let bytes = request.encoded_len();
        let transactions = muster_store_rules::check_transactions(request).collect();
        self.0.try_send(Call { transactions, bytes, span: Span::current(), reply }).map_err(|_| busy())?;
        answer.await.map_err(|_| Fault::ShuttingDown.status("the store is shutting down; retry"))?.0
    }
}

/// Calls that share a Postgres transaction.
struct Batch {
    transactions: SharedTransactions,
    /// For each call, where to reply and how many of the transactions are its own.
    replies: Vec<(oneshot::Sender<Reply>, usize)>,
    spans: Vec<Span>,
}

impl Batch {
    /// Takes waiting calls until the batch is full. Calls whose callers have gone are skipped.
    fn gather(first: Call, queue: &mut mpsc::Receiver<Call>) -> Self {
        let (mut transactions, mut replies, mut spans, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(call) = next {
            if !call.reply.is_closed() {
                bytes += call.bytes;
                spans.push(call.span);
                replies.push((call.reply, call.transactions.len()));
                transactions.extend(call.transactions);
            }
            let has_room = transactions.len() < BATCH_ITEMS && bytes < BATCH_BYTES;
            next = has_room.then(|| queue.try_recv().ok()).flatten();
        }
        Self { transactions: Arc::new(transactions), replies, spans }
    }
}

/// The task that applies one cluster's batches, one at a time.
struct Writer {
    pool: Pool,
    /// Kept from one batch to the next, unless the batch failed.
    connection: Option<PoolConnection<Postgres>>,
    cluster: String,
    log: Arc<ChangeLog>,
    /// The head of the change log before and after the last Postgres transaction, if that succeeded.
    last_range: Option<RangeInclusive<Position>>,
    /// The entries prefetched during the last batch, with that batch's `last_range`.
    prefetched: Option<(Prefetched, RangeInclusive<Position>)>,
}

impl Writer {
    async fn next(&mut self, queue: &mut mpsc::Receiver<Call>) -> Option<Call> {
        if let Ok(call) = timeout(KEEP_CONNECTION_FOR, queue.recv()).await {
            return call;
        }
        self.connection = None;
        queue.recv().await
    }

    async fn run(mut self, mut queue: mpsc::Receiver<Call>) {
        while let Some(first) = self.next(&mut queue).await {
            let mut waiting = Some(Batch::gather(first, &mut queue));
            while let Some(batch) = waiting {
                // The queue is empty here unless `batch` is full, so prefetching happens only under a backlog.
                waiting = queue.try_recv().ok().map(|first| Batch::gather(first, &mut queue));
                let prefetch = waiting.as_ref().map(|next| {
                    let (current, next) = (batch.transactions.clone(), next.transactions.clone());
                    let read = Prefetched::read(self.pool.clone(), self.cluster.clone(), current, next);
                    AbortOnDropHandle::new(tokio::spawn(timed("read ahead", read)))
                });
                self.answer(batch).await;
                // Never wait for the prefetch, because the pool may have no connection for it.
                let finished = prefetch.and_then(FutureExt::now_or_never);
                let entries = if let Some(Ok(Ok(entries))) = finished { Some(entries) } else { None };
                self.prefetched = entries.zip(self.last_range.take());
            }
        }
    }

    async fn answer(&mut self, Batch { transactions, replies, spans }: Batch) {
        let span = || tracing::info_span!(parent: None, "apply batch", muster.transactions = transactions.len(), trace_id = Empty);
        let (results, head) = self.apply(&transactions).instrument(trace::batch(span, &spans)).await;
        let mut results = results.into_iter();
        // `repeat_n` moves the writer's own reference into the last reply, so the writer never frees the batch.
        let batches = std::iter::repeat_n(transactions, replies.len());
        for ((reply, count), batch) in replies.into_iter().zip(batches) {
            // Collected first, so that an error does not leave this call's other results for the next call.
            let own: Vec<_> = results.by_ref().take(count).collect();
            let outcomes = own.into_iter().collect::<Result<_, _>>();
            reply.send((outcomes.map(|outcomes| CommitResponse { outcomes, head: Some(head) }), batch)).ok();
        }
    }

    /// Applies the transactions in order. If Postgres rejects the data, splits them in halves until the bad transaction
    /// is alone.
    async fn apply(&mut self, transactions: &[CheckedTransaction]) -> (Vec<TransactionResult>, Position) {
        let (mut results, mut head) = (Vec::new(), self.log.head());
        let mut parts = vec![transactions];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match with_timeout(self.transact(part)).await {
                Ok(plan) => {
                    head = plan.head;
                    results.extend(plan.results);
                    self.log.append(head, plan.log.into_iter().map(|row| row.logged));
                }
                Err(Error::Postgres(error)) if is_data_error(&error) && part.len() > 1 => {
                    let (earlier, later) = part.split_at(part.len() / 2);
                    parts.extend([later, earlier]);
                }
                Err(Error::Postgres(error)) if is_data_error(&error) => {
                    results.push(Ok(Outcome { rejection: rejection(&error), ..Outcome::default() }));
                }
                Err(error) => {
                    results.resize(transactions.len(), Err(error.into()));
                    break;
                }
            }
        }
        (results, head)
    }

    /// One Postgres transaction: lock, read, plan, write.
    async fn transact(&mut self, transactions: &[CheckedTransaction]) -> database::Result<Plan> {
        let cluster = &self.cluster;
        let known = self.log.head();
        let prefetched = self.prefetched.take();
        self.last_range = None;
        let valid_prefetched =
            |locked| prefetched.map(|(prefetched, before)| prefetched.still_valid(&before, locked)).unwrap_or_default();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => timed("connect", self.pool.acquire()).await?,
        };
        let mut transaction = timed("begin", connection.begin_with(BEGIN)).await?;
        let stored =
            timed("lock and read", state::read(&mut transaction, cluster, transactions, valid_prefetched)).await?;
        if incarnation::went_back(known, stored.head) {
            incarnation::end(&mut transaction, cluster, known.incarnation).await?;
            transaction.commit().await?;
            return Err(errors::restored().into());
        }
        let (now, start) = (stored.now, stored.head);
        let plan = plan(stored, transactions);
        if plan.log.is_empty() {
            transaction.rollback().await?;
        } else {
            timed("write entries", write::store(&mut transaction, cluster, now, &plan)).await?;
            timed("commit", transaction.commit()).await?;
        }
        self.connection = Some(connection);
        self.last_range = Some(start..=plan.head);
        Ok(plan)
    }
}

fn rejection(error: &sqlx::Error) -> String {
    match error.as_database_error().and_then(|error| error.constraint()) {
        Some("entries_claim") => errors::CLAIM_TAKEN.to_owned(),
        _ => format!("Postgres refused it: {error}"),
    }
}
