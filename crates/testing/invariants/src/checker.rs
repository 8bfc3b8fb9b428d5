//! All that happened, kept by object and by record.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use muster_api::{
    Time,
    store::{Entry, Feed, Key},
    v1::CoverageGap,
};
use prost::Message;
use serde_json::Value;

use crate::{
    causes::Harm,
    event::{Event, Setup},
    object::{ObjectHistory, Version, text},
    record::{Point, Record},
    requests::Request,
    violation::{Invariant, Violation},
};

/// The history of one run.
#[derive(Default)]
pub struct Checker {
    pub(crate) setup: Setup,
    /// The Kubernetes kinds whose service is not running.
    pub(crate) untracked: Vec<&'static str>,
    /// By UID.
    pub(crate) objects: BTreeMap<String, ObjectHistory>,
    /// Every version of every record, oldest first.
    pub(crate) records: BTreeMap<Key, Vec<Record>>,
    /// The records that are live now.
    live: BTreeSet<Key>,
    /// Every version of every gap, even if a restore has taken it back.
    pub(crate) gaps: Vec<(Point, CoverageGap)>,
    /// When each feed was first confirmed, by its Kubernetes kind and its id. A restore can make that happen again.
    pub(crate) first_proofs: BTreeMap<(String, String), Vec<(Point, Time)>>,
    pub(crate) history_losses: Vec<Time>,
    /// Where each era after the first began.
    database_restores: Vec<Point>,
    /// When etcd was restored, and to what time if that was with no bump.
    pub(crate) cluster_restores: Vec<(Time, Option<Time>)>,
    pub(crate) heartbeat_stops: BTreeMap<String, Time>,
    /// By the UID of the pod.
    pub(crate) harms: BTreeMap<String, Vec<(Time, Harm)>>,
    pub(crate) requests: Vec<(Time, Request)>,
    /// The start and the end of each fault.
    pub(crate) faults: Vec<(Time, Time)>,
    /// What was found wrong with commits as they came.
    pub(crate) commit_violations: Vec<Violation>,
    last_write: Option<(Time, String)>,
}

impl Checker {
    /// An empty one.
    pub fn new(setup: Setup) -> Self {
        Self { setup, ..Self::default() }
    }

    /// Expects no records of a Kubernetes kind, because the service that would make them is not running.
    pub fn expect_no_records_of(&mut self, kind: &'static str) {
        self.untracked.push(kind);
    }

    /// Takes in what happened at a time.
    pub fn note(&mut self, at: Time, event: Event) {
        match event {
            Event::Version { json, deleted, by_muster } => self.version(Version { at, json, deleted, by_muster }),
            Event::Commit { revision, written, removed, by_replaced_leader } => {
                if by_replaced_leader {
                    let detail = format!("revision {revision} ({at}) is from a leader that had been replaced");
                    self.commit_violations.push(Invariant::OneWriter.broken(detail));
                }
                self.commit(at, revision, &written, &removed);
            }
            Event::HistoryLost => self.history_losses.push(at),
            Event::DatabaseRestored(point) => self.restore_database(point),
            Event::ClusterRestored { objects, unbumped_since } => self.restore_cluster(at, objects, unbumped_since),
            Event::HeartbeatsStopped(pod_uid) => drop(self.heartbeat_stops.entry(pod_uid).or_insert(at)),
            Event::PodHarmed(pod_uid, harm) => self.harms.entry(pod_uid).or_default().push((at, harm)),
            Event::Request(request) => self.requests.push((at, request)),
            Event::Fault(lasts) => self.faults.push((at, at + lasts)),
        }
    }

    /// When Muster last wrote a record or an object, and which.
    pub fn last_write(&self) -> Option<&(Time, String)> {
        self.last_write.as_ref()
    }

    fn version(&mut self, version: Version) {
        let (at, by_muster) = (version.at, version.by_muster);
        let object = self.objects.entry(text(&version.json, "/metadata/uid").to_owned()).or_default();
        object.versions.push(version);
        if by_muster {
            self.last_write = self.last_write.take().max(Some((at, object.to_string())));
        }
    }

    fn commit(&mut self, at: Time, revision: i64, written: &[Entry], removed: &[Key]) {
        let point = Point { era: self.era(), revision };
        for key in removed {
            if let Some(gone) = self.current(key).map(|record| record.removal(at, point)) {
                self.put(key, gone);
            }
        }
        let mut changed = Vec::new();
        for entry in written {
            let key = entry.key();
            if let Some(record) = Record::read(at, point, entry) {
                self.put(key, record);
                changed.push(key);
            } else if key.kind == "gap" {
                self.gaps.extend(CoverageGap::decode(&entry.body[..]).map(|gap| (point, gap)));
            } else if key.kind == "feed" {
                let feed = Feed::decode(&entry.body[..]).unwrap_or_default();
                if feed.confirmed_through.is_some() {
                    let lists = self.first_proofs.entry((feed.kind, key.id.clone())).or_default();
                    let is_first = !lists.iter().any(|(stored, _)| is_in_database(&self.database_restores, *stored));
                    lists.extend(is_first.then_some((point, at)));
                }
            }
            if key.kind != "feed" && entry.listing.is_some() {
                self.last_write = self.last_write.take().max(Some((at, key.to_string())));
            }
        }
        let doubles: Vec<_> = changed.into_iter().filter_map(|key| self.check_held_once(self.current(key)?)).collect();
        self.commit_violations.extend(doubles);
    }

    /// Reports another live record that holds the same pod or host as `record`.
    fn check_held_once(&self, record: &Record) -> Option<Violation> {
        let uid = record.held_object()?;
        let other = self.live().find(|other| other.uid != record.uid && other.held_object() == Some(uid))?;
        Some(Invariant::HeldOnce.broken(format!("{uid} is held by {record}, and by {other}")))
    }

    fn put(&mut self, key: &Key, record: Record) {
        let changed = self.current(key).and_then(|before| check_ending_is_kept(before, &record));
        self.commit_violations.extend(changed);
        if record.is_live() {
            self.live.insert(key.clone());
        } else {
            self.live.remove(key);
        }
        self.records.entry(key.clone()).or_default().push(record);
    }

    /// How often the database has been restored.
    pub fn era(&self) -> usize {
        self.database_restores.len()
    }

    /// Whether what was committed at a point is in the database now.
    pub(crate) fn is_in_database(&self, point: Point) -> bool {
        is_in_database(&self.database_restores, point)
    }

    fn restore_database(&mut self, point: Point) {
        self.database_restores.push(point);
        for record in self.records.values_mut().flatten() {
            record.undone = !is_in_database(&self.database_restores, record.point);
        }
        let is_live = |key: &&Key| self.current(key).is_some_and(Record::is_live);
        self.live = self.records.keys().filter(is_live).cloned().collect();
    }

    fn restore_cluster(&mut self, at: Time, objects: Vec<Arc<Value>>, unbumped_since: Option<Time>) {
        self.cluster_restores.push((at, unbumped_since));
        let mut restored: BTreeMap<_, _> =
            objects.into_iter().map(|json| (text(&json, "/metadata/uid").to_owned(), json)).collect();
        for (uid, object) in &mut self.objects {
            let before = object.versions.last().filter(|last| !last.deleted).map(|last| last.json.clone());
            let after = restored.remove(uid);
            if before != after {
                let deleted = after.is_none();
                object.versions.extend(after.or(before).map(|json| Version { at, json, deleted, by_muster: false }));
                object.rewound = true;
            }
        }
    }

    /// A record as the store has it now.
    pub(crate) fn current(&self, key: &Key) -> Option<&Record> {
        self.records.get(key)?.iter().rfind(|record| !record.undone).filter(|record| !record.removed)
    }

    /// Every record that the store has now.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Record> {
        self.records.keys().filter_map(|key| self.current(key))
    }

    /// Those of them that have not ended.
    pub(crate) fn live(&self) -> impl Iterator<Item = &Record> {
        self.live.iter().filter_map(|key| self.current(key))
    }

    /// Every version that a record has had, even if a restore has taken it back.
    pub(crate) fn versions_of(&self, kind: &str, uid: &str) -> &[Record] {
        self.records.get(&Key::new(kind, uid)).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn subject_of(&self, record: &Record) -> Option<&ObjectHistory> {
        self.objects.get(&record.subject.as_ref()?.uid)
    }

    pub(crate) fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a ObjectHistory> {
        self.objects.values().filter(move |object| object.kind() == kind)
    }

    /// An object, its owner, and so on up.
    pub(crate) fn with_owners<'a>(&'a self, object: &'a ObjectHistory) -> impl Iterator<Item = &'a ObjectHistory> {
        std::iter::successors(Some(object), |object| self.objects.get(object.owner()))
    }

    /// The pods that an object owns, directly or not. A pod is under itself.
    pub(crate) fn pods_under<'a>(&'a self, object: &'a ObjectHistory) -> impl Iterator<Item = &'a ObjectHistory> {
        self.of_kind("Pod").filter(|pod| self.with_owners(pod).any(|owner| owner.uid() == object.uid()))
    }

    /// The NodeClaims that have named a Node.
    pub(crate) fn claims_of<'a>(&'a self, node: &'a ObjectHistory) -> impl Iterator<Item = &'a ObjectHistory> {
        self.of_kind("NodeClaim").filter(|claim| claim.states().any(|json| json["status"]["nodeName"] == node.name()))
    }

    /// The skew, and the fraction of a second that Kubernetes drops from its times.
    pub(crate) fn tolerance(&self) -> Duration {
        self.setup.skew + Duration::from_secs(1)
    }
}

fn is_in_database(restores: &[Point], point: Point) -> bool {
    let now = Point { era: restores.len(), revision: i64::MAX };
    let mut ancestry = std::iter::successors(Some(now), |end| restores.get(end.era.checked_sub(1)?).copied());
    ancestry.any(|end| end.era == point.era && point.revision <= end.revision)
}

/// No run lasts as long as the retention, so an ended record that goes has lost its ending too.
fn check_ending_is_kept(before: &Record, after: &Record) -> Option<Violation> {
    let is_same = (before.phase, &before.reason, before.end_time) == (after.phase, &after.reason, after.end_time);
    let change = if after.removed { "was deleted".to_owned() } else { format!("became {after}") };
    (before.is_final() && (after.removed || !is_same))
        .then(|| Invariant::EndingsAreFinal.broken(format!("{before}, ended at {:?}, {change}", before.end_time)))
}
