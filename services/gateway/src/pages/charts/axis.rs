//! A period of time as the horizontal axis of a chart.

use std::time::Duration;

use maud::{Markup, html};
use muster_api::Time;

use crate::pages::parts::utc;

/// The distances between ticks that people expect, in seconds.
const STEPS: [i64; 19] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY, 2 * DAY, 7 * DAY];
const DAY: i64 = 86_400;
const MOST_TICKS: i64 = 7;
const MICROS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub start: Time,
    pub end: Time,
}

impl Period {
    /// The shortest period that has all these times. It is at least a second long.
    pub fn around(times: impl IntoIterator<Item = Time>) -> Option<Self> {
        let times: Vec<_> = times.into_iter().collect();
        let (start, end) = (*times.iter().min()?, *times.iter().max()?);
        Some(Self { start, end: end.max(start + Duration::from_secs(1)) })
    }

    pub fn length(self) -> Duration {
        self.end.since(self.start)
    }

    /// How far into the period a time is, from 0 to 100.
    pub fn percent(self, time: Time) -> f64 {
        (100.0 * time.since(self.start).as_secs_f64() / self.length().as_secs_f64().max(1e-6)).min(100.0)
    }

    /// [`percent`](Self::percent), as an SVG length.
    pub fn position(self, time: Time) -> String {
        format!("{:.2}%", self.percent(time))
    }

    /// The round times in the period, and the seconds between them.
    fn ticks(self) -> (Vec<Time>, i64) {
        let (start, end) = (self.start.micros().div_euclid(MICROS), self.end.micros().div_euclid(MICROS));
        let least = (end - start) / MOST_TICKS;
        let step = STEPS.into_iter().find(|step| *step > least).unwrap_or((least / DAY + 1) * DAY);
        let multiples =
            (start.div_euclid(step)..=end.div_euclid(step)).map(|count| Time::from_micros(count * step * MICROS));
        (multiples.filter(|time| *time >= self.start).collect(), step)
    }

    /// A faint vertical line at each tick.
    pub fn grid(self) -> Markup {
        html! { @for time in self.ticks().0 { @let x = self.position(time); line.grid x1=(x) x2=(x) y2="100%" {} } }
    }

    /// The labels of the ticks. The script turns them into local time.
    pub fn axis(self) -> Markup {
        let (ticks, step) = self.ticks();
        let (form, pattern) = match step {
            ..60 => ("second", "%T"),
            60..43_200 => ("minute", "%R"),
            43_200..DAY => ("hour", "%b %-d %R"),
            _ => ("day", "%b %-d"),
        };
        html! { svg.axis aria-hidden="true" { @for time in ticks {
            @let anchor = match self.percent(time) { ..4.0 => "start", 96.0.. => "end", _ => "middle" };
            text x=(self.position(time)) y="13" text-anchor=(anchor) {
                title { (utc(time)) }
                tspan datetime=(time) data-local=(form) { (jiff::Timestamp::from(time).strftime(pattern).to_string()) }
            }
        } } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_of_any_length_has_a_few_round_ticks_inside_it() {
        let start: Time = "2026-01-31T10:03:07.5Z".parse().unwrap();
        for seconds in [1, 45, 600, 3600, 86_400, 30 * 86_400, 4000 * 365 * 86_400] {
            let period = Period { start, end: start + Duration::from_secs(seconds) };
            let (ticks, step) = period.ticks();
            assert!((1..=8).contains(&ticks.len()), "{seconds}: {ticks:?}");
            assert!(
                ticks.iter().all(|tick| (start..=period.end).contains(tick) && tick.micros() % (step * MICROS) == 0)
            );
        }
    }
}
