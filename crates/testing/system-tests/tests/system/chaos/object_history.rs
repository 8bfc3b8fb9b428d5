//! Every version of every object, seen apart from Muster and never through its relays.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams, VersionMatch, WatchEvent, WatchParams},
};
use muster_api::Time;
use muster_sandbox::{
    machines::{CLUSTER_API_1, METAL3},
    manifests::api_of,
};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

const KINDS: [(&str, &str); 9] = [
    ("v1", "Node"),
    ("v1", "Pod"),
    ("batch/v1", "Job"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    (METAL3, "BareMetalHost"),
    (CLUSTER_API_1, "Machine"),
    (CLUSTER_API_1, "MachineSet"),
];

pub struct ObjectVersion {
    /// etcd's revision, which orders the objects of all kinds.
    version: u64,
    pub time: Time,
    pub object: Arc<Value>,
    pub is_deleted: bool,
    pub is_by_muster: bool,
}

pub struct ObjectHistory {
    seen_versions: Arc<Mutex<Vec<ObjectVersion>>>,
    tasks: JoinSet<()>,
}

impl ObjectHistory {
    pub async fn start(client: &Client) -> Self {
        let (seen_versions, mut tasks) = (Arc::<Mutex<Vec<ObjectVersion>>>::default(), JoinSet::new());
        for (api_version, kind) in KINDS {
            let (api, seen_versions) =
                (api_of(client, &json!({"apiVersion": api_version, "kind": kind})), seen_versions.clone());
            let mut watch = KindWatch {
                api,
                types: (api_version, kind),
                version: 0,
                last_open: now(),
                objects: Objects::new(),
                seen_versions,
            };
            let (version, objects) = watch.list(&ListParams::default()).await.unwrap();
            watch.jump(version, objects);
            tasks.spawn(watch.run());
        }
        Self { seen_versions, tasks }
    }

    /// What it has seen since it was last asked, in the order in which it happened.
    pub fn take(&mut self) -> Vec<ObjectVersion> {
        assert!(self.tasks.try_join_next().is_none(), "a watch of the object history has failed");
        let mut all = std::mem::take(&mut *self.seen_versions.lock().unwrap());
        all.sort_by_key(|seen| seen.version);
        // One kind's watch may lag, but nothing happened after a later revision was heard of.
        for index in (1..all.len()).rev() {
            all[index - 1].time = all[index - 1].time.min(all[index].time);
        }
        all
    }
}

/// By UID.
type Objects = BTreeMap<String, Arc<Value>>;

struct KindWatch {
    api: Api<DynamicObject>,
    types: (&'static str, &'static str),
    version: u64,
    /// When the watch was last open. What it then missed happened before the API server died, so by about this time.
    last_open: Time,
    objects: Objects,
    seen_versions: Arc<Mutex<Vec<ObjectVersion>>>,
}

impl KindWatch {
    async fn run(mut self) {
        loop {
            let Err(error) = self.watch().await else { continue };
            if let kube::Error::Api(status) = error
                && status.code == 410
            {
                // As in "too old resource version: 17 (42)".
                let oldest = status.message.rsplit_once('(').and_then(|(_, rest)| rest.strip_suffix(')')?.parse().ok());
                self.recover(oldest.unwrap_or_else(|| panic!("{status:?}"))).await.ok();
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn watch(&mut self) -> kube::Result<()> {
        let mut events = self.api.watch(&WatchParams::default().timeout(10), &self.version.to_string()).await?.boxed();
        while let Some(event) = events.next().await {
            if !matches!(event, Ok(WatchEvent::Error(_))) {
                self.last_open = now();
            }
            let (object, is_deleted) = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(mark) => {
                    self.version = self.version.max(mark.metadata.resource_version.parse().unwrap());
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
            let (uid, object) = self.typed(object);
            self.version = version_of(&object);
            self.note(uid, object, self.version, is_deleted);
        }
        self.last_open = now();
        Ok(())
    }

    /// A restarted API server has no watch history, but etcd still has each revision. This bisects them for the changes.
    async fn recover(&mut self, through: u64) -> kube::Result<()> {
        let mut targets = vec![through];
        while let Some(&target) = targets.last() {
            let exactly = ListParams::default().at(&target.to_string()).matching(VersionMatch::Exact);
            let (_, objects) = self.list(&exactly).await?;
            let versions = |objects: &Objects| objects.values().map(|object| version_of(object)).collect::<Vec<_>>();
            if target > self.version + 1 && versions(&objects) != versions(&self.objects) {
                targets.push(target.midpoint(self.version));
            } else {
                self.jump(target, objects);
                targets.pop();
            }
        }
        Ok(())
    }

    async fn list(&self, params: &ListParams) -> kube::Result<(u64, Objects)> {
        let list = self.api.list(params).await?;
        let version = list.metadata.resource_version.unwrap().parse().unwrap();
        Ok((version, list.items.into_iter().map(|object| self.typed(object)).collect()))
    }

    /// Goes straight to the state at `version`.
    fn jump(&mut self, version: u64, objects: Objects) {
        for (uid, last) in self.objects.clone().into_iter().filter(|(uid, _)| !objects.contains_key(uid)) {
            let mut last = Value::clone(&last);
            last["metadata"]["resourceVersion"] = json!(version.to_string());
            self.note(uid, Arc::new(last), version, true);
        }
        for (uid, object) in objects {
            let written_at = version_of(&object);
            if written_at > self.version {
                self.note(uid, object, written_at, false);
            }
        }
        self.version = version;
    }

    /// The items of a list do not say what they are.
    fn typed(&self, object: DynamicObject) -> (String, Arc<Value>) {
        let (uid, mut object) = (object.metadata.uid.clone().unwrap(), json!(object));
        (object["apiVersion"], object["kind"]) = (json!(self.types.0), json!(self.types.1));
        (uid, Arc::new(object))
    }

    fn note(&mut self, uid: String, object: Arc<Value>, version: u64, is_deleted: bool) {
        let before = if is_deleted { self.objects.remove(&uid) } else { self.objects.insert(uid, object.clone()) };
        let is_by_muster = written_by_muster_at(&object) > before.as_deref().and_then(written_by_muster_at);
        let seen = ObjectVersion { version, time: self.last_open, object, is_deleted, is_by_muster };
        self.seen_versions.lock().unwrap().push(seen);
    }
}

fn now() -> Time {
    jiff::Timestamp::now().into()
}

fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// It misses deletions, writes that only remove fields, and a second write to one object within a second.
fn written_by_muster_at(object: &Value) -> Option<&str> {
    let managers = object["metadata"]["managedFields"].as_array()?;
    managers.iter().filter(|entry| entry["manager"] == "muster").filter_map(|entry| entry["time"].as_str()).max()
}
