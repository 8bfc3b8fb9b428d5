//! The pod of a CI runner. Its end is not the job's result, which only the CI system learns.

use muster_api::v1::{Build, build::Phase};
use muster_causes::pod;

use super::{
    deciding_attempt::has_failed,
    observations::{Observations, Pod},
    status::{Reason, Status, status},
};

/// Copies the link and the series of the CI job. The series label still wins.
pub(super) fn copy_job(build: &mut Build, pod: &Pod, observed: &Observations) {
    let Some(job) = observed.ci_job.as_ref().or(pod.state.runner.as_ref()) else { return };
    if !job.url.is_empty() {
        build.url.clone_from(&job.url);
    }
    if build.series.is_empty() {
        build.series.clone_from(&job.series);
    }
}

/// How a runner's pod has ended, if it has. `build` has the pod's attempt already.
pub(super) fn ending(build: &Build, pod: &Pod, system: &str) -> Option<Status> {
    let own_end = pod.state.failed.as_ref().or(pod.state.succeeded.as_ref());
    let time = own_end.map_or_else(|| pod::deletion_began(pod), |end| end.time)?;
    let attempt = build.attempts.last()?;
    let lost_its_node =
        own_end.is_none() && (attempt.node_unready_time.is_some() || attempt.node_delete_time.is_some());
    let has_fault =
        has_failed(attempt) || !attempt.disruption.is_empty() || attempt.obstacle.is_some() || lost_its_node;
    Some(if has_fault {
        status(Phase::Failed, Reason::PodFailed, "The runner failed.", Some(time))
    } else if own_end.is_none() && attempt.start_time.is_none() {
        status(Phase::Cancelled, Reason::PodDeleted, "The pod was deleted before it started.", Some(time))
    } else {
        let message = format!("The runner finished. The result is in {system}.");
        status(Phase::Finished, Reason::RunnerFinished, message, Some(time))
    })
}
