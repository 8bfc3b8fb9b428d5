//! The pieces of a record's page: its heading, its cause, its Events and its history.

use maud::{Markup, html};
use muster_api::{
    Time,
    v1::{Condition, CoverageGap, Event, Explanation, Finding, FindingReference, Transition, problem::Severity},
};
use muster_model::{
    column::Outlook,
    kinds::{AnyRecord, Record},
    span::time_of,
};
use muster_text::as_sentence;

use super::table::phase_and_trouble;
use super::text::{class, counted, fact, facts, outside_link, section, section_with, state, time, words};
use crate::{
    pages::{page::Page, visit::Visit},
    params::Params,
};

/// How many transitions are shown. The JSON has more.
const TRANSITIONS_SHOWN: usize = 50;

/// The record's kind, namespace, name and phase, with a button for each of `actions`.
pub fn record_heading(visit: &Visit, record: &dyn AnyRecord, actions: &[String]) -> Markup {
    let (header, list) = (record.header(), format!("/{}", record.info().plural));
    html! {
        nav.crumbs aria-label="Where this is" {
            a href=(visit.scope_in("").link(&list)) { (words(record.info().plural)) }
            @if !header.namespace.is_empty() { " / " a href=(visit.scope_in(header.namespace).link(&list)) { (header.namespace) } }
        }
        div #title .title {
            h1 { (header.shown_name()) }
            div { (phase_and_trouble(record)) }
            div.actions { @for action in actions {
                a.button href=(visit.link_below(record, action, Params::default())) { (words(action)) "…" }
            } }
        }
        @if !header.reconcile_error.is_empty() {
            p #stuck .notice.bad { "Muster cannot bring it up to date: " (header.reconcile_error) }
        }
    }
}

/// Why a record is in its state. `more` are the facts that go with that, such as what to do.
pub fn verdict(outlook: Outlook, cause: &str, more: impl IntoIterator<Item = (String, Markup)>) -> Markup {
    html! { div #verdict .verdict.(class(outlook)) { p.lead { (cause) } (facts(more)) } }
}

/// The outlook of a record's phase, unless the record has a problem.
pub fn outlook_of(record: &dyn AnyRecord) -> Outlook {
    match record.live_problems().iter().map(|problem| problem.severity()).max() {
        Some(Severity::Error) => Outlook::Bad,
        Some(_) => Outlook::Waiting,
        None => Outlook::of(record.header().phase),
    }
}

/// The summary without its first sentence, which names the record and its phase as the heading does.
fn cause_of(explanation: &Explanation) -> &str {
    explanation.summary.split_once("). ").map_or(&explanation.summary, |(_, cause)| cause)
}

/// What to do, and whether trying again could help.
fn advice(explanation: &Explanation) -> [(String, Markup); 2] {
    let retry = explanation.retryable.map_or("", |could| if could { "Could help" } else { "Would not help" });
    [fact("What to do", &explanation.advice), fact("Trying again", retry)]
}

/// The findings that the record is a member of.
fn findings(visit: &Visit, record: &dyn AnyRecord, explanation: &Explanation) -> Vec<(String, Markup)> {
    let pointer = |finding: &FindingReference| {
        let link = visit.link(Finding::INFO, record.header().cluster, &finding.uid);
        fact("Part of a pattern", html! { (finding.message) " " a href=(link) { "See the finding" } })
    };
    explanation.findings.iter().map(pointer).collect()
}

/// The lines of the log that show the failure, with a link to the log.
fn failing_lines(visit: &Visit, record: &dyn AnyRecord, explanation: &Explanation) -> Markup {
    match (explanation.failing_lines.as_str(), explanation.log_note.as_str()) {
        ("", "") => html! {},
        ("", note) => section("Failing lines", html! { p.empty { (as_sentence(note)) } }),
        (lines, _) => {
            let link = html! { a href=(visit.link_below(record, "log", Params::default())) { "The whole log" } };
            section_with("Failing lines", link, html! { pre.log { (lines) } })
        }
    }
}

pub fn events<'a>(events: impl IntoIterator<Item = &'a Event>) -> Markup {
    let rows = html! { @for event in events {
        li {
            (time(event.last_time))
            div {
                span.badge.(if event.r#type == "Warning" { "waiting" } else { "over" }) { (event.reason) }
                @if let Some(object) = &event.object { span.faint { " on " (object.kind) " " (object.name) } }
                @if event.count > 1 { span.faint { ", " (event.count) " times" } }
                p { (event.message) }
            }
        }
    } };
    section("Events", html! { @if !rows.0.is_empty() { ol.moments { (rows) } } })
}

/// A record's transitions, which are given oldest first. `earlier_count` more came before them.
pub fn history(transitions: &[Transition], earlier_count: i32) -> Markup {
    let (earlier, shown) = transitions.split_at(transitions.len().saturating_sub(TRANSITIONS_SHOWN));
    let left_out = earlier.len() + usize::try_from(earlier_count).unwrap_or(0);
    let content = html! { @if !shown.is_empty() {
        @if left_out > 0 { p.faint { (counted(left_out, "earlier change is", "earlier changes are")) " not shown, or pruned." } }
        ol.moments { @for (number, transition) in (1..).zip(shown) {
            li {
                (time(time_of(transition)))
                div {
                    (state(&transition.phase)) " " (transition.reason)
                    @if !transition.caller.is_empty() { span.faint { " by " (transition.caller) } }
                    // The message of the present state is at the top of the page.
                    @if number < shown.len() { p.faint { (transition.message) } }
                }
            }
        } }
    } };
    section("History", content)
}

/// The times when Muster was blind.
pub fn blind_periods(gaps: &[CoverageGap]) -> Markup {
    html! { @if !gaps.is_empty() {
        div #blind .notice.blind { ul { @for gap in gaps.iter().rev().take(3) {
            li {
                "Muster was blind to " (gap.kind) "s from " (time(gap.start_time)) " to "
                @if gap.end_time.is_some() { (time(gap.end_time)) } @else { "now" }
                ". " (gap.message)
            }
        } } }
    } }
}

pub fn conditions(conditions: &[Condition], already_said: &str) -> Markup {
    let content = html! { @if !conditions.is_empty() {
        ol.moments { @for condition in conditions {
            li {
                span { (time(condition.last_transition_time)) }
                div {
                    strong { (condition.r#type) } " is " (condition.status) span.faint { " (" (condition.reason) ")" }
                    @if condition.message != already_said { p.faint { (condition.message) } }
                }
            }
        } }
    } };
    section("Conditions", content)
}

/// The facts that every record has. `trace_id` is that of its whole life, if it has one.
pub fn common_facts(
    visit: &Visit,
    record: &dyn AnyRecord,
    transitions: &[Transition],
    trace_id: &str,
) -> Vec<(String, Markup)> {
    let (header, kind) = (record.header(), record.info());
    let of_transitions = transitions.iter().rev().map(|transition| transition.trace_id.as_str());
    let trace_id = [trace_id].into_iter().chain(of_transitions).find(|id| !id.is_empty());
    let trace = html! { @if let Some(id) = trace_id { @match &visit.app.trace_url {
        Some(url) => (outside_link(&url.replace("{trace_id}", id), "Open the trace")),
        None => code { (id) },
    } } };
    let labels = html! { @for (key, value) in header.labels {
        @let selector = format!("{key}={value}");
        a.label href=(visit.scope_in(header.namespace).with("labels", &selector).link(&format!("/{}", kind.plural))) { (selector) }
    } };
    let json = visit.scope_in("").link(&format!("/v1{}", kind.page_path("", header.uid)));
    vec![
        fact("Created", time(header.create_time)),
        fact("Trace", trace),
        fact("Labels", labels),
        fact("Record", html! { a href=(json) { "As JSON" } }),
    ]
}

/// A Node's name, which leads to its machine, and a link to what else happened on it around a time.
pub fn node_links(visit: &Visit, node: &str, around: Option<Time>) -> Markup {
    html! { @if !node.is_empty() {
        a href=(visit.scope_in("").with("node.name", node).link("/machines")) { (node) }
        " · " a href=(visit.link_to_node(node, around)) { "Its timeline" }
    } }
}

/// The page of a record that has an explanation. `content` comes before the Events, and `more` goes under the cause.
pub struct Explained<'a> {
    pub record: &'a dyn AnyRecord,
    pub explanation: &'a Explanation,
    pub more: Vec<(String, Markup)>,
    pub content: Markup,
    pub facts: Vec<(String, Markup)>,
    /// The trace of the record's whole life. Empty if it has none.
    pub trace_id: &'a str,
}

impl Explained<'_> {
    pub fn page(self, visit: &Visit) -> Page {
        let Self { record, explanation, more, content, facts, trace_id } = self;
        let main = html! {
            (failing_lines(visit, record, explanation))
            (content)
            (events(&explanation.events))
            (history(&explanation.transitions, explanation.earlier_transition_count))
        };
        let body = html! {
            (record_heading(visit, record, &explanation.actions))
            (verdict(outlook_of(record), cause_of(explanation), more.into_iter().chain(advice(explanation)).chain(findings(visit, record, explanation))))
            (blind_periods(&explanation.coverage_gaps))
            (with_facts(main, facts.into_iter().chain(common_facts(visit, record, &explanation.transitions, trace_id))))
        };
        let title = format!("{} is {}", record.header().name, words(record.header().phase).to_lowercase());
        Page::live(title, body, explanation.freshness.clone())
    }
}

/// A record's page: the main column, and the facts beside it.
pub fn with_facts(main: Markup, beside: impl IntoIterator<Item = (String, Markup)>) -> Markup {
    html! { div #columns .columns { div { (main) } div.side { (facts(beside)) } } }
}
