//! Pools of every kind get new images. Some cannot be pulled, and some are rolled back or replaced before they are out.

use futures::future::join_all;
use muster_sandbox::manifests;
use serde_json::{Value, json};

use super::actor::Actor;
use crate::{
    cluster::{Etcd, Path, api_version_of},
    recorder::TRACKED,
};

/// Patches the pod template of a workload, and notes the write as the API server does.
pub(super) fn edit_template(etcd: &mut Etcd, path: &Path, patch: &Value) {
    let writers = json!([{"manager": "kubectl", "time": etcd.stamp(), "fieldsV1": {"f:spec": {"f:template": {}}}}]);
    etcd.update(path, |workload| {
        let before = workload["spec"]["template"].clone();
        json_patch::merge(&mut workload["spec"]["template"], patch);
        if workload["spec"]["template"] != before {
            workload["metadata"]["managedFields"] = writers;
        }
    });
}

pub(super) async fn roll_all(mut actor: Actor) {
    let kinds = actor.random.choose_multiple(["DaemonSet", "Deployment", "Rollout", "StatefulSet"], 2);
    join_all(kinds.into_iter().map(|kind| roll(actor.fork(), kind))).await;
}

async fn roll(mut actor: Actor, kind: &'static str) {
    let name = kind.to_lowercase();
    let (path, mut workload) = (Path::new(kind, TRACKED, &name), manifests::workload(kind, &name, 1, &[]));
    workload["apiVersion"] = json!(api_version_of(kind).unwrap_or("apps/v1"));
    if kind == "DaemonSet" {
        json_patch::merge(&mut workload, &json!({"spec": {"replicas": null}}));
    }
    actor.create(TRACKED, workload);
    for _ in 0..3 {
        actor.wait_up_to(17).await;
        // There are so few that an earlier one often comes back.
        let tag = actor.random.choice(["v1", "v2", "v3-typo"]).unwrap_or_default();
        let container = json!({"name": "main", "image": format!("registry.example/{name}:{tag}")});
        actor.etcd(|etcd| edit_template(etcd, &path, &json!({"spec": {"containers": [container]}})));
    }
    if actor.random.u8(..3) == 0 {
        actor.wait_up_to(6).await;
        actor.etcd(|etcd| etcd.delete(&path));
    }
}
