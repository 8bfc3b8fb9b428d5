//! Objects, their versions, and the history that watches replay.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use muster_api::Time;
use muster_invariants::Event;
use muster_observe::SOURCES;
use muster_sandbox::manifests::stamp;
use serde_json::{Value, json};

use crate::recorder::Recorder;

const GRACE: Duration = Duration::from_secs(30);
/// The one kind that Muster writes and does not watch.
pub(super) const LEASE: &str = "Lease";

/// Each kind that the model has, with its plural.
pub(super) fn served_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    SOURCES.iter().map(|kind| (kind.kind, kind.plural)).chain([(LEASE, "leases"), ("Metal3Machine", "metal3machines")])
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Path {
    pub(crate) fn new(kind: &'static str, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn of(json: &Value) -> Self {
        let kind = served_kinds().find(|(kind, _)| json["kind"] == *kind).map_or("", |(kind, _)| kind);
        Self::new(kind, text(&json["metadata"]["namespace"]), text(&json["metadata"]["name"]))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.kind.to_lowercase(), self.namespace, self.name)
    }
}

pub(crate) fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

pub(super) struct Change {
    pub revision: u64,
    pub path: Path,
    /// The watch event.
    pub line: Bytes,
}

/// What a backup of etcd holds.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    objects: BTreeMap<Path, Arc<Value>>,
    revision: u64,
    taken: Time,
}

pub(crate) struct Etcd {
    pub(super) recorder: Arc<Recorder>,
    objects: BTreeMap<Path, Arc<Value>>,
    pub revision: u64,
    /// Like the revision, but no restore takes it back.
    pub writes: u64,
    pub last_write: Time,
    /// A watch can start from this revision, and from no earlier one.
    pub(super) oldest_revision: u64,
    pub(super) history: Vec<Change>,
    /// The revision of each unfinished list and what is left of it, by its continue token.
    pub(super) unfinished_lists: BTreeMap<u64, (u64, Vec<Arc<Value>>)>,
    /// How often each name has been used. UIDs are made of that, so that they are the same whatever Muster does.
    uses: BTreeMap<Path, u32>,
    /// True while a request of Muster's is served.
    pub(super) by_muster: bool,
}

impl Etcd {
    pub(super) fn new(recorder: Arc<Recorder>) -> Self {
        let (objects, history, unfinished_lists, uses, last_write) = Default::default();
        Self {
            recorder,
            objects,
            revision: 1,
            writes: 0,
            last_write,
            oldest_revision: 0,
            history,
            unfinished_lists,
            uses,
            by_muster: false,
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.recorder.now()
    }

    /// The time as Kubernetes writes it.
    pub(crate) fn stamp(&self) -> String {
        stamp(self.now().into())
    }

    pub(crate) fn get(&self, path: &Path) -> Option<Arc<Value>> {
        self.objects.get(path).cloned()
    }

    pub(crate) fn all(&self, kind: &'static str) -> Vec<Arc<Value>> {
        let of_kind = self.objects.range(Path::new(kind, "", "")..).take_while(|(path, _)| path.kind == kind);
        of_kind.map(|(_, json)| json.clone()).collect()
    }

    pub(super) fn everything(&self) -> Vec<Arc<Value>> {
        self.objects.values().cloned().collect()
    }

    /// `None` if the name is taken.
    pub(crate) fn create(&mut self, mut json: Value) -> Option<Arc<Value>> {
        let path = Some(Path::of(&json)).filter(|path| !self.objects.contains_key(path))?;
        let uses = self.uses.entry(path.clone()).or_default();
        *uses += 1;
        let metadata = &mut json["metadata"];
        metadata["uid"] = json!(format!("{path}.{uses}"));
        (metadata["creationTimestamp"], metadata["generation"]) = (json!(self.stamp()), json!(1));
        Some(self.write(path, json, "ADDED"))
    }

    /// Creates an Event under a name that sorts after those of its object's earlier Events, as Kubernetes' names do.
    pub(super) fn record_event(&mut self, mut event: Value) {
        event["metadata"]["name"] = json!(format!("{}.{:08x}", text(&event["involvedObject"]["name"]), self.writes));
        self.create(event);
    }

    /// Changes an object, if it is there. As in Kubernetes, a change that changes nothing makes no version.
    pub(crate) fn update(&mut self, path: &Path, change: impl FnOnce(&mut Value)) -> Option<Arc<Value>> {
        let before = self.get(path)?;
        let mut json = (*before).clone();
        change(&mut json);
        if json == *before {
            return Some(before);
        }
        if json["spec"] != before["spec"] {
            json["metadata"]["generation"] = json!(before["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        Some(self.write(path.clone(), json, "MODIFIED"))
    }

    /// Sets one condition of an object, as of now if its status is new.
    pub(crate) fn set_condition(&mut self, path: &Path, r#type: &str, holds: bool) {
        let status = if holds { "True" } else { "False" };
        let condition = json!({"type": r#type, "status": status, "lastTransitionTime": self.stamp()});
        self.update(path, |json| merge_condition(json, condition));
    }

    /// Deletes as the API does: a pod that is running gets its grace, and a finalizer holds its object.
    pub(crate) fn delete(&mut self, path: &Path) {
        let Some(json) = self.get(path).filter(|json| json["metadata"]["deletionTimestamp"].is_null()) else { return };
        let is_running =
            json["spec"]["nodeName"].is_string() && !["Succeeded", "Failed"].contains(&text(&json["status"]["phase"]));
        let (grace, is_held) =
            (if is_running { GRACE } else { Duration::ZERO }, json["metadata"]["finalizers"].is_array());
        if path.kind == "Pod" || is_held {
            let due = stamp((self.now() + grace).into());
            self.update(path, |json| {
                json["metadata"]["deletionTimestamp"] = json!(due);
                json["metadata"]["deletionGracePeriodSeconds"] = json!(grace.as_secs());
            });
        }
        if !is_running && !is_held {
            self.remove(path);
        }
    }

    /// Deletes at once.
    pub(crate) fn remove(&mut self, path: &Path) {
        if let Some(json) = self.get(path) {
            self.write(path.clone(), (*json).clone(), "DELETED");
        }
    }

    fn write(&mut self, path: Path, mut json: Value, verb: &str) -> Arc<Value> {
        (self.revision, self.writes, self.last_write) = (self.revision + 1, self.writes + 1, self.now());
        json["metadata"]["resourceVersion"] = json!(self.revision.to_string());
        let (json, deleted, by_muster) = (Arc::new(json), verb == "DELETED", self.by_muster);
        if deleted {
            self.objects.remove(&path);
        } else {
            self.objects.insert(path.clone(), json.clone());
        }
        self.recorder.log(|| format!("{} {verb} {json}", if by_muster { "MUSTER" } else { "cluster" }));
        let mut line = format!(r#"{{"type":"{verb}","object":"#).into_bytes();
        serde_json::to_writer(&mut line, &*json).ok();
        line.extend(b"}\n");
        self.history.push(Change { revision: self.revision, path, line: line.into() });
        self.recorder.note(Event::Version { json: json.clone(), deleted, by_muster });
        json
    }

    pub(crate) fn forget_history(&mut self) {
        self.recorder.note(Event::HistoryLost);
        self.history.clear();
        self.unfinished_lists.clear();
        self.oldest_revision = self.revision;
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { objects: self.objects.clone(), revision: self.revision, taken: self.now() }
    }

    /// With `bump`, revisions go on from beyond any that was ever given out, as `etcdutl --bump-revision` has it.
    pub(crate) fn restore(&mut self, Snapshot { objects, revision, taken }: Snapshot, bump: bool) {
        self.recorder.note(Event::ClusterRestored {
            objects: objects.values().cloned().collect(),
            unbumped_since: (!bump).then_some(taken),
        });
        (self.objects, self.writes, self.last_write) = (objects, self.writes + 1, self.now());
        self.revision = if bump { self.revision + 1000 } else { revision };
        self.forget_history();
    }
}

/// Puts a condition in the place of the one of its type, unless that already has its status.
pub(super) fn merge_condition(json: &mut Value, condition: Value) {
    let mut conditions = json["status"]["conditions"].as_array().cloned().unwrap_or_default();
    match conditions.iter_mut().find(|old| old["type"] == condition["type"]) {
        Some(old) if old["status"] == condition["status"] => {}
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
    json["status"]["conditions"] = conditions.into();
}

/// Since when a condition has been true, if it is.
pub(crate) fn holds_since(json: &Value, r#type: &str) -> Option<Time> {
    let mut conditions = json["status"]["conditions"].as_array()?.iter();
    text(&conditions.find(|it| it["type"] == r#type && it["status"] == "True")?["lastTransitionTime"]).parse().ok()
}
