//! Small Kubernetes objects for the demo and the tests, and creating them.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Map, Value, json};

/// The prefix of the annotations that script a pod or a host.
pub const SCRIPT_PREFIX: &str = "sandbox.muster.dev/";
/// The simulated kubelet cannot pull an image whose tag ends in this.
pub(crate) const MISSING_TAG: &str = "-typo";

/// Annotations, without their prefix, that tell the simulation what a pod's container or a host does.
pub type Script<'a> = &'a [(&'a str, &'a str)];

/// A time as Kubernetes writes it.
pub fn stamp(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

/// A script as annotations.
pub fn annotations(script: Script<'_>) -> Map<String, Value> {
    script.iter().map(|(key, value)| (format!("{SCRIPT_PREFIX}{key}"), json!(value))).collect()
}

/// A pod template.
pub fn pod_template(app: &str, restart_policy: &str, script: Script<'_>) -> Value {
    let container = json!({"name": "main", "image": format!("registry.example/{app}"), "resources": {"limits": {"memory": "64Mi"}}});
    json!({
        "metadata": {"labels": {"app": app}, "annotations": annotations(script)},
        "spec": {"restartPolicy": restart_policy, "containers": [container]},
    })
}

/// A Job that is not retried.
pub fn job(name: &str, script: Script<'_>) -> Value {
    let spec = json!({"backoffLimit": 0, "template": pod_template(name, "Never", script)});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

/// A CronJob.
pub fn cron_job(name: &str, schedule: &str, script: Script<'_>) -> Value {
    let spec = json!({"schedule": schedule, "jobTemplate": {"spec": job(name, script)["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec})
}

/// An object with its controlling owner set. `owner` is as the API server returned it.
pub fn owned_by(mut object: Value, owner: &Value) -> Value {
    let (api_version, kind, metadata) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]);
    let reference = json!({"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    object["metadata"]["ownerReferences"] = json!([reference]);
    object
}

/// A Deployment or a StatefulSet.
pub fn workload(kind: &str, name: &str, replicas: u32, script: Script<'_>) -> Value {
    let template = pod_template(name, "Always", script);
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A Node that is ready, or that has been unready for some time.
pub fn node(name: &str, unready_for: Option<Duration>) -> Value {
    let since = stamp(Timestamp::now() - unready_for.unwrap_or_default());
    let (status, reason, message) = match unready_for {
        None => ("True", "KubeletReady", "kubelet is posting ready status"),
        Some(_) => ("False", "KubeletNotReady", "container runtime is down"),
    };
    let ready =
        json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "spec": {"providerID": format!("sandbox://{name}")},
        "status": {"conditions": [ready], "addresses": [{"type": "Hostname", "address": name}]},
    })
}

/// An Event about an object. `kind` is `Normal` or `Warning`. Each version of an object can have one for each reason.
pub fn event(object: &Value, kind: &str, reason: &str, message: &str, time: Timestamp) -> Value {
    let metadata = &object["metadata"];
    let [name, version] = ["name", "resourceVersion"].map(|key| metadata[key].as_str().unwrap_or_default());
    let namespace = metadata["namespace"].as_str().unwrap_or("default");
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": namespace, "name": format!("{name}.{version}.{}", reason.to_lowercase())},
        "involvedObject": {
            "apiVersion": object["apiVersion"], "kind": object["kind"],
            "namespace": metadata["namespace"], "name": name, "uid": metadata["uid"],
        },
        "type": kind, "reason": reason, "message": message,
        "count": 1, "firstTimestamp": stamp(time), "lastTimestamp": stamp(time),
    })
}

/// The API for objects of the same kind and namespace as `manifest`. Its namespace is `default` unless it says.
pub fn api_of(client: &Client, manifest: &Value) -> Api<DynamicObject> {
    let text = |value: &'_ Value| value.as_str().unwrap_or_default().to_owned();
    let (api_version, kind) = (text(&manifest["apiVersion"]), text(&manifest["kind"]));
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &kind));
    if ["Node", "NodeClaim", "Namespace", "CustomResourceDefinition"].contains(&kind.as_str())
        || kind.starts_with("Cluster")
        || kind.contains("Admission")
    {
        Api::all_with(client.clone(), &resource)
    } else {
        Api::namespaced_with(client.clone(), manifest["metadata"]["namespace"].as_str().unwrap_or("default"), &resource)
    }
}

/// Creates an object, and returns it as the API server has it.
pub async fn create(client: &Client, manifest: &Value) -> anyhow::Result<Value> {
    let (api, what) = (api_of(client, manifest), || format!("cannot create a {}", manifest["kind"]));
    let mut created =
        api.create(&PostParams::default(), &serde_json::from_value(manifest.clone())?).await.with_context(what)?;
    // Most kinds drop the status of a new object.
    if manifest["status"].is_object() && created.data["status"].is_null() {
        let status = Patch::Merge(json!({"status": manifest["status"]}));
        created = api.patch_status(&created.name_any(), &PatchParams::default(), &status).await.with_context(what)?;
    }
    Ok(serde_json::to_value(created)?)
}

/// A CRD that has a status and accepts any fields.
pub fn crd(api_version: &str, kind: &str) -> Value {
    let ((group, version), plural) =
        (api_version.split_once('/').unwrap_or_default(), format!("{}s", kind.to_lowercase()));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// Waits until a CRD can be used.
pub async fn await_crd(client: &Client, api_version: &str, kind: &str) -> anyhow::Result<()> {
    let api = api_of(client, &json!({"apiVersion": api_version, "kind": kind}));
    for _ in 0..1200 {
        if api.list(&ListParams::default()).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    anyhow::bail!("the CRD of {kind} in {api_version} is not being served")
}
