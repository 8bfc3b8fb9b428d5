//! Things down and time across: a lane for each thing, with its states as bars and its moments as marks.

use maud::{Markup, html};
use muster_api::{Time, v1::CoverageGap};
use muster_model::column::Outlook;

use super::axis::Period;
use crate::pages::parts::{class, utc};

/// A bar narrower than this share of its lane has no room for its text.
const NARROWEST_LABELLED: f64 = 7.0;
/// Every bar is drawn at least this wide, so that a short one can still be seen.
const NARROWEST: f64 = 0.35;

/// A state, from one time to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Bar {
    pub start: Time,
    pub end: Time,
    pub outlook: Outlook,
    pub text: String,
}

/// What a mark stands for. Each has a shape of its own, so that colour is never the only difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Failure,
    Success,
    /// An ending with no verdict.
    Ending,
    Event,
    Rollout,
    /// A change that is folded away.
    Tick,
}

impl Shape {
    /// Draws the shape around the origin.
    pub(super) fn draw(self) -> Markup {
        match self {
            Self::Failure => html! { path.failure d="M-4.5-4.5l9 9m0-9l-9 9" {} },
            Self::Success => html! { circle.success r="3.5" {} },
            Self::Ending => html! { circle.ending r="3" {} },
            Self::Event => html! { path.event d="M0-5l5 9h-10z" {} },
            Self::Rollout => html! { path.rollout d="M0-6.5l6 6.5-6 6.5-6-6.5z" {} },
            Self::Tick => html! { path.tick d="M0-5v10" {} },
        }
    }
}

/// Something that happened at one time.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub time: Time,
    pub shape: Shape,
    pub text: String,
}

/// One row.
#[derive(Default)]
pub struct Lane {
    /// Keeps the row in its place when the page is updated.
    pub id: String,
    pub label: Markup,
    /// A line under the label, such as the cause of a failure.
    pub note: String,
    pub bars: Vec<Bar>,
    pub marks: Vec<Mark>,
}

/// A chart of `rows`, which [`lane`] and [`group_heading`] draw. The periods in `gaps` are hatched.
pub fn lanes(period: Period, gaps: &[CoverageGap], rows: Markup) -> Markup {
    html! {
        div.lanes {
            div.backdrop aria-hidden="true" { svg {
                (period.grid())
                @if !gaps.is_empty() {
                    pattern #hatching width="7" height="7" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                        line.hatch y2="7" {}
                    }
                }
                @for gap in gaps {
                    @let (start, end) = (gap.start_time.unwrap_or(period.start), gap.end_time.unwrap_or(period.end));
                    rect.gap x=(period.position(start)) width=(width(period, start, end)) height="100%" fill="url(#hatching)" {}
                }
            } }
            div.lane.scale { div {} (period.axis()) }
            (rows)
        }
    }
}

fn width(period: Period, start: Time, end: Time) -> String {
    format!("{:.2}%", (period.percent(end) - period.percent(start)).max(NARROWEST))
}

pub fn lane(period: Period, lane: &Lane) -> Markup {
    let bars = lane.bars.iter().filter(|bar| bar.end >= period.start && bar.start <= period.end);
    let mut in_words: Vec<_> =
        bars.clone().map(|bar| bar.text.as_str()).chain(lane.marks.iter().map(|mark| mark.text.as_str())).collect();
    in_words.retain(|text| !text.is_empty());
    in_words.dedup();
    in_words.truncate(8);
    html! {
        div.lane id=[Some(&lane.id).filter(|id| !id.is_empty())] {
            div.thing { div { (lane.label) } @if !lane.note.is_empty() { p title=(lane.note) { (lane.note) } } }
            svg.track role="img" aria-label=(in_words.join(", ")) aria-hidden=[in_words.is_empty().then_some("true")] {
                @for bar in bars {
                    svg.bar.(class(bar.outlook)) x=(period.position(bar.start)) width=(width(period, bar.start, bar.end)) y="4" height="18" {
                        title { (bar.text) ", from " (utc(bar.start)) }
                        rect width="100%" height="100%" rx="3" {}
                        @if period.percent(bar.end) - period.percent(bar.start) > NARROWEST_LABELLED { text x="6" y="13" { (bar.text) } }
                    }
                }
                (marks(period, &lane.marks))
            }
        }
    }
}

/// The heading above the lanes of a namespace or a Node. Its marks apply to them all.
pub fn group_heading(period: Period, id: &str, name: &Markup, own_marks: &[Mark]) -> Markup {
    html! { div.lane.group id=(id) { h2.thing { (name) } svg.track aria-hidden="true" { (marks(period, own_marks)) } } }
}

pub(super) fn marks(period: Period, marks: &[Mark]) -> Markup {
    html! { @for mark in marks.iter().filter(|mark| mark.time >= period.start) {
        svg.mark x=(period.position(mark.time)) y="13" {
            @if !mark.text.is_empty() { title { (mark.text) ", " (utc(mark.time)) } }
            (mark.shape.draw())
        }
    } }
}

/// What some shapes mean. `more` are further items of the list.
pub fn legend(shapes: &[(Shape, &str)], more: Markup) -> Markup {
    html! { ul.legend {
        @for (shape, meaning) in shapes { li { svg aria-hidden="true" viewBox="-7 -7 14 14" { (shape.draw()) } (meaning) } }
        (more)
    } }
}
