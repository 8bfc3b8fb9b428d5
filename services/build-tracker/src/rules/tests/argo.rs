//! Argo Workflows.

use muster_testkit::{at, custom, stamp};
use serde_json::{Map, Value, json};

use super::*;

fn workflow(phase: &str, start: &str, nodes: Value) -> Object {
    let end = ["Succeeded", "Failed", "Error"].contains(&phase).then(|| stamp("13:30:00"));
    let status = json!({"phase": phase, "startedAt": stamp(start), "finishedAt": end, "nodes": nodes});
    custom("argoproj.io/v1alpha1", "Workflow", "ci").set("metadata/generateName", "nightly-").set("status", status)
}

fn node(name: &str, phase: &str, end: &str, message: &str) -> Value {
    json!({"name": name, "type": "Pod", "phase": phase, "finishedAt": stamp(end), "message": message})
}

fn pod_of(id: &str, uid: &str, created: &str) -> Object {
    let pod = pod(&format!("ci-{id}")).set("metadata/uid", uid).owned_by(&workflow("", "13:00:00", Value::Null));
    pod.annotation("workflows.argoproj.io/node-id", id).created(created).scheduled("node-1", created).running(created)
}

#[test]
fn the_failing_step_is_not_one_that_was_retried_or_outlived_and_its_name_has_no_parameter() {
    let mut lint = node("ci.lint", "Failed", "13:01:00", "main: Error (exit code 1)");
    lint["children"] = json!(["retry"]);
    let nodes = json!({
        "lint": lint,
        "retry": {"name": "ci.test(0:private-value)", "type": "Retry", "phase": "Failed", "children": ["try0", "try1", "push"]},
        "try0": node("ci.test(0:private-value)(0)", "Failed", "13:02:00", "OOMKilled (exit code 137)"),
        "try1": node("ci.test(0:private-value)(1)", "Failed", "13:03:00", "The node was low on resource: memory."),
        "push": {"name": "ci.push", "type": "Skipped", "phase": "Omitted", "message": "when 'private-value' is false"},
        "exit": node("ci.onExit[0].notify", "Failed", "13:04:00", "main: Error (exit code 1)"),
    });
    let mut world = world();
    let run = build(world.see(&workflow("Failed", "13:00:00", nodes)));
    assert_eq!((class(&world).as_str(), run.failed_step.as_str()), ("INFRASTRUCTURE Evicted", "test(0)"));
    let steps: Vec<_> = run.steps.iter().map(|step| (step.name.as_str(), step.retry_count, step.tolerated)).collect();
    assert_eq!(steps, [("onExit.notify", 0, false), ("lint", 0, true), ("push", 0, false), ("test(0)", 1, false)]);
    assert_eq!(run.series, "nightly");
    assert!(!world.stored_text().contains("private-"));
}

#[test]
fn a_deleted_pod_is_explained_by_what_deleted_it() {
    let nodes = json!({"a": node("ci.a", "Error", "13:20:01", "pod deleted")});
    let mut world = world();
    assert_eq!(class(world.see(&workflow("Error", "13:00:00", nodes))), "UNKNOWN PodDeleted");
    let drained =
        pod_of("a", "first", "13:00:01").condition("DisruptionTarget=True", "13:20:00", "EvictionByEvictionAPI", "");
    assert_eq!(class(world.delete(&drained.deleting("13:20:00"))), "INFRASTRUCTURE EvictionByEvictionAPI");
    assert_eq!(build(&world).failure_node, "node-1");
}

#[test]
fn a_stopped_workflow_is_cancelled() {
    let stopped = workflow("Failed", "13:00:00", Value::Null).set("status/message", "Stopped with strategy 'Stop'");
    assert_eq!(state(world().see(&stopped)), "CANCELLED Stopped");
}

#[test]
fn a_retry_is_a_new_build_whether_or_not_the_tracker_saw_the_failure() {
    for is_away in [false, true] {
        let mut world = world();
        if is_away {
            world.stop();
        }
        let failed_pod = pod_of("a", "first", "13:00:01").exited("13:29:00", 3, "Error", "");
        world.clock("13:30:00").see(&failed_pod);
        world
            .see(&workflow("Failed", "13:00:00", json!({"a": node("ci.a", "Failed", "13:29:00", "")})))
            .delete(&failed_pod);
        world.clock("13:40:00").see(&workflow(
            "Running",
            "13:40:00",
            json!({"a": node("ci.a", "Running", "13:40:00", "")}),
        ));
        world.see(&pod_of("a", "second", "13:40:01")).start().confirm("13:41:00");

        let [first, second] = world.records::<Builds>().try_into().unwrap();
        assert_eq!((first.phase().as_str_name(), first.failure_reason.as_str()), ("FAILED", "NonZeroExit"));
        assert_eq!(
            (second.phase().as_str_name(), &second.retry_of, second.create_time),
            ("RUNNING", &first.uid, at("13:40:00"))
        );
        assert_eq!([first, second].map(|build| build.attempts.len()), [1, 1]);
    }
}

#[test]
fn a_run_that_ended_and_was_retried_in_a_gap_is_lost() {
    let mut world = world();
    world.see(&workflow("Running", "13:00:00", Value::Null)).list(&workflow("Succeeded", "13:20:00", Value::Null));
    let phases: Vec<_> = world.records::<Builds>().iter().map(|build| build.phase().as_str_name()).collect();
    assert_eq!(phases, ["LOST", "SUCCEEDED"]);
}

#[test]
fn compressed_nodes_are_read_and_offloaded_ones_are_said_to_be_missing() {
    // The same node, whose exit code is 4, in gzip, zstd and brotli.
    for text in [
        "H4sIAAAAAAACA6tWSlSyqlbKS8xNVbJSSs7US1TSUSqpLADxAvJTgJyCjMRiEM8tMTMnFSSQX1pSUFpSDNKWWpFZ4pyfApI2UaqtrQUAL5z89U4AAAA=",
        "KLUv/SBOcQIAeyJhIjp7Im5hbWUiOiJjaS5hIiwidHlwZSI6IlBvZCIsInBoYXNlIjoiRmFpbGVkIiwib3V0cHV0cyI6eyJleGl0Q29kZSI6IjQifX19",
        "0AQQeyJhIjp7Im5hbWUiOiJjaS5hIiwidHlwZSI6IlBvZCIsInBoYXNlIjoiRmFpbGVkIiwib3V0cHV0cyI6eyJleGl0Q29kZSI6IjQifX19Aw==",
    ] {
        let compressed = workflow("Failed", "13:00:00", Value::Null).set("status/compressedNodes", text);
        assert_eq!(build(world().see(&compressed)).message, "The step a exited with code 4.", "{text}");
    }
    let offloaded = workflow("Failed", "13:00:00", Value::Null).set("status/offloadNodeStatusVersion", "fnv:1");
    assert_says(&build(world().see(&offloaded)).message, &["Argo keeps its steps in its own database"]);
}

#[test]
fn a_run_of_5000_steps_keeps_its_first_failure_and_counts_what_it_left_out() {
    let long = "x".repeat(1000);
    let failure = |number| (format!("{long:.200}-{number}"), node(&format!("ci.{long}"), "Failed", "13:20:00", &long));
    let mut nodes: Map<_, _> = (1..5000).map(failure).collect();
    nodes.insert("z".into(), node("ci.first", "Failed", "13:10:00", "OOMKilled"));
    let run = build(world().see(&workflow("Failed", "13:00:00", nodes.into())));
    assert_eq!((run.steps.len(), run.omitted_step_count, run.failed_step.as_str()), (200, 4800, "first"));
}
