//! A build: its cause, whose fault that is and what to do; then the evidence.

use maud::{Markup, html};
use muster_api::{Time, duration::from_proto, v1::*};
use muster_model::{column::Outlook, kinds::Record};
use muster_text::brief;

use super::{
    charts::{self, Bar, Lane, Period},
    page::Drawn,
    parts::{self, Explained, fact, section, section_with},
    series,
    visit::{Visit, equals},
};
use crate::params::Params;

const RECENT_RUNS: i32 = 24;

pub(super) async fn draw(visit: Visit) -> Drawn {
    let answer: ExplainBuildResponse = visit.ask("Explain", Build::INFO).await?;
    let (build, explanation) = (answer.build.unwrap_or_default(), answer.explanation.unwrap_or_default());
    let content = html! {
        (section("Where the time went", waterfall(&build, &explanation, visit.now)))
        (section("Attempts", attempts(&visit, &build, &answer.evidence)))
        (recent_runs(&visit, &build).await)
    };
    let (more, facts) = (vec![fact("Whose fault", parts::fault(build.failure_class()))], facts(&visit, &build));
    Ok(Explained { record: &build, explanation: &explanation, more, content, facts, trace_id: &build.trace_id }
        .page(&visit))
}

fn facts(visit: &Visit, build: &Build) -> Vec<(String, Markup)> {
    let latest_node = build.attempts.last().map_or("", |attempt| &attempt.node);
    let node = if build.failure_node.is_empty() { latest_node } else { &build.failure_node };
    let link = |kind, uid: &str, text: &str| html! { @if !uid.is_empty() { a href=(visit.link(kind, &build.cluster, uid)) { (text) } } };
    let series = visit.link_to_series(&build.cluster, &build.namespace, &build.series);
    let mut facts = vec![
        fact("Cause", &build.failure_reason),
        fact("Failed step", &build.failed_step),
        fact("CI job", html! { @if !build.url.is_empty() { (parts::outside_link(&build.url, "Open the CI job")) } }),
        fact(
            "Logs",
            html! { @if !build.logs_url.is_empty() { (parts::outside_link(&build.logs_url, "Open the logs")) } },
        ),
        fact("Node", parts::node_links(visit, node, build.end_time)),
        fact("Series", html! { @if !build.series.is_empty() { a href=(series) { (build.series) } } }),
        fact("Took", series::length(build.duration)),
        fact("Source", html! { @if let Some(source) = &build.source { (source.kind) " " (source.name) } }),
        fact("Part of", link(Build::INFO, &build.run_uid, "Its run")),
        fact("Retry of", link(Build::INFO, &build.retry_of, "An earlier build")),
        fact(
            "Retried as",
            link(Build::INFO, build.retry.as_ref().map_or("", |retry| &retry.build_uid), "A later build"),
        ),
        fact("Definition", link(BuildDefinition::INFO, &build.definition_uid, &build.series)),
        fact("Image", &build.output_image),
    ];
    facts.extend(build.annotations.iter().map(|(key, value)| fact(key.trim_start_matches("muster.dev/"), value)));
    facts
}

/// The queue, the start-up, and then the steps of a run or else the attempts.
fn waterfall(build: &Build, explanation: &Explanation, now: Time) -> Markup {
    let last_known = build.end_time.or(build.observe_time.filter(|_| !build.phase().is_open())).unwrap_or(now);
    let mut lanes = Vec::new();
    let mut add = |label: Markup, note: &str, state: &str, start: Option<Time>, end: Option<Time>| {
        let end = end.unwrap_or(last_known);
        let bar = start.map(|start| Bar { start, end, outlook: Outlook::of(state), text: brief(end.since(start)) });
        lanes.push(Lane { label, note: note.to_owned(), bars: Vec::from_iter(bar), ..Lane::default() });
    };
    let is_waiting = |span: &&Span| ["QUEUED", "STARTING"].contains(&span.state.as_str());
    for span in explanation.spans.iter().filter(|span| build.steps.is_empty() || is_waiting(span)) {
        let label = html! { @if span.nested { "↳ " } (span.label) };
        add(label, &span.note, &span.state, span.start_time, span.end_time);
    }
    for step in &build.steps {
        let state = step.phase().as_str_name();
        let exit = step.exit_code.map(|code| format!("exit {code}"));
        let tries = (step.retry_count > 0).then(|| format!("tried {} times", step.retry_count.saturating_add(1)));
        let tolerated = step.tolerated.then(|| "the run went on".to_owned());
        let notes: Vec<_> = [Some(state.to_lowercase()), exit, tries, tolerated].into_iter().flatten().collect();
        add(html! { (step.name) }, &notes.join(", "), state, step.start_time, step.end_time);
    }
    let times = lanes.iter().flat_map(|lane| &lane.bars).flat_map(|bar| [bar.start, bar.end]);
    html! { @if let Some(period) = Period::around(times) {
        (charts::lanes(period, &[], html! { @for lane in &lanes { (charts::lane(period, lane)) } }))
        @if build.omitted_step_count > 0 { p.faint { (build.omitted_step_count) " more steps are not kept." } }
    } }
}

/// What became of each attempt, with a link to the log of each that did not succeed.
fn attempts(visit: &Visit, build: &Build, evidence: &[String]) -> Markup {
    let has_log = |attempt: &Attempt| attempt.start_time.is_some() && attempt.phase() > attempt::Phase::Succeeded;
    let with_logs: Vec<_> = (1..).zip(&build.attempts).filter(|(_, attempt)| has_log(attempt)).collect();
    html! {
        @if !evidence.is_empty() { ul.plain { @for line in evidence { li { (line) } } } }
        // The failing lines of a failed build already link to its last attempt's log.
        @if with_logs.len() > usize::from(build.phase() == build::Phase::Failed) {
            p.pager { @for (number, attempt) in with_logs {
                a.button href=(visit.link_below(build, "log", Params::default().with("attempt", number))) {
                    "Log of " (attempt.pod.as_ref().map_or("", |pod| &pod.name))
                }
            } }
        }
    }
}

async fn recent_runs(visit: &Visit, build: &Build) -> Markup {
    if build.series.is_empty() {
        return html! {};
    }
    let runs = visit
        .client
        .list::<Build>(visit.list_request(&build.namespace, equals("series", &build.series), RECENT_RUNS))
        .await;
    let strip = parts::or_excuse(&runs, |runs| {
        html! {
            ol.runs { @for run in runs.records.iter().rev() {
                @let phase = run.phase().as_str_name();
                @let outcome = format!("{}: {} {}", run.name, phase.to_lowercase(), run.failure_reason);
                li id={ "run-" (run.uid) } {
                    a.sign.(parts::class(Outlook::of(phase))) href=(visit.link_to(run)) aria-label=(outcome)
                        title={ (outcome) " " (from_proto(run.duration).map(brief).unwrap_or_default()) }
                        aria-current=[(run.uid == build.uid).then_some("true")] {}
                }
            } }
        }
    });
    let link =
        html! { a href=(visit.link_to_series(&build.cluster, &build.namespace, &build.series)) { "The whole series" } };
    section_with("Recent runs, oldest first", link, strip)
}
