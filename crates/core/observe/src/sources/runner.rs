//! The runners of GitLab, Jenkins and GitHub Actions, and the CI jobs that they work on.
//!
//! GitLab and Jenkins name the job on the pod. Actions Runner Controller names it on the pod's owner, an EphemeralRunner.

use http::Uri;
use muster_api::store::RunnerState;
use muster_model::ObjectState;
use muster_text::clip;
use serde::Deserialize;

use crate::{
    object::NAME_BYTES,
    source::{Api, Context, Source},
};

pub(super) const GITLAB: &str = "GitLab";
const GITHUB: &str = "GitHub Actions";
const URL_BYTES: usize = 2048;

/// The CI job of a pod, if the pod is a runner's.
pub(super) fn of_pod(pod: &Context) -> Option<RunnerState> {
    let annotation = |key: &str| pod.annotations.get(key).map_or("", String::as_str);
    let label = |key: &str| pod.labels.get(key).map_or("", String::as_str);
    if pod.owner_kind == RunnerState::KIND {
        return Some(runner(GITHUB, "", &[]));
    }
    // A long-lived agent in a workload runs many jobs, and is a worker.
    if ["DaemonSet", "Job", "ReplicaSet", "StatefulSet"].contains(&pod.owner_kind) {
        return None;
    }
    if !annotation("job.runner.gitlab.com/id").is_empty() || !annotation("job.runner.gitlab.com/url").is_empty() {
        let project = ["project.runner.gitlab.com/namespace", "project.runner.gitlab.com/name"].map(label);
        let series = [project[0], project[1], annotation("job.runner.gitlab.com/name")];
        return Some(runner(GITLAB, annotation("job.runner.gitlab.com/url"), &series));
    }
    (label("jenkins") == "slave" || pod.labels.contains_key("jenkins/label")).then(|| {
        // The path of a run is job/FOLDER/job/NAME/NUMBER/.
        let parts: Vec<_> = annotation("runUrl").trim_matches('/').split('/').collect();
        let names: Vec<_> = parts.chunks_exact(2).filter(|pair| pair[0] == "job").map(|pair| pair[1]).collect();
        runner("Jenkins", annotation("buildUrl"), &names)
    })
}

fn runner(system: &str, url: &str, series: &[&str]) -> RunnerState {
    let series: Vec<_> = series.iter().copied().filter(|part| !part.is_empty()).collect();
    RunnerState {
        system: system.to_owned(),
        url: link(url, None).unwrap_or_default(),
        series: clip(series.join("/"), NAME_BYTES),
    }
}

/// A web address that is safe to show and to click, with another path if one is given.
/// It has no credentials and no query, since those may be secrets.
fn link(url: &str, path: Option<&str>) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    let host = url.authority()?.as_str().rsplit('@').next()?;
    Some(format!("{scheme}://{host}{}", path.unwrap_or(url.path()))).filter(|link| link.len() <= URL_BYTES)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    github_config_url: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    job_repository_name: String,
    /// Such as `OWNER/REPOSITORY/.github/workflows/ci.yml@refs/heads/main`.
    job_workflow_ref: String,
    job_display_name: String,
    workflow_run_id: u64,
}

pub(crate) struct EphemeralRunners;

impl Source for EphemeralRunners {
    type State = RunnerState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["actions.github.com"], versions: &["v1alpha1"] };
    const PLURAL: &'static str = "ephemeralrunners";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, earlier: RunnerState, _: &Context) -> RunnerState {
        let Status { job_repository_name: repository, job_workflow_ref, job_display_name, workflow_run_id } = &status;
        if repository.is_empty() {
            return earlier;
        }
        let workflow_file = job_workflow_ref.split('@').next().and_then(|path| path.rsplit('/').next());
        let url = link(&spec.github_config_url, Some(&format!("/{repository}/actions/runs/{workflow_run_id}")));
        runner(GITHUB, &url.unwrap_or_default(), &[repository, workflow_file.unwrap_or_default(), job_display_name])
    }
}
