//! Carrying a trace between processes as a W3C `traceparent`.

use std::collections::HashMap;

use http::{HeaderMap, HeaderValue};
use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the header.
pub const HEADER: &str = "traceparent";

/// Makes a new span continue `traceparent`, if that is valid, and fills in its `trace_id` field for the logs.
pub fn adopt(span: Span, traceparent: &str) -> Span {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    if parent.span().span_context().is_valid() {
        // This fails only when tracing is not set up.
        span.set_parent(parent).ok();
    }
    let own = span.context().span().span_context().clone();
    if own.is_valid() {
        span.record("trace_id", own.trace_id().to_string());
    }
    span
}

/// Creates a span for work that serves several `sources` at once, such as a batch of commits.
///
/// The span continues the trace of the first sampled source, and is linked both ways with the other sampled sources. It
/// can therefore be reached from each of their traces. If no source is sampled, there is no span.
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

/// Creates a span only inside another, so that untraced routine work starts no traces.
pub fn if_traced(new: impl FnOnce() -> Span) -> Span {
    if Span::current().is_none() { Span::none() } else { new() }
}

/// Marks a span as failed.
pub fn fail(span: &Span, error_type: &str, message: &str) {
    span.set_attribute("error.type", error_type.to_owned());
    span.set_status(Status::error(message.to_owned()));
}

/// The `traceparent` for children of `span`. Empty if `span` is not traced.
pub fn traceparent(span: &Span) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

/// Makes the receiver of a request continue the trace of `span`, if that is traced.
pub fn pass_on(span: &Span, headers: &mut HeaderMap) {
    if let Some(value) = HeaderValue::try_from(traceparent(span)).ok().filter(|value| !value.is_empty()) {
        headers.insert(HEADER, value);
    }
}

/// The `traceparent` of a request. Empty if it has none.
pub fn parent_in(headers: &HeaderMap) -> &str {
    headers.get(HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default()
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
