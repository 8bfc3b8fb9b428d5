//! Failures whose last pod Muster never saw, and pods that come back with a restore of etcd.

use muster_testkit::event;

use super::*;

fn exited() -> Object {
    running().exited("13:20:00", 3, "Error", "")
}

fn created(name: &str, time: &str) -> Object {
    event(&started(), time, "SuccessfulCreate", &format!("Created pod: {name}")).set("type", "Normal")
}

fn out_of_retries(limit: i32) -> Object {
    started().set("spec/backoffLimit", limit).set("status/failed", limit + 1).failed("13:29:19", "BackoffLimitExceeded")
}

#[test]
fn earlier_pod_is_not_blamed_for_a_job_that_went_on_with_an_unseen_one() {
    for (job, later, expected) in [
        (out_of_time(), Some(created("ci-2", "13:20:10")), "UNKNOWN NoEvidence"),
        (out_of_time().set("status/failed", 2), None, "UNKNOWN NoEvidence"),
        (out_of_retries(1), Some(created("ci-2", "13:20:10")), "UNKNOWN NoEvidence"),
        // The seen pod was the last, or was enough to fail the Job.
        (out_of_time().set("status/failed", 1), Some(created("ci-1", "13:19:19")), "WORKLOAD NonZeroExit"),
        (out_of_retries(1), Some(created("ci-0", "13:19:19")), "WORKLOAD NonZeroExit"),
        (out_of_retries(0), Some(created("ci-2", "13:20:01")), "WORKLOAD NonZeroExit"),
    ] {
        let mut world = world();
        world.confirm("13:00:00").clock("13:40:00").see(&exited()).see(&job);
        let build = build(later.iter().fold(&mut world, World::see).confirm("13:41:00"));
        assert_eq!((class(&world).as_str(), build.details_pending), (expected, false), "{later:?}");
        assert_says(&build.message, &["exited with code 3"]);
    }
}

#[test]
fn build_waits_for_a_pod_that_only_an_event_has_named() {
    let mut world = world();
    world.confirm("13:00:00").clock("13:29:20").see(&exited()).see(&created("ci-2", "13:20:10")).see(&out_of_time());
    assert!(build(world.confirm_kind("Event", "13:30:00")).details_pending);
    world.see(&muster_testkit::node("node-2").condition("Ready=True", "13:00:00", "", ""));
    world.see(&second_pod().deleting("13:29:19")).confirm("13:30:00");
    assert_eq!(class(&world), "WORKLOAD DeadlineExceeded");
}

#[test]
fn events_of_a_later_pod_with_the_name_of_an_unseen_one_count_for_nothing() {
    for (time, expected) in [("13:20:15", "CONFIGURATION FailedMount"), ("13:35:00", "UNKNOWN NoEvidence")] {
        let mut world = world();
        world.confirm("13:00:00").clock("13:40:00").see(&created("ci-2", "13:20:10"));
        world.see(&event(&second_pod(), time, "FailedMount", r#"secret "key" not found"#)).see(&out_of_time());
        assert_eq!(class(world.confirm("13:41:00")), expected);
    }
}

#[test]
fn proof_from_before_a_step_back_of_the_clock_settles_no_failure_as_unknown() {
    let mut world = world();
    world.see(&started()).see(&running()).confirm("13:20:01").clock("13:19:53").see(&gave_up());
    assert!(build(&world).details_pending);
    assert_eq!((class(world.see(&exited())).as_str(), build(&world).details_pending), ("WORKLOAD NonZeroExit", false));
}

#[test]
fn failure_keeps_its_cause_when_a_restore_of_etcd_runs_its_pod_again() {
    let mut world = world();
    world.clock("13:20:03").see(&evicted()).see(&gave_up()).confirm("13:21:00");
    let settled = build(&world);
    assert_eq!(class(&world), "INFRASTRUCTURE EvictionByEvictionAPI");
    let later_pod = second_pod().created("13:30:00").exited("13:31:00", 3, "Error", "");
    for pod in [running(), running().exited("13:30:00", 0, "Completed", ""), later_pod] {
        assert_eq!(build(world.clock("13:32:00").list(&pod)), settled);
    }
}
