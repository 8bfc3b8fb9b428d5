//! The class and the cause of a failure.

use muster_testkit::{at, node, refusal};
use serde_json::json;

use super::*;
use crate::rules::evidence;

fn node_with(condition: &str, since: &str) -> Object {
    node("node-1").condition(condition, since, "", "")
}

#[test]
fn pod_that_exits_3_is_the_workloads_fault_with_its_container_and_node() {
    let mut world = world();
    assert_eq!(
        class(world.see(&gave_up()).see(&running().exited("13:20:00", 3, "Error", "2 tests failed\n"))),
        "WORKLOAD NonZeroExit"
    );
    let build = build(&world);
    assert_says(&build.message, &["container main exited with code 3", "Node node-1"]);
    assert_eq!(
        (build.attempts[0].exit_code, build.attempts[0].termination_message.as_str()),
        (Some(3), "2 tests failed\n")
    );
    assert_eq!(
        evidence::of(&build),
        [
            r#"The pod ci-1 on the Node node-1 is FAILED. Its last words were "2 tests failed"."#,
            "The Job gave up at its backoffLimit."
        ]
    );
}

#[test]
fn pod_that_is_oom_killed_is_the_workloads_fault_with_its_limit() {
    let mut world = world();
    assert_eq!(
        class(world.see(&gave_up()).see(&running().exited("13:20:00", 137, "OOMKilled", ""))),
        "WORKLOAD OOMKilled"
    );
    let build = build(&world);
    assert_says(&build.message, &["container main was OOMKilled", "64Mi", "node-1"]);
    assert!(build.attempts[0].oom_killed && build.attempts[0].memory_limit == "64Mi");
}

#[test]
fn failure_in_a_restart_counts_although_the_job_then_deletes_the_pod() {
    let killed = running()
        .crashed("13:19:50", 3, "Error")
        .running("13:20:00")
        .deleting("13:20:01")
        .exited("13:20:01", 137, "Error", "");
    let build = build(world().see(&gave_up()).delete(&killed));
    assert_eq!((build.failure_reason.as_str(), build.attempts[0].exit_code), ("NonZeroExit", Some(3)));
}

#[test]
fn sidecar_that_is_killed_at_the_end_is_not_blamed() {
    let sidecar =
        json!([{"name": "proxy", "state": {"terminated": {"exitCode": 137, "finishedAt": "2026-03-01T13:19:59Z"}}}]);
    let pod = running()
        .set("spec/initContainers", json!([{"name": "proxy", "restartPolicy": "Always"}]))
        .set("status/initContainerStatuses", sidecar);
    assert_eq!(
        build(world().see(&gave_up()).see(&pod.exited("13:20:00", 3, "Error", ""))).attempts[0].container,
        "main"
    );
}

#[test]
fn last_attempt_that_was_evicted_or_preempted_is_the_infrastructures_fault() {
    let taken = |reason| running().condition("DisruptionTarget=True", "13:20:00", reason, "");
    let pressure = taken("TerminationByKubelet")
        .exited("13:20:00", 137, "ContainerStatusUnknown", "")
        .set("status/reason", "Evicted");
    for (pod, reason) in [
        (evicted().exited("13:20:01", 143, "Error", ""), "EvictionByEvictionAPI"),
        (taken("PreemptionByScheduler").deleting("13:20:00"), "PreemptionByScheduler"),
        (pressure, "Evicted"),
        (running().exited("13:20:00", 255, "Unknown", ""), "ContainerLost"),
    ] {
        let mut world = world();
        assert_eq!(class(world.see(&gave_up()).see(&pod)), format!("INFRASTRUCTURE {reason}"));
        assert_eq!(build(&world).failure_node, "node-1");
        assert_says(&build(&world).message, &["Node node-1"]);
    }
}

#[test]
fn last_attempt_whose_node_went_names_it_after_both_are_long_gone() {
    let collected =
        running().condition("DisruptionTarget=True", "13:20:00", "DeletionByPodGC", "").set("status/phase", "Failed");
    let (mut world, node) = (world(), node_with("Ready=Unknown", "13:19:40"));
    world.clock("13:19:50").delete(&node).see(&gave_up()).delete(&collected).prune(&node);
    world.see(&muster_testkit::node("node-1").set("metadata/uid", "new").created("13:25:00")).prune(&collected);
    assert_eq!(class(&world), "INFRASTRUCTURE DeletionByPodGC");
    assert_says(
        &build(&world).message,
        &["node-1 had not been ready since 2026-03-01T13:19:40Z, and was gone by 2026-03-01T13:19:50Z"],
    );
}

#[test]
fn pod_that_fails_while_its_node_has_is_the_infrastructures_fault_even_if_the_node_has_recovered() {
    for (down, up, expected) in [
        ("13:19:40", "13:25:00", "INFRASTRUCTURE NodeNotReady"),
        ("13:10:00", "13:15:00", "WORKLOAD NonZeroExit"),
        ("13:21:00", "13:25:00", "WORKLOAD NonZeroExit"),
    ] {
        let mut world = world();
        world.stop().clock("13:25:00").see(&node_with("Ready=False", down)).see(&node_with("Ready=True", up));
        assert_eq!(class(world.see(&gave_up()).see(&running().exited("13:20:00", 1, "Error", "")).start()), expected);
    }
}

#[test]
fn node_that_is_removed_after_a_failure_takes_no_blame() {
    let mut world = world();
    world
        .see(&gave_up())
        .see(&running().exited("13:20:00", 1, "Error", ""))
        .clock("13:30:00")
        .delete(&node_with("Ready=True", "13:00:00"));
    assert_eq!((class(&world).as_str(), build(&world).attempts[0].node_delete_time), ("WORKLOAD NonZeroExit", None));
}

#[test]
fn only_the_last_failure_decides_and_siblings_that_the_job_deleted_do_not() {
    let job = started().set("status/failed", 2).failed("13:21:02", "BackoffLimitExceeded");
    assert_eq!(
        class(world().see(&job).delete(&evicted()).see(&second_pod().exited("13:21:00", 3, "Error", ""))),
        "WORKLOAD NonZeroExit"
    );
    let sibling = second_pod().created("13:19:19").deleting("13:20:01").exited("13:20:01", 143, "Error", "");
    assert_eq!(class(world().see(&job).delete(&evicted()).delete(&sibling)), "INFRASTRUCTURE EvictionByEvictionAPI");
}

#[test]
fn job_that_runs_out_of_time_is_judged_by_what_it_was_doing() {
    let unschedulable =
        |why| pod("ci-1").owned_by(&job("ci")).condition("PodScheduled=False", "13:19:21", "Unschedulable", why);
    for (pod, expected) in [
        (running(), "WORKLOAD DeadlineExceeded"),
        (its_pod().waiting("ContainerCreating", ""), "UNKNOWN NeverStarted"),
        (its_pod().waiting("ImagePullBackOff", "no such image"), "CONFIGURATION ImagePullBackOff"),
        (its_pod().waiting("CreateContainerConfigError", "no such secret"), "CONFIGURATION CreateContainerConfigError"),
        (unschedulable("0/3 nodes are available: 3 Insufficient cpu."), "INFRASTRUCTURE Unschedulable"),
        (unschedulable("3 node(s) didn't match Pod's node affinity"), "CONFIGURATION Unschedulable"),
    ] {
        let killed = pod.clone().deleting("13:29:19").exited("13:29:19", 137, "ContainerStatusUnknown", "");
        assert_eq!(class(world().stop().see(&pod).delete(&killed).see(&out_of_time()).start()), expected);
    }
    let quota = refusal(&job("ci"), "13:19:19", "exceeded quota: compute");
    assert_eq!(class(world().see(&quota).see(&out_of_time()).expire_events()), "CONFIGURATION QuotaExceeded");
}

#[test]
fn bad_command_is_configuration_and_a_pods_own_storage_limit_is_the_workload() {
    let no_such_command = its_pod().exited("13:20:00", 128, "StartError", "exec: \"mkae\": not found");
    assert_eq!(class(world().see(&gave_up()).see(&no_such_command)), "CONFIGURATION StartError");
    let message = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.";
    let too_big =
        running().exited("13:20:00", 137, "Error", "").set("status/reason", "Evicted").set("status/message", message);
    assert_eq!(class(world().see(&gave_up()).see(&too_big)), "WORKLOAD Evicted");
}

#[test]
fn with_no_pod_seen_the_class_is_unknown_and_details_are_awaited_only_until_the_pod_feed_catches_up() {
    let mut world = world();
    assert_eq!(
        (class(world.clock("13:20:03").see(&gave_up())).as_str(), build(&world).details_pending),
        ("UNKNOWN NoEvidence", true)
    );
    assert!(build(world.confirm_kind("Job", "14:00:00").confirm_kind("Pod", "13:20:02")).details_pending);
    assert!(!build(world.confirm_kind("Pod", "13:20:03")).details_pending);
    assert_eq!(class(world.delete(&running().deleting("13:20:00"))), "UNKNOWN PodDeleted");
    assert_eq!(build(&world).end_time, at("13:20:02"));
}

#[test]
fn draining_a_node_later_does_not_change_whose_fault_it_was() {
    let failed = running().exited("13:20:00", 3, "Error", "");
    let drained =
        failed.clone().condition("DisruptionTarget=True", "18:00:00", "EvictionByEvictionAPI", "").deleting("18:00:00");
    assert_eq!(class(world().see(&gave_up()).see(&failed).delete(&drained)), "WORKLOAD NonZeroExit");
    assert_eq!(class(world().see(&gave_up()).list(&drained)), "WORKLOAD NonZeroExit");
}

#[test]
fn pod_that_kept_restarting_decides_over_a_healthy_sibling() {
    let crashing = running().crashed("13:19:50", 3, "Error").deleting("13:20:01");
    let healthy = second_pod().created("13:19:19").deleting("13:20:01");
    assert_eq!(class(world().see(&gave_up()).delete(&crashing).delete(&healthy)), "WORKLOAD NonZeroExit");
}

#[test]
fn pod_that_passes_its_own_deadline_before_starting_is_judged_by_its_obstacle() {
    let stuck = its_pod()
        .waiting("ImagePullBackOff", "")
        .set("status/phase", "Failed")
        .set("status/reason", "DeadlineExceeded");
    assert_eq!(class(world().see(&gave_up()).see(&stuck)), "CONFIGURATION ImagePullBackOff");
}

#[test]
fn shard_that_fails_decides_over_a_pod_that_was_made_before_the_job_knew() {
    let failed_shard = running().exited("13:20:00", 3, "Error", "");
    for (backoff_limit, reason, made, expected) in [
        (json!(0), "BackoffLimitExceeded", "13:20:00", "WORKLOAD NonZeroExit"),
        (json!(0), "BackoffLimitExceeded", "13:20:02", "WORKLOAD NonZeroExit"),
        // A kubelet that is slow to report, or whose clock is behind.
        (json!(0), "BackoffLimitExceeded", "13:20:40", "WORKLOAD NonZeroExit"),
        (json!(null), "BackoffLimitExceeded", "13:20:02", "WORKLOAD NonZeroExit"),
        (json!(6), "PodFailurePolicy", "13:20:40", "WORKLOAD NonZeroExit"),
        (json!(i32::MAX), "MaxFailedIndexesExceeded", "13:20:40", "WORKLOAD NonZeroExit"),
        // Here the Job tolerated the failure, and the deletion of its retry ended it.
        (json!(1), "BackoffLimitExceeded", "13:20:40", "UNKNOWN PodDeleted"),
        (json!(null), "BackoffLimitExceeded", "13:20:40", "UNKNOWN PodDeleted"),
    ] {
        let job = started().set("spec/backoffLimit", backoff_limit).set("status/failed", 2).failed("13:20:45", reason);
        let other = pod("ci-2").owned_by(&job).created(made).scheduled("node-2", made).deleting("13:20:41");
        let mut world = world();
        assert_eq!(class(world.see(&failed_shard).delete(&other).see(&job)), expected, "{reason} {made}");
        assert_says(&build(&world).message, &[if expected.starts_with("WORKLOAD") { "ci-1" } else { "ci-2" }]);
    }
}

#[test]
fn pod_that_someone_deleted_is_named_and_not_the_sibling_that_the_job_then_deleted() {
    let job = gave_up().set("spec/backoffLimit", 0).set("status/failed", 2);
    let sibling = second_pod().created("13:19:20").deleting("13:20:01");
    assert_eq!(
        build(world().see(&job).delete(&running().deleting("13:20:00")).delete(&sibling)).failure_node,
        "node-1"
    );
}

#[test]
fn deadline_is_judged_by_the_pod_in_trouble_and_not_by_the_newest() {
    let just_made = pod("ci-2").owned_by(&job("ci")).created("13:29:17").deleting("13:29:19");
    let stuck = its_pod().waiting("ErrImagePull", "not found").deleting("13:29:19");
    for (older, newer, expected) in [
        (stuck.clone(), just_made.clone(), "CONFIGURATION ImagePullBackOff"),
        (stuck, second_pod().deleting("13:29:19"), "CONFIGURATION ImagePullBackOff"),
        (running().deleting("13:29:19"), just_made.clone(), "WORKLOAD DeadlineExceeded"),
        (running().exited("13:29:00", 3, "Error", ""), just_made.clone(), "WORKLOAD NonZeroExit"),
        (evicted(), just_made.created("13:20:10"), "UNKNOWN NeverStarted"),
    ] {
        assert_eq!(class(world().see(&out_of_time()).delete(&older).delete(&newer).confirm("13:30:00")), expected);
    }
}

#[test]
fn failed_job_whose_pods_all_succeeded_does_not_say_that_none_was_seen() {
    let job = out_of_time().set("status/succeeded", 1);
    let build = build(world().see(&job).see(&running().exited("13:29:18", 0, "Completed", "")));
    assert_eq!(
        build.message,
        "The Job failed: It went wrong. Every pod of it that was seen succeeded. The Job then passed its deadline."
    );
}

#[test]
fn drain_is_not_blamed_for_a_pod_that_the_deadline_was_already_stopping() {
    let stopping = running().deleting("13:29:19");
    for (is_seen_stopping, drain_time, expected) in [
        (true, "13:29:19", "WORKLOAD DeadlineExceeded"),
        (false, "13:29:30", "WORKLOAD DeadlineExceeded"),
        // Two clocks may differ by this much.
        (false, "13:29:20", "INFRASTRUCTURE EvictionByEvictionAPI"),
    ] {
        let mut world = world();
        world.clock("13:29:40").see(&muster_testkit::node("node-1").condition("Ready=True", "13:00:00", "", ""));
        world.see(&if is_seen_stopping { stopping.clone() } else { running() }).see(&out_of_time());
        world.see(&stopping.clone().condition("DisruptionTarget=True", drain_time, "EvictionByEvictionAPI", ""));
        assert_eq!(class(&world), expected, "{drain_time}");
    }
}
