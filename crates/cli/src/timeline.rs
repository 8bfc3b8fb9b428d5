//! Periods as bars on one axis.

use muster_api::{
    Time,
    v1::{Build, Transition, attempt},
};
use unicode_width::UnicodeWidthStr;

use crate::{
    table::{Cell, Table},
    terminal::{Terminal, Tone, brief, escape},
};

pub(crate) struct Span {
    label: String,
    start: Time,
    end: Time,
    tone: Tone,
    note: String,
}

/// The queue, the start-up and each attempt of a build.
pub(crate) fn of_build(build: &Build, now: Time) -> Vec<Span> {
    let is_open = build.phase().is_open();
    // A LOST build has no end, and the last that is known of it is when it was missed.
    let last = build.end_time.or(build.observe_time.filter(|_| !is_open)).unwrap_or(now);
    let mut spans = Vec::new();
    let mut add = |label: &str, start: Option<Time>, end: Option<Time>, tone, note: String| {
        spans.extend(start.map(|start| Span {
            label: label.to_owned(),
            start,
            end: end.unwrap_or(last).max(start),
            tone,
            note,
        }));
    };
    let obstacle =
        |applies: bool| build.obstacle.iter().filter(|_| applies).map(|obstacle| obstacle.reason.clone()).collect();
    let [is_scheduled, has_run] = [build.schedule_time, build.run_start_time].map(|time| time.is_some());
    let queue_end = build.schedule_time.or(build.run_start_time);
    // With no pod seen, a build that ran anyway cannot be said to have queued all its life.
    let label = if build.attempts.is_empty() && !is_open { "build" } else { "queued" };
    add(label, build.create_time, queue_end, Tone::Faint, obstacle(!is_scheduled));
    add("start-up", build.schedule_time, build.run_start_time, Tone::Warning, obstacle(!has_run));
    for (number, attempt) in (1..).zip(&build.attempts) {
        let cause = match (attempt.exit_code, &attempt.obstacle) {
            _ if !attempt.disruption.is_empty() => attempt.disruption.clone(),
            (Some(code), _) if code != 0 => format!("exit {code} ({})", attempt.exit_reason),
            (_, Some(obstacle)) => obstacle.reason.clone(),
            _ => attempt.phase().as_str_name().to_lowercase(),
        };
        let note = if attempt.node.is_empty() { cause } else { format!("{cause} on {}", attempt.node) };
        let tone = if attempt.phase() == attempt::Phase::Running {
            Tone::Plain
        } else {
            Tone::of(attempt.phase().as_str_name())
        };
        // Its number is not known if others have been left out.
        let label = if build.omitted_attempt_count > 0 { "attempt".to_owned() } else { format!("attempt {number}") };
        add(&label, attempt.start_time.or(attempt.create_time), attempt.end_time, tone, note);
        // A lone container would only repeat its attempt.
        for container in attempt.containers.iter().filter(|_| attempt.containers.len() > 1) {
            let (tone, note) = match container.exit_code {
                _ if container.sidecar => (Tone::Faint, "sidecar".to_owned()),
                Some(0) => (Tone::Good, "exit 0".to_owned()),
                Some(code) => (Tone::Bad, format!("exit {code} ({})", container.exit_reason)),
                None => (Tone::Plain, String::new()),
            };
            let label = format!("  {}", crate::terminal::shorten(&container.name, 20));
            add(&label, container.start_time, container.end_time.or(attempt.end_time), tone, note);
        }
    }
    spans
}

pub(crate) fn time_of(transition: &Transition) -> Option<Time> {
    transition.event_time.or(transition.record_time)
}

/// Each state until the next. The last one lasts until `now`, or has no length if the record has ended.
pub(crate) fn of_transitions(transitions: &[Transition], now: Option<Time>) -> Vec<Span> {
    let ends = transitions.iter().skip(1).map(time_of).chain([now]);
    let span = |(transition, end): (&Transition, Option<Time>)| {
        let (start, label) = (time_of(transition)?, transition.phase.clone());
        Some(Span {
            start,
            end: end.unwrap_or(start).max(start),
            tone: Tone::of(&label),
            label,
            note: transition.reason.clone(),
        })
    };
    transitions.iter().zip(ends).filter_map(span).collect()
}

pub(crate) fn render(spans: &[Span], terminal: Terminal) -> String {
    let (Some(first), Some(last)) =
        (spans.iter().map(|span| span.start).min(), spans.iter().map(|span| span.end).max())
    else {
        return String::new();
    };
    let widest = |text: fn(&Span) -> &str| spans.iter().map(|span| escape(text(span)).width()).max().unwrap_or(0);
    let beside = widest(|span| &span.label) + widest(|span| &span.note) + 18;
    let width = terminal.width.unwrap_or(80).saturating_sub(beside).clamp(10, 40);
    let whole = last.since(first);
    let column = |time: Time| (time.since(first).as_micros() * width as u128 / whole.as_micros().max(1)) as usize;
    let mut table = Table::new(&[]);
    (table.indent, table.cut) = (2, true);
    for Span { label, start, end, tone, note } in spans {
        let from = column(*start).min(width - 1);
        let length = column(*end).saturating_sub(from).max(1);
        let bar = if start == end { "▏".to_owned() } else { "█".repeat(length) };
        table.row([
            label.into(),
            Cell::new(*tone, &format!("{:from$}{bar}", "")),
            brief(end.since(*start)).into(),
            note.into(),
        ]);
    }
    let heading = terminal.paint(Tone::Strong, "Timeline");
    format!("\n{heading} ({} from {})\n{}", brief(whole), crate::freshness::stamp(first), table.render(terminal))
}
