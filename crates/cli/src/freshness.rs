//! Saying how far an answer can be trusted.

use muster_api::v1::Freshness;

use crate::terminal::{Tone, remark};

/// Why an answer may not reflect the cluster, if it may not.
pub(crate) fn doubt(freshness: &Option<Freshness>) -> Option<String> {
    let freshness = freshness.as_ref().filter(|freshness| freshness.stale || !freshness.problems.is_empty())?;
    let lead = match freshness.confirmed_through {
        // A pause of effects, say, hides nothing.
        _ if !freshness.stale && freshness.problems.len() == freshness.conditions.len() => {
            return Some(freshness.problems.join(" "));
        }
        _ if !freshness.stale => "Muster cannot see everything.".to_owned(),
        Some(time) => format!("This is stale: it is confirmed only through {}.", stamp(time)),
        None => "This is incomplete: Muster has not listed the cluster yet.".to_owned(),
    };
    Some([lead].iter().chain(&freshness.problems).cloned().collect::<Vec<_>>().join(" "))
}

pub(crate) fn warn(freshness: &Option<Freshness>) {
    if let Some(doubt) = doubt(freshness) {
        remark(Tone::Warning, &doubt);
    }
}

pub(crate) fn stamp(time: muster_api::Time) -> String {
    jiff::Timestamp::from(time).strftime("%F %T UTC").to_string()
}

/// When Muster was blind, in a sentence.
pub(crate) fn blindness(gap: &muster_api::v1::CoverageGap) -> String {
    let [from, to] = [gap.start_time, gap.end_time].map(|time| time.map(stamp));
    let (from, to) = (from.unwrap_or_else(|| "the start".to_owned()), to.unwrap_or_else(|| "now".to_owned()));
    format!("Muster was blind to {}s from {from} to {to} ({}). {}", gap.kind, gap.reason, gap.message)
}
