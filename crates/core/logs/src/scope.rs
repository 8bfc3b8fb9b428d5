//! Whose logs are captured: those of the pods that a record can show, unless someone has asked otherwise.

use muster_api::store::{JobState, Observation};
use muster_model::{
    ObjectState, Scope,
    marks::{BUILD_LABEL, CAPTURE_LOGS_ANNOTATION},
};

/// The selectors of the build-tracker and the worker-registry.
#[derive(Clone, Default)]
pub struct CaptureScope {
    /// The Jobs that are builds.
    pub jobs: Scope,
    /// A plain pod is a build if it is in any of these.
    pub plain_pods: Vec<Scope>,
    /// The pods that are workers.
    pub workers: Scope,
}

impl CaptureScope {
    /// Whether a pod's logs may be captured, as far as the pod itself shows.
    pub fn covers_pod(&self, pod: &Observation) -> bool {
        let is_of_workload = ["ReplicaSet", "StatefulSet"].iter().any(|kind| pod.owner_in("apps", kind).is_some());
        let has_record = pod.owner_in("batch", JobState::KIND).is_some()
            || (is_of_workload && self.workers.exclusion(pod).is_none())
            || self.plain_pods.iter().any(|scope| scope.exclusion(pod).is_none());
        has_record && !declines_capture(pod)
    }

    /// Whether an owner of this kind lets the logs of its pods be captured.
    pub fn covers_owner(&self, kind: &str, owner: &Observation) -> bool {
        let is_other_job =
            kind == JobState::KIND && !owner.labels.contains_key(BUILD_LABEL) && self.jobs.exclusion(owner).is_some();
        !is_other_job && !declines_capture(owner)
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

    #[test]
    fn only_pods_that_a_record_can_show_are_covered() {
        let web = || Scope("team=web".parse().unwrap());
        let narrow = CaptureScope { jobs: web(), plain_pods: vec![web()], workers: web() };
        for (api_version, kind, is_covered_by_default) in
            [("apps/v1", "ReplicaSet", true), ("apps/v1", "DaemonSet", false), ("db.example/v1", "Database", false)]
        {
            let [web, other] = ["web", "other"].map(|team| object(team, api_version, kind));
            assert_eq!(CaptureScope::default().covers_pod(&web), is_covered_by_default, "{kind}");
            assert!(narrow.covers_pod(&web) && !narrow.covers_pod(&other), "{kind}");
        }
        assert_eq!(["web", "other"].map(|team| narrow.covers_owner("Job", &object(team, "", ""))), [true, false]);
    }

    #[test]
    fn any_value_of_the_annotation_but_true_declines() {
        for (value, is_covered) in [("True", true), ("false", false), ("flase", false)] {
            let annotations = [(CAPTURE_LOGS_ANNOTATION.into(), value.into())].into();
            let pod = Observation { annotations, ..object("web", "batch/v1", "Job") };
            let scope = CaptureScope::default();
            assert_eq!([scope.covers_pod(&pod), scope.covers_owner("Deployment", &pod)], [is_covered; 2]);
        }
    }
}
