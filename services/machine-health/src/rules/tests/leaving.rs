//! Karpenter's NodeClaims, and Nodes that are taken away on purpose.

use muster_testkit::event;

use super::*;

fn claim() -> Object {
    custom("karpenter.sh/v1", "NodeClaim", "spot-a").set("metadata/namespace", "")
}

fn joined() -> Object {
    claim().condition("Launched=True", "13:00:00", "", "").set("status/nodeName", "a")
}

fn tainted(node: Object, key: &str) -> Object {
    node.set("spec/taints", json!([{"key": key, "effect": "NoSchedule"}]))
}

fn standing(site: &Site) -> String {
    format!("{} {}", site.only::<Machines>().health().as_str_name(), site.state::<Machines>())
}

#[test]
fn a_node_claim_and_its_node_are_one_machine_whose_history_says_who_took_it() {
    let mut site = site();
    assert_eq!(standing(site.see(&joined()).see(&ready("a")).confirm("13:01:00")), "HEALTHY RUNNING NodeReady");
    let disrupted = joined().condition("DisruptionReason=True", "13:01:00", "Underutilized", "");
    let leaving = tainted(ready("a"), "karpenter.sh/disrupted");
    assert_eq!(standing(site.see(&disrupted).see(&leaving)), "HEALTHY RUNNING Consolidation");

    site.clock("13:02:00")
        .see(&disrupted.clone().deleting("13:02:00"))
        .delete(&leaving)
        .delete(&disrupted.deleting("13:02:00"));
    let gone = site.confirm("13:03:00").only::<Machines>();
    assert_eq!((gone.departure.as_str(), gone.deletion.unwrap().failed), ("Consolidation", false));
    assert_eq!(
        gone.message,
        "Karpenter took the Node a away in a consolidation, since it was little used. The NodeClaim was deleted."
    );
}

#[test]
fn a_failed_launch_says_why() {
    let mut site = site();
    site.see(&claim().condition("Launched=Unknown", "13:00:01", "LaunchFailed", "no such subnet"));
    assert_eq!(site.only::<Machines>().message, "It is not provisioned yet: no such subnet.");
    site.delete(&claim()).see(&event(&claim(), "13:00:02", "InsufficientCapacityError", "no c5.large in zone-a"));
    let gone = site.only::<Machines>();
    assert_eq!(
        gone.message,
        "The NodeClaim was deleted, and was not working: It could not be launched: no c5.large in zone-a."
    );
}

#[test]
fn a_nodes_record_from_before_node_claims_were_watched_keeps_its_history() {
    let mut site = site();
    site.see(&ready("a")).confirm("13:01:00").list(&joined()).confirm("13:02:00");
    let mut records: Vec<_> =
        site.records::<Machines>().iter().map(|it| format!("{} {}", it.name, it.phase().as_str_name())).collect();
    records.sort();
    assert_eq!(records, ["a LOST", "spot-a RUNNING"]);
}

#[test]
fn a_node_that_stops_after_it_was_taken_is_not_unhealthy_for_an_hour_but_one_that_failed_first_is() {
    let stopped = || with_ready(&node("a"), "Unknown", "13:02:00");
    let shutting_down = node("a").condition("Ready=False", "13:02:00", "KubeletNotReady", "node is shutting down");
    let scaled_down = |node| tainted(node, "ToBeDeletedByClusterAutoscaler");
    for (first, then, expected) in [
        (scaled_down(ready("a")), scaled_down(stopped()), "UNKNOWN RUNNING ScaleDown"),
        (shutting_down, stopped(), "UNKNOWN RUNNING Shutdown"),
        (stopped(), scaled_down(stopped()), "UNHEALTHY RUNNING NodeNotReadyTimeout"),
        (
            ready("a").set("spec/unschedulable", true),
            stopped().set("spec/unschedulable", true),
            "UNHEALTHY RUNNING NodeNotReadyTimeout",
        ),
    ] {
        let mut site = site();
        site.see(&ready("a")).confirm("13:02:00").see(&first).confirm("13:10:00").see(&then).confirm("13:30:00");
        assert_eq!(standing(&site), expected);
        assert_eq!(standing(site.confirm("14:02:00")), "UNHEALTHY RUNNING NodeNotReadyTimeout");
    }
}

#[test]
fn a_cordon_and_a_reboot_are_in_the_history() {
    let booted = |id: &str| ready("a").set("status/nodeInfo/bootID", id);
    let mut site = site();
    site.see(&booted("1")).confirm("13:01:00").see(&booted("1").set("spec/unschedulable", true));
    site.confirm("13:02:00").see(&booted("2")).confirm("13:12:00");
    let reasons: Vec<_> = site.history::<Machines>().into_iter().map(|transition| transition.reason).collect();
    assert_eq!(reasons, ["NodeReady", "Cordoned", "Rebooted", "NodeReady"]);
}

#[test]
fn a_node_that_outlives_its_machine_is_an_orphan() {
    let ((machine, node), mut site) = (pair(APIS[1], "a"), site());
    site.see(&machine)
        .see(&node)
        .confirm("13:01:00")
        .delete(&machine)
        .confirm("13:02:00")
        .prune(&machine)
        .stop()
        .start();
    let orphan = site.records::<Machines>().into_iter().find(|machine| machine.orphan).unwrap();
    assert_eq!(orphan.message, "The Node is ready. It is an orphan: it has outlived its Machine.");
}
