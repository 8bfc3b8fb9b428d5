//! Drawing periods as bars on one axis.

use muster_api::{Time, v1::Span};
use unicode_width::UnicodeWidthStr;

use crate::{
    freshness::stamp,
    table::{Cell, Table},
    terminal::{Terminal, Tone, brief, escape, shorten},
};

/// The columns that a row needs for its indent, its gaps and its duration.
const MARGINS: usize = 18;

pub(crate) fn render(spans: &[Span], terminal: Terminal) -> String {
    let first = spans.iter().filter_map(|span| span.start_time).min();
    let last = spans.iter().filter_map(|span| span.end_time).max();
    let (Some(first), Some(last)) = (first, last) else { return String::new() };
    let widest = |text: fn(&Span) -> String| spans.iter().map(|span| text(span).width()).max().unwrap_or(0);
    let beside_bar = widest(label) + widest(|span| escape(&span.note)) + MARGINS;
    let width = terminal.width.unwrap_or(80).saturating_sub(beside_bar).clamp(10, 40);
    let whole = last.since(first);
    let column = |time: Time| (time.since(first).as_micros() * width as u128 / whole.as_micros().max(1)) as usize;

    let mut table = Table::indented();
    for span in spans {
        let (start, end) = (span.start_time.unwrap_or(first), span.end_time.unwrap_or(last));
        let from = column(start).min(width - 1);
        let bar = if start == end { "▏".to_owned() } else { "█".repeat(column(end).saturating_sub(from).max(1)) };
        let bar = Cell::new(Tone::of(&span.state), &format!("{:from$}{bar}", ""));
        table.row([label(span).into(), bar, brief(end.since(start)).into(), (&span.note).into()]);
    }
    let heading = terminal.paint(Tone::Strong, "Timeline");
    format!("\n{heading} ({} from {})\n{}", brief(whole), stamp(first), table.render(terminal))
}

fn label(span: &Span) -> String {
    if span.nested { format!("  {}", shorten(&span.label, 20)) } else { escape(&span.label) }
}
