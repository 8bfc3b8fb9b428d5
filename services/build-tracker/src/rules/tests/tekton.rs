//! PipelineRuns and TaskRuns.

use muster_model::{Kind, Scope};
use muster_testkit::{at, custom, stamp};
use serde_json::{Value, json};

use super::*;

fn pipeline() -> Object {
    let run = custom("tekton.dev/v1", "PipelineRun", "release-1").label("tekton.dev/pipeline", "release");
    run.started("13:00:01").condition("Succeeded=Unknown", "13:00:01", "Running", "")
}

fn lone_task(name: &str) -> Object {
    let task = custom("tekton.dev/v1", "TaskRun", &format!("release-1-{name}")).started("13:00:02");
    task.set("status/podName", format!("{name}-pod")).condition("Succeeded=Unknown", "13:00:02", "Running", "")
}

fn task(name: &str) -> Object {
    lone_task(name).owned_by(&pipeline()).label("tekton.dev/pipelineTask", name)
}

fn pod_of(name: &str) -> Object {
    pod(&format!("{name}-pod")).owned_by(&task(name)).scheduled("node-1", "13:00:03").running("13:00:05")
}

fn failed(run: Object, time: &str, reason: &str, message: &str) -> Object {
    run.condition("Succeeded=False", time, reason, message).set("status/completionTime", stamp(time))
}

fn steps(build: &Build) -> Vec<String> {
    build.steps.iter().map(|step| format!("{} {}", step.name, step.phase().as_str_name())).collect()
}

fn exit(code: i32, time: &str, message: &str) -> Value {
    json!({"exitCode": code, "reason": "Error", "message": message, "startedAt": stamp("13:00:05"), "finishedAt": stamp(time)})
}

#[test]
fn a_pipeline_is_one_build_whose_cause_is_that_of_its_first_failure_in_any_order_of_feeds() {
    let eviction = json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."});
    let objects = [
        failed(pipeline(), "13:05:00", "Failed", "Tasks Completed: 3 (Failed: 2)")
            .set("status/skippedTasks", json!([{"name": "deploy"}])),
        failed(task("test"), "13:02:00", "StepFailed", r#""step-run" exited with code 137: Error"#),
        pod_of("test").set("status", eviction).condition("Ready=False", "13:02:00", "", ""),
        failed(task("report"), "13:04:00", "StepFailed", "").started("13:03:00"),
        pod_of("report").exited("13:04:00", 1, "Error", ""),
    ];
    for first in 0..objects.len() {
        let mut world = world();
        world.clock("13:05:01");
        objects.iter().cycle().skip(first).take(objects.len()).for_each(|object| _ = world.see(object));
        let run = build(world.confirm("13:06:00"));
        assert_eq!(
            (state(&world), class(&world)),
            ("FAILED Failed".into(), "INFRASTRUCTURE Evicted".into()),
            "{first}"
        );
        assert_eq!((run.series.as_str(), run.failed_step.as_str(), run.end_time), ("release", "test", at("13:05:00")));
        assert_eq!(steps(&run), ["test FAILED", "report FAILED", "deploy SKIPPED"]);
        assert_says(
            &run.message,
            &["Kubernetes ended the pod test-pod", "low on resource", "That failed the step test."],
        );

        objects[1..].iter().rev().for_each(|object| _ = world.delete(object).prune(object));
        assert_eq!(build(world.stop().start()), run);
    }
}

#[test]
fn a_skipped_step_is_not_blamed_and_results_are_stored_nowhere() {
    let skipped = r#"[{"key":"Reason","value":"Skipped","type":3}]"#;
    // The same entry, compressed as Tekton does on request.
    for message in [skipped, "tknz:i65Wyk6tVLJSCkpNLM7PU9JRKkvMKU0FCgRnZxYUpKYARUoqC4ACxrWxAA"] {
        let result = r#"[{"key":"digest","value":"private-result","type":1}]"#;
        let statuses = json!([
            {"name": "step-push", "state": {"terminated": exit(1, "13:00:58", message)}},
            {"name": "step-test", "state": {"terminated": exit(2, "13:00:59", result)}},
            {"name": "sidecar-db", "state": {"terminated": exit(9, "13:00:10", "")}},
        ]);
        let containers = json!([{"name": "step-test"}, {"name": "step-push"}, {"name": "sidecar-db"}]);
        let pod = pod_of("ci").set("spec/containers", containers).set("status/containerStatuses", statuses);
        let reported = json!([
            {"name": "test", "terminated": exit(2, "13:00:59", result)},
            {"name": "push", "terminated": exit(1, "13:00:58", "")},
        ]);
        let run = failed(lone_task("ci"), "13:01:00", "Failed", "").set("status/steps", reported);
        let run = run.set("spec/params", json!([{"name": "a", "value": "private-parameter"}]));
        let mut world = world();
        let run = build(world.clock("13:01:00").see(&run).see(&pod.set("status/phase", "Failed")));
        assert_eq!(steps(&run), ["test FAILED", "push SKIPPED"]);
        assert_says(&run.message, &["The container step-test exited with code 2"]);
        assert!(!world.stored_text().contains("private-"));
    }
}

#[test]
fn the_engines_reason_decides_where_the_pod_says_less() {
    let waiting = || pod("a-pod").owned_by(&task("a")).scheduled("node-1", "13:00:03");
    let unpulled = waiting().waiting("ImagePullBackOff", "429 Too Many Requests").deleting("13:10:00");
    for (pipeline_reason, task_reason, pod, expected) in [
        ("CouldntGetTask", None, None, "CONFIGURATION CouldntGetTask"),
        ("Failed", Some("TaskRunValidationFailed"), None, "CONFIGURATION TaskRunValidationFailed"),
        ("Failed", Some("StepOOM"), None, "WORKLOAD OOMKilled"),
        ("Failed", Some("StepFailed"), None, "UNKNOWN NoEvidence"),
        ("Failed", Some("TaskRunTimeout"), Some(pod_of("a").deleting("13:10:00")), "WORKLOAD DeadlineExceeded"),
        ("Failed", Some("TaskRunImagePullFailed"), Some(unpulled.clone()), "INFRASTRUCTURE ImagePullBackOff"),
        ("PipelineRunTimeout", Some("TaskRunCancelled"), Some(unpulled), "INFRASTRUCTURE ImagePullBackOff"),
        ("PipelineRunTimeout", Some("TaskRunCancelled"), None, "WORKLOAD DeadlineExceeded"),
        (
            "Failed",
            Some("StepFailed"),
            Some(evicted().owned_by(&task("a")).set("metadata/name", "a-pod")),
            "INFRASTRUCTURE EvictionByEvictionAPI",
        ),
    ] {
        let mut world = world();
        world.clock("13:30:00").see(&failed(pipeline(), "13:10:00", pipeline_reason, ""));
        let task = task_reason.map(|reason| failed(task("a"), "13:10:00", reason, ""));
        task.iter().chain(&pod).for_each(|object| _ = world.see(object));
        assert_eq!(class(world.confirm("13:31:00")), expected, "{pipeline_reason} {task_reason:?}");
    }
}

#[test]
fn an_open_run_says_what_holds_it_up() {
    let mut world = world();
    assert_eq!(build(world.see(&pipeline())).message, "The PipelineRun has no pod yet.");
    let refused = task("a").condition("Succeeded=Unknown", "13:00:02", "ExceededResourceQuota", "exceeded quota: cpu");
    assert_eq!(state(world.see(&refused)), "PENDING QuotaExceeded");
    assert_eq!(state(world.see(&task("a")).see(&pod_of("a").created("13:00:03"))), "RUNNING Running");
    assert_eq!(state(world.delete(&pipeline())), "CANCELLED RunDeleted");
}

#[test]
fn a_pod_stands_for_a_run_only_once_the_run_is_proven_to_be_out_of_sight() {
    let mut listed = world();
    assert_eq!(listed.see(&pod_of("a")).confirm("13:00:29").records::<Builds>(), []);
    assert_eq!(build(listed.confirm("13:00:30")).name, "a-pod");

    let mut forbidden = world();
    assert_eq!(build(forbidden.see(&pod_of("a")).forbid("TaskRun")).name, "a-pod");

    let mut ignored = world();
    ignored.see(&pipeline().annotation("muster.dev/ignore", "true")).see(&task("a")).see(&pod_of("a"));
    assert_eq!(ignored.confirm("13:10:00").records::<Builds>(), []);
}

#[test]
fn a_pod_that_the_selector_chooses_is_linked_to_its_run_and_is_no_second_problem() {
    let mut world = World::new(BuildDomain { pods: vec![Scope::default()], ..domain() });
    world.see(&pod_of("a").exited("13:01:00", 1, "Error", "")).see(&failed(task("a"), "13:01:00", "Failed", ""));
    world.see(&failed(pipeline(), "13:01:01", "Failed", ""));
    let [part, run] = world.records::<Builds>().try_into().unwrap();
    assert_eq!((part.name.as_str(), &part.run_uid), ("a-pod", &run.uid));
    assert_eq!([part, run].map(|build| Builds::problem(&build).is_some()), [false, true]);
}
