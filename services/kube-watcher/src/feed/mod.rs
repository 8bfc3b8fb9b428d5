//! One feed: resuming from its checkpoint, listing when it must, and saying how far it has seen.

mod custom;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::TryStreamExt;
use muster_api::{
    Time,
    error::Fault,
    store::{Feed, Write, observation::Presence},
    v1::CoverageGap,
};
use muster_kube_access::Cluster;
use muster_model::feed::gap_entry;
use muster_observe::{Sighting, Unidentified};
use muster_store_client::{Backoff, Clock};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use crate::{
    Settings,
    audit::Auditor,
    discovery::Discovery,
    gap::{self, Reason},
    ledger::Ledger,
    outbox::Outbox,
    source::{Error, Event, Source},
};

/// A watch that has had nothing to send for this long has no backlog.
const QUIET: Duration = Duration::from_millis(400);
/// How late the end of a watch may be before it counts as silent.
const LATENESS: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// What all feeds share for one term.
pub(crate) struct Context {
    pub cluster: Cluster,
    /// The identity that the cluster's name is bound to.
    pub identity: String,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub discovery: Discovery,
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
    auditor: Auditor,
}

/// Whether `version` is at or after `other`. Versions that are not numbers have no order.
fn reaches(version: &str, other: &str) -> Option<bool> {
    Some(version.parse::<u128>().ok()? >= other.parse().ok()?)
}

impl Reader {
    pub(crate) fn new(context: Arc<Context>, feed: Feed, ledger: Ledger, outbox: Outbox) -> Self {
        let source = Source::new(context.cluster.client.clone(), ledger.kind(), &feed);
        let now = Instant::now();
        let auditor = Auditor::new(context.settings.audit_interval, feed.agreed_time, context.clock.now());
        Self { context, source, feed, ledger, outbox, trusted_until: now, list_at: now, discover_at: now, auditor }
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
                Err(expired @ Error::Expired) => {
                    self.require_list(Reason::HistoryExpired, format!("{expired}."), None).await;
                    backoff.wait().await;
                }
                Err(Error::Failed(problem)) => {
                    if self.feed.error != problem {
                        tracing::warn!(
                            kind = self.feed.kind,
                            namespace = self.feed.namespace,
                            problem,
                            "a feed is failing"
                        );
                        self.feed.error = problem;
                        self.publish(None).await;
                    }
                    backoff.wait().await;
                }
            }
        }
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
        let probe = Probe { time: self.context.clock.now(), version: self.source.current_version().await? };
        if self.feed.cluster_identity != self.context.identity {
            self.require_list(Reason::ClusterReplaced, "Another cluster took over this name.".to_owned(), None).await;
        } else if reaches(&probe.version, &self.feed.checkpoint) == Some(false) {
            self.require_list(Reason::ClusterRestored, "The cluster went back to an earlier state.".to_owned(), None)
                .await;
        }
        self.step(Some(probe)).await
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
        self.feed.error.clear();
        self.feed.open_gap.take().map(|gap| Write::put(gap_entry(&CoverageGap { end_time: Some(now), ..gap })))
    }

    /// Watches for one round.
    async fn watch(&mut self, mut probe: Option<Probe>) -> Result<(), Error> {
        let length = self.context.settings.watch_round;
        let (began, due) = (self.context.clock.now(), Instant::now() + length);
        self.auditor.begin_if_due(began, || self.source.list(self.context.settings.list_page_size));

        let mut events = self.source.watch(&self.feed.checkpoint, length);
        let (mut idle_since, mut bookmarked) = (Instant::now(), false);
        loop {
            let event = tokio::select! {
                biased;
                page = self.auditor.next_page() => {
                    self.auditor.compare(page, &self.ledger, self.context.sighting(&self.feed, false, false));
                    continue;
                }
                event = timeout_at(due.max(idle_since) + LATENESS, events.try_next()) => event,
            };
            let Some(event) = event.map_err(|_| Error::Failed("the watch has gone silent".to_owned()))?? else { break };
            bookmarked |= matches!(event, Event::Bookmark { .. });
            self.take(event).await;
            if let Some(reached) = probe.take_if(|probe| reaches(&self.feed.checkpoint, &probe.version) == Some(true)) {
                self.confirm(reached.time).await;
            }
            idle_since = Instant::now();
        }

        // The server also closes cleanly when it shuts down, when it drops a slow reader, and on time in the middle of
        // a backlog. None of those shows that everything from before the round has arrived.
        let now = Instant::now();
        if now + length / 10 < due {
            return Err(Error::Failed("the API server closed the watch early".to_owned()));
        }
        if bookmarked || now >= idle_since + QUIET {
            self.trusted_until = due + Duration::from_secs(1);
            self.confirm(began).await;
        }
        Ok(())
    }

    async fn take(&mut self, event: Event) {
        let (version, observation) = match event {
            Event::Garbled => return self.miss(None).await,
            Event::Bookmark { version } => (version, None),
            Event::Object { json, deleted } => {
                match self.ledger.fold(json.get(), self.context.sighting(&self.feed, false, deleted)) {
                    Err(unidentified) => return self.miss(Some(unidentified)).await,
                    Ok(folded) => {
                        self.auditor.touch(&folded.observation.uid);
                        (folded.version, Some(folded.observation).filter(|_| folded.changed))
                    }
                }
            }
        };
        // An older state that arrives after a newer one.
        if reaches(&self.feed.checkpoint, &version) == Some(true) {
            return;
        }
        if !version.is_empty() {
            self.feed.checkpoint = version;
        }
        if let Some(observation) = observation {
            let write = self.ledger.record(&observation);
            self.publish(Some(write)).await;
        }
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
            Some((0, began)) => self.feed.agreed_time = Some(began),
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

    async fn publish(&mut self, write: Option<Write>) {
        self.ledger.report_on(&mut self.feed);
        self.outbox.send(write, self.feed.clone()).await;
    }
}
