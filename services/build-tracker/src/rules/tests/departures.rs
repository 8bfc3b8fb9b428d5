//! Builds that went with their Nodes.

use muster_testkit::event;
use serde_json::json;

use super::{nodes::ready, *};

#[test]
fn a_build_that_went_with_its_node_says_who_took_the_node_after_node_and_events_have_gone() {
    let tainted = |key: &str| ready("node-1").set("spec/taints", json!([{"key": key, "effect": "NoSchedule"}]));
    let of_karpenter = || tainted("karpenter.sh/disrupted");
    for (node, reported, words) in [
        (ready("node-1").set("spec/unschedulable", true), None, "The Node node-1 was cordoned and drained."),
        (tainted("ToBeDeletedByClusterAutoscaler"), None, "An autoscaler scaled down the Node node-1."),
        (
            tainted("cloud.google.com/impending-node-termination").label("cloud.google.com/gke-spot", "true"),
            None,
            "spot interruption",
        ),
        (of_karpenter(), None, "Karpenter took the Node node-1 away."),
        (of_karpenter(), Some(("DisruptionTerminating", "Disrupting Node: Underutilized/Delete")), "consolidation"),
        (of_karpenter(), Some(("DisruptionTerminating", "Disrupting Node: Drifted")), "drifted"),
        (of_karpenter(), Some(("SpotInterrupted", "")), "spot interruption"),
        // An Event alone may be forged.
        (ready("node-1"), Some(("SpotInterrupted", "")), "Kubernetes ended the pod ci-1"),
    ] {
        let mut world = world();
        world.clock("13:19:58").see(&node);
        reported.iter().for_each(|(reason, message)| _ = world.see(&event(&node, "13:19:58", reason, message)));
        world.clock("13:20:03").see(&evicted()).see(&gave_up()).confirm("13:21:00").expire_events().stop().start();
        assert_eq!(class(&world), "INFRASTRUCTURE EvictionByEvictionAPI");
        assert_says(&build(&world).message, &[words]);
    }
}

#[test]
fn a_reboot_explains_a_lost_container_but_a_cordon_does_not_explain_an_exit() {
    let booted = |id: &str| ready("node-1").set("status/nodeInfo/bootID", id).set("spec/unschedulable", true);
    for (exit_reason, words) in [("Unknown", "The Node node-1 was rebooted."), ("Error", "The container main exited")] {
        let mut world = world();
        world.see(&booted("a")).clock("13:20:01").see(&booted("b"));
        let message = build(world.see(&running().exited("13:20:00", 255, exit_reason, "")).see(&gave_up())).message;
        assert!(message.starts_with(words), "{message}");
    }
}
