//! The part of the kubelet's API through which the API server reads a container's log.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use futures::stream;
use http::StatusCode;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use muster_connect::grpc::Acceptor;
use serde_json::json;
use tokio::net::TcpListener;
use tonic::{service::Routes, transport::Server};

use super::script::Script;

/// Answers for every Node, for ever.
pub(super) async fn serve(listener: TcpListener, acceptor: Acceptor, pods: Store<Pod>) {
    let router = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(log)).with_state(pods);
    let accept = async |listener: TcpListener| Some((listener.accept().await.ok()?.0, listener));
    let connections = acceptor.secure(stream::unfold(listener, accept));
    Server::builder().add_routes(Routes::from(router)).serve_with_incoming(connections).await.ok();
}

async fn log(
    State(pods): State<Store<Pod>>,
    Path((namespace, name, _container)): Path<(String, String, String)>,
) -> Result<String, StatusCode> {
    let pod = pods.get(&ObjectRef::new(&name).within(&namespace));
    pod.and_then(|pod| Some(Script::of(&pod)?.log())).ok_or(StatusCode::NOT_FOUND)
}

/// Whether a Node should say that its kubelet listens on `port`, and does not yet.
///
/// The sandbox's own Nodes always should. Any other, such as that of a host, is left alone until it has a pod.
pub(super) fn lacks_address(node: &Node, port: u16, pods: &[Arc<Pod>]) -> bool {
    let provider = node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref());
    let is_own = provider.is_some_and(|id| id.starts_with("sandbox://"));
    let is_on_node = |pod: &Arc<Pod>| pod.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name);
    let endpoints = node.status.as_ref().and_then(|status| status.daemon_endpoints.as_ref());
    let known_port = endpoints.and_then(|endpoints| endpoints.kubelet_endpoint.as_ref()).map(|endpoint| endpoint.port);
    known_port != Some(port.into()) && (is_own || pods.iter().any(is_on_node))
}

/// Tells the API server where a Node's kubelet listens. The sandbox's API server dials only external addresses.
pub(super) async fn set_address(client: Client, node: &Node, port: u16) -> kube::Result<Node> {
    let patch = json!({"status": {
        "addresses": [{"type": "ExternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }});
    Api::all(client).patch_status(&node.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await
}
