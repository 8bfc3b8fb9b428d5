//! A stand-in for the API server of the cluster that a release was recorded on, in which nothing has happened since.
//!
//! A real API server cannot be given that cluster's UIDs and resourceVersions. This one knows no objects, so it refuses
//! to list a kind that has a checkpoint. A watcher can get on only by resuming.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::{Method, StatusCode, Uri};
use muster_api::store::{EventState, Feed};
use muster_model::{ObjectState, feed::kubernetes_kind};
use muster_observe::{SOURCES, SourceInfo};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use crate::harness::{Lab, write_kubeconfig};

/// The cluster's resourceVersion. It is above every recorded checkpoint.
const CURRENT_VERSION: &str = "1000000";
const JOBS: &str = "/apis/batch/v1/jobs";

pub(super) struct QuietCluster {
    pub kubeconfig: PathBuf,
    state: Arc<State>,
    _server: JoinSet<()>,
}

struct State {
    /// The feeds that must resume, by their URL path.
    feeds: BTreeMap<String, Feed>,
    /// The resourceVersion from which each of those paths was first watched.
    first_watches: Mutex<BTreeMap<String, String>>,
    /// The one change that happens, as a line of a watch.
    job_event: OnceLock<String>,
}

impl QuietCluster {
    /// Serves the kinds of these feeds, apart from CRDs that were absent.
    pub async fn start(lab: &Lab, feeds: Vec<Feed>) -> Self {
        // A watcher of another release lists the Events again, by design.
        let resumable = feeds.into_iter().filter(|feed| !feed.checkpoint.is_empty() && feed.kind != EventState::KIND);
        let path = |feed: &Feed| source_of(feed).path(&feed.group, &feed.version, &feed.namespace);
        let feeds = resumable.map(|feed| (path(&feed), feed)).collect();
        let state = Arc::new(State { feeds, first_watches: Mutex::default(), job_event: OnceLock::new() });

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cluster = json!({"server": format!("http://{}", listener.local_addr().unwrap())});
        let shared = state.clone();
        let routes = Router::new().fallback(async move |method: Method, uri: Uri| shared.answer(&method, &uri));
        let mut server = JoinSet::new();
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { kubeconfig: write_kubeconfig(lab, "quiet", cluster, json!({})), state, _server: server }
    }

    /// The stored checkpoint of each feed that must resume, by its URL path.
    pub fn checkpoints(&self) -> BTreeMap<String, String> {
        self.state.feeds.iter().map(|(path, feed)| (path.clone(), feed.checkpoint.clone())).collect()
    }

    /// Where the first watch of each of those feeds began.
    pub fn first_watches(&self) -> BTreeMap<String, String> {
        self.state.first_watches.lock().unwrap().clone()
    }

    /// Sends this version of a Job to the next watch.
    pub fn change_job(&self, mut job: Value) {
        job["metadata"]["resourceVersion"] = json!(CURRENT_VERSION);
        self.state.job_event.set(format!("{}\n", json!({"type": "MODIFIED", "object": job}))).unwrap();
    }
}

fn source_of(feed: &Feed) -> &'static SourceInfo {
    let is_it = |source: &&SourceInfo| source.kind == kubernetes_kind(feed) && source.groups.contains(&&*feed.group);
    SOURCES.iter().find(is_it).unwrap_or_else(|| panic!("no source reads {feed:?}"))
}

impl State {
    fn answer(&self, method: &Method, uri: &Uri) -> Response {
        let pairs = uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let (path, query) = (uri.path(), pairs.collect::<BTreeMap<_, _>>());
        let is_list = query.contains_key("limit") && !self.feeds.contains_key(path);
        if method != Method::GET {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        } else if query.contains_key("watch") {
            self.watch(path, query["resourceVersion"], query["timeoutSeconds"].parse().unwrap())
        } else if is_list || query.contains_key("fieldSelector") {
            json!({"metadata": {"resourceVersion": CURRENT_VERSION}, "items": []}).to_string().into_response()
        } else if let Some(found) = self.discovery(path) {
            found.to_string().into_response()
        } else {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
    }

    /// Sends what there is after `version`, and closes cleanly when the time is up.
    fn watch(&self, path: &str, version: &str, seconds: u64) -> Response {
        if self.feeds.contains_key(path) {
            self.first_watches.lock().unwrap().entry(path.to_owned()).or_insert_with(|| version.to_owned());
        }
        let event = self.job_event.get().filter(|_| path == JOBS && version != CURRENT_VERSION).cloned();
        let end = stream::once(tokio::time::sleep(Duration::from_secs(seconds))).map(|()| String::new());
        Body::from_stream(stream::iter(event).chain(end).map(Ok::<_, std::io::Error>)).into_response()
    }

    /// The list of API groups, or of one group's resources, if that is what the path asks for.
    fn discovery(&self, path: &str) -> Option<Value> {
        let group_version = |feed: &Feed| format!("{}/{}", feed.group, feed.version);
        let custom = self.feeds.values().filter(|feed| !feed.group.is_empty());
        if path == "/apis" {
            let group = |feed: &Feed| {
                let version = json!({"groupVersion": group_version(feed), "version": feed.version});
                json!({"name": feed.group, "versions": [version]})
            };
            return Some(json!({"groups": custom.map(group).collect::<Vec<_>>()}));
        }
        let wanted = path.strip_prefix("/apis/")?;
        let resource = |feed: &Feed| {
            let SourceInfo { plural, kind, namespaced, .. } = source_of(feed);
            json!({"name": plural, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": []})
        };
        let resources: Vec<_> = custom.filter(|feed| group_version(feed) == wanted).map(resource).collect();
        (!resources.is_empty()).then(|| json!({"groupVersion": wanted, "resources": resources}))
    }
}
