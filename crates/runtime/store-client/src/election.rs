//! Leader election: acquiring a lease, renewing it, and committing under it.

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

use crate::{
    backoff::Backoff,
    client::{Rpc, Store, is_transient},
    clock::Clock,
};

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

/// How often a standby tries to acquire the lease. A handover takes up to this long.
const STANDBY_INTERVAL: Duration = Duration::from_millis(250);

const LEADER: GaugeSpec = GaugeSpec("leader", &["component"], "1 on the replica that holds the component's lease");
const PAUSED: GaugeSpec = GaugeSpec("effects_paused", &["component"], "1 while the leader may not write to Kubernetes");

type OnContact = Box<dyn Fn(Result<(), Status>) + Send + Sync>;

/// One process's candidacy for one lease.
pub struct Election {
    store: Store,
    request: AcquireLeaseRequest,
    duration: Duration,
    on_contact: OnContact,
    /// `None` on a standby. On the leader, whether its effects are paused.
    leading: watch::Sender<Option<bool>>,
}

impl Election {
    /// A candidate for `lease`. The store keeps the tombstones of the kinds in `follows` until the leader reports that
    /// it has finished with them.
    pub fn new(store: Store, lease: &str, follows: Vec<String>, settings: &LeaseSettings) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let request = AcquireLeaseRequest {
            cluster: store.cluster().to_owned(),
            lease: lease.to_owned(),
            holder: format!("{host}/{}/{}", std::process::id(), Uuid::new_v4().simple()),
            duration: Some(duration::to_proto(settings.lease_duration)),
            follows,
        };
        let leading = watch::Sender::new(None);
        Self { store, request, duration: settings.lease_duration, on_contact: Box::new(drop), leading }
    }

    /// Adds the `leader` and `effects_paused` metrics, and calls `on_contact` with the result of every attempt to
    /// acquire or renew the lease.
    #[must_use]
    pub fn monitored(self, on_contact: impl Fn(Result<(), Status>) + Send + Sync + 'static) -> Self {
        let (state, component) = (self.leading.subscribe(), self.request.lease.clone());
        metrics::on_scrape(move || {
            let state: Option<bool> = *state.borrow();
            let flags = [(LEADER, state.is_some()), (PAUSED, state == Some(true))];
            std::future::ready(flags.map(|(gauge, flag)| gauge.at([&component], flag.into())).into())
        });
        Self { on_contact: Box::new(on_contact), ..self }
    }

    /// The name under which this process holds the lease.
    pub fn holder(&self) -> &str {
        &self.request.holder
    }

    /// Waits for the lease, then runs `work` until it fails, the lease is lost or `shutdown` is cancelled. The lease is
    /// then released, so that another replica can take over at once.
    pub async fn serve_one_term<F>(&self, shutdown: &CancellationToken, work: impl FnOnce(Term) -> F)
    where
        F: Future<Output = Status>,
    {
        let Some(term) = shutdown.run_until_cancelled(self.acquire()).await else { return };
        tracing::info!(lease = self.request.lease, epoch = term.fence.epoch, "leading");
        self.leading.send_replace(Some(false));
        let cause = tokio::select! {
            biased;
            () = shutdown.cancelled() => None,
            cause = self.keep_renewing(&term) => Some(cause),
            cause = work(term.clone()) => Some(cause),
        };
        self.leading.send_replace(None);
        // A duration of zero releases the lease. If the call fails, the lease expires by itself.
        timeout(Duration::from_secs(2), self.renew(&term, Duration::ZERO, false)).await.ok();
        if let Some(cause) = cause {
            tracing::warn!(lease = self.request.lease, reason = cause.message(), "no longer leading");
            shutdown.run_until_cancelled(sleep(self.retry_interval())).await;
        }
    }

    fn retry_interval(&self) -> Duration {
        (self.duration / 4).min(Duration::from_secs(1))
    }

    async fn acquire(&self) -> Term {
        loop {
            let request = self.request.clone();
            let answer = self.store.call(async |mut rpc, _| rpc.acquire_lease(request).await).await;
            self.report_contact(&answer);
            let pause = if answer.is_ok() { STANDBY_INTERVAL } else { self.retry_interval() };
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

    /// Renews the lease until the store says that it is lost.
    ///
    /// An unreachable store does not end the term. Going on is safe, because the store checks the fence of every
    /// commit, and it saves the leader from rebuilding its memory.
    async fn keep_renewing(&self, term: &Term) -> Status {
        // Freshness is judged by the progress that renewals carry, so they stay frequent even if the lease is long.
        let interval = (self.duration / 3).min(Duration::from_secs(3));
        // Let the first renewal carry progress, so that a new leader's records soon count as fresh.
        timeout(interval, term.progress.subscribe().wait_for(Option::is_some)).await.ok();
        let mut interrupted = false;
        loop {
            let answer = self.renew(term, self.duration, interrupted).await;
            interrupted = answer.is_err();
            self.report_contact(&answer);
            match answer {
                Ok(answer) => {
                    answer.now.into_iter().for_each(|now| term.clock.set(now));
                    sleep(interval).await;
                }
                Err(status) if is_transient(&status) => sleep(self.retry_interval() / 2).await,
                Err(status) => return status,
            }
        }
    }

    async fn renew(&self, term: &Term, duration: Duration, interrupted: bool) -> Result<RenewLeaseResponse, Status> {
        let (fence, duration) = (Some(term.fence.clone()), Some(duration::to_proto(duration)));
        let progress = term.progress.borrow().clone();
        let renew = async |mut rpc: Rpc, cluster| {
            rpc.renew_lease(RenewLeaseRequest { cluster, fence, duration, progress, interrupted }).await
        };
        self.store.call(renew).await
    }

    fn report_contact<T>(&self, answer: &Result<T, Status>) {
        (self.on_contact)(answer.as_ref().map(drop).map_err(Status::clone));
    }
}

/// One period of leadership, from acquiring a lease to losing it.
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

    /// The token that shows the store that this process holds the lease.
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

    /// Sets the progress that the next renewal reports.
    pub fn report(&self, progress: Progress) {
        self.progress.send_replace(Some(progress));
    }

    /// Commits under the lease, retrying until the outcome is known. An error means that the term is over.
    pub async fn commit(&self, transactions: Vec<Transaction>) -> Result<CommitResponse, Status> {
        let mut backoff = Backoff::reconnecting();
        let mut logged = String::new();
        loop {
            match self.store.commit(self.fence.incarnation, Some(self.fence.clone()), transactions.clone()).await {
                Err(status) if is_transient(&status) => {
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
