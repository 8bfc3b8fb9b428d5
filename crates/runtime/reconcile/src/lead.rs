//! Running an engine against the store for one term of a lease.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use muster_api::{
    Time,
    error::Fault,
    limits::{BATCH_ITEMS, TRANSACTION_BYTES},
    store::{EffectMark, Feed, Key, Progress, ReconcilerReport, WatchResponse, commit_response::Outcome},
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
use tonic::Status;
use tracing::{Instrument, Span};

use crate::{
    Engine, MarkStorage, Proposal,
    permission::{Permission, State},
    spans,
};

/// The most keys that are decided between two looks at the watch.
const KEYS_PER_PASS: usize = 250;
/// How often beats are fetched at most, and how long one may take from its stamp to being visible.
const LISTENING: Duration = Duration::from_secs(2);
const CONCURRENT_EFFECTS: usize = 16;

static LAG: LazyLock<Timings<1>> = LazyLock::new(|| {
    Timings::new(
        "reconcile_lag_seconds",
        ["component"],
        LATENCY,
        "Time from a change until the decision on it is stored",
    )
});

/// Carries out one effect.
pub type Performer<E> = Arc<dyn Fn(E) -> BoxFuture<'static, Result<(), EffectError>> + Send + Sync>;

/// Reconciles a domain until the term must end, and returns why. `component` labels its metrics. A service that manages
/// nothing has no `keeper`.
pub async fn lead<D: Domain>(
    component: &'static str,
    term: Term,
    domain: Arc<D>,
    performer: Performer<D::Effect>,
    keeper: Option<Arc<dyn MarkStorage>>,
) -> Status {
    LAG.observe([component], None);
    let permission = match Permission::ask(term.clone(), keeper).await {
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
        turns: Arc::new(Semaphore::new(CONCURRENT_EFFECTS)),
        unreported: None,
        listened: None,
    };
    let Err(status) = leader.run().await;
    status
}

struct Leader<D: Domain> {
    component: &'static str,
    term: Term,
    engine: Engine<D>,
    permission: Permission,
    changes: BoxStream<'static, Result<WatchResponse, Status>>,
    performer: Performer<D::Effect>,
    /// At most one task for each key. They are dropped with the term.
    effects: JoinSet<(D::Key, Result<(), EffectError>)>,
    turns: Arc<Semaphore>,
    /// The feeds as they stood at a revision. They are reported once the records have caught up with it.
    unreported: Option<(i64, Vec<Feed>)>,
    /// When beats were last fetched, by the store's clock.
    listened: Option<Time>,
}

impl<D: Domain> Leader<D> {
    async fn run(mut self) -> Result<Infallible, Status> {
        loop {
            if !self.engine.has_work() {
                self.wait().await?;
            }
            self.permission.changed().now_or_never().transpose()?;
            self.engine.set_effects_paused(self.permission.pause().is_some(), self.term.clock().now());
            for _ in 0..KEYS_PER_PASS {
                let Some(response) = self.changes.next().now_or_never() else { break };
                self.ingest(response)?;
            }
            while let Some(Ok((key, result))) = self.effects.try_join_next() {
                self.engine.performed(key, result, Instant::now());
            }
            self.engine.wake_retries(Instant::now());
            if self.listened.is_none_or(|last| self.term.clock().now().since(last) >= LISTENING) {
                self.listen(Vec::new()).await;
            }
            self.pass().await?;
            self.report();
            // The lease is renewed on this same task.
            tokio::task::yield_now().await;
        }
    }

    async fn wait(&mut self) -> Result<(), Status> {
        let retry_at = self.engine.next_retry();
        let retry = async {
            match retry_at {
                Some(instant) => sleep_until(instant).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            response = self.changes.next() => self.ingest(response)?,
            Some(Ok((key, result))) = self.effects.join_next() => self.engine.performed(key, result, Instant::now()),
            changed = self.permission.changed() => changed?,
            () = retry => {}
        }
        Ok(())
    }

    fn ingest(&mut self, response: Option<Result<WatchResponse, Status>>) -> Result<(), Status> {
        self.engine.ingest(response.ok_or_else(|| Fault::Internal.status("the watch ended"))??);
        Ok(())
    }

    /// Decides some keys and commits what they want, each in its own transaction of one call.
    async fn pass(&mut self) -> Result<(), Status> {
        let (mut proposals, mut transactions, mut bytes) = (Vec::new(), Vec::new(), 0);
        for _ in 0..KEYS_PER_PASS {
            if !self.engine.has_work() || bytes > TRANSACTION_BYTES {
                break;
            }
            let Some(mut proposal) = self.engine.propose(Instant::now()) else { continue };
            let span = spans::decision(&proposal);
            let (guards, writes) = (std::mem::take(&mut proposal.guards), std::mem::take(&mut proposal.writes));
            let transaction = span.in_scope(|| transaction(guards, writes));
            // The store would reject this too, but first it could make the whole call too large.
            if transaction.encoded_len() > TRANSACTION_BYTES {
                let rejection = format!("the change is over the limit of {TRANSACTION_BYTES} bytes");
                self.engine.conclude(&proposal, &Outcome { rejection, ..Outcome::default() }, Instant::now());
                continue;
            }
            bytes += transaction.encoded_len();
            transactions.push(transaction);
            proposals.push((proposal, span));
        }
        if transactions.is_empty() {
            return Ok(());
        }

        // The mark goes last, so a database that has it also has the decisions.
        let mut mark = None;
        if let State::Granted { stored, .. } = &self.permission.state
            && proposals.iter().any(|(proposal, _)| !proposal.effects.is_empty())
        {
            transactions.push(stored.transaction(*mark.insert(stored.next())));
        }
        let span = spans::commit(proposals.iter().map(|(_, span)| span));
        let response = self.term.commit(transactions).instrument(span).await?;
        if let (Some(mark), State::Granted { stored, .. }) = (mark, &mut self.permission.state) {
            stored.conclude(mark, response.outcomes.last())?;
        }
        // The next decisions must see these writes, and whatever they conflicted with.
        while self.engine.revision() < response.head.map(|head| head.revision) {
            let next = self.changes.next().await;
            self.ingest(next)?;
        }
        for ((proposal, span), outcome) in proposals.into_iter().zip(&response.outcomes) {
            LAG.observe([self.component], outcome.time.zip(proposal.prompt_time()).map(|(now, then)| now.since(then)));
            if !outcome.rejection.is_empty() {
                trace::fail(&span, "rejected", &outcome.rejection);
            }
            if span.in_scope(|| self.engine.conclude(&proposal, outcome, Instant::now())) {
                self.perform(proposal, mark, span);
            }
        }
        let conflicts: Vec<_> = response.outcomes.into_iter().flat_map(|outcome| outcome.conflicts).collect();
        let listened_to = conflicts.iter().filter(|key| Some(key.kind.as_str()) == self.engine.listens_to());
        let ids: Vec<_> = listened_to.map(|key| key.id.clone()).collect();
        if !ids.is_empty() {
            self.listen(ids).await;
        }
        self.recall(conflicts.into_iter()).await
    }

    /// Fetches the beats of `ids`, or else all that are new. While that fails, or the lease has run out,
    /// nobody is being listened to.
    async fn listen(&mut self, ids: Vec<String>) {
        let Some(kind) = self.engine.listens_to().filter(|_| self.engine.revision().is_some()) else { return };
        let (store, is_sweep) = (self.term.store(), ids.is_empty());
        let since = self.listened.filter(|_| is_sweep).map(|last| last - LISTENING);
        if let Ok(lease) = store.lease(self.term.lease()).await
            && let Ok(beats) = store.beats(kind, ids, since).await
        {
            self.engine.ingest_beats(beats, if lease.holder.is_empty() { lease.now } else { lease.unbroken_since });
            self.listened = if is_sweep { lease.now } else { self.listened };
        } else {
            self.engine.ingest_beats(Vec::new(), Some(self.term.clock().now()));
        }
    }

    /// `mark` was committed with the proposal.
    fn perform(&mut self, proposal: Proposal<D>, mark: Option<EffectMark>, span: Span) {
        let passing = |message| EffectError { message, permanent: false };
        let in_cluster = match &self.permission.state {
            State::Withheld(message) => {
                return self.engine.performed(proposal.key, Err(passing(message.clone())), Instant::now());
            }
            State::Granted { in_cluster, .. } => Some(in_cluster.clone()),
            State::NotNeeded => None,
        };
        let (performer, turns) = (self.performer.clone(), self.turns.clone());
        let effects = async move {
            let _turn = turns.acquire().await;
            if let Some((in_cluster, mark)) = in_cluster.zip(mark)
                && let Err(message) = in_cluster.raise_to(mark).await
            {
                return (proposal.key, Err(passing(message)));
            }
            for effect in proposal.effects {
                let span = spans::effect(&effect);
                if let Err(error) = performer(effect).instrument(span.clone()).await {
                    trace::fail(&span, if error.permanent { "refused" } else { "failed" }, &error.message);
                    return (proposal.key, Err(error));
                }
            }
            (proposal.key, Ok(()))
        };
        self.effects.spawn(effects.instrument(span));
    }

    /// A conflict on something that is not in memory shows that a rule needs it after all.
    async fn recall(&mut self, conflicts: impl Iterator<Item = Key>) -> Result<(), Status> {
        let missing: Vec<_> = conflicts.filter(|key| !self.engine.has(key)).take(BATCH_ITEMS).collect();
        if !missing.is_empty() {
            self.term.store().get(missing).await?.entries.iter().for_each(|entry| self.engine.load(entry));
        }
        Ok(())
    }

    fn report(&mut self) {
        self.engine.release_tombstones();
        let (Some(revision), Some(settled_revision)) = (self.engine.revision(), self.engine.settled_through()) else {
            return;
        };
        if self.unreported.is_none() || !self.engine.has_work() {
            self.unreported = Some((revision, self.engine.feeds()));
        }
        if let Some((_, feeds)) = self.unreported.take_if(|(at, _)| Some(*at) <= self.engine.decided_through()) {
            let report = ReconcilerReport { feeds, pause: self.permission.pause().unwrap_or_default().to_owned() };
            self.term.report(Progress { settled_revision, report: report.encode_to_vec().into() });
        }
    }
}
