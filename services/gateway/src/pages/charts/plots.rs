//! Values over time: how long builds took, and how many workers were ready.

use std::time::Duration;

use maud::{Markup, html};
use muster_api::Time;
use muster_text::brief;

use super::{
    axis::Period,
    lanes::{self, Mark},
};

/// The round durations that a plot's top may be at, in seconds.
const TOPS: [u64; 16] = [2, 4, 10, 20, 40, 60, 120, 240, 360, 600, 1200, 1800, 3600, 7200, 21_600, 86_400];

/// One build.
pub struct Point {
    pub mark: Mark,
    pub duration: Duration,
    pub link: String,
}

/// A plot with three labels at its side, from the top down. `description` is what a screen reader says for it.
fn plot(period: Period, labels: [String; 3], description: &str, content: Markup) -> Markup {
    html! {
        div.plot role="figure" aria-label=(description) {
            div.values { @for label in labels { span { (label) } } }
            svg.field aria-hidden="true" {
                (period.grid())
                @for y in ["0%", "50%", "100%"] { line.grid x2="100%" y1=(y) y2=(y) {} }
                (content)
            }
            (period.axis())
        }
    }
}

pub fn durations_over_time(period: Period, points: &[Point], description: &str) -> Markup {
    let longest = points.iter().map(|point| point.duration.as_secs()).max().unwrap_or(0);
    let top = TOPS.into_iter().find(|top| *top >= longest).unwrap_or(longest.next_multiple_of(86_400));
    let content = html! { @for Point { mark, duration, link } in points {
        @let y = format!("{:.1}%", (100.0 - 100.0 * duration.as_secs_f64() / top as f64).max(0.0));
        // The table under the plot has the same links for the keyboard.
        a href=(link) tabindex="-1" { svg.mark x=(period.position(mark.time)) y=(y) { title { (mark.text) } (mark.shape.draw()) } }
    } };
    plot(period, [top, top / 2, 0].map(|seconds| brief(Duration::from_secs(seconds))), description, content)
}

/// A count that changes in steps. `counts` has each time at which it changed, and the new count, oldest first.
pub fn counts_over_time(
    period: Period,
    counts: &[(Time, i32)],
    wanted: i32,
    marks: &[Mark],
    description: &str,
) -> Markup {
    let most = counts.iter().map(|(_, count)| *count).chain([wanted, 1]).max().unwrap_or(1);
    let top = most.saturating_add(2 - most % 2);
    let height = |count: i32| 100.0 - 100.0 * f64::from(count) / f64::from(top);
    let steps: String =
        counts.iter().map(|(time, count)| format!("H{:.2}V{:.1}", period.percent(*time), height(*count))).collect();
    let start = counts.first().map_or(100.0, |(time, _)| period.percent(*time));
    let content = html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" { path.area d={ "M" (format!("{start:.2}")) " 100" (steps) "H100V100z" } {} }
        @let y = format!("{:.1}%", height(wanted));
        line.wanted x2="100%" y1=(y) y2=(y) {}
        @for mark in marks { @let x = period.position(mark.time); line.rollout x1=(x) x2=(x) y1="13" y2="100%" {} }
        (lanes::marks(period, marks))
    };
    plot(period, [top, top / 2, 0].map(|count| count.to_string()), description, content)
}
