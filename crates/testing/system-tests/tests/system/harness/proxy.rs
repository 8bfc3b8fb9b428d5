//! A proxy in front of the real API server that spoils its answers about one kind: Jobs, unless it is told another.

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, body::Body, extract::Request, response::Response};
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use muster_sandbox::{Port, Service};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{lab::Lab, wait::until};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ProxyFault {
    #[default]
    None,
    /// Answers 502 to everything, Jobs or not.
    RefuseAll,
    /// Answers 403.
    Forbid,
    /// Answers 429, with this `Retry-After`.
    Throttle { seconds: u64 },
    /// Lets a list's first page through, and ends the next in the middle.
    CutLists,
    /// Keeps watches open and sends nothing.
    SilenceWatches,
    /// Ends watches cleanly, at once.
    CloseWatches,
    /// Leaves out the watch events that have this text.
    DropEvents(&'static str),
    /// Sends each watch event, and then the one before it again.
    ReplayEvents,
    /// Holds the next request with this method (`*` for any write), before or after it reaches the API server, until the mischief changes.
    /// It is delivered even if its sender has died by then.
    Hold { method: &'static str, after: bool },
    /// Replaces the first text with the second.
    Garble(&'static str, &'static str),
}

#[derive(Default)]
struct Shared {
    fault: Mutex<ProxyFault>,
    path: OnceLock<&'static str>,
    injected: AtomicUsize,
    /// The writes that the API server has answered, as `CODE METHOD path body`.
    delivered: Mutex<Vec<String>>,
    /// The URI of each read.
    reads: Mutex<Vec<String>>,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
    _port: Port,
}

impl Proxy {
    /// Puts a proxy between the cluster and the watcher's next start.
    pub async fn install(lab: &mut Lab) -> Self {
        let proxy = Self::start(lab).await;
        lab.set(Service::KubeWatcher, "KUBECONFIG", &proxy.kubeconfig);
        proxy
    }

    pub async fn start(lab: &Lab) -> Self {
        let (port, shared, client) = (Port::any().unwrap(), Arc::<Shared>::default(), lab.cluster.client.clone());
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let state = shared.clone();
        let routes = Router::new().fallback(move |request| forward(client.clone(), state.clone(), request));
        let mut server = JoinSet::new();
        server.spawn(async move { axum::serve(listener, routes).await.unwrap() });

        let kubeconfig = write_kubeconfig(lab, "proxy", json!({"server": port.url()}), json!({}));
        Self { kubeconfig, shared, _server: server, _port: port }
    }

    /// Spoils the answers whose path has this text, instead of those about Jobs.
    pub fn target_path(&self, path: &'static str) {
        self.shared.path.set(path).unwrap();
    }

    pub fn set(&self, fault: ProxyFault) {
        *self.shared.fault.lock().unwrap() = fault;
        self.shared.injected.store(0, Ordering::SeqCst);
    }

    /// Lets the write that is held go on, and waits until the API server has answered it.
    pub async fn release(&self) {
        let before = self.writes().len();
        self.set(ProxyFault::None);
        until(async || self.writes().len(), |delivered| *delivered > before).await;
    }

    /// The writes that have been answered, as `CODE METHOD path body`.
    pub fn writes(&self) -> Vec<String> {
        self.shared.delivered.lock().unwrap().clone()
    }

    /// The URIs of the reads so far.
    pub fn reads(&self) -> Vec<String> {
        self.shared.reads.lock().unwrap().clone()
    }

    /// Whether the current mischief has been done.
    pub fn has_injected(&self) -> bool {
        self.shared.injected.load(Ordering::SeqCst) > 0
    }

    /// Waits until the current mischief has been done so many times.
    pub async fn until_injected(&self, times: usize) {
        until(async || self.shared.injected.load(Ordering::SeqCst), |count| *count >= times).await;
    }
}

/// Writes a kubeconfig with one context, called `name`.
pub fn write_kubeconfig(lab: &Lab, name: &str, cluster: serde_json::Value, user: serde_json::Value) -> PathBuf {
    let path = lab.backend.wiring.sandbox.files().join(format!("{name}.kubeconfig"));
    let config = json!({
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    });
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

async fn forward(client: kube::Client, shared: Arc<Shared>, request: Request) -> Response {
    let uri = request.uri().to_string();
    let (is_target, is_watch, is_later_page) =
        (uri.contains(shared.path.get().unwrap_or(&"/jobs")), uri.contains("watch=true"), uri.contains("continue="));
    if *shared.fault.lock().unwrap() == ProxyFault::RefuseAll {
        shared.injected.fetch_add(1, Ordering::SeqCst);
        return Response::builder().status(502).body(Body::empty()).unwrap();
    }
    if request.method() != "GET" {
        return tokio::spawn(write(client, shared, request)).await.unwrap();
    }
    shared.reads.lock().unwrap().push(uri.clone());
    let watched = shared.clone();
    let fault = move || if is_target { *watched.fault.lock().unwrap() } else { ProxyFault::None };
    let count = move || shared.injected.fetch_add(1, Ordering::SeqCst);
    if fault() == ProxyFault::Forbid {
        count();
        return Response::builder().status(403).body(Body::empty()).unwrap();
    }
    if let ProxyFault::Throttle { seconds } = fault() {
        count();
        return Response::builder().status(429).header("retry-after", seconds).body(Body::empty()).unwrap();
    }
    if is_watch && matches!(fault(), ProxyFault::SilenceWatches | ProxyFault::CloseWatches) {
        count();
        let silence = stream::pending::<std::io::Result<String>>();
        return Response::new(if fault() == ProxyFault::CloseWatches {
            Body::empty()
        } else {
            Body::from_stream(silence)
        });
    }

    let Ok(upstream) = client.send(http::Request::get(uri).body(kube::client::Body::empty()).unwrap()).await else {
        return Response::builder().status(502).body(Body::empty()).unwrap();
    };
    let status = upstream.status();
    let bytes = StreamReader::new(upstream.into_body().into_data_stream().map_err(std::io::Error::other));
    let mut previous = String::new();
    let alter = move |line: String| {
        let altered = match fault() {
            ProxyFault::ReplayEvents if is_watch => {
                format!("{line}\n{}\n", std::mem::replace(&mut previous, line.clone()))
            }
            ProxyFault::CutLists if is_later_page => line[..line.len() / 2].to_owned(),
            ProxyFault::DropEvents(text) if is_watch && line.contains(text) => String::new(),
            ProxyFault::Garble(from, to) if line.contains(from) => line.replace(from, to) + "\n",
            _ => return line + "\n",
        };
        count();
        altered
    };
    let lines = FramedRead::new(bytes, LinesCodec::new()).map_ok(alter).boxed();
    Response::builder().status(status).body(Body::from_stream(lines)).unwrap()
}

async fn write(client: kube::Client, shared: Arc<Shared>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes().to_vec();
    // A mark on the Lease comes before each effect. It is the effects that are held and listed.
    let is_effect = !head.uri.path().contains("/leases");
    let may_hold = is_effect && !head.uri.query().is_some_and(|query| query.contains("dryRun"));
    if may_hold {
        hold(&shared, &head.method, false).await;
    }
    let request = http::Request::builder()
        .method(&head.method)
        .uri(&head.uri)
        .header("content-type", &head.headers["content-type"]);
    let line = format!("{} {} {}", head.method, head.uri.path(), String::from_utf8_lossy(&body));
    let (answer, body) = client.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
    let body = body.collect_bytes().await.unwrap();
    if may_hold {
        hold(&shared, &head.method, true).await;
    }
    if is_effect {
        shared.delivered.lock().unwrap().push(format!("{} {line}", answer.status.as_u16()));
    }
    Response::builder().status(answer.status).body(body.into()).unwrap()
}

async fn hold(shared: &Shared, this: &http::Method, now: bool) {
    let is_held = || matches!(*shared.fault.lock().unwrap(), ProxyFault::Hold { method, after } if (this == method || method == "*") && after == now);
    shared.injected.fetch_add(is_held().into(), Ordering::SeqCst);
    while is_held() {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}
