//! Running an engine against the store for one term of a lease.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::BoxStream,
};
use muster_api::{
    Time,
    error::Fault,
    limits::{BATCH_ITEMS, TRANSACTION_BYTES},
    store::{
        CommitResponse, EffectMark, Feed, Key, Progress, ReconcilerReport, Transaction, WatchResponse, Write,
        commit_response::Outcome,
    },
};
use muster_model::{Domain, EffectError};
use muster_store_client::{Term, transaction};
use muster_telemetry::{
    metrics::{LATENCY, Timings},
    trace,
};
use prost::Message;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tracing::{Instrument, Span};

use crate::{
    engine::{Engine, Proposal},
    marks::MarkStorage,
    permission::{Permission, State},
    spans,
};

/// The most keys whose decisions go to the store in one call.
const KEYS_PER_BATCH: usize = 250;
/// The most batches that are decided before the watch is read again. The store writes one while the next is decided.
const BATCHES_IN_FLIGHT: usize = 4;
/// The least time between two fetches of heartbeats. Fetches also overlap by this much, because a heartbeat becomes
/// visible a moment after its timestamp.
const BEAT_FETCH_INTERVAL: Duration = Duration::from_secs(2);

static LAG: LazyLock<Timings<1>> = LazyLock::new(|| {
    let help = "Time from a change until the decision on it is stored";
    Timings::new("reconcile_lag_seconds", ["component"], LATENCY, help)
});

/// Performs one effect. It may return writes, such as a receipt, which are then committed under the lease.
pub type Performer<E> = Arc<dyn Fn(E) -> BoxFuture<'static, Result<Vec<Write>, EffectError>> + Send + Sync>;

/// Reconciles a domain until the term must end, and returns why. `component` labels the metrics. `storage` is `None`
/// for a service that manages nothing.
pub async fn lead<D: Domain>(
    component: &'static str,
    term: Term,
    domain: Arc<D>,
    performer: Performer<D::Effect>,
    storage: Option<Arc<dyn MarkStorage>>,
) -> Status {
    LAG.observe([component], None);
    let permission = match Permission::ask(term.clone(), storage).await {
        Ok(permission) => permission,
        Err(status) => return status,
    };
    let engine = Engine::new(domain);
    let leader = Leader {
        component,
        changes: term.store().follow(engine.kinds()),
        term,
        engine,
        permission,
        performer,
        effects: JoinSet::new(),
        effect_permits: Arc::new(Semaphore::new(D::CONCURRENT_EFFECTS)),
        unreported: None,
        beats_fetched_at: None,
    };
    let Err(status) = leader.run().await;
    status
}

/// Decisions whose transactions are on their way to the store.
struct SentBatch<D: Domain> {
    proposals: Vec<(Proposal<D>, Span)>,
    mark: Option<EffectMark>,
    response: AbortOnDropHandle<Result<CommitResponse, Status>>,
}

struct Leader<D: Domain> {
    component: &'static str,
    term: Term,
    engine: Engine<D>,
    permission: Permission,
    changes: BoxStream<'static, Result<WatchResponse, Status>>,
    performer: Performer<D::Effect>,
    /// The running effects, with at most one task for each key. They are aborted when the term ends.
    effects: JoinSet<(D::Key, Result<(), EffectError>)>,
    effect_permits: Arc<Semaphore>,
    /// The feeds as of a revision. Their proofs are reported only once every change through that revision has been
    /// decided, so that the records are never less fresh than the report says.
    unreported: Option<(i64, Vec<Feed>)>,
    /// When all new heartbeats were last fetched, by the store's clock.
    beats_fetched_at: Option<Time>,
}

impl<D: Domain> Leader<D> {
    async fn run(mut self) -> Result<Infallible, Status> {
        loop {
            if !self.engine.has_work() {
                self.wait().await?;
            }
            self.permission.changed().now_or_never().transpose()?;
            self.engine.set_effects_paused(self.permission.pause().is_some(), self.term.clock().now());
            for _ in 0..KEYS_PER_BATCH {
                let Some(response) = self.changes.next().now_or_never() else { break };
                self.ingest(response)?;
            }
            while let Some(Ok((key, result))) = self.effects.try_join_next() {
                self.engine.performed(key, result, Instant::now());
            }
            self.engine.wake_retries(Instant::now());
            if self.beats_fetched_at.is_none_or(|last| self.term.clock().now().since(last) >= BEAT_FETCH_INTERVAL) {
                self.fetch_beats(Vec::new()).await;
            }
            self.decide_and_commit().await?;
            self.report();
            // Yield, because the lease is renewed on this same task.
            tokio::task::yield_now().await;
        }
    }

    /// Waits until something may have made a key due.
    async fn wait(&mut self) -> Result<(), Status> {
        let retry = OptionFuture::from(self.engine.next_retry().map(sleep_until));
        tokio::select! {
            biased;
            response = self.changes.next() => self.ingest(response)?,
            Some(Ok((key, result))) = self.effects.join_next() => self.engine.performed(key, result, Instant::now()),
            changed = self.permission.changed() => changed?,
            Some(()) = retry => {}
        }
        Ok(())
    }

    fn ingest(&mut self, response: Option<Result<WatchResponse, Status>>) -> Result<(), Status> {
        self.engine.ingest(response.ok_or_else(|| Fault::Internal.status("the watch ended"))??);
        Ok(())
    }

    /// Decides some of the due keys. Returns each proposal with its span, and a transaction for each.
    fn decide(&mut self) -> (Vec<(Proposal<D>, Span)>, Vec<Transaction>) {
        let (mut proposals, mut transactions, mut bytes) = (Vec::new(), Vec::new(), 0);
        for _ in 0..KEYS_PER_BATCH {
            if !self.engine.has_work() || bytes > TRANSACTION_BYTES {
                break;
            }
            let Some(mut proposal) = self.engine.propose(Instant::now()) else { continue };
            let span = spans::decision(&proposal);
            let (guards, writes) = (std::mem::take(&mut proposal.guards), std::mem::take(&mut proposal.writes));
            let transaction = span.in_scope(|| transaction(guards, writes));
            // Reject it here, because it could make the whole request too large for the store to accept.
            if transaction.encoded_len() > TRANSACTION_BYTES {
                let rejection = format!("the change is over the limit of {TRANSACTION_BYTES} bytes");
                self.engine.conclude(&proposal, &Outcome { rejection, ..Outcome::default() }, Instant::now());
                continue;
            }
            bytes += transaction.encoded_len();
            transactions.push(transaction);
            proposals.push((proposal, span));
        }
        (proposals, transactions)
    }

    /// Decides some keys, commits their transactions, and starts their effects.
    ///
    /// No change is taken in between the batches. So no key is woken, and decided again, while its commit is unanswered.
    async fn decide_and_commit(&mut self) -> Result<(), Status> {
        let mut sent = Vec::new();
        while let Some(batch) = self.send_batch() {
            // The next mark could not be made before this one is stored.
            let has_mark = batch.mark.is_some();
            sent.push(batch);
            if has_mark || sent.len() == BATCHES_IN_FLIGHT || !self.engine.has_work() {
                break;
            }
            tokio::task::yield_now().await;
        }
        for batch in sent {
            self.conclude(batch).await?;
        }
        Ok(())
    }

    /// `None` if the keys that it decided have nothing to commit.
    fn send_batch(&mut self) -> Option<SentBatch<D>> {
        let (proposals, mut transactions) = self.decide();
        if transactions.is_empty() {
            return None;
        }

        // The mark goes last, so a database that has it also has the decisions.
        let mut mark = None;
        if let State::Granted { stored, .. } = &self.permission.state
            && proposals.iter().any(|(proposal, _)| !proposal.effects.is_empty())
        {
            let next = stored.next();
            transactions.push(stored.transaction(next));
            mark = Some(next);
        }
        let (term, span) = (self.term.clone(), spans::commit(proposals.iter().map(|(_, span)| span)));
        let commit = async move { term.commit(transactions).await };
        Some(SentBatch { proposals, mark, response: AbortOnDropHandle::new(tokio::spawn(commit.instrument(span))) })
    }

    async fn conclude(&mut self, SentBatch { proposals, mark, response }: SentBatch<D>) -> Result<(), Status> {
        let response = response.await.map_err(|error| Fault::Internal.status(error.to_string()))??;
        if let (Some(mark), State::Granted { stored, .. }) = (mark, &mut self.permission.state) {
            stored.conclude(mark, response.outcomes.last())?;
        }
        // The next decisions must see these writes, and whatever they conflicted with.
        let head = response.head.unwrap_or_default().revision;
        let to_see = |outcome: &Outcome| if outcome.revision == 0 { head } else { outcome.revision };
        while self.engine.revision() < response.outcomes.iter().take(proposals.len()).map(to_see).max() {
            let next = self.changes.next().await;
            self.ingest(next)?;
        }
        for ((proposal, span), outcome) in proposals.into_iter().zip(&response.outcomes) {
            LAG.observe([self.component], outcome.time.zip(proposal.trigger_time()).map(|(now, then)| now.since(then)));
            if !outcome.rejection.is_empty() {
                trace::fail(&span, "rejected", &outcome.rejection);
            }
            if span.in_scope(|| self.engine.conclude(&proposal, outcome, Instant::now())) {
                self.perform(proposal, mark, span);
            }
        }
        let conflicts: Vec<_> = response.outcomes.into_iter().flat_map(|outcome| outcome.conflicts).collect();
        // A conflict on an entry with heartbeats may mean that one arrived, so fetch it before deciding again.
        let listened_to = conflicts.iter().filter(|key| Some(key.kind.as_str()) == self.engine.listens_to());
        let ids: Vec<_> = listened_to.map(|key| key.id.clone()).collect();
        if !ids.is_empty() {
            self.fetch_beats(ids).await;
        }
        self.load_missing(conflicts).await
    }

    /// Fetches the heartbeats of `ids`, or all new heartbeats if `ids` is empty. If that fails, or the lease has
    /// expired, heartbeats may have been missed, so silence counts only from now.
    async fn fetch_beats(&mut self, ids: Vec<String>) {
        let Some(kind) = self.engine.listens_to().filter(|_| self.engine.revision().is_some()) else { return };
        let (store, is_full_fetch) = (self.term.store(), ids.is_empty());
        let since = self.beats_fetched_at.filter(|_| is_full_fetch).map(|last| last - BEAT_FETCH_INTERVAL);
        if let Ok(lease) = store.lease(self.term.lease()).await
            && let Ok(beats) = store.beats(kind, ids, since).await
        {
            self.engine.ingest_beats(beats, if lease.holder.is_empty() { lease.now } else { lease.unbroken_since });
            if is_full_fetch {
                self.beats_fetched_at = lease.now;
            }
        } else {
            self.engine.ingest_beats(Vec::new(), Some(self.term.clock().now()));
        }
    }

    /// Starts a proposal's effects, in order. `mark` was committed with the proposal, and is copied to the cluster
    /// first.
    fn perform(&mut self, proposal: Proposal<D>, mark: Option<EffectMark>, span: Span) {
        let transient = |message| EffectError { message, permanent: false };
        let in_cluster = match &self.permission.state {
            State::Withheld(message) => {
                return self.engine.performed(proposal.key, Err(transient(message.clone())), Instant::now());
            }
            State::Granted { in_cluster, .. } => Some(in_cluster.clone()),
            State::NotNeeded => None,
        };
        let (performer, effect_permits) = (self.performer.clone(), self.effect_permits.clone());
        let term = self.term.clone();
        let effects = async move {
            let _permit = effect_permits.acquire().await;
            if let Some((in_cluster, mark)) = in_cluster.zip(mark)
                && let Err(message) = in_cluster.raise_to(mark).await
            {
                return (proposal.key, Err(transient(message)));
            }
            for effect in proposal.effects {
                let span = spans::effect(&effect);
                if let Err(error) = store_writes(&term, performer(effect)).instrument(span.clone()).await {
                    trace::fail(&span, if error.permanent { "refused" } else { "failed" }, &error.message);
                    return (proposal.key, Err(error));
                }
            }
            (proposal.key, Ok(()))
        };
        self.effects.spawn(effects.instrument(span));
    }

    /// Loads the conflicting entries that are not cached. Such a conflict means that a rule took an entry for absent
    /// when it was only left out of the cache.
    async fn load_missing(&mut self, conflicts: Vec<Key>) -> Result<(), Status> {
        let missing: Vec<_> = conflicts.into_iter().filter(|key| !self.engine.has(key)).take(BATCH_ITEMS).collect();
        if !missing.is_empty() {
            self.term.store().get(missing).await?.entries.iter().for_each(|entry| self.engine.load(entry));
        }
        Ok(())
    }

    /// Updates the progress that the lease's next renewal reports.
    fn report(&mut self) {
        self.engine.release_tombstones();
        let (Some(revision), Some(settled_revision)) = (self.engine.revision(), self.engine.settled_through()) else {
            return;
        };
        if self.unreported.is_none() || !self.engine.has_work() {
            self.unreported = Some((revision, self.engine.feeds()));
        }
        if let Some((_, feeds)) = self.unreported.take_if(|(at, _)| Some(*at) <= self.engine.decided_through()) {
            let pause = self.permission.pause().unwrap_or_default().to_owned();
            let report = ReconcilerReport { feeds, pause, required_kinds: self.engine.required_kinds() };
            self.term.report(Progress { settled_revision, report: report.encode_to_vec().into() });
        }
    }
}

/// Waits for an effect, and commits the writes that it returns.
async fn store_writes(
    term: &Term,
    effect: impl Future<Output = Result<Vec<Write>, EffectError>>,
) -> Result<(), EffectError> {
    let writes = effect.await?;
    if writes.is_empty() {
        return Ok(());
    }
    let committed = term.commit(vec![transaction(Vec::new(), writes)]).await;
    committed.map(drop).map_err(|status| EffectError { message: status.message().to_owned(), permanent: false })
}
