//! The timeline: things down and time across. It folds what is healthy, so it stays readable in a large cluster.

mod chart;
mod reading;
mod rows;

use std::time::Duration;

use maud::{Markup, html};
use muster_api::{
    Time,
    v1::{ListProblemsRequest, ListTimelineRequest, Problem, Worker, timeline_entry::Weight},
};
use muster_model::{
    Kind,
    kinds::{AnyRecord, ApiService, Record, Workers},
};
use prost::Message;

use self::{
    reading::{ENTRIES_OF_A_WEIGHT, Reading},
    rows::{Group, Row},
};
use super::{
    charts::{self, Lane, Period, Shape},
    list::list_in_scope,
    page::{Drawn, Page},
    parts,
    visit::{Visit, equals},
};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
const SHORTEST: Duration = Duration::from_secs(10);
const MOST_ROWS: usize = 60;
const MOST_ROWS_UNFOLDED: usize = 200;
/// How many rows a machine's page has for the work on its Node.
const ROWS_OF_WORK: usize = 20;

pub(super) async fn draw(visit: Visit) -> Drawn {
    let (period, node) = (visit.period(HOUR)?, visit.params.get("node"));
    let request = ListTimelineRequest {
        node: node.to_owned(),
        ..visit.timeline_request(visit.namespace(), period, ENTRIES_OF_A_WEIGHT)
    };
    let services = visit.client.services();
    let (reading, lasting) =
        tokio::join!(Reading::read(&visit.client, &services, request), lasting_trouble(&visit, period));
    let reading = reading?;

    let mut rows = rows::of_entries(reading.entries(), period.end);
    for old in lasting.into_iter().filter(|row| node.is_empty() || row.node == node) {
        match rows.iter_mut().find(|row| row.uid == old.uid) {
            // The record has only Events in the period.
            Some(row) if row.bars.is_empty() => (row.bars, row.weight, row.note) = (old.bars, old.weight, old.note),
            Some(_) => {}
            None => rows.push(old),
        }
    }
    let title = if node.is_empty() { "Timeline".to_owned() } else { format!("Timeline of {node}") };
    let body = html! {
        div #title .title { h1 { (title) } p.faint { (parts::time(Some(period.start))) " to " @if period.end == visit.now { "now" } @else { (parts::time(Some(period.end))) } } }
        (controls(&visit, period))
        (parts::forbidden_kinds(&reading.all.forbidden_kinds))
        div #chart data-zoom-from=(period.start) data-zoom-to=(period.end) {
            @if rows.is_empty() && reading.all.coverage_gaps.is_empty() {
                (parts::empty("Nothing changed in this period, or its records have been pruned. Zoom out to see more."))
            } @else {
                (charts::lanes(period, &reading.all.coverage_gaps, grouped(&visit, period, rows)))
                (chart::legend()) (chart::cuts(&reading, period))
            }
        }
        (parts::blind_periods(&reading.all.coverage_gaps))
        (parts::section("What happened, newest first", chart::in_words(&visit, &reading)))
    };
    Ok(Page::live(title, body, reading.all.freshness))
}

/// The records that are in trouble now, and have been since before the period.
async fn lasting_trouble(visit: &Visit, period: Period) -> Vec<Row> {
    let (cluster, namespace) = (visit.cluster().to_owned(), visit.namespace().to_owned());
    // Builds that have ended are no lasting trouble. A failure of this call shows in the timeline's own freshness too.
    let request = ListProblemsRequest { cluster, namespace, ended_after: Some(visit.now + DAY) };
    let (problems, workers) = tokio::join!(visit.client.each_problem(request), troubled_workers(visit));
    let problems = [problems.map(|answer| answer.problems).unwrap_or_default(), workers].concat();
    let lasting = problems.iter().filter(|problem| problem.start_time.is_some_and(|start| start < period.start));
    lasting.map(|problem| rows::of_problem(problem, period.end)).collect()
}

/// `ListProblems` speaks of pools, and never of their workers. This makes a problem of each worker that is in trouble.
async fn troubled_workers(visit: &Visit) -> Vec<Problem> {
    let on_node = Some(visit.params.get("node")).filter(|node| !node.is_empty()).map(|node| equals("node", node));
    let filter = format!("phase = UNREADY OR phase = STARTING {}", on_node.unwrap_or_default());
    let request = visit.list_request(visit.namespace(), filter, ENTRIES_OF_A_WEIGHT);
    let listed = list_in_scope(Worker::INFO, visit, request).await.map(|listed| listed.records).unwrap_or_default();
    let workers = listed.iter().filter_map(|record| Worker::decode(&record.to_bytes()[..]).ok());
    let problem = |worker: Worker| Problem {
        cluster: worker.cluster.clone(),
        node: worker.node.clone(),
        ..worker.header().problem(&worker.reason)
    };
    workers.filter(|worker| Workers::weight(worker) == Weight::Trouble).map(problem).collect()
}

fn controls(visit: &Visit, period: Period) -> Markup {
    let link = |start: Time, end: Time| {
        // A period that would reach into the future ends now, and keeps moving.
        let params = match end >= visit.now {
            true => visit.params.clone().with("until", "").with("since", muster_text::brief(end.since(start))),
            false => visit.params.clone().with("until", end.whole_seconds()).with("since", start.whole_seconds()),
        };
        params.link(&visit.path)
    };
    let Period { start, end } = period;
    let (half, quarter) = (period.length() / 2, period.length() / 4);
    let zoomed_in = if end == visit.now { link(start + half, end) } else { link(start + quarter, end - quarter) };
    let is_by_node = visit.params.get("group") == "node";
    let unfolds = visit.params.get("show") == "all";
    html! { div #controls .controls {
        (parts::period_choices(&visit.params, &visit.path, &["15m", "1h", "6h", "1d", "7d"], "1h"))
        nav.switch aria-label="Move and zoom" {
            a href=(link(start - half, end - half)) aria-keyshortcuts="ArrowLeft" { "← Earlier" }
            @if period.length() > SHORTEST { a href=(zoomed_in) aria-keyshortcuts="+" { "Zoom in" } }
            a href=(link(start - half, end + half)) aria-keyshortcuts="-" { "Zoom out" }
            @if end < visit.now { a href=(link(start + half, end + half)) aria-keyshortcuts="ArrowRight" { "Later →" } }
        }
        nav.switch aria-label="Grouping" {
            a href=(visit.changed("group", "")) aria-current=[(!is_by_node).then_some("true")] { "By namespace" }
            a href=(visit.changed("group", "node")) aria-current=[is_by_node.then_some("true")] { "By Node" }
        }
        nav.switch aria-label="Folding" {
            a href=(visit.changed("show", "")) aria-current=[(!unfolds).then_some("true")] { "Fold healthy" }
            a href=(visit.changed("show", "all")) aria-current=[unfolds.then_some("true")] { "Show all" }
        }
        @if !visit.params.get("node").is_empty() { a.button href=(visit.changed("node", "")) { "All Nodes" } }
    } }
}

fn grouped(visit: &Visit, period: Period, rows: Vec<Row>) -> Markup {
    let is_by_node = visit.params.get("group") == "node";
    let (field, nameless) = if is_by_node { ("node", "On no Node") } else { ("namespace", "Nodes and the cluster") };
    let place = |row: &Row| if is_by_node { row.node.clone() } else { row.namespace.clone() };
    let key =
        |row: &Row| if visit.is_of_all_clusters() { format!("{} {}", row.cluster, place(row)) } else { place(row) };
    let unfolds = visit.params.get("show") == "all";
    let (groups, rest) = rows::arrange(rows, key, unfolds, if unfolds { MOST_ROWS_UNFOLDED } else { MOST_ROWS });
    html! {
        @for (key, Group { shown, folded }) in &groups {
            @let (cluster, name) = shown.first().map(|row| (row.cluster.as_str(), place(row))).unwrap_or_default();
            @let heading = html! {
                @if visit.is_of_all_clusters() { (cluster) ": " }
                @if name.is_empty() { (nameless) } @else { a href=(visit.changed(field, &name)) { (name) } }
            };
            @let rollouts: Vec<_> = shown.iter().flat_map(|row| &row.marks).filter(|mark| mark.shape == Shape::Rollout).cloned().collect();
            (charts::group_heading(period, &format!("group-{key}"), &heading, &rollouts))
            @for row in shown { (chart::lane(visit, period, row, is_by_node)) }
            (chart::folded_lane(period, &format!("folded-{key}"), folded, ""))
        }
        (chart::folded_lane(period, "elsewhere", &rest, if groups.is_empty() { "" } else { ", elsewhere" }))
    }
}

/// The last day of a record's life, or all of it if that is shorter. `end` is when the record ended.
fn last_day(visit: &Visit, start: Option<Time>, end: Option<Time>) -> Period {
    let end = end.map_or(visit.now, |end| (end + SHORTEST).min(visit.now));
    Period { start: start.unwrap_or_default().max(end - DAY).min(end - SHORTEST), end }
}

/// A section with one record's states and Events, for that record's page.
pub(super) async fn of_record(visit: &Visit, record: &dyn AnyRecord, heading: &str, end: Option<Time>) -> Markup {
    let header = record.header();
    let period = last_day(visit, header.create_time, end);
    // The entry that began the first state may be much older than the period.
    let whole_life = Period { start: Time::default(), end: visit.now };
    let request = ListTimelineRequest {
        uid: header.uid.to_owned(),
        ..visit.timeline_request(header.namespace, whole_life, ENTRIES_OF_A_WEIGHT)
    };
    let past = Reading::read(&visit.client, &[record.info().service], request).await;
    parts::section(
        heading,
        parts::or_excuse(&past, |past| {
            let Row { bars, marks, .. } = rows::of_entries(past.entries(), period.end).pop().unwrap_or_default();
            let lane = Lane { label: html! { (header.shown_name()) }, bars, marks, ..Lane::default() };
            let gaps: Vec<_> = past
                .all
                .coverage_gaps
                .iter()
                .filter(|gap| gap.end_time.is_none_or(|end| end > period.start))
                .cloned()
                .collect();
            html! { (charts::lanes(period, &gaps, charts::lane(period, &lane))) (chart::cuts(past, period)) }
        }),
    )
}

/// A section with the builds and workers that changed on a Node in the last day of its machine's life.
pub(super) async fn of_work_on(visit: &Visit, node: &str, start: Option<Time>, end: Option<Time>) -> Markup {
    if node.is_empty() {
        return html! {};
    }
    let period = last_day(visit, start, end);
    let request =
        ListTimelineRequest { node: node.to_owned(), ..visit.timeline_request("", period, ENTRIES_OF_A_WEIGHT) };
    let services: Vec<_> = visit
        .client
        .services()
        .into_iter()
        .filter(|it| matches!(it, ApiService::Builds | ApiService::Workers))
        .collect();
    let content = parts::or_excuse(&Reading::read(&visit.client, &services, request).await, |reading| {
        let rows = rows::of_entries(reading.entries(), period.end);
        let doubts = reading.all.freshness.iter().filter(|it| it.stale).flat_map(|it| &it.problems);
        let missing = html! {
            (parts::forbidden_kinds(&reading.all.forbidden_kinds))
            @for doubt in doubts.take(3) { p.notice.waiting { (doubt) } }
        };
        if rows.is_empty() && missing.0.is_empty() {
            return parts::empty("No build or worker started, ended or changed here in this period.");
        }
        let (groups, _) = rows::arrange(rows, |_| String::new(), true, ROWS_OF_WORK);
        let lanes = html! { @for (_, group) in &groups {
            @for row in &group.shown { (chart::lane(visit, period, row, true)) }
            (chart::folded_lane(period, "folded", &group.folded, ""))
        } };
        html! { (missing) (charts::lanes(period, &reading.all.coverage_gaps, lanes)) (chart::legend()) (chart::cuts(reading, period)) }
    });
    parts::section_with(
        "What ran and failed here",
        html! { a href=(visit.link_to_node(node, end)) { "Open in the timeline" } },
        content,
    )
}
