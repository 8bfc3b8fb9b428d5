//! A stand-in for the API server, for more pods than a real one holds on a small machine. Nothing in it ever changes.

use std::{
    collections::HashMap,
    ops::Range,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{Router, body::Body, extract::State, http::Uri};
use muster_sandbox::{Port, Sandbox};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use uuid::Uuid;

use crate::objects::{self, POOL};

/// Later than that of any object.
const LATEST_VERSION: &str = "100000000";

struct Served {
    /// Each kind's objects as JSON, by its plural.
    objects: HashMap<&'static str, Vec<String>>,
    request_count: AtomicU64,
}

pub struct StandIn {
    pub kubeconfig: PathBuf,
    served: Arc<Served>,
    _server: JoinSet<std::io::Result<()>>,
}

impl StandIn {
    pub async fn start(sandbox: &Sandbox, pods: usize, nodes: usize) -> anyhow::Result<Self> {
        let deployments: Vec<_> = (0..pods / POOL).map(|number| stored(objects::deployment(number))).collect();
        let sets: Vec<_> = deployments.iter().map(|deployment| stored(objects::replica_set(deployment))).collect();
        let texts = |range: Range<usize>, make: &dyn Fn(usize) -> Value| range.map(|it| make(it).to_string()).collect();
        let objects = HashMap::from([
            ("deployments", texts(0..sets.len(), &|number| deployments[number].clone())),
            ("replicasets", texts(0..sets.len(), &|number| sets[number].clone())),
            ("pods", texts(0..pods, &|number| stored(objects::pod(number, &sets[number / POOL])))),
            ("nodes", texts(0..nodes, &|number| stored(objects::node(number)))),
        ]);

        let (port, kubeconfig, mut server) = (Port::any()?, sandbox.files().join("kubeconfig"), JoinSet::new());
        let config = json!({
            "clusters": [{"name": "stand-in", "cluster": {"server": port.url()}}],
            "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in"}}],
            "current-context": "stand-in",
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        let served = Arc::new(Served { objects, request_count: AtomicU64::new(0) });
        let router = Router::new().fallback(answer).with_state(served.clone());
        server.spawn(axum::serve(TcpListener::bind(port.address()).await?, router).into_future());
        Ok(Self { kubeconfig, served, _server: server })
    }

    /// How many requests it has had.
    pub fn request_count(&self) -> u64 {
        self.served.request_count.load(Ordering::Relaxed)
    }
}

/// Adds what the API server would.
fn stored(mut object: Value) -> Value {
    if object["kind"] != "Node" {
        object["metadata"]["namespace"] = json!("default");
    }
    static VERSIONS: AtomicU64 = AtomicU64::new(1);
    let (metadata, version) = (&mut object["metadata"], VERSIONS.fetch_add(1, Ordering::Relaxed));
    (metadata["uid"], metadata["resourceVersion"]) = (json!(Uuid::new_v4().to_string()), json!(version.to_string()));
    metadata["creationTimestamp"] = json!(objects::TIME);
    object
}

async fn answer(State(served): State<Arc<Served>>, uri: Uri) -> Body {
    let Served { objects, request_count } = &*served;
    request_count.fetch_add(1, Ordering::Relaxed);
    let parameter = |name: &str| {
        let mut pairs = uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
    };
    let number = |name: &str| parameter(name)?.parse::<usize>().ok();
    if let Some(seconds) = number("timeoutSeconds") {
        tokio::time::sleep(Duration::from_secs(seconds as u64)).await;
        return Body::empty();
    }
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "apis" => json!({"groups": []}).to_string().into(),
        "kube-system" => json!({"metadata": {"uid": "stand-in"}}).to_string().into(),
        plural => {
            // The watcher selects by field to learn the current version. It asks for a name that no object has.
            let selected = objects.get(plural).filter(|_| parameter("fieldSelector").is_none());
            let (all, start) = (selected.map_or(&[][..], Vec::as_slice), number("continue").unwrap_or(0));
            let end = all.len().min(start + number("limit").unwrap_or(all.len()));
            let next = if end < all.len() { end.to_string() } else { String::new() };
            let metadata = json!({"resourceVersion": LATEST_VERSION, "continue": next});
            format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, all.get(start..end).unwrap_or_default().join(","))
                .into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_list_has_only_the_objects_that_were_asked_for() {
        let objects = HashMap::from([("pods", ["1", "2", "3"].map(str::to_owned).to_vec())]);
        let served = Arc::new(Served { objects, request_count: AtomicU64::new(0) });
        for (query, items) in [
            ("", json!([1, 2, 3])),
            ("limit=2", json!([1, 2])),
            ("limit=2&continue=2", json!([3])),
            ("&fieldSelector=metadata.name%3Dmuster-probe", json!([])),
        ] {
            let body = answer(State(served.clone()), format!("/api/v1/pods?{query}").parse().unwrap()).await;
            let page: Value = serde_json::from_slice(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).unwrap();
            assert_eq!(page["items"], items, "{query}");
        }
    }
}
