//! The state of one feed, and the changes to that state which both lists and watches make.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_api::{
    Time,
    store::{EventState, Feed, Observation, PodState, Write},
};
use muster_connect::kubernetes::Cluster;
use muster_model::{ObjectState, feed::gap_entry};
use muster_observe::{FoldContext, Unidentified};
use muster_store_client::Clock;
use tokio::time::Instant;

use crate::{
    audit::Auditor,
    collection::Collection,
    discovery::Discovery,
    etcd::{EtcdCheck, SharedReads},
    gap::{self, Reason},
    live_objects::LiveObjects,
    logs::{LogQueue, Urgency},
    outbox::Outbox,
    settings::Settings,
};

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
    /// `None` if no logs are captured.
    pub logs: Option<LogQueue>,
}

impl Context {
    pub(super) fn fold_context<'a>(&'a self, feed: &'a Feed, listed: bool, deleted: bool) -> FoldContext<'a> {
        FoldContext {
            group: &feed.group,
            listed,
            deleted,
            now: self.clock.now(),
            annotations: &self.settings.annotations,
            hash_key: self.settings.hash_key(&self.identity),
        }
    }
}

/// The cluster's resourceVersion, and a time just before it was read. A watch that reaches the version has seen every
/// change before that time.
pub(super) struct VersionRead {
    pub(super) version: String,
    pub(super) time: Time,
}

/// The observations of Events that have changed and are not stored yet.
pub(super) struct DelayedEvents {
    /// Those that had only repeats, and when each is due.
    pub(super) repeats: BTreeMap<String, Instant>,
    /// Those that had news while no writes were left.
    pub(super) unstored_news: BTreeSet<String>,
    /// How many more writes this round may make.
    pub(super) writes_left: u64,
    /// When to look for old observations again.
    pub(super) expire_at: Instant,
}

impl DelayedEvents {
    pub(super) fn forget(&mut self, uid: &str) {
        self.repeats.remove(uid);
        self.unstored_news.remove(uid);
    }
}

/// Lists and watches one feed for one term.
pub(crate) struct FeedReader {
    pub(super) context: Arc<Context>,
    pub(super) collection: Collection,
    pub(super) feed: Feed,
    pub(super) objects: LiveObjects,
    pub(super) outbox: Outbox,
    /// A round that starts before this time directly follows a clean round, so it skips the checks of the cluster.
    pub(super) trusted_until: Instant,
    /// When to list again, if a gap is open and the watch is still running.
    pub(super) list_at: Instant,
    /// When to ask again which version of a CRD is served, if nothing fails before.
    pub(super) discover_at: Instant,
    /// When to move the checkpoint of a feed of Events, if no Event has moved it by then.
    pub(super) move_checkpoint_at: Instant,
    /// Whether every change that has the checkpoint's resourceVersion is known to have arrived.
    pub(super) is_checkpoint_complete: bool,
    pub(super) auditor: Auditor,
    pub(super) etcd: EtcdCheck,
    pub(super) events: DelayedEvents,
}

impl FeedReader {
    pub(crate) fn new(context: Arc<Context>, mut feed: Feed, objects: LiveObjects, outbox: Outbox) -> Self {
        let collection = Collection::new(context.cluster.client.clone(), objects.source(), &feed);
        let now = Instant::now();
        let mut auditor = Auditor::new(context.settings.audit_interval, feed.agreed_time, context.clock.now());
        if feed.fold_signature != context.fold_signature {
            auditor.expect_outdated_observations();
            // Events have no audit. A list refreshes them instead, and opens no gap.
            if objects.source().kind == EventState::KIND {
                feed.checkpoint.clear();
            }
        }
        if let Some(logs) = context.logs.as_ref().filter(|_| objects.source().kind == PodState::KIND) {
            objects.bodies().for_each(|pod| logs.request(pod, None, Urgency::Backlog));
        }
        Self {
            etcd: EtcdCheck::new(context.reads.clone()),
            context,
            collection,
            feed,
            objects,
            outbox,
            trusted_until: now,
            list_at: now,
            discover_at: now,
            move_checkpoint_at: now,
            is_checkpoint_complete: false,
            auditor,
            events: DelayedEvents {
                repeats: BTreeMap::new(),
                unstored_news: BTreeSet::new(),
                writes_left: 0,
                expire_at: now,
            },
        }
    }

    /// Handles JSON that could be about any object. The watch goes on, but confirms nothing until a list is complete.
    pub(super) async fn handle_unidentified(&mut self, unidentified: Option<Unidentified>) {
        let error = unidentified.map_or_else(|| "a watch event is malformed".to_owned(), |error| error.to_string());
        self.objects.count_unreadable("", &error);
        if self.feed.open_gap.is_none() || self.feed.checkpoint.is_empty() {
            self.list_at = Instant::now() + self.context.settings.watch_round() * 2;
        }
        self.set_error(error.clone(), false);
        self.open_gap(Reason::UnreadableEvent, format!("Muster could not tell what changed: {error}."), None).await;
    }

    /// Opens a gap and drops the checkpoint, so that the next step is a list.
    pub(super) async fn require_list(&mut self, reason: Reason, message: String) {
        tracing::warn!(kind = self.objects.source().kind, namespace = self.feed.namespace, %reason, "listing again");
        self.feed.checkpoint.clear();
        self.open_gap(reason, message, None).await;
    }

    /// Opens a gap, unless one is open. It starts at `since`, or by default when the feed was last confirmed.
    pub(super) async fn open_gap(&mut self, reason: Reason, message: String, since: Option<Time>) {
        let start = since.or(self.feed.confirmed_through).unwrap_or_else(|| self.context.clock.now());
        let new = gap::open(&self.feed, reason, message, start);
        let write = Write::put(gap_entry(self.feed.open_gap.get_or_insert(new)));
        self.publish(Some(write)).await;
    }

    /// Moves the feed's proof to `time`, unless a gap is open, Events wait to be stored, or an audit has found drift.
    pub(super) async fn confirm(&mut self, time: Time) {
        if self.feed.open_gap.is_some() || !self.events.unstored_news.is_empty() {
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
        self.set_error(String::new(), false);
        self.publish(None).await;
    }

    /// Notes that this release, with these settings, has folded every live object.
    pub(super) fn note_observations_are_current(&mut self) {
        self.feed.fold_signature = self.context.fold_signature;
        self.auditor.expect_current_observations();
    }

    /// Notes why the feed is failing. An empty `error` means that it is not.
    pub(super) fn set_error(&mut self, error: String, is_forbidden: bool) {
        self.feed.error = error;
        self.feed.forbidden = is_forbidden;
    }

    /// Keeps a changed observation, and queues it for the store.
    pub(super) async fn store(&mut self, observation: &Observation) {
        let logs = self.context.logs.as_ref().filter(|_| self.objects.source().kind == PodState::KIND);
        let before = logs.and_then(|_| self.objects.body(&observation.uid));
        let write = self.objects.update(observation);
        if let Some((logs, entry)) = logs.zip(write.entry.as_ref()) {
            let is_listing = self.feed.checkpoint.is_empty();
            logs.request(&entry.body, before.as_deref(), if is_listing { Urgency::Backlog } else { Urgency::Fresh });
        }
        self.publish(Some(write)).await;
    }

    /// Queues a write for the store, together with the feed's current state.
    pub(super) async fn publish(&mut self, write: Option<Write>) {
        self.objects.report_on(&mut self.feed);
        let mut feed = self.feed.clone();
        // The checkpoint has passed Events that only this process has. Without it, the next leader lists and finds them.
        if !self.events.unstored_news.is_empty() {
            feed.checkpoint.clear();
        }
        self.outbox.send(write, feed).await;
    }
}
