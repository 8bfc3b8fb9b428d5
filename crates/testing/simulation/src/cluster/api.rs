//! The part of Kubernetes' HTTP API that Muster uses, with its preconditions and its ways of refusing.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::{
    discovery,
    etcd::{Etcd, LEASE, Path, served_kinds, text},
    model::ModelCluster,
    rival, watch,
};
use crate::network::{Link, NoReply, Peer, RequestKind, is_in_future};

type Chunks = stream::BoxStream<'static, io::Result<Frame<Bytes>>>;
/// An HTTP status and a message.
type ApiError = (u16, &'static str);

const NOT_FOUND: ApiError = (404, "not found");
const CONFLICT: ApiError = (409, "the object has been modified");

struct Call {
    method: Method,
    url: String,
    /// `None` for what is no kind that the model has. Its name is empty for a whole collection.
    path: Option<Path>,
    query: BTreeMap<String, String>,
    body: Value,
}

impl Call {
    async fn read(request: Request<Body>) -> Self {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await.unwrap_or_default().to_bytes()).unwrap_or_default();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let url = head.uri.path().to_owned();
        let parts: Vec<_> = url.split('/').skip(if url.starts_with("/apis") { 4 } else { 3 }).collect();
        let (namespace, rest) = match &parts[..] {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        let kind = served_kinds().find(|(_, plural)| rest.first() == Some(plural));
        let path = kind.map(|(kind, _)| Path::new(kind, namespace, rest.get(1).unwrap_or(&"")));
        Self { method: head.method, url, path, query, body }
    }

    fn number(&self, parameter: &str) -> Option<u64> {
        self.query.get(parameter)?.parse().ok()
    }

    fn kind(&self) -> Option<RequestKind> {
        match self.method {
            Method::GET => self.query.contains_key("limit").then_some(RequestKind::Page),
            _ if self.path.as_ref().is_some_and(|path| path.kind == LEASE) => Some(RequestKind::Mark),
            _ => (!self.query.contains_key("dryRun")).then_some(RequestKind::Effect),
        }
    }
}

impl ModelCluster {
    pub(crate) fn client(self: &Arc<Self>, link: Arc<Link>) -> kube::Client {
        let cluster = self.clone();
        kube::Client::new(tower::service_fn(move |request| cluster.clone().serve(link.clone(), request)), "default")
    }

    async fn serve(
        self: Arc<Self>,
        link: Arc<Link>,
        request: Request<Body>,
    ) -> io::Result<Response<StreamBody<Chunks>>> {
        let (call, reset) = (Call::read(request).await, || io::Error::from(io::ErrorKind::ConnectionReset));
        if let Some(scope) = call.path.clone().filter(|_| call.query.contains_key("watch")) {
            link.send(Peer::Cluster, None, drop).await.map_err(|_| reset())?;
            let length = Duration::from_secs(call.number("timeoutSeconds").unwrap_or(290));
            let events = watch::events(self, link, scope, call.number("resourceVersion").unwrap_or(0), length);
            return Ok(Response::new(StreamBody::new(events.map_ok(Frame::data).boxed())));
        }

        // Without etcd, all but watches and discovery hangs.
        while let Some(cut) = self.cut_from_etcd().filter(|_| call.path.is_some()) {
            sleep_until(cut.until).await;
        }
        let (kind, is_continued) = (call.kind(), call.query.contains_key("continue"));
        let answer = link
            .send(Peer::Cluster, kind, move |has_rival| {
                self.with(|etcd| answer(etcd, call, self.machine_api, has_rival))
            })
            .await;
        let may_be_truncated =
            is_continued && link.network.lock().truncated_lists_until.is_some_and(|until| is_in_future(&until));
        let (answer, is_whole) = match answer {
            Ok(answer) => (answer, !(may_be_truncated && fastrand::bool())),
            Err(NoReply(Some(answer))) if kind == Some(RequestKind::Page) => (answer, false),
            Err(_) => return Err(reset()),
        };
        let (code, mut body) = match answer {
            Ok(body) => (200, body),
            Err((code, message)) => {
                (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": message}).to_string())
            }
        };
        if !is_whole {
            body.truncate(body.len() / 2);
        }
        let chunks = stream::iter([Ok(Frame::data(body.into()))]).boxed();
        Response::builder().status(code).body(StreamBody::new(chunks)).map_err(io::Error::other)
    }
}

fn answer(etcd: &mut Etcd, call: Call, machine_api: &'static str, has_rival: bool) -> Result<String, ApiError> {
    let Some(mut path) = call.path.clone() else {
        let found = match call.url.as_str() {
            "/api/v1/namespaces/kube-system" => {
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"uid": "model"}})
            }
            url => discovery::answer(url, machine_api).ok_or(NOT_FOUND)?,
        };
        return Ok(found.to_string());
    };
    if call.method == Method::GET {
        return if path.name.is_empty() {
            list(etcd, &path, &call)
        } else {
            Ok(etcd.get(&path).ok_or(NOT_FOUND)?.to_string())
        };
    }
    let is_create = path.name.is_empty();
    if is_create {
        path = Path::of(&call.body);
    }
    if call.query.contains_key("dryRun") {
        return Ok(call.body.to_string());
    }
    if has_rival {
        rival::interfere(etcd, &path);
    }
    etcd.by_muster = true;
    let written = match call.method {
        _ if is_create => etcd.create(call.body).ok_or((409, "already exists")),
        Method::PATCH => patch(etcd, &path, &call.body),
        // An eviction is a deletion with its options one level down.
        Method::POST => delete(etcd, &path, &call.body["deleteOptions"]),
        _ => delete(etcd, &path, &call.body),
    };
    etcd.by_muster = false;
    Ok(written?.to_string())
}

/// Every page of a list shows the objects as they were at its first.
fn list(etcd: &mut Etcd, scope: &Path, call: &Call) -> Result<String, ApiError> {
    let (revision, mut items) = match call.number("continue") {
        Some(token) => etcd.unfinished_lists.get(&token).cloned().ok_or((410, "the continue token is too old"))?,
        None => {
            let selected = |field| call.query.get("fieldSelector").and_then(|selector| selector.strip_prefix(field));
            let (node, name) = (selected("spec.nodeName="), selected("metadata.name="));
            let is_wanted = |json: &Arc<Value>| {
                ["", text(&json["metadata"]["namespace"])].contains(&&*scope.namespace)
                    && node.is_none_or(|node| json["spec"]["nodeName"] == node)
                    && name.is_none_or(|name| json["metadata"]["name"] == name)
            };
            (etcd.revision, etcd.all(scope.kind).into_iter().filter(is_wanted).collect())
        }
    };
    let limit = call.number("limit").and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let (rest, mut metadata) =
        (items.split_off(limit.min(items.len())), json!({"resourceVersion": revision.to_string()}));
    if !rest.is_empty() {
        let token = fastrand::u64(..);
        etcd.unfinished_lists.insert(token, (revision, rest));
        metadata["continue"] = json!(token.to_string());
    }
    let items: Vec<&Value> = items.iter().map(|json| &**json).collect();
    Ok(format!(r#"{{"metadata":{metadata},"items":{}}}"#, serde_json::to_string(&items).unwrap_or_default()))
}

/// Refuses a `uid` or a `resourceVersion` that is given and is not the object's.
fn require(current: &Value, given: &Value) -> Result<(), ApiError> {
    let differs = |field: &str| given[field].is_string() && given[field] != current["metadata"][field];
    if differs("uid") || differs("resourceVersion") { Err(CONFLICT) } else { Ok(()) }
}

fn patch(etcd: &mut Etcd, path: &Path, patch: &Value) -> Result<Arc<Value>, ApiError> {
    let mut json = (*etcd.get(path).ok_or(NOT_FOUND)?).clone();
    if let Ok(operations) = serde_json::from_value::<json_patch::Patch>(patch.clone()) {
        json_patch::patch(&mut json, &operations).map_err(|_| (422, "the server rejected our request"))?;
    } else {
        require(&json, &patch["metadata"])?;
        let (had, gets) = (text(&json["spec"]["providerID"]), text(&patch["spec"]["providerID"]));
        if json["kind"] == "Node" && !had.is_empty() && !gets.is_empty() && had != gets {
            return Err((422, "node updates may not change providerID except from \"\" to valid"));
        }
        json_patch::merge(&mut json, patch);
    }
    etcd.update(path, |stored| *stored = json).ok_or(NOT_FOUND)
}

fn delete(etcd: &mut Etcd, path: &Path, options: &Value) -> Result<Arc<Value>, ApiError> {
    let json = etcd.get(path).ok_or(NOT_FOUND)?;
    require(&json, &options["preconditions"])?;
    etcd.delete(path);
    Ok(json)
}
