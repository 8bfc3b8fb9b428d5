//! An OTLP receiver, over gRPC and over HTTP, that keeps every span.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use muster_text::hex;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::Span,
};
use prost::Message;
use tokio::{net::TcpListener, task::JoinSet};
use tonic::{Request, Response, Status, transport::server::TcpIncoming};

#[derive(Clone)]
pub struct ReceivedSpan {
    pub service: String,
    pub span: Span,
}

impl std::fmt::Debug for ReceivedSpan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.trace_id(), self.title())
    }
}

fn text(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

impl ReceivedSpan {
    /// As in `state-store: commit`.
    pub fn title(&self) -> String {
        format!("{}: {}", self.service.trim_start_matches("muster-"), self.span.name.rsplit('/').next().unwrap())
    }

    pub fn trace_id(&self) -> String {
        hex(&self.span.trace_id)
    }

    pub fn attribute(&self, key: &str) -> String {
        text(&self.span.attributes, key)
    }

    /// Empty unless it failed.
    pub fn failure(&self) -> String {
        self.span.status.clone().filter(|status| status.code == 2).unwrap_or_default().message
    }
}

#[derive(Clone, Default)]
struct SpanStore(Arc<Mutex<Vec<ReceivedSpan>>>);

impl SpanStore {
    fn take(&self, request: ExportTraceServiceRequest) {
        for part in request.resource_spans {
            let service = text(&part.resource.unwrap().attributes, "service.name");
            let spans = part.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| ReceivedSpan { service: service.clone(), span }));
        }
    }
}

#[tonic::async_trait]
impl TraceService for SpanStore {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.take(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

pub struct Collector {
    pub grpc: String,
    pub http: String,
    store: SpanStore,
    _servers: JoinSet<()>,
}

impl Collector {
    pub async fn start() -> Self {
        let (store, mut servers) = (SpanStore::default(), JoinSet::new());
        let listeners =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let [grpc, http] =
            [&listeners.0, &listeners.1].map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let server = tonic::transport::Server::builder().add_service(TraceServiceServer::new(store.clone()));
        servers.spawn(async { server.serve_with_incoming(TcpIncoming::from(listeners.0)).await.unwrap() });
        let posted = store.clone();
        let take = async move |body: Bytes| posted.take(ExportTraceServiceRequest::decode(body).unwrap());
        servers.spawn(async { axum::serve(listeners.1, Router::new().route("/v1/traces", post(take))).await.unwrap() });
        Self { grpc, http, store, _servers: servers }
    }

    pub fn spans(&self) -> Vec<ReceivedSpan> {
        self.store.0.lock().unwrap().clone()
    }
}
