//! A simulated bare-metal operator. It touches no hardware: it writes the host states that a real one would, and
//! registers a Node for each host that it has provisioned.
//!
//! A host's annotations under [`SCRIPT_PREFIX`] say how it behaves.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::{WatchStreamExt, reflector::store::Writer, watcher},
};
use muster_text::parse_duration;
use serde_json::{Value, json};

use crate::manifests::{SCRIPT_PREFIX, api_of, create, node, stamp};

/// Runs for ever, through restarts of the API server.
pub async fn run(client: Client) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("metal3.io", "v1alpha1", "BareMetalHost"));
    let writer = Writer::<DynamicObject>::new(resource.clone());
    let hosts = writer.as_reader();
    let events = watcher(Api::all_with(client.clone(), &resource), watcher::Config::default()).reflect(writer);
    let follow = events.map(|event| event.is_ok()).for_each(|is_ok| async move {
        if !is_ok {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    let work = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            for host in hosts.state() {
                if let Some(status) = step(&host, Timestamp::now()) {
                    // A write that fails was based on an old version of the host. The next pass has the new one.
                    apply(&client, &host, status).await.ok();
                }
            }
        }
    };
    tokio::join!(follow, work);
}

fn script_value<'a>(host: &'a DynamicObject, key: &str) -> Option<&'a str> {
    host.annotations().get(&format!("{SCRIPT_PREFIX}{key}")).map(String::as_str)
}

/// The same for a host that is made again under its name.
fn ip_of(host: &DynamicObject) -> String {
    let hash = host.name_any().bytes().fold(0_u16, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    format!("10.77.{}.{}", hash >> 8, hash & 0xff)
}

/// The host's next status, if it is due one.
pub fn step(host: &DynamicObject, now: Timestamp) -> Option<Value> {
    let (status, has_image) = (&host.data["status"], host.data["spec"]["image"].is_object());
    let is_left_alone =
        |key: &String| ["baremetalhost.metal3.io/paused", "baremetalhost.metal3.io/detached"].contains(&key.as_str());
    if script_value(host, "hold").is_some() || host.annotations().keys().any(is_left_alone) {
        return None;
    }
    let takes =
        script_value(host, "takes").and_then(|text| parse_duration(text).ok()).unwrap_or(Duration::from_secs(1));
    let is_due = status["lastUpdated"]
        .as_str()
        .and_then(|time| time.parse::<Timestamp>().ok())
        .is_none_or(|since| since <= now - takes);
    let error = script_value(host, "error").filter(|_| has_image);
    let state = match (status["provisioning"]["state"].as_str().unwrap_or_default(), has_image) {
        ("", _) => "available",
        ("available", true) => "provisioning",
        ("provisioning" | "provisioned", false) => "deprovisioning",
        ("provisioning", true) if error.is_some() && status["errorCount"] == 0 => "provisioning",
        ("provisioning", true) if error.is_none() && is_due => "provisioned",
        ("deprovisioning", _) if is_due => "available",
        _ => return None,
    };
    Some(json!({
        "provisioning": {"ID": host.uid(), "state": state},
        "operationalStatus": if error.is_some() { "error" } else { "OK" },
        "errorType": error.map(|_| "provisioning error"),
        "errorMessage": error.unwrap_or_default(),
        "errorCount": i32::from(error.is_some()),
        "provisioningFailCount": 0,
        "poweredOn": state == "provisioned",
        "lastUpdated": stamp(now),
        "hardware": {"hostname": host.name_any(), "nics": [{"name": "eth0", "ip": ip_of(host)}]},
    }))
}

/// The Node that joins when a host gets this status, if one does.
pub fn booted_node(host: &DynamicObject, status: &Value) -> Option<Value> {
    (status["provisioning"]["state"] == "provisioned" && script_value(host, "no-node").is_none()).then(|| {
        let mut node = node(&host.name_any(), None);
        node["spec"] = json!({});
        node["status"]["addresses"] =
            json!([{"type": "InternalIP", "address": ip_of(host)}, {"type": "Hostname", "address": host.name_any()}]);
        node
    })
}

async fn apply(client: &Client, host: &DynamicObject, status: Value) -> anyhow::Result<()> {
    let (name, node) = (host.name_any(), booted_node(host, &status));
    let kind = json!({"apiVersion": crate::machines::METAL3, "kind": "BareMetalHost", "metadata": {"namespace": host.namespace()}});
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": host.resource_version()}, "status": status}));
    api_of(client, &kind).patch_status(&name, &PatchParams::default(), &patch).await?;
    if let Some(node) = node {
        create(client, &node).await?;
    }
    Ok(())
}
