//! The Nodes' part in a failure, and what a build says when Muster has not seen the Nodes.

use muster_testkit::node;
use serde_json::json;

use super::*;

const SOME_TAINT: &str = "0/2 nodes are available: 2 node(s) had untolerated taint(s). preemption: 0/2 are available.";

pub(super) fn ready(name: &str) -> Object {
    node(name).condition("Ready=True", "13:00:00", "", "")
}

fn unready(name: &str) -> Object {
    node(name).condition("Ready=Unknown", "13:10:00", "", "")
}

fn tainted(node: Object, key: &str) -> Object {
    node.set("spec/taints", json!([{"key": key, "effect": "NoSchedule"}]))
}

fn unscheduled(message: &str) -> Object {
    let pod = pod("ci-1").owned_by(&job("ci")).created("13:19:19");
    pod.condition("PodScheduled=False", "13:19:21", "Unschedulable", message).deleting("13:29:19")
}

fn timed_out(pod: &Object, nodes: &[Object]) -> World<BuildDomain> {
    let mut world = world();
    world.stop().clock("13:29:20").delete(pod).see(&out_of_time()).clock("13:35:00");
    nodes.iter().fold(&mut world, |world, node| world.see(node)).confirm("13:40:00").start();
    world
}

#[test]
fn job_that_times_out_because_no_node_is_in_order_is_the_infrastructures_fault() {
    let control_plane = || tainted(ready("master"), "node-role.kubernetes.io/control-plane");
    let cordoned = || ready("b").set("spec/unschedulable", true);
    let with_disk_pressure = |status: &str, time| ready("c").condition(&format!("DiskPressure={status}"), time, "", "");
    for (nodes, words) in [
        (
            vec![unready("a"), cordoned(), with_disk_pressure("True", "13:10:00")],
            "1 cordoned, 1 not ready, 1 under disk pressure",
        ),
        (vec![control_plane(), unready("a")], ": 1 not ready."),
        (vec![tainted(ready("a"), "node.kubernetes.io/out-of-service")], "1 tainted"),
        // These recovered after the Job had failed, and before Muster looked.
        (vec![node("a").condition("Ready=True", "13:35:00", "", "")], "1 not ready"),
        (vec![with_disk_pressure("False", "13:35:00")], "1 under disk pressure"),
    ] {
        let world = timed_out(&unscheduled(SOME_TAINT), &nodes);
        assert_eq!(class(&world), "INFRASTRUCTURE Unschedulable", "{words}");
        assert_says(&build(&world).message, &[words]);
    }
    for nodes in [
        vec![control_plane(), tainted(ready("gpu"), "nvidia.com/gpu")],
        vec![ready("a"), cordoned()],
        // These failed only after the Job had.
        vec![node("a").condition("Ready=False", "13:35:00", "", "")],
        vec![with_disk_pressure("True", "13:35:00")],
    ] {
        assert_eq!(class(&timed_out(&unscheduled(SOME_TAINT), &nodes)), "CONFIGURATION Unschedulable", "{nodes:?}");
    }
}

#[test]
fn only_the_nodes_that_suit_the_pod_count() {
    let nodes = [ready("general"), tainted(unready("gpu"), "nvidia.com/gpu").label("pool", "gpu")];
    let tolerant = || unscheduled(SOME_TAINT).set("spec/tolerations", json!([{"key": "nvidia.com/gpu"}]));
    let terms = json!([{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu"]}]}]);
    let affinity = "spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    for (pod, expected) in [
        (tolerant().set("spec/nodeSelector/pool", "gpu"), "INFRASTRUCTURE Unschedulable"),
        (tolerant().set(affinity, terms), "INFRASTRUCTURE Unschedulable"),
        (tolerant().set("spec/nodeSelector/pool", "gpus"), "CONFIGURATION Unschedulable"),
        (unscheduled(SOME_TAINT).set("spec/nodeSelector/pool", "gpu"), "CONFIGURATION Unschedulable"),
    ] {
        assert_eq!(class(&timed_out(&pod, &nodes)), expected);
    }
}

#[test]
fn class_stays_when_the_nodes_recover_and_later_changes_to_nodes_wake_nothing() {
    let mut world = timed_out(&unscheduled(SOME_TAINT), &[ready("a").set("spec/unschedulable", true)]);
    let decisions = world.decisions;
    assert_eq!(world.see(&ready("a")).confirm("13:50:00").decisions, decisions);
    assert_eq!(class(world.stop().start()), "INFRASTRUCTURE Unschedulable");
}

#[test]
fn pod_that_waits_for_a_claim_does_not_blame_the_nodes_that_are_out_of_order() {
    for why in ["pod has unbound immediate PersistentVolumeClaims", r#"persistentvolumeclaim "data" not found"#] {
        let pod = unscheduled(&format!("0/1 nodes are available: {why}."));
        assert_eq!(class(&timed_out(&pod, &[unready("a")])), "CONFIGURATION Unschedulable");
    }
}

#[test]
fn details_wait_for_a_node_feed_that_is_behind_but_not_for_ever() {
    let behind = || {
        let mut world = world();
        world.see(&ready("a")).confirm("13:05:00").clock("13:29:20");
        world.delete(&unscheduled(SOME_TAINT)).see(&out_of_time()).confirm_kind("Pod", "13:29:30");
        assert!(build(world.confirm_kind("Event", "13:29:30")).details_pending);
        world
    };
    assert_eq!(class(behind().see(&unready("a"))), "INFRASTRUCTURE Unschedulable");
    assert_eq!(class(behind().confirm_kind("Node", "13:29:30")), "CONFIGURATION Unschedulable");
    assert!(!build(behind().confirm_kind("Node", "13:29:30")).details_pending);
    assert!(!build(behind().confirm_kind("Pod", "13:31:00")).details_pending);
}

#[test]
fn without_a_list_of_nodes_the_schedulers_message_decides_only_if_it_is_conclusive() {
    for (rejections, expected) in [
        ("2 node(s) were unschedulable", "INFRASTRUCTURE"),
        (
            "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }, \
             1 node(s) had untolerated taint {node.kubernetes.io/unreachable: }",
            "INFRASTRUCTURE",
        ),
        ("2 node(s) had taint {node.kubernetes.io/disk-pressure: }, that the pod didn't tolerate", "INFRASTRUCTURE"),
        ("2 node(s) had untolerated taint(s)", "UNKNOWN"),
        ("1 node(s) didn't match Pod's node affinity/selector, 1 node(s) were unschedulable", "UNKNOWN"),
        ("2 node(s) had untolerated taint {dedicated: gpu}", "CONFIGURATION"),
    ] {
        let pod =
            unscheduled(&format!("0/2 nodes are available: {rejections}. preemption: 0/2 nodes are available: no."));
        // The one Node that was seen need not be the only one.
        let mut world = world();
        world.see(&unready("a")).clock("13:29:20").delete(&pod).see(&out_of_time()).confirm_kind("Pod", "13:29:21");
        assert_eq!(class(&world), format!("{expected} Unschedulable"), "{rejections}");
        assert!(!build(&world).details_pending);
    }
}

#[test]
fn failure_that_a_node_may_have_caused_is_unknown_until_the_nodes_are_seen() {
    let marked_unready = |pod: Object| pod.condition("Ready=False", "13:19:45", "", "");
    for (job, pod, if_node_was_well) in [
        (gave_up(), running().exited("13:20:00", 137, "Error", ""), "WORKLOAD NonZeroExit"),
        (gave_up(), marked_unready(running().exited("13:20:00", 1, "Error", "")), "WORKLOAD NonZeroExit"),
        (out_of_time(), running().deleting("13:29:19"), "WORKLOAD DeadlineExceeded"),
        (out_of_time(), running(), "WORKLOAD DeadlineExceeded"),
    ] {
        let without_nodes = || {
            let mut world = world();
            world.see(&ready("another")).see(&job).see(&pod).confirm_kind("Pod", "13:40:00");
            world
        };
        assert_eq!(class(&without_nodes()), "UNKNOWN NodeUnknown");
        assert_says(&build(&without_nodes()).message, &["Whether its Node had failed is not known"]);
        assert_eq!(build(&without_nodes()).attempts[0].node_delete_time, None);
        assert_eq!(class(without_nodes().see(&unready("node-1"))), "INFRASTRUCTURE NodeNotReady");
        assert_eq!(class(without_nodes().see(&ready("node-1"))), if_node_was_well);
        assert_eq!(class(without_nodes().confirm("13:41:00")), if_node_was_well);
    }
}

#[test]
fn ordinary_exit_is_the_workloads_without_nodes_but_says_what_is_not_known() {
    let mut world = world();
    assert_eq!(class(world.see(&gave_up()).see(&running().exited("13:20:00", 3, "Error", ""))), "WORKLOAD NonZeroExit");
    assert_says(&build(&world).message, &["Whether its Node had failed is not known"]);
}
