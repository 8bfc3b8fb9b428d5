//! The reconcile loop's spans.

use std::fmt::Debug;

use muster_api::store::Write;
use muster_model::{Domain, signal::SIGNAL_FEED};
use muster_telemetry::trace;
use tracing::{Span, field::Empty};

use crate::engine::Proposal;

/// The span of a decision, in the trace of the change that triggered it. Its attributes describe the first write.
pub(crate) fn decision<D: Domain>(proposal: &Proposal<D>) -> Span {
    // Like the watcher's confirmations, those of the feed of signals come every few seconds.
    let only_confirms = |write: &Write| write.key().is_some_and(|key| key.kind == SIGNAL_FEED);
    if proposal.effects.is_empty() && proposal.writes.iter().all(only_confirms) {
        return Span::none();
    }
    let (write, name) = (proposal.writes.first(), format!("reconcile {}", variant(&proposal.key)));
    let listing = write.and_then(|write| write.entry.as_ref()?.listing.as_ref());
    let transition = write.and_then(|write| write.transition.as_ref());
    let span = tracing::info_span!(
        parent: None,
        "reconcile",
        otel.name = name,
        muster.key = ?proposal.key,
        muster.kind = write.and_then(Write::key).map(|key| &key.kind),
        muster.uid = write.and_then(Write::key).map(|key| &key.id),
        muster.name = listing.map(|listing| &listing.name),
        k8s.namespace.name = listing.map(|listing| &listing.namespace),
        muster.phase = transition.map(|transition| &transition.phase),
        muster.reason = transition.map(|transition| &transition.reason),
        trace_id = Empty,
    );
    trace::adopt(span, proposal.traceparent())
}

/// The span of one call to the store that carries all these decisions.
pub(crate) fn commit<'a>(decisions: impl ExactSizeIterator<Item = &'a Span>) -> Span {
    let count = decisions.len();
    let span = || tracing::info_span!(parent: None, "commit decisions", muster.transactions = count, trace_id = Empty);
    trace::batch(span, decisions)
}

/// The span of an effect. It shows only the name of the enum variant, because a Job's template may hold secrets.
pub(crate) fn effect(effect: &impl Debug) -> Span {
    let name = format!("effect {}", variant(effect).to_lowercase());
    trace::adopt(tracing::info_span!("effect", otel.name = name, trace_id = Empty), "")
}

fn variant(value: &impl Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}
