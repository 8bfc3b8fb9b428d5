//! Coverage gaps: the times for which a feed proves nothing.

use muster_api::{Time, store::Feed, v1::CoverageGap};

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

/// A gap that has not ended.
pub(crate) fn open(feed: &Feed, reason: Reason, message: String, start: Time) -> CoverageGap {
    let (kind, group, namespace) = (feed.kind.clone(), feed.group.clone(), feed.namespace.clone());
    CoverageGap { kind, group, namespace, start_time: Some(start), end_time: None, reason: reason.to_string(), message }
}
