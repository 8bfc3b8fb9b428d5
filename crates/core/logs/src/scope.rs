//! Whose logs are captured: those of the pods that a record can show, unless someone has asked otherwise.

use muster_api::store::{JobState, Observation, PodState, RunState};
use muster_model::{
    ObjectState, Observed, Scope,
    marks::{BUILD_LABEL, CAPTURE_LOGS_ANNOTATION},
    workload::{is_pod_of_run, is_pod_of_workload},
};

/// The selectors of the build-tracker and the worker-registry.
#[derive(Clone, Default)]
pub struct CaptureScope {
    /// The Jobs, runs and runners' pods that are builds.
    pub jobs: Scope,
    /// True if the pods of CI runners are no builds.
    pub skips_runners: bool,
    /// A plain pod is a build if it is in any of these.
    pub plain_pods: Vec<Scope>,
    /// The pods that are workers.
    pub workers: Scope,
}

impl CaptureScope {
    /// Whether a pod's logs may be captured, as far as the pod itself shows.
    pub fn covers_pod(&self, pod: &Observed<PodState>) -> bool {
        let is_runner = pod.state.runner.is_some() && !self.skips_runners;
        let has_record = pod.owner_in("batch", JobState::KIND).is_some()
            || is_pod_of_run(pod)
            || (is_runner && self.jobs.exclusion(pod).is_none())
            || (is_pod_of_workload(pod) && self.workers.exclusion(pod).is_none())
            || self.plain_pods.iter().any(|scope| scope.exclusion(pod).is_none());
        has_record && !declines_capture(pod)
    }

    /// Whether an owner of this kind lets the logs of its pods be captured.
    pub fn covers_owner(&self, kind: &str, owner: &Observation) -> bool {
        let is_selected_by_labels =
            [JobState::KIND, RunState::KIND].contains(&kind) && !owner.labels.contains_key(BUILD_LABEL);
        let is_left_out = is_selected_by_labels && self.jobs.exclusion(owner).is_some();
        !is_left_out && !declines_capture(owner)
    }
}

/// Any value of the annotation but `true` declines, so a typo cannot leak a log.
fn declines_capture(object: &Observation) -> bool {
    let value = object.annotations.get(CAPTURE_LOGS_ANNOTATION);
    Scope::is_ignored(object) || value.is_some_and(|value| !value.trim().eq_ignore_ascii_case("true"))
}

#[cfg(test)]
mod tests {
    use muster_api::v1::ObjectReference;

    use super::*;

    fn object(team: &str, owner_api_version: &str, owner_kind: &str) -> Observation {
        Observation {
            labels: [("team".into(), team.into())].into(),
            owner: Some(ObjectReference { kind: owner_kind.into(), ..ObjectReference::default() }),
            owner_api_version: owner_api_version.into(),
            ..Observation::default()
        }
    }

    fn pod(object: Observation) -> Observed<PodState> {
        Observed::inferred(object, PodState::default())
    }

    #[test]
    fn only_pods_that_a_record_can_show_are_covered() {
        let web = || Scope("team=web".parse().unwrap());
        let narrow = CaptureScope { jobs: web(), plain_pods: vec![web()], workers: web(), skips_runners: false };
        for (api_version, kind, is_covered_by_default) in
            [("apps/v1", "ReplicaSet", true), ("apps/v1", "DaemonSet", true), ("db.example/v1", "Database", false)]
        {
            let [web, other] = ["web", "other"].map(|team| pod(object(team, api_version, kind)));
            assert_eq!(CaptureScope::default().covers_pod(&web), is_covered_by_default, "{kind}");
            assert!(narrow.covers_pod(&web) && !narrow.covers_pod(&other), "{kind}");
        }
        assert_eq!(["web", "other"].map(|team| narrow.covers_owner("Job", &object(team, "", ""))), [true, false]);
    }

    #[test]
    fn any_value_of_the_annotation_but_true_declines() {
        for (value, is_covered) in [("True", true), ("false", false), ("flase", false)] {
            let annotations = [(CAPTURE_LOGS_ANNOTATION.into(), value.into())].into();
            let pod = pod(Observation { annotations, ..object("web", "batch/v1", "Job") });
            let scope = CaptureScope::default();
            assert_eq!([scope.covers_pod(&pod), scope.covers_owner("Deployment", &pod)], [is_covered; 2]);
        }
    }
}
