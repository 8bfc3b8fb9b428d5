//! The pods of CI runners.

use muster_model::Kind;
use muster_testkit::custom;
use serde_json::json;

use super::*;

fn gitlab() -> Object {
    let pod = pod("runner-abc").set("metadata/generateName", "runner-").scheduled("node-1", "13:00:01");
    pod.annotation("job.runner.gitlab.com/url", "https://user:private@git.example/web/shop/-/jobs/7?token=private")
        .annotation("job.runner.gitlab.com/name", "test")
        .label("project.runner.gitlab.com/namespace", "web")
        .label("project.runner.gitlab.com/name", "shop")
}

#[test]
fn a_runner_fails_only_if_something_happened_to_it() {
    let running = || gitlab().running("13:00:05");
    let drained = running().condition("DisruptionTarget=True", "13:10:00", "EvictionByEvictionAPI", "");
    let out_of_memory = running().exited("13:10:00", 137, "OOMKilled", "").set("status/phase", "Running");
    for (pod, expected) in [
        (running(), "FINISHED RunnerFinished "),
        (running().exited("13:09:00", 0, "Completed", ""), "FINISHED RunnerFinished "),
        (gitlab(), "CANCELLED PodDeleted "),
        (gitlab().waiting("ImagePullBackOff", "not found"), "FAILED PodFailed ImagePullBackOff"),
        (drained, "FAILED PodFailed EvictionByEvictionAPI"),
        (out_of_memory, "FAILED PodFailed OOMKilled"),
    ] {
        let mut world = world();
        let ended = build(world.clock("13:10:00").see(&pod).delete(&pod.clone().deleting("13:10:00")));
        assert_eq!(format!("{} {}", state(&world), ended.failure_reason), expected);
        assert_eq!(Builds::problem(&ended).is_some(), expected.starts_with("FAILED"));
    }
}

#[test]
fn a_runner_links_to_its_job_and_has_the_jobs_series() {
    let jenkins = |url| {
        pod("agent").label("jenkins", "slave").annotation("buildUrl", url).annotation("runUrl", "job/web/job/main/12/")
    };
    let status = json!({
        "jobRepositoryName": "web/shop", "workflowRunId": 99, "jobDisplayName": "test",
        "jobWorkflowRef": "web/shop/.github/workflows/ci.yml@refs/heads/main",
    });
    let owner = custom("actions.github.com/v1alpha1", "EphemeralRunner", "arc")
        .set("spec/githubConfigUrl", "https://hub.example/web");
    for (pod, url, series) in [
        (gitlab(), "https://git.example/web/shop/-/jobs/7", "web/shop/test"),
        (jenkins("https://ci.example/job/web/job/main/12/"), "https://ci.example/job/web/job/main/12/", "web/main"),
        (jenkins("javascript://ci.example/alert(1)"), "", "web/main"),
        (pod("arc").owned_by(&owner), "https://hub.example/web/shop/actions/runs/99", "web/shop/ci.yml/test"),
    ] {
        let mut world = world();
        let build = build(world.see(&pod).see(&owner).see(&owner.clone().set("status", status.clone())));
        assert_eq!((build.url.as_str(), build.series.as_str()), (url, series));
        assert!(!world.stored_text().contains("private"));
    }
}

#[test]
fn runners_can_be_skipped_ignored_or_left_out_by_the_selector() {
    let narrow = BuildDomain { jobs: muster_model::Scope("team=web".parse().unwrap()), ..domain() };
    for (domain, pod) in [
        (BuildDomain { skips_runners: true, ..domain() }, gitlab()),
        (domain(), gitlab().annotation("muster.dev/ignore", "true")),
        (narrow, gitlab()),
    ] {
        assert_eq!(World::new(domain).see(&pod).records::<Builds>(), []);
    }
}
