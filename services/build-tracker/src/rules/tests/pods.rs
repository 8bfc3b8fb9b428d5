//! How the rules read the pod versions that a real kubelet writes, also when the Node's clock is wrong.

use muster_api::v1::attempt::Phase;
use muster_model::Scope;
use muster_testkit::at;
use serde_json::json;

use super::*;

/// A pod after the kubelet's final delete, which moves `deletionTimestamp` to `time`.
fn finally_deleted(pod: Object, time: &str) -> Object {
    pod.set("metadata/deletionTimestamp", at(time).unwrap().to_string()).set("metadata/deletionGracePeriodSeconds", 0)
}

/// How the kubelet reports a container that had not started when its pod was stopped.
fn never_ran(pod: Object) -> Object {
    let state = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    pod.set("status/phase", "Failed").set("status/containerStatuses", json!([{"name": "main", "state": state}]))
}

fn unready_pod() -> Object {
    its_pod().condition("Ready=False", "13:19:20", "ContainersNotReady", "")
}

/// Shows a pod waiting for each reason in turn, and then what the kubelet writes when the Job's deadline stops it.
fn timed_out_after(reasons: &[(&str, &str)]) -> World<BuildDomain> {
    let mut world = world();
    world.see(&started()).see(&unready_pod().waiting("ContainerCreating", ""));
    let mut pod = unready_pod();
    for (reason, message) in reasons {
        pod = pod.waiting(reason, message);
        world.see(&pod);
    }
    let deleting = pod.deleting("13:29:19");
    world.see(&deleting).see(&deleting.clone().waiting("ContainerCreating", ""));
    world.see(&started().condition("FailureTarget=True", "13:29:19", "DeadlineExceeded", ""));
    world.delete(&finally_deleted(never_ran(deleting), "13:29:20")).see(&out_of_time());
    world
}

#[test]
fn known_cause_is_never_replaced_by_a_vaguer_one() {
    let back_off = ("ImagePullBackOff", r#"Back-off pulling image "app""#);
    let detailed_back_off = ("ImagePullBackOff", r#"Back-off pulling image "app": ErrImagePull: no such tag"#);
    let (missing, throttled) = (("ErrImagePull", "app: not found"), ("ErrImagePull", "429 Too Many Requests"));
    let no_map = ("CreateContainerConfigError", r#"configmap "settings" not found"#);
    for (reasons, expected, words) in [
        (&[missing, back_off][..], "CONFIGURATION ImagePullBackOff", "app: not found"),
        (&[throttled, back_off], "INFRASTRUCTURE ImagePullBackOff", "429"),
        (&[throttled, back_off, missing], "CONFIGURATION ImagePullBackOff", "app: not found"),
        (&[throttled, detailed_back_off], "CONFIGURATION ImagePullBackOff", "no such tag"),
        (&[no_map, ("ContainerCreating", "")], "CONFIGURATION CreateContainerConfigError", "settings"),
        (&[], "UNKNOWN NeverStarted", "had not started"),
    ] {
        let world = timed_out_after(reasons);
        assert_eq!(class(&world), expected);
        assert_says(&build(&world).message, &[words]);
    }
}

#[test]
fn build_that_its_deadline_kills_gains_no_step_before_its_end() {
    let history = timed_out_after(&[("ErrImagePull", "not found")]).history::<Builds>();
    let reasons: Vec<_> = history.iter().map(|step| step.reason.as_str()).collect();
    assert_eq!(reasons, ["WaitingForPod", "Starting", "ImagePullBackOff", "DeadlineExceeded"]);
    let history = timed_out_after(&[]).history::<Builds>();
    let reasons: Vec<_> = history.iter().map(|step| step.reason.as_str()).collect();
    assert_eq!(reasons, ["WaitingForPod", "Starting", "DeadlineExceeded"]);
}

#[test]
fn obstacle_is_over_once_the_container_is_started() {
    let mut world = world();
    world.see(&gave_up()).see(&its_pod().waiting("ErrImagePull", "slow registry"));
    let no_such_command = its_pod().exited("13:20:00", 128, "StartError", "exec: mkae: not found");
    assert_eq!(class(world.see(&no_such_command)), "CONFIGURATION StartError");
}

#[test]
fn pod_first_listed_after_its_final_delete_is_not_blamed_for_its_own_kill() {
    let exited = |code, reason| running().exited("13:20:00", code, reason, "");
    let seen_by_kubelet =
        |pod: Object, generation| pod.set("metadata/generation", 2).set("status/observedGeneration", generation);
    for (pod, deleted, expected) in [
        (exited(137, "Error"), "13:20:01", (Phase::Deleted, None)),
        (exited(143, "Error"), "13:20:02", (Phase::Deleted, None)),
        (never_ran(unready_pod()), "13:20:01", (Phase::Deleted, None)),
        (seen_by_kubelet(exited(0, "Completed"), 2), "13:20:01", (Phase::Deleted, None)),
        (seen_by_kubelet(exited(1, "Error"), 2), "13:20:01", (Phase::Deleted, None)),
        (exited(0, "Completed").set("spec/restartPolicy", "Always"), "13:20:01", (Phase::Deleted, None)),
        // These ended by themselves, and were deleted afterwards.
        (seen_by_kubelet(exited(137, "Error"), 1), "13:20:01", (Phase::Failed, Some(137))),
        (exited(3, "Error"), "13:20:01", (Phase::Failed, Some(3))),
        (exited(137, "OOMKilled"), "13:20:01", (Phase::Failed, Some(137))),
        (exited(137, "Error"), "13:25:00", (Phase::Failed, Some(137))),
    ] {
        let attempt = build(world().see(&started()).list(&finally_deleted(pod, deleted))).attempts.remove(0);
        assert_eq!((attempt.phase(), attempt.exit_code), expected, "{attempt:?}");
    }

    let mut plain = World::new(BuildDomain { pods: vec![Scope::default()], ..domain() });
    let task = pod("task").running("13:00:05").exited("13:01:00", 143, "Error", "");
    assert_eq!(state(plain.list(&finally_deleted(task, "13:01:01"))), "CANCELLED PodDeleted");
}

#[test]
fn node_whose_clock_is_behind_does_not_make_a_kill_look_like_a_failure() {
    let deleting = running().deleting("13:29:19");
    let mut world = world();
    world.confirm("13:29:19").see(&deleting).delete(&deleting.exited("13:28:00", 143, "Error", ""));
    assert_eq!(class(world.see(&out_of_time())), "WORKLOAD DeadlineExceeded");
}

#[test]
fn pod_that_passes_its_own_deadline_before_starting_ends_at_that_deadline() {
    let stuck = unready_pod().waiting("ErrImagePull", "").started("13:19:20").set("spec/activeDeadlineSeconds", 20);
    let failed = stuck.set("status/phase", "Failed").set("status/reason", "DeadlineExceeded");
    assert_eq!(build(world().see(&gave_up()).see(&failed)).attempts[0].end_time, at("13:19:40"));
}

#[test]
fn one_wrong_exit_time_hides_no_later_crash() {
    for wrong in ["23:00:00", "13:40:00", "01:00:00"] {
        let first = running().crashed("13:19:40", 1, "Error");
        let second = first.clone().running("13:19:50").crashed(wrong, 2, "Error");
        let third = second.clone().running("13:20:30").crashed("13:21:00", 3, "Error");
        let mut world = world();
        world.clock("13:19:41").see(&started()).see(&first).clock("13:20:00").see(&second);
        assert_eq!(build(&world).attempts[0].exit_code, Some(2), "{wrong}");

        world.clock("13:20:10").see(&second.label("seen", "again")).clock("13:21:01").see(&third);
        let build = build(&world);
        assert_eq!(build.attempts[0].exit_code, Some(3), "{wrong}");
        assert_eq!(build.obstacle.unwrap().start_time, at("13:21:00"), "{wrong}");
    }
}

#[test]
fn time_far_in_the_future_becomes_the_time_at_which_it_was_first_seen() {
    let (mut world, pod) = (world(), its_pod().running("23:00:00"));
    world.clock("13:19:31").see(&started()).see(&pod).clock("13:20:01").see(&pod.exited("23:00:30", 3, "Error", ""));
    let run = build(&world).attempts.remove(0).containers.remove(0);
    assert_eq!((run.start_time, run.end_time), (at("13:19:31"), at("13:20:01")));
}
