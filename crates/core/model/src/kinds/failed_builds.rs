//! Which of the builds that ended badly still need attention. That depends on the other builds of their series.

use std::collections::BTreeMap;

use muster_api::v1::{Build, BuildSummary, Problem, build::Phase, problem::Severity};

use super::builds::{Builds, is_part_of_run};
use crate::record::Kind;

/// The problems among builds that FAILED or were LOST, which `ended` has newest first.
///
/// A series is one problem, and only until it next succeeds. `series` has the `consecutive_failures` of each.
pub fn failed_build_problems(ended: &[Build], series: &[BuildSummary]) -> Vec<Problem> {
    let stands_alone = |build: &&Build| build.series.is_empty() || build.phase() == Phase::Lost;
    let mut problems: Vec<_> = ended.iter().filter(stands_alone).filter_map(Builds::problem).collect();

    let failing = series.iter().filter(|series| !series.key.is_empty() && series.consecutive_failures > 0);
    for BuildSummary { namespace, key, consecutive_failures: count, .. } in failing {
        let mut failures = ended.iter().filter(|it| it.phase() == Phase::Failed && !is_part_of_run(it));
        let latest_failure = failures.find(|it| it.namespace == *namespace && it.series == *key);
        problems.push(match latest_failure.map(Builds::problem) {
            // The build is being run again.
            Some(None) => continue,
            Some(Some(problem)) if *count == 1 => problem,
            Some(Some(problem)) => Problem { state: format!("{}, {count} in a row", problem.state), ..problem },
            None => Problem {
                kind: Builds::NAME.to_owned(),
                namespace: namespace.clone(),
                name: key.clone(),
                severity: Severity::Error.into(),
                state: format!("is a series with {count} FAILED in a row"),
                ..Problem::default()
            },
        });
    }
    problems
}

/// The `consecutive_failures` of each series, as `SummarizeBuilds` would count them. `builds` are newest first.
pub fn summarize_streaks(builds: &[Build]) -> Vec<BuildSummary> {
    let mut summaries = BTreeMap::new();
    for build in builds.iter().rev().filter(|build| !build.series.is_empty() && !is_part_of_run(build)) {
        let new =
            || BuildSummary { namespace: build.namespace.clone(), key: build.series.clone(), ..Default::default() };
        let summary = summaries.entry((&build.namespace, &build.series)).or_insert_with(new);
        match build.phase() {
            Phase::Failed => summary.consecutive_failures += 1,
            Phase::Succeeded => summary.consecutive_failures = 0,
            _ => {}
        }
    }
    summaries.into_values().collect()
}
