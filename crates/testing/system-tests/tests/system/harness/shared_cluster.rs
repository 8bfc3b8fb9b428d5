//! Control planes that tests use one after another, since starting one costs more than most tests do.
//!
//! A test has its control plane to itself. Before the next test gets it, every object is put back as it was when the
//! control plane was new. That is done in etcd, where no finalizer can hold it up. A control plane is not used again if
//! its test failed, or restarted its API server or etcd.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Deref, DerefMut},
    sync::Mutex,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_sandbox::{ControlPlane, Sandbox};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::wait::until_ok;

/// By default etcd takes 128 operations in one transaction.
const OPERATIONS_AT_ONCE: usize = 100;

/// The controller manager makes this account, which shows that it has started.
const DEFAULT_ACCOUNT: &str = "/registry/serviceaccounts/default/default";

static IDLE: Mutex<VecDeque<Cluster>> = Mutex::new(VecDeque::new());

/// A control plane that is as good as new. Dropping it frees it for another test.
pub struct SharedCluster(Option<Cluster>);

struct Cluster {
    control_plane: ControlPlane,
    /// What etcd held at first. Keys and values are in base64, as its JSON gateway has them.
    first_entries: BTreeMap<String, Value>,
    first_api_groups: Vec<String>,
    /// The process ids of the API server and etcd.
    first_processes: [Option<u32>; 2],
}

impl SharedCluster {
    pub async fn borrow() -> Self {
        let idle = IDLE.lock().unwrap().pop_front();
        Self(Some(match idle {
            Some(cluster) => cluster.reset().await,
            None => Cluster::create().await,
        }))
    }
}

impl Cluster {
    async fn create() -> Self {
        let mut control_plane = ControlPlane::create(&Sandbox::new().unwrap()).await.unwrap();
        let mut first_entries = entries(&control_plane).await;
        first_entries.remove(&BASE64_STANDARD.encode(DEFAULT_ACCOUNT)).unwrap();
        let first_api_groups = api_groups(&control_plane).await.unwrap();
        Self { first_processes: processes(&mut control_plane), first_entries, first_api_groups, control_plane }
    }

    async fn reset(mut self) -> Self {
        // The old client ended with the runtime of the last test.
        self.control_plane.reconnect().await.unwrap();
        let control_plane = &self.control_plane;
        wait_for_last_writes(control_plane).await;

        let now = entries(control_plane).await;
        let added = now.keys().filter(|key| !self.first_entries.contains_key(*key));
        let changed = self.first_entries.iter().filter(|(key, value)| now.get(*key) != Some(value));
        let deletes = added.map(|key| json!({"request_delete_range": {"key": key}}));
        let puts = changed.map(|(key, value)| json!({"request_put": {"key": key, "value": value}}));
        for operations in Vec::from_iter(deletes.chain(puts)).chunks(OPERATIONS_AT_ONCE) {
            call_etcd(control_plane, "txn", json!({"success": operations})).await;
        }

        until_ok(async || api_groups(control_plane).await, |groups| *groups == self.first_api_groups).await;
        self.control_plane.start_controller_manager().await.unwrap();
        self
    }
}

impl Drop for SharedCluster {
    fn drop(&mut self) {
        let mut cluster = self.0.take().unwrap();
        if !std::thread::panicking() && processes(&mut cluster.control_plane) == cluster.first_processes {
            // It remembers things, such as how often a Job's pods have failed, so each test gets a new one.
            let [controller_manager, ..] = cluster.control_plane.programs();
            controller_manager.kill();
            IDLE.lock().unwrap().push_back(cluster);
        }
    }
}

impl Deref for SharedCluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.0.as_ref().unwrap().control_plane
    }
}

impl DerefMut for SharedCluster {
    fn deref_mut(&mut self) -> &mut ControlPlane {
        &mut self.0.as_mut().unwrap().control_plane
    }
}

/// Calls etcd's JSON gateway.
pub async fn call_etcd(control_plane: &ControlPlane, method: &str, body: Value) -> Value {
    let client = kube::Client::try_from(kube::Config::new(control_plane.etcd_url().parse().unwrap())).unwrap();
    let request = http::Request::post(format!("/v3/kv/{method}")).body(body.to_string().into_bytes());
    client.request(request.unwrap()).await.unwrap()
}

/// The API server may still be working on requests of the last test.
async fn wait_for_last_writes(control_plane: &ControlPlane) {
    let any_key = json!({"key": BASE64_STANDARD.encode("/")});
    let revision = async || call_etcd(control_plane, "range", any_key.clone()).await["header"]["revision"].take();
    loop {
        let before = revision().await;
        sleep(Duration::from_millis(250)).await;
        if revision().await == before {
            return;
        }
    }
}

/// Every Kubernetes object in etcd.
async fn entries(control_plane: &ControlPlane) -> BTreeMap<String, Value> {
    let range = json!({"key": BASE64_STANDARD.encode("/registry/"), "range_end": BASE64_STANDARD.encode("/registry0")});
    let found = call_etcd(control_plane, "range", range).await;
    let pair = |entry: &Value| (entry["key"].as_str().unwrap().to_owned(), entry["value"].clone());
    found["kvs"].as_array().unwrap().iter().map(pair).collect()
}

async fn api_groups(control_plane: &ControlPlane) -> kube::Result<Vec<String>> {
    Ok(control_plane.client.list_api_groups().await?.groups.into_iter().map(|group| group.name).collect())
}

fn processes(control_plane: &mut ControlPlane) -> [Option<u32>; 2] {
    let [_, api_server, etcd] = control_plane.programs();
    [api_server.id(), etcd.id()]
}
