//! What the workloads act through: the cluster, Muster's API and a seeded generator.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use muster_invariants::{Event, Request};
use muster_sandbox::manifests;
use prost::Message;
use serde_json::{Value, json};
use tokio::time::sleep;
use tonic::{Code, Response, Status};

use crate::{
    cluster::{Etcd, Path, STATIC_LABEL, api_version_of},
    process::{ApiChannel, Component, round_robin},
    world::World,
};

/// Someone who does things to the cluster and calls Muster.
pub(super) struct Actor {
    pub world: World,
    pub random: Rng,
}

impl Actor {
    pub(super) fn fork(&mut self) -> Self {
        Self { world: self.world.clone(), random: self.random.fork() }
    }

    /// Waits for up to so many whole seconds.
    pub(super) async fn wait_up_to(&mut self, most: u64) {
        sleep(Duration::from_secs(self.random.u64(1..=most))).await;
    }

    pub(super) fn etcd<T>(&self, work: impl FnOnce(&mut Etcd) -> T) -> T {
        self.world.cluster.with(work)
    }

    pub(super) fn create(&self, namespace: &str, mut manifest: Value) -> Option<Arc<Value>> {
        manifest["metadata"]["namespace"] = json!(namespace);
        self.etcd(|etcd| etcd.create(manifest))
    }

    /// Applies a merge patch to an object, unless it has gone.
    pub(super) fn patch(&self, object: &Value, patch: &Value) {
        self.etcd(|etcd| etcd.update(&Path::of(object), |stored| json_patch::merge(stored, patch)));
    }

    /// The time as Kubernetes writes it.
    pub(super) fn stamp(&self) -> String {
        self.etcd(|etcd| etcd.stamp())
    }

    /// A condition that has had its status since now.
    pub(super) fn condition(&self, r#type: &str, status: &str, reason: &str) -> Value {
        json!({"type": r#type, "status": status, "reason": reason, "lastTransitionTime": self.stamp()})
    }

    pub(super) fn add_node(&self, name: &str, takes_pods: bool) {
        let mut node = manifests::node(name, None);
        node["metadata"]["labels"] = if takes_pods { json!({STATIC_LABEL: "true"}) } else { json!({}) };
        self.etcd(|etcd| {
            node["status"]["conditions"][0]["lastTransitionTime"] = json!(etcd.stamp());
            etcd.create(node)
        });
    }

    /// One of the objects of a kind in a namespace. It takes the same from the generator whether or not there is one.
    pub(super) fn pick(&mut self, kind: &'static str, namespace: &str) -> Option<Path> {
        let mut paths: Vec<_> = self.etcd(|etcd| etcd.all(kind)).iter().map(|json| Path::of(json)).collect();
        paths.retain(|path| path.namespace == namespace);
        self.random.fork().choice(paths)
    }

    /// The records of a kind, oldest first.
    pub(super) fn records<R: Message + Default>(&self, kind: &str) -> Vec<R> {
        self.world.store.records(kind).into_iter().filter_map(|entry| R::decode(entry.body).ok()).collect()
    }

    pub(super) fn api_channel(&self, component: Component) -> ApiChannel {
        round_robin(self.world.replicas(component))
    }

    /// Tells the checker of a call that is about to be made.
    pub(super) fn journal(&self, request: Request) {
        self.world.recorder.log(|| format!("CALL {request:?}"));
        self.world.recorder.note(Event::Request(request));
    }

    pub(super) fn request_id(&mut self) -> String {
        self.random.u64(..).to_string()
    }
}

/// An object of a kind that comes from a CRD.
pub(super) fn custom_object(kind: &str, name: &str, status: Value) -> Value {
    json!({"apiVersion": api_version_of(kind), "kind": kind, "metadata": {"name": name}, "spec": {}, "status": status})
}

/// Calls as a careful client does: again while it may help, and not for ever.
pub(super) async fn call_with_retries<T>(mut call: impl AsyncFnMut() -> Result<Response<T>, Status>) {
    for _ in 0..20 {
        match call().await {
            Err(status) if status.code() != Code::FailedPrecondition => {
                // It would leave the workload with nothing to check.
                assert_ne!(status.code(), Code::InvalidArgument, "the workload is refused: {}", status.message());
                sleep(Duration::from_secs(1)).await;
            }
            _ => return,
        }
    }
}

pub(super) fn mask(paths: &[&str]) -> Option<prost_types::FieldMask> {
    Some(prost_types::FieldMask { paths: paths.iter().map(ToString::to_string).collect() })
}

pub(super) fn seconds(count: u64) -> Option<prost_types::Duration> {
    Some(muster_api::duration::to_proto(Duration::from_secs(count)))
}
