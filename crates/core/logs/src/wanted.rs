//! Which logs of a pod to capture.

use muster_api::{
    Time,
    store::{ContainerState, PodState, Termination},
    v1::container_log::Stage,
};
use muster_model::{Observed, workload::is_pod_of_workload};

/// One run of a container whose log should be stored.
#[derive(Clone, Debug, PartialEq)]
pub struct WantedLog {
    /// The container's name.
    pub container: String,
    /// How often the container had restarted before this run.
    pub run: i32,
    /// How far the run has got. The kubelet serves a RESTARTED run as the container's previous log.
    pub stage: Stage,
    /// When the run ended.
    pub end_time: Option<Time>,
}

/// The logs that are wanted of a pod in this state: of each run that has failed or been restarted, and of a build's
/// running containers once its pod is being taken away.
pub fn wanted_logs(pod: &Observed<PodState>) -> Vec<WantedLog> {
    // A rollout deletes the pods of workers, and a CI runner deletes its pod after every job.
    let is_deletion_routine = is_pod_of_workload(pod) || (pod.state.runner.is_some() && pod.state.disruption.is_none());
    let is_going = pod.delete_time.is_some() || pod.state.disruption.is_some();
    let has_own_end = pod.state.failed.is_some() || pod.state.succeeded.is_some();
    let was_cut_short =
        pod.state.failed.as_ref().is_some_and(|failed| !failed.reason.is_empty()) || (is_going && !has_own_end);

    let mut wanted = Vec::new();
    for container in &pod.state.containers {
        let mut want = |run, stage, exit: Option<&Termination>| {
            let end_time = exit.and_then(|exit| exit.end_time);
            wanted.push(WantedLog { container: container.name.clone(), run, stage, end_time });
        };
        let has_run = |exit: &&Termination| exit.start_time.is_some();
        if let Some(exit) = container.restarts.last().filter(has_run) {
            want(previous_run(container), Stage::Restarted, Some(exit));
        }
        let is_main = !container.init;
        match container.terminated.as_ref().filter(has_run) {
            Some(exit) if exit.skipped => {}
            // The kubelet stops these on purpose.
            Some(_) if container.sidecar || (is_deletion_routine && pod.delete_time.is_some() && !has_own_end) => {}
            Some(exit) if exit.exit_code != 0 || (is_main && was_cut_short) => {
                want(container.restart_count, Stage::Ended, Some(exit));
            }
            None if container.running_since.is_some() && is_going && !is_deletion_routine && !container.sidecar => {
                want(container.restart_count, Stage::Running, None);
            }
            _ => {}
        }
    }
    wanted
}

/// The number of the run in a container's `lastState`. The count of restarts grows only when the next run starts.
fn previous_run(container: &ContainerState) -> i32 {
    let is_waiting = container.running_since.is_none() && container.terminated.is_none();
    container.restart_count.saturating_sub(i32::from(!is_waiting)).max(0)
}

/// How far a run has got by now. `None` if later runs have replaced it, so that the kubelet no longer serves its log.
pub fn stage_of(run: i32, container: &ContainerState) -> Option<Stage> {
    match container {
        _ if !container.restarts.is_empty() && run == previous_run(container) => Some(Stage::Restarted),
        _ if run != container.restart_count => None,
        ContainerState { running_since: Some(_), .. } => Some(Stage::Running),
        _ => Some(Stage::Ended),
    }
}

#[cfg(test)]
mod tests {
    use muster_api::store::{Cause, Observation};

    use super::*;

    fn exit(exit_code: i32) -> Termination {
        Termination { exit_code, start_time: Some(Time::default()), ..Termination::default() }
    }

    fn wanted(container: ContainerState, disruption: Option<Cause>) -> Vec<(i32, Stage)> {
        let state = PodState { containers: vec![container], disruption, ..PodState::default() };
        let pod = Observed::inferred(Observation::default(), state);
        wanted_logs(&pod).into_iter().map(|log| (log.run, log.stage)).collect()
    }

    #[test]
    fn a_run_is_wanted_if_it_failed_was_restarted_or_is_being_taken_away() {
        let ended = |code| ContainerState { terminated: Some(exit(code)), ..ContainerState::default() };
        let running = ContainerState { running_since: Some(Time::default()), ..ContainerState::default() };
        let waiting = ContainerState { restart_count: 4, restarts: vec![exit(1)], ..ContainerState::default() };
        assert_eq!(wanted(ended(0), None), []);
        assert_eq!(wanted(ContainerState { init: true, ..ended(1) }, None), [(0, Stage::Ended)]);
        assert_eq!(wanted(ContainerState { sidecar: true, ..ended(137) }, None), []);
        assert_eq!(wanted(running.clone(), None), []);
        assert_eq!(wanted(running.clone(), Some(Cause::default())), [(0, Stage::Running)]);
        assert_eq!(wanted(waiting.clone(), None), [(4, Stage::Restarted)]);

        let restarted = ContainerState { restart_count: 5, running_since: running.running_since, ..waiting };
        assert_eq!(wanted(restarted.clone(), None), [(4, Stage::Restarted)]);
        assert_eq!(
            [3, 4, 5].map(|run| stage_of(run, &restarted)),
            [None, Some(Stage::Restarted), Some(Stage::Running)]
        );
    }
}
