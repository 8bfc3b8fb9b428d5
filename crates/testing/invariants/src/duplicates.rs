//! No pod or host is held twice, and no build runs twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    checker::Checker,
    object::ObjectHistory,
    violation::{Invariant, Violation},
};

pub(crate) fn builds_run_twice(checker: &Checker) -> Vec<Violation> {
    let mut runs = BTreeMap::<_, BTreeSet<_>>::new();
    for job in checker.of_kind("Pod").filter_map(|pod| checker.objects.get(pod.owner())) {
        if let Some(build) = job.made_for() {
            runs.entry(build).or_default().insert(job.uid());
        }
    }
    // With its record and its Job both gone, nothing is left to say that a build has run. That is why effects pause
    // after a restore.
    let left_no_trace = |build: &str, job: &&str| {
        let versions = checker.versions_of("build", build);
        let made_again = versions.iter().find(|record| !record.undone).map(|record| record.at);
        let has_gone = |job: &ObjectHistory| {
            checker.may_have_missed(job) || job.deletion_times().any(|went| Some(went) < made_again)
        };
        checker.objects.get(*job).is_some_and(has_gone) && versions.iter().any(|record| record.undone)
    };
    runs.retain(|build, jobs| jobs.iter().filter(|job| !left_no_trace(build, job)).count() > 1);
    runs.iter().map(|(build, jobs)| Invariant::RunsOnce.broken(format!("the build {build} ran in {jobs:?}"))).collect()
}
