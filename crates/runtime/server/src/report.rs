//! What is said about a call: its span, its metrics and, if it failed, its log line.

use std::{collections::BTreeSet, sync::LazyLock};

use http::Request;
use muster_api::error::Fault;
use muster_telemetry::{
    metrics::{Counters, LATENCY, Timings},
    trace,
};
use prost::Message;
use prost_types::FileDescriptorSet;
use tokio::time::Instant;
use tonic::{Code, Status};
use tracing::{Span, field::Empty};

static FAILURES: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("rpc_failures", "reason", "Calls that were answered with an error"));
static DURATIONS: LazyLock<Timings<2>> = LazyLock::new(|| {
    Timings::new("rpc_duration_seconds", ["method", "code"], LATENCY, "Time until the answer to a call began")
});

/// Muster's own methods. No other text from a caller becomes a label or a span's name.
static METHODS: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(muster_api::DESCRIPTORS).unwrap_or_default().file;
    let services = files.iter().flat_map(|file| file.service.iter().map(move |service| (file.package(), service)));
    services
        .flat_map(|(package, service)| {
            service.method.iter().map(move |method| format!("{package}.{}/{}", service.name(), method.name()))
        })
        .collect()
});
const OTHER: &str = "_OTHER";

/// The names of the codes, by number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub(crate) struct Report {
    pub span: Span,
    pub started: Instant,
    method: &'static str,
}

impl Report {
    pub(crate) fn begin<B>(request: &Request<B>) -> Self {
        let method = METHODS.get(request.uri().path().trim_start_matches('/')).map_or(OTHER, String::as_str);
        let parent = request.headers().get(trace::HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let span = if is_traced(method, muster_text::trace_id(parent).is_some()) {
            let span = tracing::info_span!(
                parent: None,
                "rpc",
                otel.name = method,
                otel.kind = "server",
                rpc.system.name = "grpc",
                rpc.method = method,
                rpc.status_code = Empty,
                trace_id = Empty,
            );
            trace::adopt(span, parent)
        } else {
            Span::none()
        };
        Self { span, started: Instant::now(), method }
    }

    /// Notes that the answer has begun, or that this error is the answer.
    pub(crate) fn end(&self, error: Option<&Status>) {
        let code = CODES.get(error.map_or(Code::Ok, Status::code) as usize).copied().unwrap_or("UNKNOWN");
        self.span.record("rpc.status_code", code);
        if self.method != OTHER {
            DURATIONS.observe([self.method, code], self.started.elapsed());
        }
        let Some(status) = error else { return };
        let fault = Fault::of(status);
        FAILURES.inc(fault.map_or("OTHER", Into::into));
        // The conventions do not count a caller's own mistake against the server.
        if matches!(status.code(), Code::Unknown | Code::DeadlineExceeded | Code::Internal | Code::Unavailable) {
            trace::fail(&self.span, code, status.message());
        }
        if fault == Some(Fault::Internal) {
            tracing::error!(method = self.method, error = status.message(), "call failed");
        } else {
            tracing::debug!(method = self.method, error = status.message(), "call refused");
        }
    }
}

/// Calls that are made all day with nothing happening would bury the traces that matter.
fn is_traced(method: &str, has_parent: bool) -> bool {
    if method == OTHER || method.ends_with("Lease") {
        return false;
    }
    has_parent || !(method.starts_with("muster.store.") || method.ends_with("/HeartbeatWorker"))
}
