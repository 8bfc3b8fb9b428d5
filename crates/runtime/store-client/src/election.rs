//! Winning a lease, keeping it, and committing under it.

use std::time::Duration;

use muster_api::{
    duration,
    store::{AcquireLeaseRequest, CommitResponse, Fence, Progress, RenewLeaseRequest, RenewLeaseResponse, Transaction},
};
use muster_telemetry::metrics::{self, GaugeSpec};
use muster_text::parse_duration_between;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use crate::{Backoff, Clock, Store, client::is_passing};

/// How long a lease lasts.
#[derive(Clone, Debug, clap::Args)]
pub struct LeaseSettings {
    /// How long after a leader dies another replica takes over
    #[arg(long, env = "MUSTER_LEASE_DURATION", default_value = "10s", value_parser = parse_duration)]
    pub lease_duration: Duration,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(3600))
}

/// How often a standby bids. Every handover waits for the next bid.
const STANDING_BY: Duration = Duration::from_millis(250);

const LEADER: GaugeSpec = GaugeSpec("leader", &["component"], "1 on the replica that holds the component's lease");
const PAUSED: GaugeSpec = GaugeSpec("effects_paused", &["component"], "1 while the leader may not write to Kubernetes");

type OnContact = Box<dyn Fn(Result<(), Status>) + Send + Sync>;

/// One process's bid for one lease.
pub struct Election {
    store: Store,
    bid: AcquireLeaseRequest,
    duration: Duration,
    on_contact: OnContact,
    /// During a term, whether its effects are paused.
    leading: watch::Sender<Option<bool>>,
}

impl Election {
    /// A bid for `lease`. The holder promises to report its progress through the kinds that it `follows`.
    pub fn new(store: Store, lease: &str, follows: Vec<String>, settings: &LeaseSettings) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let bid = AcquireLeaseRequest {
            cluster: store.cluster().to_owned(),
            lease: lease.to_owned(),
            holder: format!("{host}/{}/{}", std::process::id(), Uuid::new_v4().simple()),
            duration: Some(duration::to_proto(settings.lease_duration)),
            follows,
        };
        let (on_contact, leading) = (Box::new(drop), watch::Sender::new(None));
        Self { store, bid, duration: settings.lease_duration, on_contact, leading }
    }

    /// Shows the bid in the process's metrics. `on_contact` hears, again and again, whether the store answers.
    #[must_use]
    pub fn monitored(self, on_contact: impl Fn(Result<(), Status>) + Send + Sync + 'static) -> Self {
        let (state, component) = (self.leading.subscribe(), self.bid.lease.clone());
        metrics::on_scrape(move || {
            let state: Option<bool> = *state.borrow();
            let flags = [(LEADER, state.is_some()), (PAUSED, state == Some(true))];
            std::future::ready(flags.map(|(dial, flag)| dial.at([&component], flag.into())).into())
        });
        Self { on_contact: Box::new(on_contact), ..self }
    }

    /// The name that the store knows this bidder by.
    pub fn holder(&self) -> &str {
        &self.bid.holder
    }

    /// Waits for the lease, then runs `work` until it fails, the lease is lost or `shutdown` is cancelled.
    /// Whichever it was, the lease is given up, so that another replica can take over at once.
    pub async fn serve_one_term<F>(&self, shutdown: &CancellationToken, work: impl FnOnce(Term) -> F)
    where
        F: Future<Output = Status>,
    {
        let Some(term) = shutdown.run_until_cancelled(self.win()).await else { return };
        tracing::info!(lease = self.bid.lease, epoch = term.fence.epoch, "leading");
        self.leading.send_replace(Some(false));
        let cause = tokio::select! {
            biased;
            () = shutdown.cancelled() => None,
            cause = self.keep(&term) => Some(cause),
            cause = work(term.clone()) => Some(cause),
        };
        self.leading.send_replace(None);
        // If this fails the lease runs out by itself.
        timeout(Duration::from_secs(2), self.renew(&term, Duration::ZERO, false)).await.ok();
        if let Some(cause) = cause {
            tracing::warn!(lease = self.bid.lease, reason = cause.message(), "no longer leading");
            shutdown.run_until_cancelled(sleep(self.polling())).await;
        }
    }

    fn polling(&self) -> Duration {
        (self.duration / 4).min(Duration::from_secs(1))
    }

    async fn win(&self) -> Term {
        loop {
            let bid = self.bid.clone();
            let answer = self.store.call(async |mut rpc, _| rpc.acquire_lease(bid).await).await;
            self.note(&answer);
            let pause = if answer.is_ok() { STANDING_BY } else { self.polling() };
            if let Ok(answer) = answer
                && let Some((fence, now)) = answer.fence.zip(answer.now)
            {
                return Term {
                    store: self.store.clone(),
                    fence,
                    clock: Clock::new(now),
                    pause_reason: answer.effects_paused.then_some(answer.pause_reason),
                    was_resumed: answer.was_resumed,
                    leading: self.leading.clone(),
                    progress: watch::Sender::new(None),
                };
            }
            sleep(pause).await;
        }
    }

    /// Renews until the store says that the lease is gone. A store that is away does not end the term: every commit
    /// is fenced, so carrying on is safe, and it keeps what the leader has in memory.
    async fn keep(&self, term: &Term) -> Status {
        // Renewals carry the progress that freshness is judged by, so they stay frequent under a long lease.
        let interval = (self.duration / 3).min(Duration::from_secs(3));
        timeout(interval, term.progress.subscribe().wait_for(Option::is_some)).await.ok();
        let mut interrupted = false;
        loop {
            let answer = self.renew(term, self.duration, interrupted).await;
            interrupted = answer.is_err();
            self.note(&answer);
            match answer {
                Ok(answer) => {
                    answer.now.into_iter().for_each(|now| term.clock.set(now));
                    sleep(interval).await;
                }
                Err(status) if is_passing(&status) => sleep(self.polling() / 2).await,
                Err(status) => return status,
            }
        }
    }

    async fn renew(&self, term: &Term, duration: Duration, interrupted: bool) -> Result<RenewLeaseResponse, Status> {
        let (fence, duration) = (Some(term.fence.clone()), Some(duration::to_proto(duration)));
        let progress = term.progress.borrow().clone();
        let renew = async |mut rpc: crate::Rpc, cluster| {
            rpc.renew_lease(RenewLeaseRequest { cluster, fence, duration, progress, interrupted }).await
        };
        self.store.call(renew).await
    }

    fn note<T>(&self, answer: &Result<T, Status>) {
        (self.on_contact)(answer.as_ref().map(drop).map_err(Status::clone));
    }
}

/// A lease while it is held.
#[derive(Clone)]
pub struct Term {
    store: Store,
    fence: Fence,
    clock: Clock,
    pause_reason: Option<String>,
    was_resumed: bool,
    leading: watch::Sender<Option<bool>>,
    progress: watch::Sender<Option<Progress>>,
}

impl Term {
    /// The store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The store's clock.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The lease's name.
    pub fn lease(&self) -> &str {
        &self.fence.lease
    }

    /// The proof of holding the lease.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    /// Why the cluster's effects wait for `muster store resume`, if they do.
    pub fn pause_reason(&self) -> Option<&str> {
        self.pause_reason.as_deref()
    }

    /// Whether an operator has run `muster store resume` in this incarnation.
    pub fn was_resumed(&self) -> bool {
        self.was_resumed
    }

    /// Sets the metric that says whether this leader's effects are paused.
    pub fn show_effects_paused(&self, are_paused: bool) {
        self.leading.send_replace(Some(are_paused));
    }

    /// Sets what the next renewal reports.
    pub fn report(&self, progress: Progress) {
        self.progress.send_replace(Some(progress));
    }

    /// Commits under the lease, retrying until the outcome is known. An error means that the term is over.
    pub async fn commit(&self, transactions: Vec<Transaction>) -> Result<CommitResponse, Status> {
        let (mut backoff, mut logged) = (Backoff::reconnecting(), String::new());
        loop {
            match self.store.commit(self.fence.incarnation, Some(self.fence.clone()), transactions.clone()).await {
                Err(status) if is_passing(&status) => {
                    if status.message() != logged {
                        tracing::warn!(reason = status.message(), "cannot store changes; will try again");
                        status.message().clone_into(&mut logged);
                    }
                    backoff.wait().await;
                }
                known => return known,
            }
        }
    }
}
