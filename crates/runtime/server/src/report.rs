//! The telemetry of one call: its span, its metrics and, if it failed, its log line.

use std::{collections::BTreeSet, sync::LazyLock};

use http::Request;
use muster_api::error::{Fault, code_name};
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

/// The names of Muster's RPCs. Only these become metric labels or span names, so a caller cannot add its own.
static METHODS: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let mut methods = BTreeSet::new();
    for file in FileDescriptorSet::decode(muster_api::DESCRIPTORS).unwrap_or_default().file {
        for service in &file.service {
            let name = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|method| format!("{name}/{}", method.name())));
        }
    }
    methods
});
const OTHER: &str = "_OTHER";

pub(crate) struct Report {
    pub span: Span,
    pub started: Instant,
    method: &'static str,
}

impl Report {
    pub(crate) fn begin<B>(request: &Request<B>) -> Self {
        let method = METHODS.get(request.uri().path().trim_start_matches('/')).map_or(OTHER, String::as_str);
        let parent = trace::parent_in(request.headers());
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

    /// Records that the response has started, or that the call failed with `error`.
    pub(crate) fn end(&self, error: Option<&Status>) {
        let code = code_name(error.map_or(Code::Ok, Status::code));
        self.span.record("rpc.status_code", code);
        if self.method != OTHER {
            DURATIONS.observe([self.method, code], self.started.elapsed());
        }
        let Some(status) = error else { return };
        let fault = Fault::of(status);
        FAILURES.inc(fault.map_or("OTHER", Into::into));
        // By OpenTelemetry's conventions, a caller's own mistake does not mark the server's span as failed.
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

/// Whether a call gets a span. Routine calls, such as lease renewals and heartbeats, would bury the traces that matter.
fn is_traced(method: &str, has_parent: bool) -> bool {
    if method == OTHER || method.ends_with("Lease") {
        return false;
    }
    has_parent || !(method.starts_with("muster.store.") || method.contains("/HeartbeatWorker"))
}
