//! One feed: resuming from its checkpoint, listing when it must, and saying how far it has seen.

mod custom;
mod events;
mod watch;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::TryStreamExt;
use muster_api::{
    Time,
    error::Fault,
    store::{Feed, Write, observation::Presence},
    v1::CoverageGap,
};
use muster_connect::kubernetes::Cluster;
use muster_model::feed::gap_entry;
use muster_observe::{Sighting, Unidentified};
use muster_store_client::{Backoff, Clock};
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::{
    Settings,
    audit::Auditor,
    discovery::Discovery,
    etcd::{EtcdCheck, SharedReads},
    gap::{self, Reason},
    ledger::Ledger,
    outbox::Outbox,
    source::{Error, Source},
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// What all feeds share for one term.
pub(crate) struct Context {
    pub cluster: Cluster,
    /// The identity that the cluster's name is bound to.
    pub identity: String,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub discovery: Discovery,
    pub reads: Arc<SharedReads>,
    /// As in [`Settings::fold_signature`].
    pub fold_signature: u64,
}

impl Context {
    fn sighting<'a>(&'a self, feed: &'a Feed, listed: bool, deleted: bool) -> Sighting<'a> {
        Sighting { group: &feed.group, listed, deleted, now: self.clock.now(), annotations: &self.settings.annotations }
    }
}

/// The cluster's resourceVersion at a time. Reaching the one proves the other.
struct Probe {
    version: String,
    time: Time,
}

pub(crate) struct Reader {
    context: Arc<Context>,
    source: Source,
    feed: Feed,
    ledger: Ledger,
    outbox: Outbox,
    /// Until then the next watch can follow the last with no check of the cluster in between.
    trusted_until: Instant,
    /// When to list again if the watch goes on in spite of an open gap.
    list_at: Instant,
    /// When to ask again which version of a CRD is served, if nothing fails before.
    discover_at: Instant,
    /// When to move the checkpoint of a feed of Events, if no Event has moved it by then.
    move_checkpoint_at: Instant,
    /// Whether every change that has the checkpoint's resourceVersion is known to have arrived.
    is_checkpoint_complete: bool,
    auditor: Auditor,
    etcd: EtcdCheck,
}

/// Whether `version` is at or after `other`. Versions that are not numbers have no order.
pub(crate) fn reaches(version: &str, other: &str) -> Option<bool> {
    Some(version.parse::<u128>().ok()? >= other.parse().ok()?)
}

impl Reader {
    pub(crate) fn new(context: Arc<Context>, feed: Feed, ledger: Ledger, outbox: Outbox) -> Self {
        let source = Source::new(context.cluster.client.clone(), ledger.kind(), &feed);
        let now = Instant::now();
        let mut auditor = Auditor::new(context.settings.audit_interval, feed.agreed_time, context.clock.now());
        if feed.fold_signature != context.fold_signature {
            auditor.expect_outdated_observations();
        }
        Self {
            etcd: EtcdCheck::new(context.reads.clone()),
            context,
            source,
            feed,
            ledger,
            outbox,
            trusted_until: now,
            list_at: now,
            discover_at: now,
            move_checkpoint_at: now,
            is_checkpoint_complete: false,
            auditor,
        }
    }

    /// Runs until the API server turns out to belong to another cluster, or another replica might reach it better.
    pub(crate) async fn run(mut self) -> Status {
        let (mut backoff, mut unreachable_since) = (RETRY, None);
        loop {
            let trusted = Instant::now() < std::mem::replace(&mut self.trusted_until, Instant::now());
            let step = if trusted {
                self.turn(true).await
            } else {
                match self.context.cluster.identity().await {
                    Ok(identity) if identity == self.context.identity => {
                        unreachable_since = None;
                        self.turn(false).await
                    }
                    Ok(_) => return Fault::ClusterMismatch.status("the API server now belongs to another cluster"),
                    Err(problem) => {
                        let cut_off_for = unreachable_since.get_or_insert_with(Instant::now).elapsed();
                        // What is still in the buffer may be all that is left of an object.
                        if cut_off_for > self.context.settings.lease.lease_duration && self.outbox.is_all_delivered() {
                            return Fault::KubernetesUnavailable.status(problem);
                        }
                        Err(Error::Failed(problem))
                    }
                }
            };
            match step {
                Ok(()) => backoff = RETRY,
                Err(error) => {
                    let asked_to_wait = self.handle(error).await;
                    sleep(backoff.delay().max(asked_to_wait)).await;
                }
            }
        }
    }

    /// Deals with a step that failed. Returns how long the API server asked to be left alone.
    async fn handle(&mut self, error: Error) -> Duration {
        self.etcd.cancel();
        let problem = error.to_string();
        match error {
            // The list that follows knows whether any Event can have been missed.
            Error::Expired if self.is_of_events() => self.feed.checkpoint.clear(),
            Error::Expired => self.require_list(Reason::HistoryExpired, format!("{problem}."), None).await,
            Error::Failed(_) | Error::Throttled(..) if self.feed.error == problem => {}
            Error::Failed(_) | Error::Throttled(..) => {
                tracing::warn!(kind = self.feed.kind, namespace = self.feed.namespace, problem, "a feed is failing");
                self.feed.error = problem;
                self.publish(None).await;
            }
        }
        if let Error::Throttled(_, wait) = error { wait } else { Duration::ZERO }
    }

    async fn turn(&mut self, trusted: bool) -> Result<(), Error> {
        match (self.is_served(trusted).await?, trusted) {
            (false, _) => Ok(()),
            (true, false) => self.check_and_step().await,
            (true, true) => self.step(None).await,
        }
    }

    /// A watch from a version that the cluster has not reached is silent and looks healthy, so compare first.
    async fn check_and_step(&mut self) -> Result<(), Error> {
        if self.feed.checkpoint.is_empty() {
            return self.list().await;
        }
        let probe = self.probe().await?;
        if self.feed.cluster_identity != self.context.identity {
            self.require_list(Reason::ClusterReplaced, "Another cluster took over this name.".to_owned(), None).await;
        } else if reaches(&probe.version, &self.feed.checkpoint) == Some(false) {
            self.require_list(Reason::ClusterRestored, "The cluster went back to an earlier state.".to_owned(), None)
                .await;
        }
        self.step(Some(probe)).await
    }

    async fn probe(&mut self) -> Result<Probe, Error> {
        let time = self.context.clock.now();
        let version = self.source.current_version().await?;
        self.put_off_moving_checkpoint();
        Ok(Probe { time, version })
    }

    async fn step(&mut self, probe: Option<Probe>) -> Result<(), Error> {
        if self.feed.checkpoint.is_empty() || (self.feed.open_gap.is_some() && Instant::now() >= self.list_at) {
            self.list().await
        } else {
            self.watch(probe).await
        }
    }

    /// Lists everything. Only a complete list of objects that could all be identified proves that the rest are gone.
    async fn list(&mut self) -> Result<(), Error> {
        let began = self.context.clock.now();
        // From here on the observations are ahead of the checkpoint, so a restart must list too.
        self.feed.checkpoint.clear();
        self.auditor.abandon();
        self.etcd.cancel();
        self.open_gap_if_events_expired(began).await;

        let (mut listed, mut version, mut complete) = (HashSet::new(), String::new(), true);
        let mut pages = self.source.list(self.context.settings.list_page_size);
        while let Some(page) = pages.try_next().await? {
            for item in page.items {
                match self.ledger.fold(item.get(), self.context.sighting(&self.feed, true, false)) {
                    Ok(folded) => {
                        if folded.changed {
                            let write = self.ledger.record(&folded.observation);
                            self.publish(Some(write)).await;
                        }
                        listed.insert(folded.observation.uid);
                    }
                    Err(unidentified) => {
                        complete = false;
                        self.miss(Some(unidentified)).await;
                    }
                }
            }
            version = page.metadata.resource_version;
            self.outbox.keep_pace().await;
        }

        let closed = if complete { self.conclude_list(&listed, began).await } else { None };
        self.feed.checkpoint = version;
        self.is_checkpoint_complete = true;
        self.feed.cluster_identity.clone_from(&self.context.identity);
        self.publish(closed).await;
        Ok(())
    }

    /// Takes `listed` to be all that existed at `time`. Returns the write that closes the gap, if one is open.
    async fn conclude_list(&mut self, listed: &HashSet<String>, time: Time) -> Option<Write> {
        // The list shows some moment between then and now, and what came and went before that moment was missed.
        let now = self.context.clock.now();
        for uid in self.ledger.missing_from(listed) {
            let write = self.ledger.end(&uid, Presence::Vanished, now);
            self.publish(write).await;
        }
        (self.feed.confirmed_through, self.feed.agreed_time) = (Some(time), Some(time));
        self.note_observations_are_current();
        self.feed.error.clear();
        self.feed.open_gap.take().map(|gap| Write::put(gap_entry(&CoverageGap { end_time: Some(now), ..gap })))
    }

    /// Something arrived that could be about any object. The watch goes on, but proves nothing until a list does.
    async fn miss(&mut self, unidentified: Option<Unidentified>) {
        let problem =
            unidentified.map_or_else(|| "a watch event is malformed".to_owned(), |problem| problem.to_string());
        self.ledger.count_unreadable("", &problem);
        if self.feed.open_gap.is_none() || self.feed.checkpoint.is_empty() {
            self.list_at = Instant::now() + self.context.settings.watch_round * 2;
        }
        self.feed.error.clone_from(&problem);
        self.open_gap(Reason::UnreadableEvent, format!("Muster could not tell what changed: {problem}."), None).await;
    }

    async fn require_list(&mut self, reason: Reason, message: String, since: Option<Time>) {
        tracing::warn!(kind = self.feed.kind, namespace = self.feed.namespace, %reason, "listing again");
        self.feed.checkpoint.clear();
        self.open_gap(reason, message, since).await;
    }

    async fn open_gap(&mut self, reason: Reason, message: String, since: Option<Time>) {
        let start = since.or(self.feed.confirmed_through).unwrap_or_else(|| self.context.clock.now());
        let new = gap::open(&self.feed, reason, message, start);
        let write = Write::put(gap_entry(self.feed.open_gap.get_or_insert(new)));
        self.publish(Some(write)).await;
    }

    /// Says that every change before `time` has been seen.
    async fn confirm(&mut self, time: Time) {
        if self.feed.open_gap.is_some() {
            return;
        }
        match self.auditor.conclude(time) {
            Some((0, began)) => {
                self.feed.agreed_time = Some(began);
                self.note_observations_are_current();
            }
            Some((count, _)) => {
                let message = format!("A fresh list differed from what the watch had sent, in {count} object(s).");
                self.list_at = Instant::now();
                return self.open_gap(Reason::AuditFoundDrift, message, self.feed.agreed_time).await;
            }
            None => {}
        }
        self.feed.confirmed_through = self.feed.confirmed_through.max(Some(time));
        self.feed.error.clear();
        self.publish(None).await;
    }

    /// Notes that this release, with these settings, has folded every live object.
    fn note_observations_are_current(&mut self) {
        self.feed.fold_signature = self.context.fold_signature;
        self.auditor.expect_current_observations();
    }

    async fn publish(&mut self, write: Option<Write>) {
        self.ledger.report_on(&mut self.feed);
        self.outbox.send(write, self.feed.clone()).await;
    }
}
