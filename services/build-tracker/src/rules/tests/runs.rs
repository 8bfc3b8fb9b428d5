//! OpenShift Builds and JobSets.

use muster_testkit::{custom, stamp};
use serde_json::json;

use super::*;

#[test]
fn an_openshift_build_is_classed_by_its_reason_unless_its_pod_was_taken_and_its_log_snippet_is_not_stored() {
    let openshift = |reason: &str| {
        let status = json!({"phase": "Failed", "reason": reason, "logSnippet": "private-log", "completionTimestamp": stamp("13:20:02")});
        custom("build.openshift.io/v1", "Build", "app-3")
            .label("openshift.io/build-config.name", "app")
            .set("status", status)
    };
    let exited = running().exited("13:20:00", 1, "Error", "private-log");
    for (reason, pod, expected) in [
        // OpenShift gives this reason for any failure that it cannot name.
        ("GenericBuildFailed", &exited, "WORKLOAD NonZeroExit"),
        ("DockerBuildFailed", &exited, "WORKLOAD DockerBuildFailed"),
        ("MissingPushSecret", &exited, "CONFIGURATION MissingPushSecret"),
        ("PushImageToRegistryFailed", &exited, "UNKNOWN PushImageToRegistryFailed"),
        ("BuildPodDeleted", &evicted(), "INFRASTRUCTURE EvictionByEvictionAPI"),
    ] {
        let pod = pod.clone().owned_by(&openshift(reason)).label("openshift.io/build.name", "app-3");
        let mut world = world();
        assert_eq!(class(world.clock("13:20:03").see(&pod).see(&openshift(reason))), expected);
        assert_eq!(build(&world).series, "app");
        assert!(!world.stored_text().contains("private-"));
    }
}

#[test]
fn a_job_set_fails_by_the_job_of_its_last_restart_and_its_jobs_are_builds_that_name_it() {
    let set = custom("jobset.x-k8s.io/v1alpha2", "JobSet", "train");
    let first_job = gave_up().owned_by(&set);
    let second_job = started()
        .created("13:21:00")
        .set("metadata/uid", "again")
        .owned_by(&set)
        .failed("13:25:00", "BackoffLimitExceeded");
    let mut world = world();
    world
        .clock("13:26:00")
        .see(&set)
        .see(&first_job)
        .see(&running().exited("13:20:00", 1, "Error", ""))
        .delete(&first_job);
    world.see(&second_pod().owned_by(&second_job).exited("13:24:59", 137, "OOMKilled", "")).see(&second_job);
    world.see(&set.condition("Failed=True", "13:25:01", "ReachedMaxRestarts", "(first failed job: ci)"));

    let (runs, jobs): (Vec<_>, Vec<_>) = world.records::<Builds>().into_iter().partition(|build| build.name == "train");
    let [run] = runs.try_into().unwrap();
    assert_eq!(
        [&run.reason, &run.failure_reason, &run.failed_step, &run.failure_node],
        ["ReachedMaxRestarts", "OOMKilled", "ci", "node-2"]
    );
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job.run_uid)), [&run.uid; 2]);
}
