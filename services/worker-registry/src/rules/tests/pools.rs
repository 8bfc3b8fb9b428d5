//! When a pool is degraded, and when it is updated.

use muster_testkit::stateful_set;
use serde_json::json;

use super::*;

/// A workload at generation 2, whose controller has seen that generation and counts these updated and old pods.
fn rolling(workload: Object, updated: i32, old: i32) -> Object {
    let status = json!({"observedGeneration": 2, "replicas": updated + old, "updatedReplicas": updated});
    workload.set("metadata/generation", 2).set("spec/replicas", 2).set("status", status)
}

fn queue(updated: i32, old: i32) -> Object {
    rolling(deployment("queue"), updated, old)
}

fn with_two_ready_workers() -> TestWorld {
    let mut world = world();
    world.see(&queue(2, 0)).see(&numbered(1).running("13:00:05")).see(&numbered(2).running("13:00:05"));
    world
}

#[test]
fn pool_is_updated_only_when_its_controller_says_that_no_old_pod_is_left() {
    let db = |updated, old| rolling(stateful_set("queue"), updated, old);
    for (workload, expected) in [
        (queue(2, 0), "True AsExpected"),
        (queue(2, 0).set("metadata/generation", 3), "False RollingOut"),
        (queue(0, 2), "False RollingOut"),
        (queue(2, 1), "False RollingOut"),
        (queue(1, 0), "False RollingOut"),
        (queue(0, 2).set("spec/paused", true), "False RolloutPaused"),
        (queue(2, 0).set("spec/paused", true), "True AsExpected"),
        (queue(0, 0).set("spec/replicas", 0), "True AsExpected"),
        (db(2, 0), "True AsExpected"),
        (db(1, 1), "False RollingOut"),
        (db(1, 1).set("spec/updateStrategy/rollingUpdate/partition", 1), "True AsExpected"),
        (db(0, 2).set("spec/updateStrategy/rollingUpdate/partition", 1), "False RollingOut"),
        (db(0, 2).set("spec/updateStrategy/type", "OnDelete"), "False RolloutOnDelete"),
    ] {
        let mut world = World::new(WorkerDomain::default());
        let updated = pool(world.see(&workload)).conditions.remove(2);
        assert_eq!(format!("{} {} {}", updated.r#type, updated.status, updated.reason), format!("Updated {expected}"));
        assert_says(&degraded(&world), &["False AsExpected"]);
    }
}

#[test]
fn rollout_that_is_overdue_or_refused_degrades_a_pool_whose_old_workers_are_all_ready() {
    for (condition, reason, message, expected) in [
        ("Progressing=False", "ProgressDeadlineExceeded", "has timed out", "True ProgressDeadlineExceeded"),
        ("ReplicaFailure=True", "FailedCreate", "exceeded quota: pods", "True QuotaExceeded"),
        ("ReplicaFailure=True", "FailedCreate", "violates PodSecurity", "True FailedCreate"),
        ("Progressing=False", "ReplicaSetCreateError", "exceeded quota: count/replicasets.apps", "True QuotaExceeded"),
    ] {
        let (mut world, stuck) =
            (with_two_ready_workers(), queue(0, 2).condition(condition, "13:05:00", reason, message));
        assert_says(&degraded(world.see(&stuck)), &[expected, message]);
        // The condition is about the template that has just been replaced.
        assert_says(&degraded(world.see(&stuck.set("metadata/generation", 3))), &["False AsExpected"]);
        assert_says(&degraded(world.see(&queue(2, 0))), &["False AsExpected No worker is in trouble"]);
    }
}

#[test]
fn obstacle_of_a_new_pod_is_named_before_and_after_the_progress_deadline() {
    let mut world = with_two_ready_workers();
    world.see(&queue(1, 2)).see(&numbered(3).waiting("ErrImagePull", "no such tag"));
    assert_says(&degraded(&world), &["False AsExpected queue-abc-3", "no such tag"]);
    assert!(!degraded(&world).contains("No worker is in trouble"));
    world.see(&queue(1, 2).condition("Progressing=False", "13:01:00", "ProgressDeadlineExceeded", ""));
    assert_says(&degraded(&world), &["True ProgressDeadlineExceeded", "no such tag"]);
}

#[test]
fn pod_in_crash_loop_back_off_degrades_its_pool_until_it_is_ready() {
    let crashed = ready().crashed("13:01:00", 3, "Error");
    let crashed_again = crashed.clone().running("13:01:10").exited("13:01:20", 4, "Error", "");
    let mut world = world();
    assert_says(&degraded(world.see(&ready()).see(&crashed)), &["True CrashLoopBackOff", "queue-abc-1", "code 3"]);
    world.see(&crashed_again.set("status/phase", "Running"));
    assert_says(&degraded(&world), &["True CrashLoopBackOff", "code 4"]);
    assert_says(&degraded(world.see(&crashed.running("13:02:00"))), &["False AsExpected"]);
}

#[test]
fn pods_that_the_kubelet_keeps_refusing_degrade_their_pool_until_one_is_let_in() {
    for is_ready_in_time in [true, false] {
        let mut world = world();
        assert_says(&degraded(world.see(&refused(1, "13:00:01"))), &["True UnexpectedAdmissionError", "GPU is lost"]);
        // One refusal that has been replaced may be bad luck.
        assert_says(&degraded(world.see(&numbered(2).created("13:00:02"))), &["False AsExpected", "GPU is lost"]);

        let replacement = numbered(3).created("13:00:03");
        world.see(&refused(2, "13:00:02")).see(&replacement).confirm("13:00:10").stop().start();
        assert_says(&degraded(&world), &["True UnexpectedAdmissionError", "queue-abc-2", "GPU is lost"]);
        if !is_ready_in_time {
            assert_says(&degraded(world.confirm("13:02:02")), &["False AsExpected"]);
        }
        assert_says(&degraded(world.see(&replacement.running("13:00:20"))), &["False", "No worker is in trouble"]);
        // The failed pods are still there, but must not be blamed when a larger pool lacks a pod.
        world.see(&deployment("queue").set("spec/replicas", 2));
        assert_says(&degraded(&world), &["False", "No worker is in trouble"]);
    }
}

#[test]
fn new_pods_of_a_rollout_that_the_kubelet_refuses_degrade_the_pool() {
    let mut world = with_two_ready_workers();
    world.see(&queue(1, 2)).see(&refused(3, "13:00:10")).see(&refused(4, "13:00:11"));
    assert_says(&degraded(&world), &["True UnexpectedAdmissionError", "queue-abc-4"]);
}

#[test]
fn worker_that_stays_unready_for_the_start_timeout_degrades_its_pool() {
    let mut world = world();
    world.see(&ready()).clock("13:05:00").see(&ready().condition("Ready=False", "13:05:00", "", "probe failed"));
    assert_says(&degraded(world.confirm("13:14:59")), &["False AsExpected", "probe failed"]);
    assert_says(&degraded(world.confirm("13:15:00")), &["True NotReady", "unready for over 10m", "probe failed"]);
    assert_says(&degraded(world.see(&ready())), &["False", "No worker is in trouble"]);
}
