//! Calls that share a Postgres transaction.

use muster_api::{
    limits::BATCH_ITEMS,
    store::{CommitResponse, Position},
};
use muster_store_rules::{CheckedTransaction, TransactionResult};
use muster_telemetry::trace;
use tokio::sync::oneshot;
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

/// The calls for a batch that is still being gathered.
#[derive(Default)]
pub(super) struct Calls {
    transactions: Vec<CheckedTransaction>,
    replies: Vec<(Reply, usize)>,
    spans: Vec<Span>,
    bytes: usize,
}

impl Calls {
    /// A call whose caller has gone is skipped.
    pub(super) fn add(&mut self, call: Call) {
        if !call.reply.is_closed() {
            self.bytes += call.bytes;
            self.spans.push(call.span);
            self.replies.push((call.reply, call.transactions.len()));
            self.transactions.extend(call.transactions);
        }
    }

    pub(super) fn transaction_count(&self) -> usize {
        self.transactions.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.transactions.len() < BATCH_ITEMS && self.bytes < BATCH_BYTES
    }

    pub(super) fn into_batch(self) -> Batch {
        let Self { transactions, replies, spans, .. } = self;
        let span = || tracing::info_span!(parent: None, "apply batch", muster.transactions = transactions.len(), trace_id = Empty);
        Batch { span: trace::batch(span, &spans), transactions, replies }
    }
}

impl Batch {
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
