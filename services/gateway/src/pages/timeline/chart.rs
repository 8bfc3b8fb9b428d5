//! Drawing rows as a chart, and entries as a list.

use std::collections::BTreeMap;

use maud::{Markup, html};
use muster_api::v1::{TimelineEntry, timeline_entry::Weight};
use muster_model::{UNNAMED, column::Outlook, kinds};
use muster_text::path;

use super::{reading::Reading, rows::Row};
use crate::pages::{
    charts::{self, Lane, Mark, Period, Shape},
    parts::{self, counted},
    visit::Visit,
};

const ENTRIES_LISTED: usize = 40;
/// A lane keeps only its latest bars and marks. A crash loop has hundreds.
const MOST_IN_A_LANE: usize = 40;

pub(super) fn record_link(visit: &Visit, [cluster, kind, uid]: [&str; 3], name: &str) -> Markup {
    html! { @if let Some(kind) = kinds::named(kind) {
        span.faint { (kind.singular) " " } a href=(visit.link(kind, cluster, uid)) data-item { (if name.is_empty() { UNNAMED } else { name }) }
    } }
}

/// A record's own lane. Its name has its namespace if `has_namespace` is set.
pub(super) fn lane(visit: &Visit, period: Period, row: &Row, has_namespace: bool) -> Markup {
    let name = path(if has_namespace { &row.namespace } else { "" }, &row.name);
    let label = record_link(visit, [&row.cluster, &row.kind, &row.uid], &name);
    let (bars, marks) = (latest(&row.bars), latest(&row.marks));
    charts::lane(period, &Lane { id: format!("lane-{}", row.uid), label, note: row.note.clone(), bars, marks })
}

fn latest<T: Clone>(all: &[T]) -> Vec<T> {
    all[all.len().saturating_sub(MOST_IN_A_LANE)..].to_vec()
}

/// One lane for many rows, with a tick wherever one of them changed, and a cross wherever one was in trouble.
pub(super) fn folded_lane(period: Period, id: &str, rows: &[Row], place: &str) -> Markup {
    let mut marks = BTreeMap::new();
    for row in rows {
        let shape = if row.weight == Weight::Trouble { Shape::Failure } else { Shape::Tick };
        // Marks that would be drawn on top of each other are drawn once.
        let slot = (period.percent(row.latest) * 1.5) as u32;
        marks.entry((shape == Shape::Failure, slot)).or_insert(Mark { time: row.latest, shape, text: String::new() });
    }
    let note = match rows.iter().filter(|row| row.weight == Weight::Trouble).count() {
        0 => "No trouble".to_owned(),
        count => format!("{count} with trouble. Narrow the view to see them."),
    };
    let label = html! { span.faint { (counted(rows.len(), "other record", "other records")) (place) } };
    html! { @if !rows.is_empty() {
        (charts::lane(period, &Lane { id: id.to_owned(), label, note, bars: Vec::new(), marks: marks.into_values().collect() }))
    } }
}

/// What the marks mean, and what the chart leaves out.
pub(super) fn footnotes(reading: &Reading) -> Markup {
    let shapes = [
        (Shape::Failure, "Failed"),
        (Shape::Success, "Succeeded"),
        (Shape::Event, "Event"),
        (Shape::Rollout, "Rollout"),
    ];
    html! {
        (charts::legend(&shapes, html! { li { span.swatch.bad {} "Trouble" } li { span.swatch.hatched {} "Muster was blind" } }))
        @if let Some(time) = reading.trouble_since {
            p #cut .notice.waiting { "There was more trouble than fits. It is complete only from " (parts::time(Some(time))) ". Zoom in, or pick a namespace." }
        } @else if let Some(time) = reading.routine_since() {
            p #cut .faint { "All trouble is drawn. Routine work is drawn and counted only from " (parts::time(Some(time))) "." }
        }
    }
}

/// The latest entries that are more than routine, in words.
pub(super) fn in_words(visit: &Visit, reading: &Reading) -> Markup {
    let mut entries = reading.entries();
    entries.retain(|entry| entry.weight() > Weight::Routine);
    entries.sort_by(|one, other| other.position.cmp(&one.position));
    entries.dedup_by(|one, other| one.position == other.position);
    html! { @if !entries.is_empty() { ol.moments { @for entry in entries.into_iter().take(ENTRIES_LISTED) { (item(visit, entry)) } } } }
}

fn item(visit: &Visit, entry: &TimelineEntry) -> Markup {
    let outlook = if entry.weight() == Weight::Trouble { Outlook::Bad } else { Outlook::Waiting };
    let (what, message) = match (&entry.transition, &entry.event) {
        (Some(change), _) if Outlook::of(&change.phase) == Outlook::Bad => {
            (parts::state(&change.phase), &change.message)
        }
        (Some(change), _) => (parts::badge(outlook, &change.reason), &change.message),
        (None, Some(event)) => (parts::badge(Outlook::Over, &format!("Event {}", event.reason)), &event.message),
        (None, None) => return html! {},
    };
    html! { li id={ "entry-" (entry.position) } {
        (parts::time(entry.time))
        div { (what) " " (record_link(visit, [&entry.cluster, &entry.kind, &entry.uid], &path(&entry.namespace, &entry.name))) p { (message) } }
    } }
}
