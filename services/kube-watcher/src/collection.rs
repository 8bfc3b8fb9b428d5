//! Listing and watching one kind, in one namespace or in all.
//!
//! It reads response bodies itself. kube's own streams hide the difference between a watch that finished and one that
//! was cut, and fail a whole page for one bad object, and both matter here.

use std::{fmt, time::Duration};

use async_stream::try_stream;
use futures::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use kube::{
    Client,
    api::{ListParams, LogParams, WatchParams},
    client::Body,
    core::Request,
};
use muster_api::store::Feed;
use muster_connect::kubernetes::{explain, retry_after};
use muster_observe::{Narrowing, SourceInfo};
use muster_text::clip;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const LIST_TIMEOUT: Duration = Duration::from_secs(70);
/// How long a read of one object may take.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Far above the 1.5 MiB that etcd stores by default.
const EVENT_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("Kubernetes no longer has the history to resume from")]
    Expired,
    #[error("{0}")]
    Failed(String),
    /// The watcher lacks the right to make the request.
    #[error("{0}")]
    Forbidden(String),
    /// The API server refused the request, and said how long to wait before the next.
    #[error("{0}")]
    Throttled(String, Duration),
}

fn failed(error: impl fmt::Display) -> Error {
    Error::Failed(clip(error.to_string(), 512))
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        failed(explain(&error))
    }
}

/// One page of a list.
#[derive(Deserialize)]
pub(crate) struct Page {
    pub metadata: PageMetadata,
    pub items: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMetadata {
    pub resource_version: String,
    #[serde(default, rename = "continue")]
    pub next: String,
}

/// One line of a watch.
pub(crate) enum WatchEvent {
    Object {
        json: Box<RawValue>,
        deleted: bool,
    },
    Bookmark {
        version: String,
    },
    /// A line that cannot be parsed. It may have been a change to any object.
    Malformed,
}

/// The objects that one feed watches.
#[derive(Clone)]
pub(crate) struct Collection {
    client: Client,
    request: Request,
    /// The same kind in a single namespace. There the API server can look up a name without scanning.
    lookup: Request,
    narrowing: Narrowing,
}

impl Collection {
    pub(crate) fn new(client: Client, source: &SourceInfo, Feed { group, version, namespace, .. }: &Feed) -> Self {
        let request_in = |namespace| Request::new(source.path(group, version, namespace));
        let lookup = request_in(if source.namespaced && namespace.is_empty() { "default" } else { namespace });
        Self { client, narrowing: source.narrowing, request: request_in(namespace), lookup }
    }

    /// The pages of a consistent list. The list is complete only if the stream ends with no error.
    ///
    /// The next page is fetched while the caller works on one.
    pub(crate) fn list(&self, page_size: u32) -> BoxStream<'static, Result<Page, Error>> {
        let collection = self.clone();
        let first = ListParams { label_selector: self.label_selector(), ..ListParams::default() }.limit(page_size);
        let fetch = move |params: ListParams| {
            let collection = collection.clone();
            let page = async move { timeout(LIST_TIMEOUT, collection.page(&collection.request, &params)).await };
            AbortOnDropHandle::new(tokio::spawn(page))
        };
        let pages = try_stream! {
            let mut next = Some(fetch(first.clone()));
            while let Some(fetching) = next {
                let page = fetching.await.map_err(failed)?.map_err(|_| failed("a list timed out"))??;
                let token = Some(&page.metadata.next).filter(|token| !token.is_empty());
                next = token.map(|token| fetch(first.clone().continue_token(token)));
                yield page;
            }
        };
        pages.boxed()
    }

    /// The resourceVersion that etcd is at. The API server cannot answer this from its cache alone.
    ///
    /// The request is a list, which needs no further right. It selects one name, so it is cheap in a cluster of any size.
    pub(crate) async fn current_version(&self) -> Result<String, Error> {
        let params = ListParams::default().fields("metadata.name=muster-probe");
        let page = timeout(READ_TIMEOUT, self.page(&self.lookup, &params)).await;
        let page = page.map_err(|_| failed("a consistent read timed out, so the API server may have lost etcd"))??;
        Ok(page.metadata.resource_version)
    }

    fn label_selector(&self) -> Option<String> {
        match self.narrowing {
            Narrowing::None | Narrowing::Managed => None,
            Narrowing::ManagedAndLabelled(label) => Some(label.to_owned()),
        }
    }

    /// The object that has a name now, if there is one. This is a list, which needs no further right.
    pub(crate) async fn find(&self, name: &str) -> Result<Option<Box<RawValue>>, Error> {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(self.page(&self.request, &params).await?.items.pop())
    }

    /// The log of one of these pods, as it arrives.
    pub(crate) async fn log(&self, name: &str, params: &LogParams) -> Result<Body, Error> {
        self.send(self.request.logs(name, params).map_err(failed)?).await
    }

    async fn page(&self, request: &Request, params: &ListParams) -> Result<Page, Error> {
        let body = match self.send(request.list(params).map_err(failed)?).await {
            Err(Error::Expired) => return Err(failed("a list took so long that it expired")),
            body => body?.collect_bytes().await?,
        };
        let page: Page = serde_json::from_slice(&body)
            .map_err(|error| failed(format!("a list is cut off or malformed: {error}")))?;
        if page.metadata.resource_version.is_empty() { Err(failed("a list has no resourceVersion")) } else { Ok(page) }
    }

    /// The events after `version`. The stream ends with no error only if the server closed it cleanly.
    pub(crate) fn watch(&self, version: &str, length: Duration) -> BoxStream<'static, Result<WatchEvent, Error>> {
        let label_selector = self.label_selector();
        let timeout = length.as_secs().try_into().ok();
        let params = WatchParams { label_selector, timeout, ..WatchParams::default() };
        let (collection, request) = (self.clone(), self.request.watch(&params, version));
        let events = try_stream! {
            let mut body = collection.send(request.map_err(failed)?).await?;
            let mut line = Vec::new();
            while let Some(frame) = body.frame().await {
                let Ok(data) = frame?.into_data() else { continue };
                for piece in data.split_inclusive(|byte| *byte == b'\n') {
                    line.extend_from_slice(piece);
                    if line.len() > EVENT_BYTES {
                        Err(failed(format!("an event is over the limit of {EVENT_BYTES} bytes")))?;
                    }
                    if piece.ends_with(b"\n") {
                        if !line.trim_ascii().is_empty() {
                            yield parse_event(&line)?;
                        }
                        line.clear();
                    }
                }
            }
            if !line.is_empty() {
                Err(failed("a watch was cut off in the middle of an event"))?;
            }
        };
        events.boxed()
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Body, Error> {
        let response = self.client.send(request.map(Body::from)).await?;
        let code = response.status();
        if code.is_success() {
            return Ok(response.into_body());
        }
        let wait = retry_after::wait_in(response.headers());
        let body = response.into_body().collect_bytes().await?;
        let status = ApiStatus { code: code.as_u16(), ..serde_json::from_slice(&body).unwrap_or_default() };
        Err(status.into_error(wait))
    }
}

/// The body of an error from the API server.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiStatus {
    code: u16,
    message: String,
    details: Option<StatusDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusDetails {
    retry_after_seconds: Option<u64>,
}

impl ApiStatus {
    /// `wait` comes from the response's header. An error in the middle of a watch gives the wait in `details` instead.
    fn into_error(self, wait: Option<Duration>) -> Error {
        let message = clip(format!("the API server answered {}: {}", self.code, self.message), 512);
        let in_details = self.details.and_then(|details| details.retry_after_seconds).map(Duration::from_secs);
        match wait.or(in_details) {
            _ if self.code == 410 => Error::Expired,
            _ if self.code == 403 => Error::Forbidden(message),
            Some(wait) => Error::Throttled(message, wait.min(retry_after::LONGEST_WAIT)),
            None => Error::Failed(message),
        }
    }
}

fn parse_event(line: &[u8]) -> Result<WatchEvent, Error> {
    #[derive(Deserialize)]
    struct Envelope {
        r#type: String,
        object: Box<RawValue>,
    }
    #[derive(Deserialize)]
    struct Bookmark {
        metadata: PageMetadata,
    }

    let Ok(Envelope { r#type, object }) = serde_json::from_slice(line) else { return Ok(WatchEvent::Malformed) };
    Ok(match r#type.as_str() {
        "ADDED" | "MODIFIED" => WatchEvent::Object { json: object, deleted: false },
        "DELETED" => WatchEvent::Object { json: object, deleted: true },
        "BOOKMARK" => serde_json::from_str(object.get()).map_or(WatchEvent::Malformed, |Bookmark { metadata }| {
            WatchEvent::Bookmark { version: metadata.resource_version }
        }),
        "ERROR" => return Err(serde_json::from_str::<ApiStatus>(object.get()).unwrap_or_default().into_error(None)),
        _ => WatchEvent::Malformed,
    })
}
