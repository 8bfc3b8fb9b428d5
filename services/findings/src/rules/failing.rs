//! FAILING_SERIES: a series has failed since a given run.

use muster_api::v1::problem::Severity;
use muster_model::signal::Inputs;

use super::{
    chance,
    report::Report,
    series::{Series, SeriesRun},
};

/// Two failures in a row are too common to mean anything.
const LEAST_FAILURES: usize = 3;
/// A streak must be less likely than this, given how often the series fails now and then. Every run is a test, so
/// 100,000 runs then give a false finding about once in ten times.
const SIGNIFICANCE: f64 = 1e-6;
/// A shorter streak may be an outage, if other series were failing too. The outage is then not this series' own fault.
const LONG_STREAK: usize = 10;
/// An earlier streak of this length was a breakage too. It says nothing about how often the series fails now and then.
const EARLIER_BREAKAGE: usize = 5;

pub(crate) const RESOLUTION: &str = "The series has passed again.";

pub(crate) fn judge(series: &Series, is_open: bool) -> Option<Report> {
    let (earlier, streak) = series.runs.split_at(series.streak_start());
    let failures: Vec<_> = streak.iter().filter(|run| !run.on_suspect_node).collect();
    let count = failures.len() + series.dropped_failures as usize;
    if count < LEAST_FAILURES {
        return None;
    }
    let chance = chance::of_at_least(count, count, usual_failure_rate(earlier));
    let own_count = count - failures.iter().filter(|run| run.in_outage).count();
    let may_be_outage = own_count < LEAST_FAILURES && count < LONG_STREAK;
    if (chance >= SIGNIFICANCE || may_be_outage) && !is_open {
        return None;
    }

    let (first, last_good) = (failures.first()?, earlier.last());
    let name_of = |run: &SeriesRun| run.build.as_ref().map(|build| build.name.clone()).unwrap_or_default();
    let inputs = last_good.and_then(|good| good.inputs.as_deref().zip(first.inputs.as_deref()));
    let differences = inputs.map(|(good, bad)| differences(good, bad)).unwrap_or_default();
    let comparison = match last_good.map(name_of) {
        None => "Muster has not seen it pass.".to_owned(),
        Some(good) if differences.is_empty() => {
            format!("Muster knows of nothing that differs from the last good run, {good}.")
        }
        Some(good) => format!("Since the last good run, {good}, {}.", differences.join(", and ")),
    };
    let advice = match differences.is_empty() {
        true => "Read the log of the first failure. The annotation muster.dev/commit lets Muster name the commit.",
        false => "Look at what changed, and at the log of the first failure.",
    };
    Some(Report {
        title: format!("The series {} keeps failing", series.name),
        message: format!(
            "The series {} has failed {count} times in a row, since {}. {comparison}",
            series.name,
            name_of(first)
        ),
        advice: advice.to_owned(),
        class: failures.last()?.failure(),
        severity: Severity::Error,
        figures: vec![("failures", count as f64), ("earlier_runs", earlier.len() as f64), ("p_value", chance)],
        members: series.members(failures),
        differences,
    })
}

fn usual_failure_rate(runs: &[SeriesRun]) -> f64 {
    let streaks = runs.split(|run| !run.has_failed()).map(<[_]>::len);
    let failures: usize = streaks.filter(|length| *length < EARLIER_BREAKAGE).sum();
    let passes = runs.iter().filter(|run| !run.has_failed()).count();
    failures as f64 / (failures + passes).max(1) as f64
}

/// What differs between two runs, a phrase each. A part that is not known of both is left out.
fn differences(good: &Inputs, bad: &Inputs) -> Vec<String> {
    let differs = |before: &str, after: &str| !before.is_empty() && !after.is_empty() && before != after;
    let change = |what: &str, before: &str, after: &str| {
        differs(before, after).then(|| format!("the {what} changed from {before} to {after}"))
    };
    let images = good.images.iter().zip(&bad.images).filter_map(|(before, after)| change("image", before, after));
    let mut found: Vec<_> = change("commit", &good.commit, &bad.commit).into_iter().chain(images).collect();
    if differs(&good.input_hash, &bad.input_hash) {
        found.push("the definition's inputs changed".to_owned());
    }
    if found.is_empty() && differs(&good.spec_hash, &bad.spec_hash) {
        found.push("a container's command or variables changed".to_owned());
    }
    found
}
