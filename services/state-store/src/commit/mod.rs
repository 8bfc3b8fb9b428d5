//! Applying commits. Each cluster has one queue, and the calls that are waiting in it form a batch, which is applied in
//! one Postgres transaction.
//!
//! A batch usually takes two round trips and no lock. One statement reads what it depends on. Another writes the result,
//! but only if the cluster's row is still the version that was read. If it is not, the batch runs again under a lock.
//!
//! While one batch is being written, the next is read and planned as if that write will succeed. Its own write then
//! requires the version that the earlier write made, so it can never follow anything else.

mod batch;
mod state;
mod write;
mod writer;

use std::{sync::Arc, time::Duration};

use muster_api::{
    error::Fault,
    store::{CommitRequest, CommitResponse},
};
use muster_store_rules::{Plan, valid};
use prost::Message;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::JoinHandle,
    time::{Instant, timeout},
};
use tonic::Status;
use tracing::{Instrument, Span};

use self::{
    batch::{Batch, Call, Calls},
    writer::Writer,
};
use crate::{change_log::ChangeLog, database::with_timeout, pool::Pool};

const QUEUE_LENGTH: usize = 1024;
/// How long an idle queue keeps its connections.
const KEEP_CONNECTIONS_FOR: Duration = Duration::from_millis(20);
/// Several times what the largest batch takes to write.
const SLOW_WRITE: Duration = Duration::from_millis(200);
/// After a write has lost a race, batches take the lock for this long. Otherwise a busy replica could win every time.
const LOCK_AFTER_RACE_FOR: Duration = Duration::from_millis(500);

/// The sending end of one cluster's commit queue.
pub(crate) struct Committer(mpsc::Sender<Call>);

impl Committer {
    /// `news` is notified after each batch.
    pub(crate) fn start(pool: Pool, cluster: String, log: Arc<ChangeLog>, news: Arc<Notify>) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE_LENGTH);
        let writer = Arc::new(Writer { pool, cluster, log, news, spare: Default::default() });
        tokio::spawn(Pipeline { writer, writing: None, locks_until: Instant::now() }.run(queue));
        Self(sender)
    }

    pub(crate) async fn commit(&self, request: CommitRequest) -> Result<CommitResponse, Status> {
        valid::commit(&request)?;
        let (reply, answer) = oneshot::channel();
        let busy = || Fault::Overloaded.status(format!("{QUEUE_LENGTH} commits are waiting for Postgres; retry later"));
        let bytes = request.encoded_len();
        let transactions = muster_store_rules::check_transactions(request).collect();
        self.0.try_send(Call { transactions, bytes, span: Span::current(), reply }).map_err(|_| busy())?;
        answer.await.map_err(|_| Fault::ShuttingDown.status("the store is shutting down; retry"))?
    }
}

/// The task that takes one cluster's batches in order.
struct Pipeline {
    writer: Arc<Writer>,
    /// The plan that is being written, and the task that runs [`Writer::finish`] for it.
    writing: Option<(Arc<Plan>, JoinHandle<Option<String>>)>,
    /// Until when every batch takes the lock.
    locks_until: Instant,
}

impl Pipeline {
    async fn run(mut self, mut queue: mpsc::Receiver<Call>) {
        while let Some(first) = self.next(&mut queue).await {
            let batch = self.gather(first, &mut queue).await.into_batch();
            let span = batch.span.clone();
            self.begin(batch).instrument(span).await;
        }
    }

    async fn next(&mut self, queue: &mut mpsc::Receiver<Call>) -> Option<Call> {
        if let Ok(call) = timeout(KEEP_CONNECTIONS_FOR, queue.recv()).await {
            return call;
        }
        self.wait_for_write().await;
        self.writer.spare.lock().clear();
        queue.recv().await
    }

    /// Takes the calls that are waiting. While a larger batch is being written, it also waits for more, because an early
    /// start would leave those to a further batch.
    async fn gather(&mut self, first: Call, queue: &mut mpsc::Receiver<Call>) -> Calls {
        let mut calls = Calls::default();
        calls.add(first);
        while calls.has_room() {
            if let Ok(call) = queue.try_recv() {
                calls.add(call);
            } else if self.writing.as_ref().is_some_and(|(plan, _)| plan.results.len() > calls.transaction_count()) {
                tokio::select! {
                    Some(call) = queue.recv() => calls.add(call),
                    _ = self.wait_for_write() => {}
                }
            } else {
                break;
            }
        }
        calls
    }

    /// Returns once the batch is answered, or is being written.
    async fn begin(&mut self, batch: Batch) {
        // A plan that writes nothing does not check the cluster's row, so no other plan may build on it.
        if self.writing.as_ref().is_some_and(|(plan, task)| task.is_finished() || plan.log.is_empty()) {
            self.wait_for_write().await;
        }
        let previous = self.writing.as_ref().map(|(plan, _)| plan.clone());
        let prepared = if Instant::now() < self.locks_until || state::needs_lock(&batch.transactions) {
            Ok(None)
        } else {
            with_timeout(self.writer.prepare(&batch.transactions, previous.as_deref())).await
        };
        let written_version = self.wait_for_write().await;
        let prepared = match prepared {
            Ok(prepared) => prepared.filter(|_| previous.is_none() || written_version.is_some()),
            Err(error) => return self.writer.fail(batch, error),
        };
        let Some(prepared) = prepared else { return self.writer.apply_with_lock(batch).await };

        let row_version = written_version.unwrap_or_else(|| prepared.read_version.clone());
        let (writer, plan) = (self.writer.clone(), prepared.plan.clone());
        let finish = async move { writer.finish(batch, prepared, row_version).await };
        self.writing = Some((plan, tokio::spawn(finish.in_current_span())));
    }

    /// Waits for the write that is under way. Returns the version of the cluster's row, if one went as planned.
    /// It is safe to cancel.
    async fn wait_for_write(&mut self) -> Option<String> {
        let (_, task) = self.writing.as_mut()?;
        let outcome = match timeout(SLOW_WRITE, &mut *task).await {
            Ok(outcome) => outcome,
            // The write may be waiting for a lock, and other clusters may need the idle connection meanwhile.
            Err(_) => {
                self.writer.spare.lock().clear();
                task.await
            }
        };
        let version = outcome.ok().flatten();
        self.writing = None;
        if version.is_none() {
            self.locks_until = Instant::now() + LOCK_AFTER_RACE_FOR;
        }
        version
    }
}
