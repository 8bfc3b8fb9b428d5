//! Draining a Node through the eviction API, which honours disruption budgets.
//!
//! It lists the Node's pods itself, because they may be in namespaces that Muster does not watch.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
    core::Status,
};
use muster_connect::kubernetes::explain;
use muster_model::marks::DRAINED_ANNOTATION;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Target, patch_node};

/// How long one attempt waits for evicted pods to go. The next attempt carries on.
const PATIENCE: Duration = Duration::from_secs(10);
/// A Node that is down never reports that its pods have ended, so they count as gone this long after they were due to.
const OVERDUE: Duration = Duration::from_secs(10);

/// The API groups whose DaemonSets put their pods back on a cordoned Node: that of Kubernetes, and OpenKruise's.
const DAEMON_SET_GROUPS: [&str; 2] = ["apps", "apps.kruise.io"];

pub(super) async fn drain(client: Client, node: &Target, machine_uid: &str, is_ready: bool) -> kube::Result<()> {
    let (on_node, deadline) =
        (ListParams::default().fields(&format!("spec.nodeName={}", node.name)), Instant::now() + PATIENCE);
    loop {
        let mut pods = Api::<Pod>::all(client.clone()).list(&on_node).await?.items;
        pods.retain(|pod| is_in_the_way(pod, is_ready, Timestamp::now()));
        // Pods name their Node only by name. Asked after the list, this shows that they were this Node's.
        let current = Api::<Node>::all(client.clone()).get(&node.name).await?;
        if current.uid().as_ref() != Some(&node.uid) || current.spec.and_then(|spec| spec.unschedulable) != Some(true) {
            return Ok(());
        }
        let Some(first) = pods.first() else {
            return patch_node(client, node, json!({"metadata": {"annotations": {DRAINED_ANNOTATION: machine_uid}}}))
                .await;
        };
        let waiting = format!("{} pod(s) have yet to end, such as {}", pods.len(), path(first));

        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        let refusals: Vec<_> = stream::iter(pods).map(|pod| evict(client.clone(), pod)).buffered(8).collect().await;
        if let Some(message) = refusals.into_iter().flatten().next().or((Instant::now() >= deadline).then_some(waiting))
        {
            return Err(kube::Error::Api(Box::new(Status { code: 429, message, ..Status::default() })));
        }
        sleep(Duration::from_millis(500)).await;
    }
}

fn path(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Returns why a pod cannot be evicted, if it cannot.
async fn evict(client: Client, pod: Pod) -> Option<String> {
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
    let pods = Api::<Pod>::namespaced(client, &namespace);
    match pods.evict(&name, &EvictParams { delete_options, ..EvictParams::default() }).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => None,
        Err(error) => Some(format!("the pod {} cannot be evicted: {}", path(&pod), explain(&error))),
        Ok(_) => None,
    }
}

fn is_in_the_way(pod: &Pod, is_node_ready: bool, now: Timestamp) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let is_daemon = pod.owner_references().iter().any(|owner| {
        let group = owner.api_version.split('/').next().unwrap_or_default();
        owner.controller == Some(true) && owner.kind == "DaemonSet" && DAEMON_SET_GROUPS.contains(&group)
    });
    let is_stranded =
        !is_node_ready && pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| due.0 <= now - OVERDUE);
    !(matches!(phase, Some("Succeeded" | "Failed"))
        || is_daemon
        || is_stranded
        || pod.annotations().contains_key("kubernetes.io/config.mirror"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_waits_only_for_pods_that_can_and_must_go() {
        let daemon =
            json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u", "controller": true}]);
        let mut namesake = daemon.clone();
        namesake[0]["apiVersion"] = json!("other.example/v1");
        for (pod, is_node_ready, expected) in [
            (json!({"metadata": {"ownerReferences": namesake}}), true, true),
            (json!({"status": {"phase": "Running"}}), true, true),
            (json!({"status": {"phase": "Succeeded"}}), true, false),
            (json!({"metadata": {"ownerReferences": daemon}}), true, false),
            (json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}), true, false),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), true, true),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), false, false),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:55Z"}}), false, true),
        ] {
            let now = "2026-01-01T00:01:00Z".parse().unwrap();
            assert_eq!(
                is_in_the_way(&serde_json::from_value(pod.clone()).unwrap(), is_node_ready, now),
                expected,
                "{pod}"
            );
        }
    }
}
