//! What the rules for findings read.

use muster_api::{Time, store::NodeState, v1::finding::Type};
use muster_model::{Decision, Memo, View, kinds::Findings, signal::SIGNAL};

use super::{intake::EVERY, publishing::Publication};
use crate::rules::{
    audience::Viewer,
    choice::Choice,
    failing, flaky,
    incident::{self, Incident},
    outbox::Call,
    series::{self, Series},
    slower,
    suspect_node::{self, NodeWindow},
};

/// Deletes a window if the signals have been taken in through `end`, and otherwise waits for that. Returns whether it did.
fn drop_after<M: Memo>(window: &M, end: Option<Time>, decision: &mut Decision<Call>, view: &mut View<'_>) -> bool {
    let is_over = end.is_some_and(|end| view.proof_of_feed(SIGNAL).reaches(end));
    if is_over {
        drop_now(window, decision, view);
    } else {
        decision.wake_at(end);
    }
    is_over
}

fn drop_now<M: Memo>(window: &M, decision: &mut Decision<Call>, view: &mut View<'_>) {
    view.guard_memo::<M>(window.id());
    decision.writes.push(M::delete(window.id()));
}

pub(super) fn incident(id: &str, choices: &[Choice], now: Time, view: &mut View<'_>) -> Decision<Call> {
    let mut decision = Decision::default();
    let Some(mut incident) = view.unguarded_memo::<Incident>(id) else { return decision };
    let (proof, end_time) = (view.proof_of_feed(SIGNAL), incident.end_time());
    let is_dropped = drop_after(&incident, end_time.and(end_time.max(incident.watch_end)), &mut decision, view);
    let is_over = end_time.is_some_and(|end| proof.reaches(end));
    if !is_over {
        decision.wake_at(end_time);
    } else if !std::mem::take(&mut incident.cases).is_empty() && !is_dropped {
        view.guard_memo::<Incident>(id);
        decision.writes.push(incident.put());
    }
    let members = incident.members(proof);
    decision.wake_at(incident.next_count_time(proof));

    let mut publication = Publication::of(incident.topic.clone().unwrap_or_default(), choices, now, view);
    publication.wider_topic = Some(incident.wider_topic.clone()).filter(|topic| !topic.is_empty());
    decision.writes.extend(publication.update(|viewer| incident.report(&members, viewer), incident::RESOLUTION, view));
    decision
}

pub(super) fn node(name: &str, choices: &[Choice], now: Time, view: &mut View<'_>) -> Decision<Call> {
    let mut decision = Decision::default();
    let Some(window) = view.unguarded_memo::<NodeWindow>(name) else { return decision };
    let publication = Publication::of(suspect_node::topic(name), choices, now, view);
    // An install that may not watch Nodes takes every Node to be there and ready.
    let node = view.linked_objects::<NodeState>(name).into_iter().rfind(|node| node.is_present());
    let has_gone = node.is_none() && view.peek_is_readable::<NodeState>("");
    let is_open = publication.whole.is_some();

    let idle_end = window.update_time.map(|time| time + suspect_node::IDLE_LIMIT);
    let (evidence, resolution) = if has_gone {
        drop_now(&window, &mut decision, view);
        (None, "The Node has gone.")
    } else if drop_after(&window, idle_end, &mut decision, view) {
        (None, "No build has run on the Node for a week.")
    } else {
        let is_ready = node.as_ref().is_none_or(|node| node.state.unready_since.is_none());
        let (node_count, since) = (view.peek_memo_count::<NodeWindow>(EVERY), node.and_then(|node| node.create_time));
        (window.evidence(node_count, since, is_open).filter(|_| is_ready || is_open), suspect_node::RESOLUTION)
    };
    decision.writes.extend(publication.update(
        |viewer| suspect_node::report(name, evidence?, viewer),
        resolution,
        view,
    ));
    decision
}

pub(super) fn series(id: &str, choices: &[Choice], now: Time, view: &mut View<'_>) -> Decision<Call> {
    let mut decision = Decision::default();
    let Some(mut series) = view.unguarded_memo::<Series>(id) else { return decision };
    let is_idle = drop_after(&series, series.update_time.map(|time| time + series::IDLE_LIMIT), &mut decision, view);
    let is_suspect = |node: &str| view.count_records::<Findings>(&suspect_node::topic(node).to_string()) > 0;
    if !is_idle && series.excuse_failures_on(is_suspect) {
        view.guard_memo::<Series>(id);
        decision.writes.push(series.put());
    }

    for (r#type, resolution) in [
        (Type::FailingSeries, failing::RESOLUTION),
        (Type::FlakySeries, flaky::RESOLUTION),
        (Type::SlowerSeries, slower::RESOLUTION),
    ] {
        let publication = Publication::of(series.topic(r#type), choices, now, view);
        let open = publication.whole.clone();
        let report_for = |viewer: Viewer<'_>| match r#type {
            _ if is_idle => None,
            Type::FailingSeries => failing::judge(&series.seen_by(viewer), open.is_some()),
            Type::FlakySeries => flaky::judge(&series.seen_by(viewer), open.is_some()),
            _ => slower::judge(&series.seen_by(viewer), open.as_ref()),
        };
        let resolution = if is_idle { "The series has not run for 30 days." } else { resolution };
        decision.writes.extend(publication.update(report_for, resolution, view));
    }
    decision
}
