//! Another controller, which gets to an object just before Muster's write does.

use muster_sandbox::manifests;
use serde_json::{Value, json};

use super::etcd::{Etcd, Path};

pub(super) fn interfere(etcd: &mut Etcd, path: &Path) {
    match path.kind {
        "BareMetalHost" if fastrand::u8(..4) > 0 => take_host(etcd, path),
        "Deployment" if fastrand::bool() => {
            drop(etcd.update(path, |it| it["spec"]["replicas"] = json!(fastrand::u8(..4))))
        }
        "Job" => {
            let mut stranger = manifests::job(&path.name, &[("run-for", "3s")]);
            stranger["metadata"]["namespace"] = json!(path.namespace);
            stranger["spec"]["ttlSecondsAfterFinished"] = json!(2);
            etcd.remove(path);
            etcd.create(stranger);
        }
        _ => replace(etcd, path),
    }
}

/// Claims a host, whoever has it.
pub(crate) fn take_host(etcd: &mut Etcd, path: &Path) {
    let consumer =
        json!({"apiVersion": "rival.example/v1", "kind": "Tenant", "namespace": path.namespace, "name": "rival"});
    etcd.update(path, |host| {
        (host["spec"]["consumerRef"], host["spec"]["image"]) = (consumer, json!({"url": "http://rival.example/image"}));
    });
}

/// Deletes an object, and makes a fresh one of its name.
fn replace(etcd: &mut Etcd, path: &Path) {
    let Some(old) = etcd.get(path) else { return };
    let mut new = json!({"apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": {}, "spec": old["spec"]});
    for field in ["namespace", "name", "labels", "ownerReferences"] {
        json_patch::merge(&mut new["metadata"], &json!({field: old["metadata"][field]}));
    }
    match path.kind {
        "Node" => (new["spec"], new["status"]) = (json!({}), old["status"].clone()),
        "BareMetalHost" => new["spec"] = json!({"online": false}),
        "Pod" => new["status"] = json!({"phase": "Pending"}),
        _ => {}
    }
    etcd.remove(path);
    etcd.create(Value::take(&mut new));
}
