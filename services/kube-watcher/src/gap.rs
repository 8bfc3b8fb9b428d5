//! Coverage gaps: the periods in which a feed may have missed changes.

use muster_api::{Time, store::Feed, v1::CoverageGap};
use muster_model::feed::kubernetes_kind;

/// Why a feed had to list again.
#[derive(Clone, Copy, strum::Display)]
pub(crate) enum Reason {
    HistoryExpired,
    ClusterReplaced,
    ClusterRestored,
    UnreadableEvent,
    AuditFoundDrift,
    VersionChanged,
    KindRemoved,
    ScopeChanged,
}

/// A gap in `feed` that has not ended yet.
pub(crate) fn open(feed: &Feed, reason: Reason, message: String, start: Time) -> CoverageGap {
    let (kind, group, namespace) = (kubernetes_kind(feed).to_owned(), feed.group.clone(), feed.namespace.clone());
    CoverageGap { kind, group, namespace, start_time: Some(start), end_time: None, reason: reason.to_string(), message }
}
