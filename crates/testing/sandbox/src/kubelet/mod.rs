//! A simulated scheduler and kubelet. It runs no containers: it writes the pod statuses and Events that real ones would,
//! and serves logs.
//!
//! A pod's annotations under [`crate::manifests::SCRIPT_PREFIX`] say what its containers do, and may be changed while it runs.

mod events;
mod logs;
mod script;
mod step;

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::{WatchStreamExt, reflector, watcher},
};
use muster_connect::grpc::Acceptor;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub use self::{
    events::events,
    step::{Action, step},
};
use crate::{control_plane::ControlPlane, manifests::create};

/// Opens the kubelet's port, and returns its task. That runs for ever, through restarts of the API server.
pub async fn open(cluster: &ControlPlane) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let [certificate, key] = cluster.serving_files();
    Ok(run(cluster.client.clone(), listener, port, Acceptor::new(certificate, key)?))
}

async fn run(client: Client, listener: TcpListener, port: u16, acceptor: Acceptor) {
    let ((pods, pod_writer), (nodes, node_writer)) = (reflector::store::<Pod>(), reflector::store::<Node>());
    let pod_events =
        watcher(Api::all(client.clone()), watcher::Config::default()).reflect(pod_writer).map(|event| event.is_ok());
    let node_events =
        watcher(Api::all(client.clone()), watcher::Config::default()).reflect(node_writer).map(|event| event.is_ok());
    // Read beside the passes, not between them, or a long pass would leave the next with ever older pods.
    let follow = futures::stream::select(pod_events, node_events).for_each(|is_ok| async move {
        if !is_ok {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    let work = async {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let pods = pods.state();
            for node in nodes.state().iter().filter(|node| logs::lacks_address(node, port, &pods)) {
                logs::set_address(client.clone(), node, port).await.ok();
            }
            let mut ready: Vec<_> =
                nodes.state().iter().filter(|node| is_ready(node)).map(|node| node.name_any()).collect();
            ready.sort();
            let cordoned: Vec<_> =
                nodes.state().iter().filter(|node| is_cordoned(node)).map(|node| node.name_any()).collect();
            let open: Vec<_> = ready.iter().filter(|node| !cordoned.contains(node)).cloned().collect();
            let nodes_for =
                |pod: &Pod| if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) { &ready } else { &open };
            let now = jiff::Timestamp::now();
            let steps = pods.into_iter().filter_map(|pod| Some((step(&pod, nodes_for(&pod), now)?, pod)));
            // A write that fails was based on an old version of the pod. The next pass has the new one.
            let apply =
                |(action, pod): (Action, std::sync::Arc<Pod>)| apply(client.clone(), pod, action, now).map(drop);
            futures::stream::iter(steps.map(apply).collect::<Vec<_>>()).buffer_unordered(16).count().await;
        }
    };
    tokio::join!(follow, work, logs::serve(listener, acceptor, pods.clone()));
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

async fn apply(client: Client, pod: std::sync::Arc<Pod>, action: Action, now: jiff::Timestamp) -> kube::Result<()> {
    for event in events(&pod, &action, now) {
        // It exists already if an earlier pass could not change the pod.
        create(&client, &event).await.ok();
    }
    let (api, name) = (Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default()), pod.name_any());
    match action {
        Action::Bind(node) => {
            let binding =
                json!({"metadata": {"name": name, "uid": pod.uid()}, "target": {"kind": "Node", "name": node}});
            api.create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding).await.map(drop)
        }
        Action::Report(status) => {
            let patch = json!({"metadata": {"resourceVersion": pod.meta().resource_version}, "status": status});
            api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
        }
        Action::Remove => {
            let only_this = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete(&name, &DeleteParams::default().grace_period(0).preconditions(only_this)).await.map(drop)
        }
    }
}
