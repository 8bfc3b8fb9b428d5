//! FLAKY_SERIES: a series both passes and fails on the same inputs, or passes only on a later attempt.
//!
//! A *flake* is one such case. Several failures of one commit are one flake, since one cause may be behind them all.

use std::collections::BTreeSet;

use muster_api::v1::{build::FailureClass, problem::Severity};

use super::{
    audience::short_hash,
    chance,
    report::Report,
    series::{Series, SeriesRun},
};

const LEAST_FLAKES: usize = 3;
/// Even a sound series flakes about this often, as when something that it calls is down.
const TOLERATED_RATE: f64 = 0.005;
/// The flakes must be less likely than this at the tolerated rate.
const SIGNIFICANCE: f64 = 2e-3;
/// After this many runs with no flake, the flakes before them no longer count.
const CLEAN_RUNS: usize = 50;
/// If Muster does not know which code ran, a longer streak of failures may be a change that it cannot see.
const LONGEST_BLIND_STREAK: usize = 2;

pub(crate) const RESOLUTION: &str = "The series has stopped flaking.";

pub(crate) fn judge(series: &Series, is_open: bool) -> Option<Report> {
    let runs = &series.runs;
    let mut places: Vec<_> = (0..runs.len()).filter(|place| is_flake(runs, *place)).collect();
    let next_places = places.iter().skip(1).copied().chain([runs.len()]);
    let stale =
        places.iter().zip(next_places).collect::<Vec<_>>().iter().rposition(|(at, next)| next - **at > CLEAN_RUNS);
    let first_run = stale.map_or(0, |stale| places[stale] + 1);
    places.retain(|place| *place >= first_run);

    let (flakes, run_count): (Vec<_>, _) = (places.iter().map(|place| &runs[*place]).collect(), runs.len() - first_run);
    if flakes.len() < if is_open { 1 } else { LEAST_FLAKES } || may_be_one_nodes_fault(&flakes, runs) {
        return None;
    }
    let chance = chance::of_at_least(flakes.len(), run_count, TOLERATED_RATE);
    if chance >= SIGNIFICANCE && !is_open {
        return None;
    }

    let late = flakes.iter().filter(|run| run.passed_late).count();
    let inputs = match flakes.iter().all(|run| run.names_code || run.passed_late) {
        true => "the same inputs",
        false => "the same images, commands and variables",
    };
    let ways = [
        (flakes.len() > late).then(|| format!("{} failed where another run passed on {inputs}", flakes.len() - late)),
        (late > 0).then(|| format!("{late} passed only on a later attempt")),
    ];
    let ways: Vec<_> = ways.into_iter().flatten().collect();
    Some(Report {
        title: format!("The series {} is flaky", series.name),
        message: format!("The series {} is flaky. Of its last {run_count} runs, {}.", series.name, ways.join(", and ")),
        advice: "Compare the failing lines of these builds. Look for timing, for test order, and for calls to other systems."
            .to_owned(),
        class: FailureClass::Workload,
        severity: Severity::Warning,
        figures: vec![("flakes", flakes.len() as f64), ("runs", run_count as f64), ("p_value", chance)],
        members: series.members(flakes),
        ..Report::default()
    })
}

fn is_flake(runs: &[SeriesRun], place: usize) -> bool {
    let run = &runs[place];
    if run.in_outage || run.on_suspect_node {
        return false;
    }
    if run.passed_late {
        return true;
    }
    if run.failure() != FailureClass::Workload || run.input_hash == 0 {
        return false;
    }
    let is_alike = |other: &&SeriesRun| other.input_hash == run.input_hash;
    let (previous_alike, later) = (runs[..place].iter().rfind(is_alike), &runs[place + 1..]);
    // Only the first failure of a streak counts, and only once a later run has passed.
    if previous_alike.is_some_and(SeriesRun::has_failed) {
        return false;
    }
    match later.iter().filter(is_alike).position(|later| !later.has_failed()) {
        Some(more_failures) => run.names_code || more_failures < LONGEST_BLIND_STREAK,
        // The same code had passed before, and the series did not stay broken.
        None => run.names_code && previous_alike.is_some() && later.first().is_some_and(|next| !next.has_failed()),
    }
}

/// Whether all the flakes were on one Node, where the series has never passed.
fn may_be_one_nodes_fault(flakes: &[&SeriesRun], runs: &[SeriesRun]) -> bool {
    let nodes: BTreeSet<_> = flakes.iter().map(|run| run.failure_node()).collect();
    let [only] = Vec::from_iter(nodes)[..] else { return false };
    let node = short_hash(&[only]);
    !runs.iter().any(|run| !run.has_failed() && run.node == node)
}
