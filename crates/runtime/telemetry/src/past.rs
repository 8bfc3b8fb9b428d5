//! Traces of things that have already happened, drawn from their own times.

use std::time::{Duration, UNIX_EPOCH};

pub use opentelemetry::KeyValue;
use opentelemetry::{
    InstrumentationScope,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanProcessor};
use sha2::{Digest, Sha256};

/// A stretch of time, and those within it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PastSpan {
    /// The span's name.
    pub name: String,
    /// Microseconds since 1970.
    pub start: i64,
    /// Microseconds since 1970. One before the start counts as the start.
    pub end: i64,
    /// The span's attributes.
    pub attributes: Vec<KeyValue>,
    /// What went wrong, if anything did.
    pub failure: Option<String>,
    /// Its child spans.
    pub children: Vec<PastSpan>,
}

/// Exports a trace, whatever the sampler says. Span IDs follow from `trace_id`, `edition` and each span's place, so
/// sending the same trace twice adds nothing to it.
pub fn export(trace_id: &str, edition: &str, root: impl FnOnce() -> PastSpan) {
    if let (Some(queue), Ok(trace)) = (crate::export::queue(), TraceId::from_hex(trace_id)) {
        draw(trace, SpanId::INVALID, &format!("{trace_id}/{edition}"), root(), &mut |span| queue.on_end(span));
    }
}

fn draw(trace: TraceId, parent: SpanId, place: &str, stretch: PastSpan, emit: &mut impl FnMut(SpanData)) {
    let id = SpanId::from_bytes(Sha256::digest(place).first_chunk().copied().unwrap_or_default());
    let time = |micros: i64| UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0));
    emit(SpanData {
        span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: parent,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: stretch.name.into(),
        start_time: time(stretch.start),
        end_time: time(stretch.end.max(stretch.start)),
        attributes: stretch.attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: stretch.failure.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("muster").build(),
    });
    for (index, part) in stretch.children.into_iter().enumerate() {
        draw(trace, id, &format!("{place}/{index}"), part, emit);
    }
}
