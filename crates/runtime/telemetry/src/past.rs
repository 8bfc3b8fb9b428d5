//! Exporting traces of finished work, such as a build, from recorded times.

use std::time::{Duration, UNIX_EPOCH};

use opentelemetry::{
    InstrumentationScope,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanProcessor};
use sha2::{Digest, Sha256};

use crate::export::QUEUE;

pub use opentelemetry::KeyValue;

/// A span whose start and end are already known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PastSpan {
    /// The span's name.
    pub name: String,
    /// Microseconds since 1970.
    pub start: i64,
    /// Microseconds since 1970. An end before the start is exported as the start.
    pub end: i64,
    /// The span's attributes.
    pub attributes: Vec<KeyValue>,
    /// What went wrong, if anything did.
    pub failure: Option<String>,
    /// The child spans.
    pub children: Vec<PastSpan>,
}

/// Exports a trace, bypassing the sampler.
///
/// Span IDs are derived from `trace_id`, `edition` and each span's position in the tree. Exporting the same edition
/// twice therefore adds no spans, while a new edition adds a second root to the trace.
pub fn export(trace_id: &str, edition: &str, root: impl FnOnce() -> PastSpan) {
    if let (Some(queue), Ok(trace)) = (QUEUE.get(), TraceId::from_hex(trace_id)) {
        emit_tree(trace, SpanId::INVALID, &format!("{trace_id}/{edition}"), root(), &mut |span| queue.on_end(span));
    }
}

fn emit_tree(trace: TraceId, parent: SpanId, path: &str, span: PastSpan, emit: &mut impl FnMut(SpanData)) {
    let id = SpanId::from_bytes(Sha256::digest(path).first_chunk().copied().unwrap_or_default());
    let time = |micros: i64| UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0));
    emit(SpanData {
        span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: parent,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: span.name.into(),
        start_time: time(span.start),
        end_time: time(span.end.max(span.start)),
        attributes: span.attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: span.failure.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("muster").build(),
    });
    for (index, child) in span.children.into_iter().enumerate() {
        emit_tree(trace, id, &format!("{path}/{index}"), child, emit);
    }
}
