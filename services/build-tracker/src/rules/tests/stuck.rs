//! Builds that cannot go on, although no status shows an error.

use muster_testkit::node;
use serde_json::json;

use super::*;

fn obstacle(world: &World<BuildDomain>) -> String {
    build(world).obstacle.unwrap_or_default().reason
}

/// A pod whose first container has exited at 13:20:00, while its second runs on.
fn beside(other: &str, code: i32) -> Object {
    let mut pod = running().exited("13:20:00", code, "", "").set("status/phase", "Running");
    let status = json!({"name": other, "state": {"running": {"startedAt": "2026-03-01T13:19:30Z"}}});
    pod.0["status"]["containerStatuses"].as_array_mut().unwrap().push(status);
    pod.set("spec/containers", json!([{"name": "main"}, {"name": other}]))
}

#[test]
fn pod_counts_as_stuck_only_once_its_time_is_proven_to_be_up() {
    for (pod, still_fine, stuck, reason) in [
        (its_pod().waiting("ContainerCreating", ""), "13:29:00", "13:30:00", "SlowStart"),
        (beside("istio-proxy", 0), "13:21:59", "13:22:01", "SidecarRunning"),
        (beside("upload", 0), "14:19:00", "14:21:00", "SidecarRunning"),
        (beside("idle", 1), "13:21:59", "13:22:01", "ContainerFailed"),
    ] {
        let mut world = world();
        assert_eq!(obstacle(world.see(&started()).see(&pod).confirm(still_fine)), "", "{reason}");
        assert_eq!(obstacle(world.confirm(stuck)), reason);
    }
}

#[test]
fn pod_on_a_dead_node_is_stuck_until_the_node_returns() {
    let node_is = |condition, since| node("node-1").condition(condition, since, "", "");
    let mut world = world();
    world.see(&started()).see(&running()).clock("13:21:00").see(&node_is("Ready=Unknown", "13:21:00"));
    assert_eq!(obstacle(&world), "NodeNotReady");
    assert_eq!(obstacle(world.clock("13:25:00").see(&node_is("Ready=True", "13:25:00"))), "");
}

#[test]
fn success_of_a_pod_that_was_evicted_says_so() {
    let done = started().set("status/succeeded", 1).completed("13:20:02");
    let build = build(world().see(&done).see(&evicted().exited("13:20:01", 0, "Completed", "")));
    assert_says(&build.message, &["may be unfinished", "EvictionByEvictionAPI"]);
}
