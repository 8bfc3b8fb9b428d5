//! Records as the rows of a table. The columns are those of the command line.

use maud::{Markup, html};
use muster_api::{Time, v1::problem::Severity};
use muster_model::{
    column::{Outlook, Shown},
    kinds::AnyRecord,
};
use muster_text::brief;

use super::text::{ago, badge, state, words};
use crate::pages::visit::Visit;

/// A table of records of one kind. A record in trouble has its cause under its name.
pub fn records<'a>(visit: &Visit, records: impl IntoIterator<Item = &'a dyn AnyRecord>) -> Markup {
    let records: Vec<_> = records.into_iter().collect();
    let Some(first) = records.first() else { return html! {} };
    let rows: Vec<_> = records.iter().map(|record| own_cells(*record, visit.now)).collect();
    // A column that is empty in every row is left out.
    let headings = rows.first().into_iter().flatten().enumerate();
    let is_used = |column: usize| rows.iter().any(|row| row.get(column).is_some_and(|(_, cell)| !cell.0.is_empty()));
    let columns: Vec<_> =
        headings.filter(|(column, _)| is_used(*column)).map(|(column, (heading, _))| (column, heading)).collect();
    let shows_namespaces = visit.namespace().is_empty() && visit.in_path.0.is_empty();
    html! {
        table.records {
            thead { tr {
                th { (words(first.info().singular)) } th { "Phase" }
                @for (_, heading) in &columns { th.minor { (words(heading)) } }
                th.right.age { "Created" }
            } }
            tbody { @for (record, row) in records.iter().zip(&rows) {
                @let header = record.header();
                tr id={ "record-" (header.uid) } {
                    td.name {
                        a href=(visit.link_to(*record)) data-item {
                            @if visit.is_of_all_clusters() { span.faint { (header.cluster) ": " } }
                            @if shows_namespaces && !header.namespace.is_empty() { span.faint { (header.namespace) "/" } }
                            (header.shown_name())
                        }
                        @if is_in_trouble(*record) { p.cause { (header.message) } }
                    }
                    td { (phase_and_trouble(*record)) }
                    @for (column, _) in &columns { td.minor { @if let Some((_, cell)) = row.get(*column) { (cell) } } }
                    td.right.age.faint { (ago(header.create_time, visit.now)) }
                }
            } }
        }
    }
}

/// [`records`], for records whose kind is known.
pub fn typed_records<R: AnyRecord>(visit: &Visit, typed: &[R]) -> Markup {
    records(visit, typed.iter().map(|record| record as &dyn AnyRecord))
}

fn own_cells(record: &dyn AnyRecord, now: Time) -> Vec<(&'static str, Markup)> {
    let header = record.header();
    let columns = record.columns().usual;
    // A reason such as Completed only repeats the phase. One such as BackoffLimitExceeded says less than a failure's own.
    let has_better_reason =
        columns.iter().any(|column| matches!(column, ("FAILURE_REASON", Shown::Text(text)) if !text.is_empty()));
    let repeats_phase =
        header.reason.eq_ignore_ascii_case(header.phase) || ["Completed", "AsExpected"].contains(&header.reason);
    let cell = |(heading, value)| match (heading, value) {
        ("REASON", _) if has_better_reason || repeats_phase => (heading, html! {}),
        ("FAILURE_CLASS", Shown::Text(class)) => (heading, html! { (words(class)) }),
        (_, Shown::Fault(text)) => (heading, html! { (text) }),
        (_, value) => (heading, shown(value, now)),
    };
    columns.into_iter().map(cell).collect()
}

/// A record's phase. If that alone would reassure, as a machine's RUNNING does, its problem stands beside it.
pub fn phase_and_trouble(record: &dyn AnyRecord) -> Markup {
    let phase = record.header().phase;
    let problem = record.live_problems().pop().filter(|_| Outlook::of(phase) != Outlook::Bad);
    html! {
        (state(phase))
        @if let Some(problem) = problem {
            // A problem's state reads like "is UNHEALTHY (NodeNotReady)".
            @let trouble = problem.state.trim_start_matches("is ").split(" (").next().unwrap_or_default();
            @let outlook = if problem.severity() == Severity::Error { Outlook::Bad } else { Outlook::Waiting };
            @if trouble != phase { " " (badge(outlook, &words(trouble))) }
        }
    }
}

fn is_in_trouble(record: &dyn AnyRecord) -> bool {
    Outlook::of(record.header().phase) == Outlook::Bad || !record.live_problems().is_empty()
}

/// One value of a column.
pub fn shown(value: Shown<'_>, now: Time) -> Markup {
    match value {
        Shown::Text(text) => html! { (text) },
        Shown::Fault(text) => badge(Outlook::Bad, text),
        Shown::State(name) => state(name),
        Shown::Number(number) => html! { (number) },
        Shown::Flag(flag) => html! { @if flag { "yes" } @else { "no" } },
        Shown::Ratio(have, want) if have < want => badge(Outlook::Waiting, &format!("{have} of {want}")),
        Shown::Ratio(have, want) => html! { (have) " of " (want) },
        Shown::Age(time) => ago(time, now),
        Shown::Duration(duration) => html! { (duration.map(brief).unwrap_or_default()) },
    }
}
