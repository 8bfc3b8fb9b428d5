//! Carrying a trace between processes as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{SpanContext, Status, TraceContextExt},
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

/// Places a new span that works for several others at once. It continues the first that is being recorded, and is
/// linked both ways with the rest, so that it can be reached from every one of their traces.
pub fn batch<'a>(new: impl FnOnce() -> Span, sources: impl IntoIterator<Item = &'a Span>) -> Span {
    let context_of = |span: &Span| span.context().span().span_context().clone();
    let mut recorded = sources.into_iter().filter(|source| context_of(source).is_sampled());
    let Some(first) = recorded.next() else { return Span::none() };
    let span = adopt(new(), &traceparent(first));
    for other in recorded {
        span.add_link(context_of(other));
        other.add_link(context_of(&span));
    }
    span
}

/// A new span if there is a current one. Routine work has none, and what it calls should then make none either.
pub fn if_traced(new: impl FnOnce() -> Span) -> Span {
    if Span::current().is_none() { Span::none() } else { new() }
}

/// Marks a span as failed.
pub fn fail(span: &Span, error_type: &str, message: &str) {
    span.set_attribute("error.type", error_type.to_owned());
    span.set_status(Status::error(message.to_owned()));
}

/// The `traceparent` that makes `span` the parent. Empty if it is not being traced.
pub fn traceparent(span: &Span) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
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
    use muster_text::trace_id;

    use super::*;

    #[test]
    fn a_span_continues_a_valid_trace_and_starts_its_own_otherwise() {
        crate::init("test", &crate::Settings { log: "off".into() }).unwrap();
        let id = "0af7651916cd43dd8448eb211c80319c";
        let parent = format!("00-{id}-b7ad6b7169203331-01");

        let child = traceparent(&adopt(tracing::info_span!("child"), &parent));
        assert_eq!(trace_id(&child), Some(id));
        assert_ne!(child, parent);

        let fresh = traceparent(&adopt(tracing::info_span!("root"), "garbage"));
        assert_ne!(trace_id(&fresh).unwrap(), id);
    }
}
