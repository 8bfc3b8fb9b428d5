//! The causes that only Events show, and the limits on what an Event may change.

use muster_testkit::event;

use super::*;

const NO_SECRET: &str = r#"MountVolume.SetUp failed for volume "key" : secret "key" not found"#;

fn creating() -> Object {
    its_pod().waiting("ContainerCreating", "")
}

fn liveness_kill() -> [Object; 2] {
    [
        event(&its_pod(), "13:19:50", "Unhealthy", "Liveness probe failed: connection refused"),
        event(&its_pod(), "13:19:51", "Killing", "Container main failed liveness probe").set("type", "Normal"),
    ]
}

#[test]
fn pod_that_cannot_start_is_classed_by_what_happened_in_any_order_and_after_its_events_expire() {
    for (reason, message, expected) in [
        ("FailedMount", NO_SECRET, "CONFIGURATION FailedMount"),
        ("FailedMount", "mount failed: Connection timed out", "INFRASTRUCTURE FailedMount"),
        ("FailedAttachVolume", "Multi-Attach error for volume \"data\"", "INFRASTRUCTURE FailedAttachVolume"),
        ("FailedCreatePodSandBox", "no IP addresses available in range", "INFRASTRUCTURE FailedCreatePodSandBox"),
        ("Failed", "Failed to pull image \"a\": 429 Too Many Requests", "INFRASTRUCTURE ImagePullBackOff"),
        ("Failed", "Failed to pull image \"a\": manifest unknown", "CONFIGURATION ImagePullBackOff"),
    ] {
        let steps = [event(&its_pod(), "13:19:25", reason, message), creating(), out_of_time()];
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let mut world = world();
            world.confirm("13:00:00").clock("13:29:20");
            order.iter().fold(&mut world, |world, step| world.see(&steps[*step]));
            world.delete(&creating().deleting("13:29:19")).confirm("13:30:00").expire_events();
            assert_eq!((class(&world).as_str(), build(&world).details_pending), (expected, false), "{order:?}");
            assert_says(&build(&world).message, &[message]);
            assert_eq!(world.kept_events::<Builds>(), [reason]);
        }
    }
}

#[test]
fn pod_that_is_deleted_before_its_status_shows_why_it_cannot_start_has_the_cause_in_its_event() {
    let no_key = "Error: couldn't find key absent in ConfigMap default/settings";
    let no_room = "0/3 nodes are available: 3 Insufficient cpu.";
    let unplaced = its_pod().set("spec/nodeName", "");
    for (pod, time, reason, message, expected) in [
        (creating(), "13:29:17", "Failed", no_key, "CONFIGURATION CreateContainerConfigError"),
        (creating(), "13:29:19", "Failed", no_key, "CONFIGURATION CreateContainerConfigError"),
        (creating(), "13:29:19", "Failed", "Error: context canceled", "UNKNOWN NeverStarted"),
        (creating(), "13:29:17", "FailedScheduling", no_room, "UNKNOWN NeverStarted"),
        (unplaced, "13:29:17", "FailedScheduling", no_room, "INFRASTRUCTURE Unschedulable"),
    ] {
        let mut world = world();
        world.confirm("13:00:00").clock("13:29:20").see(&started()).see(&pod).see(&event(&pod, time, reason, message));
        assert_eq!(state(&world), "PENDING Starting", "{message}");
        world.see(&out_of_time()).delete(&pod.deleting("13:29:19")).confirm("13:30:00");
        assert_eq!(class(&world), expected, "{message}");
    }
}

#[test]
fn event_with_a_fraction_of_a_second_is_not_later_than_what_followed_it_in_that_second() {
    let no_address = event(&its_pod(), "13:29:19.6", "FailedCreatePodSandBox", "no IP addresses available in range");
    let mut world = world();
    world.confirm("13:00:00").clock("13:29:20").see(&no_address).see(&creating()).see(&out_of_time());
    world.delete(&creating().deleting("13:29:19")).confirm("13:30:00");
    assert_eq!(class(&world), "INFRASTRUCTURE FailedCreatePodSandBox");

    let mut world = super::world();
    world.see(&started()).see(&creating()).see(&event(&its_pod(), "13:19:25.6", "FailedMount", NO_SECRET));
    world.see(&event(&its_pod(), "13:19:25", "Pulling", "Pulling image").set("type", "Normal"));
    assert_eq!(state(&world), "PENDING Starting");
}

#[test]
fn failed_mount_is_an_obstacle_until_the_pod_gets_further() {
    let mut world = world();
    world.see(&started()).see(&creating()).see(&event(&its_pod(), "13:19:25", "FailedMount", NO_SECRET));
    assert_eq!(state(&world), "PENDING FailedMount");
    world.see(&event(&its_pod(), "13:19:28", "Pulling", "Pulling image").set("type", "Normal"));
    assert_eq!(state(&world), "PENDING Starting");
}

#[test]
fn exit_137_waits_for_events_and_is_then_the_probes_doing() {
    let mut world = world();
    world.confirm("13:00:00").clock("13:20:03").see(&gave_up()).see(&running().exited("13:20:00", 137, "Error", ""));
    assert!(build(world.confirm_kind("Pod", "13:20:10").confirm_kind("Node", "13:20:10")).details_pending);
    liveness_kill().iter().fold(&mut world, World::see).confirm("13:20:20");
    assert_eq!((class(&world).as_str(), build(&world).details_pending), ("WORKLOAD LivenessProbeFailed", false));
    assert_says(&build(&world).message, &["failed its liveness probe: connection refused"]);
}

#[test]
fn stop_of_a_pod_that_never_restarts_is_the_probes_doing_only_if_the_probe_had_just_failed() {
    let exited = running().exited("13:20:00", 137, "Error", "");
    let deleted = running().deleting("13:19:58").exited("13:20:00", 137, "Error", "");
    for (failed_at, pod, expected) in [
        ("13:19:57", &exited, "WORKLOAD LivenessProbeFailed"),
        ("13:19:35", &exited, "WORKLOAD NonZeroExit"),
        ("13:19:57", &deleted, "UNKNOWN PodDeleted"),
    ] {
        let mut world = world();
        world.see(&muster_testkit::node("node-1").condition("Ready=True", "13:00:00", "", "")).confirm("13:00:00");
        world.see(&event(&its_pod(), failed_at, "Unhealthy", "Liveness probe failed: connection refused"));
        world.see(&event(&its_pod(), "13:19:58", "Killing", "Stopping container main").set("type", "Normal"));
        assert_eq!(class(world.see(&gave_up()).see(pod)), expected);
    }
}

#[test]
fn event_overrides_no_objects_own_word_and_no_settled_class() {
    let preempted = event(&its_pod(), "13:20:00", "Preempted", "Preempted by a pod");
    let mut exited = world();
    exited.see(&preempted).see(&gave_up()).see(&running().exited("13:20:00", 3, "Error", ""));
    assert_eq!(class(&exited), "WORKLOAD NonZeroExit");

    let mut bad_command = world();
    bad_command.see(&event(&its_pod(), "13:19:25", "FailedMount", "failed to sync the cache")).see(&gave_up());
    bad_command.see(&its_pod().exited("13:20:00", 128, "StartError", "exec: mkae: not found"));
    assert_eq!(class(&bad_command), "CONFIGURATION StartError");

    let mut settled = world();
    settled.clock("13:20:03").see(&gave_up()).delete(&running().deleting("13:20:00")).confirm("13:21:00");
    assert_eq!(class(settled.see(&preempted)), "UNKNOWN PodDeleted");
    assert_eq!(settled.kept_events::<Builds>(), ["Preempted"]);

    let forged = event(&started(), "13:20:00", "Completed", "Job completed");
    assert_eq!(state(world().see(&started()).see(&running()).see(&forged).confirm("13:30:00")), "RUNNING Running");
}

#[test]
fn event_from_another_namespace_counts_for_nothing() {
    let foreign = event(&its_pod(), "13:19:25", "FailedMount", NO_SECRET).set("metadata/namespace", "other");
    assert_eq!(state(world().see(&started()).see(&creating()).see(&foreign)), "PENDING Starting");
}

#[test]
fn what_the_kubelet_reports_while_it_gives_up_on_a_pod_does_not_hide_the_cause() {
    let missing = r#"MountVolume.SetUp failed for volume "key" : secret "cloud-key" not found"#;
    let unregistered = r#"MountVolume.SetUp failed for volume "key" : object "default"/"cloud-key" not registered"#;
    for (time, words) in [("13:29:19", unregistered), ("13:29:20", "the driver has stopped")] {
        let mut world = world();
        world.clock("13:29:20").see(&event(&its_pod(), "13:19:21", "FailedMount", missing));
        world
            .see(&event(&its_pod(), time, "FailedMount", words))
            .see(&its_pod().deleting("13:29:19"))
            .see(&out_of_time());
        assert_eq!(class(&world), "CONFIGURATION FailedMount", "{words}");
    }
}
