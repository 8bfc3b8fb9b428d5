//! Carrying a trace between processes as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{SpanContext, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the header.
pub const HEADER: &str = "traceparent";

/// Makes a new span continue `traceparent`, if that is valid, and fills in its `trace_id` field for the logs.
pub fn adopt(span: Span, traceparent: &str) -> Span {
    let parent = extract(traceparent);
    if parent.span().span_context().is_valid() {
        // This fails only when tracing is not set up.
        span.set_parent(parent).ok();
    }
    if let Some(id) = valid_id(span.context().span().span_context()) {
        span.record("trace_id", id);
    }
    span
}

/// The `traceparent` that makes `span` the parent. Empty if it is not being traced.
pub fn traceparent(span: &Span) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

/// The trace ID in a `traceparent`, if that is valid.
pub fn trace_id(traceparent: &str) -> Option<String> {
    valid_id(extract(traceparent).span().span_context())
}

fn extract(traceparent: &str) -> Context {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn valid_id(context: &SpanContext) -> Option<String> {
    context.is_valid().then(|| context.trace_id().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_continues_a_valid_trace_and_starts_its_own_otherwise() {
        crate::init(&crate::Settings { log: "off".into() });
        let id = "0af7651916cd43dd8448eb211c80319c";
        let parent = format!("00-{id}-b7ad6b7169203331-01");

        let child = traceparent(&adopt(tracing::info_span!("child"), &parent));
        assert_eq!(trace_id(&child).as_deref(), Some(id));
        assert_ne!(child, parent);

        let fresh = trace_id(&traceparent(&adopt(tracing::info_span!("root"), "garbage"))).unwrap();
        assert_ne!(fresh, id);
        assert_eq!(trace_id("garbage"), None);
    }
}
