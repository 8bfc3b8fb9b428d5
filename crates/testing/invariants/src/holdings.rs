//! No pod or host is held twice, and no build runs twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Invariant, Journal, Violation,
    object::{BUILD_LABEL, Life},
    record::{Body, Record},
};

/// The UID of the pod or host that a live record holds.
pub(crate) fn held(record: &Record) -> Option<&str> {
    let object = match &record.body {
        Body::Worker(worker) => worker.pod.as_ref(),
        Body::Machine(machine) if machine.managed && !machine.host_lost => machine.host.as_ref(),
        _ => None,
    };
    object.filter(|_| record.is_live()).map(|object| object.uid.as_str())
}

/// Whether another record holds what this one does.
pub(crate) fn double(journal: &Journal, record: &Record) -> Option<Violation> {
    let uid = held(record)?;
    let other = journal.live().find(|other| other.uid != record.uid && held(other) == Some(uid))?;
    Some(Invariant::HeldOnce.broken(format!("{uid} is held by {record}, and by {other}")))
}

pub(crate) fn second_runs(journal: &Journal) -> Vec<Violation> {
    let mut runs = BTreeMap::<_, BTreeSet<_>>::new();
    for job in journal.of_kind("Pod").filter_map(|pod| journal.objects.get(pod.owner())) {
        if let Some(build) = job.label(BUILD_LABEL) {
            runs.entry(build).or_default().insert(job.uid());
        }
    }
    // With its record and its Job both gone, nothing is left to say that a build has run. That is why effects pause
    // after a restore.
    let is_traceless = |build: &str, job: &&str| {
        let versions = journal.versions_of("build", build);
        let made_again = versions.iter().find(|record| !record.undone).map(|record| record.at);
        let has_gone = |job: &Life| journal.may_have_missed(job) || job.goings().any(|went| Some(went) < made_again);
        journal.objects.get(*job).is_some_and(has_gone) && versions.iter().any(|record| record.undone)
    };
    runs.retain(|build, jobs| jobs.iter().filter(|job| !is_traceless(build, job)).count() > 1);
    runs.iter().map(|(build, jobs)| Invariant::RunsOnce.broken(format!("the build {build} ran in {jobs:?}"))).collect()
}
