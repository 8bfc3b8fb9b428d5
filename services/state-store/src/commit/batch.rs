//! Calls that share a Postgres transaction.

use muster_api::{
    limits::BATCH_ITEMS,
    store::{CommitResponse, Position},
};
use muster_store_rules::{CheckedTransaction, TransactionResult};
use muster_telemetry::trace;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;
use tracing::{Span, field::Empty};

/// A batch takes no more calls once it has this size. Larger batches are no faster, and a batch takes twenty times its
/// size in memory.
const BATCH_BYTES: usize = 256 << 10;

type Reply = oneshot::Sender<Result<CommitResponse, Status>>;

pub(super) struct Call {
    pub transactions: Vec<CheckedTransaction>,
    pub bytes: usize,
    pub span: Span,
    pub reply: Reply,
}

pub(super) struct Batch {
    pub transactions: Vec<CheckedTransaction>,
    pub span: Span,
    /// For each call, where to reply and how many of the transactions are its own.
    replies: Vec<(Reply, usize)>,
}

impl Batch {
    /// Takes waiting calls until the batch is full. Calls whose callers have gone are skipped.
    pub(super) fn gather(first: Call, queue: &mut mpsc::Receiver<Call>) -> Self {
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
        let span = || tracing::info_span!(parent: None, "apply batch", muster.transactions = transactions.len(), trace_id = Empty);
        Self { span: trace::batch(span, &spans), transactions, replies }
    }

    /// Answers each call, given one result for each transaction and the head of the change log after them.
    pub(super) fn reply(self, results: impl IntoIterator<Item = TransactionResult>, head: Position) {
        let mut results = results.into_iter();
        for (reply, count) in self.replies {
            // Collected first, so that an error does not leave this call's other results for the next call.
            let own: Vec<_> = results.by_ref().take(count).collect();
            let outcomes = own.into_iter().collect::<Result<_, _>>();
            reply.send(outcomes.map(|outcomes| CommitResponse { outcomes, head: Some(head) })).ok();
        }
    }
}
