//! Listing and watching one kind in one scope.
//!
//! It reads response bodies itself. kube's own streams hide the difference between a watch that finished and one that
//! was cut, and fail a whole page for one bad object, and both matter here.

use std::{fmt, time::Duration};

use async_stream::try_stream;
use futures::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    client::Body,
    core::Request,
};
use muster_api::{store::Feed, text::clip};
use muster_kube_access::explain;
use muster_observe::{Api, Narrowing, WatchedKind};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

const LIST_PATIENCE: Duration = Duration::from_secs(70);
/// Far above the 1.5 MiB that etcd stores by default.
const EVENT_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("Kubernetes no longer has the history to resume from")]
    Expired,
    #[error("{0}")]
    Failed(String),
}

fn failed(cause: impl fmt::Display) -> Error {
    Error::Failed(clip(cause.to_string(), 512))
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

pub(crate) enum Event {
    Object {
        json: Box<RawValue>,
        deleted: bool,
    },
    Bookmark {
        version: String,
    },
    /// A line that is no event. Something may have been missed.
    Garbled,
}

#[derive(Clone)]
pub(crate) struct Source {
    client: Client,
    request: Request,
    narrowing: Narrowing,
}

impl Source {
    pub(crate) fn new(client: Client, kind: &WatchedKind, Feed { group, version, namespace, .. }: &Feed) -> Self {
        let api = match kind.api {
            Api::BuiltIn(path) => path.to_owned(),
            Api::Custom(_) => format!("/apis/{group}/{version}"),
        };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        Self { client, narrowing: kind.narrowing, request: Request::new(format!("{api}{scope}/{}", kind.plural)) }
    }

    /// The pages of a consistent list. The list is complete only if the stream ends with no error.
    pub(crate) fn list(&self, page_size: u32) -> BoxStream<'static, Result<Page, Error>> {
        let source = self.clone();
        let pages = try_stream! {
            let (field_selector, label_selector) = source.selectors();
            let mut params = ListParams { field_selector, label_selector, ..ListParams::default() }.limit(page_size);
            loop {
                let page = timeout(LIST_PATIENCE, source.page(&params)).await.map_err(|_| failed("a list timed out"))??;
                params = params.continue_token(&page.metadata.next);
                let is_last = page.metadata.next.is_empty();
                yield page;
                if is_last {
                    break;
                }
            }
        };
        pages.boxed()
    }

    /// The resourceVersion that the cluster is at.
    pub(crate) async fn current_version(&self) -> Result<String, Error> {
        let page = self.list(1).next().await.unwrap_or_else(|| Err(failed("a list had no page")))?;
        Ok(page.metadata.resource_version)
    }

    /// The field selector and the label selector.
    fn selectors(&self) -> (Option<String>, Option<String>) {
        match self.narrowing {
            Narrowing::None | Narrowing::Managed => (None, None),
            Narrowing::Fields(fields) => (Some(fields.to_owned()), None),
            Narrowing::ManagedAndLabelled(label) => (None, Some(label.to_owned())),
        }
    }

    async fn page(&self, params: &ListParams) -> Result<Page, Error> {
        let body = match self.send(self.request.list(params).map_err(failed)?).await {
            Err(Error::Expired) => return Err(failed("a list took so long that it expired")),
            body => body?.collect_bytes().await?,
        };
        let page: Page = serde_json::from_slice(&body)
            .map_err(|error| failed(format!("a list is cut off or malformed: {error}")))?;
        if page.metadata.resource_version.is_empty() { Err(failed("a list has no resourceVersion")) } else { Ok(page) }
    }

    /// The events after `version`. The stream ends with no error only if the server closed it cleanly.
    pub(crate) fn watch(&self, version: &str, length: Duration) -> BoxStream<'static, Result<Event, Error>> {
        let ((field_selector, label_selector), timeout) = (self.selectors(), length.as_secs().try_into().ok());
        let params = WatchParams { field_selector, label_selector, timeout, ..WatchParams::default() };
        let (source, request) = (self.clone(), self.request.watch(&params, version));
        let events = try_stream! {
            let mut body = source.send(request.map_err(failed)?).await?;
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
                            yield event(&line)?;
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
        let message =
            serde_json::from_slice::<Refusal>(&response.into_body().collect_bytes().await?).unwrap_or_default().message;
        Err(Refusal { code: code.as_u16(), message }.into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    code: u16,
    message: String,
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        if code == 410 { Self::Expired } else { failed(format!("the API server answered {code}: {message}")) }
    }
}

fn event(line: &[u8]) -> Result<Event, Error> {
    #[derive(Deserialize)]
    struct Envelope {
        r#type: String,
        object: Box<RawValue>,
    }
    #[derive(Deserialize)]
    struct Bookmark {
        metadata: PageMetadata,
    }

    let Ok(Envelope { r#type, object }) = serde_json::from_slice(line) else { return Ok(Event::Garbled) };
    Ok(match r#type.as_str() {
        "ADDED" | "MODIFIED" => Event::Object { json: object, deleted: false },
        "DELETED" => Event::Object { json: object, deleted: true },
        "BOOKMARK" => serde_json::from_str(object.get())
            .map_or(Event::Garbled, |Bookmark { metadata }| Event::Bookmark { version: metadata.resource_version }),
        "ERROR" => return Err(serde_json::from_str::<Refusal>(object.get()).unwrap_or_default().into()),
        _ => Event::Garbled,
    })
}
