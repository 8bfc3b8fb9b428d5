//! The steps of a build's history, and the time between a Job's decision and its verdict.

use muster_api::Time;
use muster_model::Scope;
use muster_testkit::{at, custom, node};
use serde_json::json;

use super::*;

fn steps(world: &World<BuildDomain>) -> Vec<(String, Option<Time>)> {
    world.history::<Builds>().into_iter().map(|step| (step.reason, step.event_time)).collect()
}

fn expect(steps: &[(&str, &str)]) -> Vec<(String, Option<Time>)> {
    steps.iter().map(|(reason, time)| ((*reason).to_owned(), at(time))).collect()
}

fn failing() -> Object {
    started().condition("FailureTarget=True", "13:29:19", "DeadlineExceeded", "Job was active longer than its deadline")
}

#[test]
fn job_that_restarts_on_failure_has_each_step_at_its_own_time() {
    let first_crash = running().crashed("13:19:40", 3, "Error");
    let restarted = first_crash.clone().running("13:19:50");
    let second_crash = restarted.clone().crashed("13:20:00", 3, "Error");
    let mut world = world();
    world.clock("13:30:00").see(&started()).see(&running()).see(&first_crash).see(&restarted).see(&second_crash);
    world.delete(&second_crash.deleting("13:20:01")).see(&gave_up());
    let expected = [
        ("WaitingForPod", "13:00:00"),
        ("Running", "13:19:30"),
        ("CrashLoopBackOff", "13:19:40"),
        ("Running", "13:19:50"),
        ("CrashLoopBackOff", "13:20:00"),
        ("BackoffLimitExceeded", "13:20:02"),
    ];
    assert_eq!(steps(&world), expect(&expected));
}

#[test]
fn job_that_is_resumed_or_scheduled_late_has_that_step_at_its_own_time() {
    let suspended = job("ci").set("spec/suspend", true).condition("Suspended=True", "13:00:01", "JobSuspended", "");
    let resumed = started().condition("Suspended=False", "13:19:19", "JobResumed", "");
    let unschedulable = pod("ci-1").owned_by(&resumed).created("13:19:20");
    let unschedulable = unschedulable.condition("PodScheduled=False", "13:19:21", "Unschedulable", "");
    let mut world = world();
    world.clock("13:30:00").see(&suspended).see(&resumed).see(&unschedulable);
    world.see(&unschedulable.scheduled("node-1", "13:25:00"));
    let expected = [
        ("Suspended", "13:00:01"),
        ("WaitingForPod", "13:19:19"),
        ("Unschedulable", "13:19:21"),
        ("Starting", "13:25:00"),
    ];
    assert_eq!(steps(&world), expect(&expected));
}

#[test]
fn job_that_timed_out_on_a_dead_node_says_so_and_has_failed_if_it_is_deleted() {
    let mut world = world();
    world.clock("13:30:00").see(&node("node-1").condition("Ready=Unknown", "13:25:00", "", ""));
    world.see(&running().deleting("13:29:19")).see(&failing());
    assert_eq!(state(&world), "RUNNING NodeNotReady");
    assert_says(&build(&world).message, &["is failing (DeadlineExceeded)", "node-1 has not been ready"]);

    world.clock("15:00:00").delete(&failing());
    assert_eq!((state(&world).as_str(), build(&world).end_time), ("FAILED DeadlineExceeded", at("13:29:19")));
    assert_eq!(class(&world), "INFRASTRUCTURE NodeNotReady");
}

#[test]
fn job_that_has_decided_is_running_until_its_verdict_and_keeps_its_decision_however_it_goes() {
    let completing = started().condition("SuccessCriteriaMet=True", "13:29:19", "SuccessPolicy", "");
    for (job, words, expected) in
        [(failing(), "is failing", "FAILED DeadlineExceeded"), (completing, "success criteria", "SUCCEEDED Completed")]
    {
        let open = build(world().see(&job));
        assert_eq!((open.phase().as_str_name(), open.end_time), ("RUNNING", None));
        assert_says(&open.message, &[words]);
        assert_eq!(state(world().see(&job).delete(&job)), expected);
        assert_eq!(state(world().list(&job.clone().deleting("13:30:00"))), expected);
        assert_eq!(state(world().see(&job).vanish(&job)), expected);
        // A decision that follows the deletion is the deletion's doing.
        assert_eq!(state(world().list(&job.clone().deleting("13:29:00"))), "CANCELLED JobDeleted");
        let deleting = started().deleting("13:29:19");
        assert_eq!(state(world().stop().see(&deleting).see(&job.deleting("13:29:19")).start()), "CANCELLED JobDeleted");
    }
}

#[test]
fn owners_of_another_api_group_are_neither_jobs_nor_cron_jobs() {
    let owned_by = |object: Object, api_version: &str, kind: &str| {
        let owner = custom(api_version, kind, "train");
        let reference =
            json!({"apiVersion": api_version, "kind": kind, "name": "train", "uid": owner.uid(), "controller": true});
        object.set("metadata/ownerReferences", json!([reference]))
    };
    let mut tracking_pods = World::new(BuildDomain { pods: vec![Scope::default()], ..domain() });
    tracking_pods.see(&owned_by(pod("of-batch"), "batch/v1", "Job").running("13:00:05"));
    tracking_pods.see(&owned_by(pod("of-volcano"), "batch.volcano.sh/v1alpha1", "Job").running("13:00:05"));
    assert_eq!(
        (build(&tracking_pods).name.as_str(), state(&tracking_pods).as_str()),
        ("of-volcano", "RUNNING Running")
    );

    for (api_version, series) in [("batch/v1", "train"), ("batch.volcano.sh/v1alpha1", "")] {
        assert_eq!(build(world().see(&owned_by(started(), api_version, "CronJob"))).series, series);
    }
}
