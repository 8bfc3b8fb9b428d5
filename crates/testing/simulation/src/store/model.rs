//! The store's state, and the operations that span clusters or tell the checker what happened.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_api::{
    Time,
    store::{CommitRequest, CommitResponse, Entry, PauseEffectsRequest},
};
use muster_invariants::{Event, Point};
use muster_store_rules::errors;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

use super::database::{CLUSTER, Database};
use crate::{network::WatchFaults, recorder::Recorder};

/// The database of every cluster, as a backup has it.
pub(crate) struct Backup {
    era: usize,
    clusters: BTreeMap<String, Database>,
}

/// A modelled state-store.
pub struct ModelStore {
    recorder: Arc<Recorder>,
    clusters: Mutex<BTreeMap<String, Database>>,
    incarnations: Mutex<i64>,
    /// How far its clock is ahead of the cluster's, in seconds.
    pub(crate) skew: Mutex<i64>,
    pub(crate) watch_faults: Mutex<WatchFaults>,
    /// Wakes the watches.
    pub(crate) changed: Notify,
}

impl ModelStore {
    pub(crate) fn new(recorder: Arc<Recorder>) -> Arc<Self> {
        let (clusters, incarnations, skew, watch_faults) = Default::default();
        Arc::new(Self { recorder, clusters, incarnations, skew, watch_faults, changed: Notify::new() })
    }

    fn now(&self) -> Time {
        Time::from_micros(self.recorder.now().micros() + *self.skew.lock() * 1_000_000)
    }

    fn new_incarnation(&self) -> i64 {
        let mut latest = self.incarnations.lock();
        *latest += 1;
        *latest
    }

    pub(super) fn register(&self, cluster: &str) {
        self.clusters.lock().entry(cluster.to_owned()).or_insert_with(|| Database::new(self.new_incarnation()));
    }

    pub(super) fn with<T>(
        &self,
        cluster: &str,
        work: impl FnOnce(&mut Database, Time) -> Result<T, Status>,
    ) -> Result<T, Status> {
        work(self.clusters.lock().get_mut(cluster).ok_or_else(|| errors::unknown_cluster(cluster))?, self.now())
    }

    /// `holder` is the name under which the sender bids for its lease, if the sender is a leader.
    pub(super) fn commit(&self, request: CommitRequest, holder: Option<&str>) -> Result<CommitResponse, Status> {
        let answer = self.with(&request.cluster.clone(), |database, now| {
            let by_replaced_leader = holder.is_some_and(|holder| !database.is_held_by(holder));
            let (mut outcomes, first) = (Vec::new(), database.head.revision);
            for proposal in muster_store_rules::check_transactions(request) {
                outcomes.push(database.apply(proposal, now));
            }
            for refused in outcomes
                .iter()
                .filter(|outcome| !outcome.as_ref().is_ok_and(|it| it.conflicts.is_empty() && it.rejection.is_empty()))
            {
                self.recorder.log(|| format!("store refuses: {refused:?}"));
            }
            for logged in database.log_after(first)? {
                let commit = Event::commit(logged.revision, &logged.record, by_replaced_leader);
                if let Event::Commit { written, removed, .. } = &commit {
                    written.iter().for_each(|entry| self.recorder.log(|| describe(entry)));
                    removed.iter().for_each(|key| self.recorder.log(|| format!("store removes {key}")));
                }
                self.recorder.note(commit);
            }
            Ok(CommitResponse { outcomes: outcomes.into_iter().collect::<Result<_, _>>()?, head: Some(database.head) })
        });
        self.changed.notify_waiters();
        answer
    }

    /// Deletes the last states of objects that have been gone for `period`, unless a reconciler still needs them.
    pub fn prune_tombstones(&self, period: Duration) {
        if let Ok(Some(request)) = self.with(CLUSTER, |database, now| Ok(database.pruning(now - period))) {
            self.commit(request, None).ok();
        }
    }

    /// Forgets the whole change log.
    pub fn prune_change_log(&self) {
        self.clusters.lock().values_mut().for_each(Database::prune_change_log);
    }

    pub(crate) fn backup(&self) -> Backup {
        Backup { era: self.recorder.checker.lock().era(), clusters: self.clusters.lock().clone() }
    }

    pub(crate) fn restore(&self, Backup { era, clusters }: Backup) {
        let revision = clusters.get(CLUSTER).map_or(0, |database| database.head.revision);
        self.recorder.note(Event::DatabaseRestored(Point { era, revision }));
        *self.clusters.lock() = clusters;
        // As the real store does, it notices the restore and leaves the pausing to the reconcilers.
        self.start_incarnations(None);
    }

    /// Starts a new incarnation for every cluster, and pauses its effects if a reason is given.
    pub(super) fn start_incarnations(&self, pause_reason: Option<&str>) -> Vec<String> {
        let mut clusters = self.clusters.lock();
        for database in clusters.values_mut() {
            database.head.incarnation = self.new_incarnation();
            database.pause_reason = pause_reason.map(str::to_owned).or(database.pause_reason.take());
        }
        self.changed.notify_waiters();
        clusters.keys().cloned().collect()
    }

    pub(super) fn pause_effects(&self, request: PauseEffectsRequest) -> Result<(), Status> {
        let PauseEffectsRequest { cluster, fence, reason, ends_incarnation } = request;
        self.recorder.log(|| format!("effects are paused, because {reason}"));
        self.with(&cluster, |database, now| {
            database.pause_effects(&fence.unwrap_or_default(), reason, now)?;
            if ends_incarnation {
                database.head.incarnation = self.new_incarnation();
            }
            Ok(())
        })?;
        self.changed.notify_waiters();
        Ok(())
    }

    pub(crate) fn resume_effects(&self, cluster: &str) -> Result<bool, Status> {
        self.with(cluster, |database, now| Ok(database.resume_effects(now)))
    }

    /// The records of a kind, oldest first.
    pub(crate) fn records(&self, kind: &str) -> Vec<Entry> {
        let all = self.with(CLUSTER, |database, _| Ok(database.of_kind(kind).cloned().collect::<Vec<_>>()));
        let mut all = all.unwrap_or_default();
        all.sort_by_key(|entry| entry.listing.as_ref().map(|listing| listing.create_time));
        all
    }
}

fn describe(entry: &Entry) -> String {
    use muster_api::store::{Feed, Observation};
    use prost::Message;

    let detail = match (&entry.listing, entry.key().kind.as_str()) {
        (Some(listing), _) => {
            let shown = [
                "phase",
                "reason",
                "failure_reason",
                "health",
                "pod.uid",
                "source.uid",
                "host.uid",
                "node.uid",
                "end_time",
            ];
            let values = listing.read_fields(shown).into_iter().flatten();
            format!("{} {:?}", listing.name, values.collect::<Vec<_>>()).replace("Text", "")
        }
        (None, "feed") => Feed::decode(&entry.body[..])
            .map(|feed| format!("at {:?} through {:?} {}", feed.checkpoint, feed.confirmed_through, feed.error))
            .unwrap_or_default(),
        (None, _) => Observation::decode(&entry.body[..])
            .map(|seen| format!("{:?} at {}", seen.presence(), seen.resource_version))
            .unwrap_or_default(),
    };
    format!("store #{} {} {detail}", entry.revision, entry.key())
}
