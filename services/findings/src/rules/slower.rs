//! SLOWER_SERIES: the run time or the queue time of a series has shifted, beyond its usual spread.
//!
//! Only passes are compared, since a failure may end at any point.

use std::time::Duration;

use muster_api::v1::{Finding, build::FailureClass, problem::Severity};
use muster_text::brief;

use super::{
    chance,
    report::Report,
    series::{NAMED_PASSES, Series, SeriesRun},
};

const LEAST_EARLIER_PASSES: usize = 20;
const SIGNIFICANCE: f64 = 1e-5;
/// The median must have grown by this factor, and by this many seconds.
const LEAST_FACTOR: f64 = 1.25;
const LEAST_SECONDS: u32 = 10;
/// An open finding stays open while the median is this factor above the earlier one.
const LASTING_FACTOR: f64 = 1.1;
/// A burst of builds makes them all queue. Longer queues count only if the latest passes are spread over this long.
const LEAST_QUEUE_SPAN_SECONDS: i64 = 3600;
/// The figure in which a finding keeps when the first of its slow passes was created, in seconds since 1970.
const SHIFT_FIGURE: &str = "shift_time";

pub(crate) const RESOLUTION: &str = "The series is as quick as before, or its longer time has become the usual one.";

/// `open` is the series' open finding of this type.
pub(crate) fn judge(series: &Series, open: Option<&Finding>) -> Option<Report> {
    let passes: Vec<_> = series.runs.iter().filter(|run| !run.has_failed() && !run.passed_late).collect();
    let (earlier, latest) = passes.split_at(passes.len().checked_sub(NAMED_PASSES)?);
    let shift = open.and_then(|open| open.figures.get(SHIFT_FIGURE).copied()).unwrap_or(latest[0].create_second as f64);
    let earlier = match open {
        Some(_) => &earlier[..earlier.partition_point(|run| (run.create_second as f64) < shift)],
        None => earlier,
    };
    let least_earlier = if open.is_some() { LEAST_EARLIER_PASSES / 2 } else { LEAST_EARLIER_PASSES };
    if earlier.len() < least_earlier {
        return None;
    }

    let is_spread = latest[NAMED_PASSES - 1].create_second - latest[0].create_second >= LEAST_QUEUE_SPAN_SECONDS;
    let of_run = Rise::find(earlier, latest, |run| run.run_seconds, open.is_some());
    let of_queue = || Rise::find(earlier, latest, |run| run.queue_seconds, open.is_some()).filter(|_| is_spread);
    let (rise, verb, class, advice) = match of_run {
        Some(rise) => (rise, "runs", FailureClass::Workload, "Look at what changed when its runs became slower."),
        None => (
            of_queue()?,
            "queues",
            FailureClass::Infrastructure,
            "Look at the capacity and the quotas that its pods wait for.",
        ),
    };
    let [before, after] = [rise.before, rise.after].map(|seconds| brief(Duration::from_secs(seconds.into())));
    Some(Report {
        title: format!("The series {} is slower", series.name),
        message: format!(
            "The series {} {verb} for longer: a median of {after} in its last {NAMED_PASSES} passes, against {before} in \
             {} earlier ones.{}",
            series.name,
            earlier.len(),
            chance::in_words(rise.chance)
        ),
        advice: advice.to_owned(),
        class,
        severity: Severity::Warning,
        figures: vec![
            ("median_seconds_before", rise.before.into()),
            ("median_seconds_after", rise.after.into()),
            ("p_value", rise.chance),
            (SHIFT_FIGURE, shift),
        ],
        members: series.members(latest.iter().copied()),
        ..Report::default()
    })
}

/// Two medians, in seconds.
struct Rise {
    before: u32,
    after: u32,
    chance: f64,
}

impl Rise {
    fn find(
        earlier: &[&SeriesRun],
        latest: &[&SeriesRun],
        seconds: fn(&SeriesRun) -> Option<u32>,
        is_open: bool,
    ) -> Option<Self> {
        let [earlier, latest] = [earlier, latest].map(|runs| {
            let mut times: Vec<_> = runs.iter().filter_map(|run| seconds(run)).collect();
            times.sort_unstable();
            times
        });
        let (before, after) = (*earlier.get(earlier.len() / 2)?, *latest.get(latest.len().checked_sub(1)? / 2)?);
        let factor = if is_open { LASTING_FACTOR } else { LEAST_FACTOR };
        if f64::from(after) < f64::from(before) * factor || after < before.saturating_add(LEAST_SECONDS) {
            return None;
        }
        let chance = chance::of_rise(&earlier, &latest);
        (is_open || chance < SIGNIFICANCE).then_some(Self { before, after, chance })
    }
}
