//! Drawing rows as a chart, and entries as a list.

use std::collections::BTreeMap;

use maud::{Markup, html};
use muster_api::{
    Time,
    v1::{TimelineEntry, timeline_entry::Weight},
};
use muster_model::{UNNAMED, column::Outlook, kinds};
use muster_text::path;

use super::{reading::Reading, rows::Row};
use crate::pages::{
    charts::{self, Bar, Lane, Mark, Period, Shape},
    parts::{self, counted},
    visit::Visit,
};

const ENTRIES_LISTED: usize = 40;
/// A lane draws only its latest bars and marks one by one. A crash loop has hundreds.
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
    let (bars, marks) =
        (with_earlier_joined(&row.bars), row.marks[row.marks.len().saturating_sub(MOST_IN_A_LANE)..].to_vec());
    charts::lane(period, &Lane { id: format!("lane-{}", row.uid), label, note: row.note.clone(), bars, marks })
}

/// The latest bars, after one that stands for all the earlier ones.
fn with_earlier_joined(bars: &[Bar]) -> Vec<Bar> {
    let (earlier, latest) = bars.split_at(bars.len().saturating_sub(MOST_IN_A_LANE));
    let joined = earlier.first().zip(earlier.last()).map(|(first, last)| Bar {
        start: first.start,
        end: last.end,
        outlook: if earlier.iter().any(|bar| bar.outlook == Outlook::Bad) { Outlook::Bad } else { last.outlook },
        text: counted(earlier.len(), "earlier state", "earlier states"),
    });
    joined.into_iter().chain(latest.iter().cloned()).collect()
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

/// What the marks mean.
pub(super) fn legend() -> Markup {
    let shapes = [
        (Shape::Failure, "Failed"),
        (Shape::Success, "Succeeded"),
        (Shape::Event, "Event"),
        (Shape::Rollout, "Rollout"),
    ];
    charts::legend(
        &shapes,
        html! { li { span.swatch.bad {} "Trouble" } li { span.swatch.hatched {} "Muster was blind" } },
    )
}

/// What a chart of this period leaves out, if there was more than was read.
pub(super) fn cuts(reading: &Reading, period: Period) -> Markup {
    let within = |time: Option<Time>| time.filter(|time| *time > period.start).map(|time| parts::time(Some(time)));
    html! {
        @if let Some(time) = within(reading.trouble_since) {
            p.notice.waiting { "There was more trouble than fits. It is complete only from " (time) ". Zoom in, or pick a namespace." }
        } @else if let Some(time) = within(reading.routine_since()) {
            p.faint {
                "All trouble is drawn. Routine work is drawn and counted only from " (time) "."
                @if let Some(time) = within(reading.notable_since) { " Events, rollouts and cordons are drawn only from " (time) "." }
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_with_many_states_has_no_blank_where_the_earlier_ones_were() {
        let bar = |number: i64| Bar {
            start: Time::from_micros(number),
            end: Time::from_micros(number + 1),
            outlook: if number == 7 { Outlook::Bad } else { Outlook::Good },
            text: String::new(),
        };
        let drawn = with_earlier_joined(&(0..100).map(bar).collect::<Vec<_>>());
        let first = &drawn[0];
        assert_eq!((drawn.len(), first.start.micros(), first.end), (41, 0, drawn[1].start));
        assert_eq!((first.text.as_str(), first.outlook), ("60 earlier states", Outlook::Bad));
    }
}
