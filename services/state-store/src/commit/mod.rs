//! Commits. Each cluster has one queue, and whatever waits in it shares one Postgres transaction.

mod ahead;
mod facts;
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

use self::ahead::Ahead;
use crate::{
    clusters,
    database::{self, Error, blames_the_data, timed, unless_silent},
    log::Log,
    pool::Pool,
};

const QUEUE: usize = 1024;
/// No call joins a batch of this size. A larger one is no faster, and takes twenty times its size in memory.
const BATCH_BYTES: usize = 384 << 10;
/// How long a connection is kept for the next batch. Handing it back costs two round trips.
const LINGER: Duration = Duration::from_millis(20);
/// The statements of a commit have one good plan, and planning them anew would cost as much as a small batch does.
const BEGIN: &str = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan";

/// The batch comes with the answer, so that a caller frees it while the next is being applied.
type Reply = (Result<CommitResponse, Status>, Arc<Vec<CheckedTransaction>>);

struct Call {
    proposals: Vec<CheckedTransaction>,
    bytes: usize,
    span: Span,
    reply: oneshot::Sender<Reply>,
}

/// The way to write to one cluster.
pub(crate) struct Committer(mpsc::Sender<Call>);

impl Committer {
    pub(crate) fn start(pool: Pool, cluster: String, log: Arc<Log>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        tokio::spawn(Writer { pool, connection: None, cluster, log, moved: None, ahead: None }.run(receiver));
        Self(sender)
    }

    pub(crate) async fn commit(&self, request: CommitRequest) -> Result<CommitResponse, Status> {
        valid::commit(&request)?;
        let (reply, answer) = oneshot::channel();
        let busy = || Fault::Overloaded.status(format!("{QUEUE} commits are waiting for Postgres; retry later"));
        let (bytes, proposals) = (request.encoded_len(), muster_store_rules::check_transactions(request).collect());
        self.0.try_send(Call { proposals, bytes, span: Span::current(), reply }).map_err(|_| busy())?;
        answer.await.map_err(|_| Fault::ShuttingDown.status("the store is shutting down; retry"))?.0
    }
}

/// Calls that share a Postgres transaction.
struct Batch {
    proposals: Arc<Vec<CheckedTransaction>>,
    /// Each with its number of proposals.
    replies: Vec<(oneshot::Sender<Reply>, usize)>,
    spans: Vec<Span>,
}

impl Batch {
    fn gather(first: Call, queue: &mut mpsc::Receiver<Call>) -> Self {
        let (mut proposals, mut replies, mut spans, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(call) = next {
            if !call.reply.is_closed() {
                bytes += call.bytes;
                spans.push(call.span);
                replies.push((call.reply, call.proposals.len()));
                proposals.extend(call.proposals);
            }
            let has_room = proposals.len() < BATCH_ITEMS && bytes < BATCH_BYTES;
            next = has_room.then(|| queue.try_recv().ok()).flatten();
        }
        Self { proposals: Arc::new(proposals), replies, spans }
    }
}

struct Writer {
    pool: Pool,
    /// Held only between two batches that went well.
    connection: Option<PoolConnection<Postgres>>,
    cluster: String,
    log: Arc<Log>,
    /// From where to where the last Postgres transaction moved the log, if it went well.
    moved: Option<RangeInclusive<Position>>,
    /// What was read for the next batch during the last, and how that one moved the log.
    ahead: Option<(Ahead, RangeInclusive<Position>)>,
}

impl Writer {
    async fn next(&mut self, queue: &mut mpsc::Receiver<Call>) -> Option<Call> {
        if let Ok(call) = timeout(LINGER, queue.recv()).await {
            return call;
        }
        self.connection = None;
        queue.recv().await
    }

    async fn run(mut self, mut queue: mpsc::Receiver<Call>) {
        while let Some(first) = self.next(&mut queue).await {
            let mut waiting = Some(Batch::gather(first, &mut queue));
            while let Some(batch) = waiting {
                // The queue has more only if the batch is full.
                waiting = queue.try_recv().ok().map(|first| Batch::gather(first, &mut queue));
                let reading = waiting.as_ref().map(|next| {
                    let both = [batch.proposals.clone(), next.proposals.clone()];
                    let read = Ahead::read(self.pool.clone(), self.cluster.clone(), both);
                    AbortOnDropHandle::new(tokio::spawn(timed("read ahead", read)))
                });
                self.answer(batch).await;
                // It is never waited for, since the pool may have no connection to spare.
                self.ahead = reading.and_then(|reading| reading.now_or_never()?.ok()?.ok()).zip(self.moved.take());
            }
        }
    }

    async fn answer(&mut self, Batch { proposals, replies, spans }: Batch) {
        let span = || tracing::info_span!(parent: None, "apply batch", muster.transactions = proposals.len(), trace_id = Empty);
        let (verdicts, head) = self.apply(&proposals).instrument(trace::batch(span, &spans)).await;
        let (mut verdicts, batches) = (verdicts.into_iter(), std::iter::repeat_n(proposals, replies.len()));
        for ((reply, count), batch) in replies.into_iter().zip(batches) {
            let own: Vec<_> = verdicts.by_ref().take(count).collect();
            let outcomes = own.into_iter().collect::<Result<_, _>>();
            reply.send((outcomes.map(|outcomes| CommitResponse { outcomes, head: Some(head) }), batch)).ok();
        }
    }

    /// Applies the proposals in order. If Postgres refuses the data, halves them until the culprit is alone.
    async fn apply(&mut self, proposals: &[CheckedTransaction]) -> (Vec<TransactionResult>, Position) {
        let (mut verdicts, mut head) = (Vec::new(), self.log.head());
        let mut parts = vec![proposals];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match unless_silent(self.transact(part)).await {
                Ok(plan) => {
                    head = plan.head;
                    verdicts.extend(plan.results);
                    self.log.append(head, plan.log.into_iter().map(|row| row.logged));
                }
                Err(Error::Postgres(error)) if blames_the_data(&error) && part.len() > 1 => {
                    let (earlier, later) = part.split_at(part.len() / 2);
                    parts.extend([later, earlier]);
                }
                Err(Error::Postgres(error)) if blames_the_data(&error) => {
                    verdicts.push(Ok(Outcome { rejection: rejection(&error), ..Outcome::default() }));
                }
                Err(error) => {
                    verdicts.resize(proposals.len(), Err(error.into()));
                    break;
                }
            }
        }
        (verdicts, head)
    }

    /// One Postgres transaction: lock, read, plan, write.
    async fn transact(&mut self, proposals: &[CheckedTransaction]) -> database::Result<Plan> {
        let (cluster, known, ahead) = (&self.cluster, self.log.head(), self.ahead.take());
        self.moved = None;
        let read_ahead = |locked| ahead.map(|(ahead, before)| ahead.still_true(&before, locked)).unwrap_or_default();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => timed("connect", self.pool.acquire()).await?,
        };
        let mut transaction = timed("begin", connection.begin_with(BEGIN)).await?;
        let facts = timed("lock and read", facts::read(&mut transaction, cluster, proposals, read_ahead)).await?;
        if clusters::went_back(known, facts.head) {
            clusters::end_incarnation(&mut transaction, cluster, known.incarnation).await?;
            transaction.commit().await?;
            return Err(errors::restored().into());
        }
        let (now, start, plan) = (facts.now, facts.head, plan(facts, proposals));
        if plan.log.is_empty() {
            transaction.rollback().await?;
        } else {
            timed("write entries", write::store(&mut transaction, cluster, now, &plan)).await?;
            timed("commit", transaction.commit()).await?;
        }
        (self.connection, self.moved) = (Some(connection), Some(start..=plan.head));
        Ok(plan)
    }
}

fn rejection(error: &sqlx::Error) -> String {
    match error.as_database_error().and_then(|error| error.constraint()) {
        Some("entries_claim") => errors::CLAIM_TAKEN.to_owned(),
        _ => format!("Postgres refused it: {error}"),
    }
}
