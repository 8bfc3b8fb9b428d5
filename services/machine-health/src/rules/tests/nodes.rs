//! Nodes that have no Machine.

use muster_api::v1::machine::Health;

use super::*;

fn node_with(condition: &str, since: &str) -> Object {
    node("node-1").condition("MemoryPressure=False", "13:00:00", "", "").condition(
        condition,
        since,
        "",
        "kubelet says so",
    )
}

fn health(world: &Site) -> Health {
    world.only::<Machines>().health()
}

#[test]
fn unready_node_is_suspect_then_unhealthy_with_no_further_event() {
    let mut world = site();
    assert_eq!(health(world.see(&node_with("Ready=True", "13:00:00"))), Health::Healthy);
    assert_eq!(
        health(world.clock("13:10:00").see(&node_with("Ready=False", "13:10:00")).confirm("13:14:59")),
        Health::Suspect
    );
    assert_eq!(health(world.confirm("13:15:00")), Health::Unhealthy);
    assert_eq!(world.state::<Machines>(), "RUNNING NodeNotReadyTimeout");
    assert_eq!(world.history::<Machines>().last().unwrap().event_time, at("13:15:00"));
    assert_eq!(health(world.clock("13:20:00").see(&node_with("Ready=True", "13:20:00"))), Health::Healthy);
}

#[test]
fn timeout_waits_for_proof_from_the_node_feed() {
    let mut world = site();
    world.confirm("13:10:00").see(&node_with("Ready=False", "13:10:00")).confirm_kind("Pod", "15:00:00");
    assert_eq!(health(world.stop().start()), Health::Suspect);
}

#[test]
fn flapping_between_false_and_unknown_is_one_clock() {
    let mut world = site();
    world.clock("13:14:00").see(&node_with("Ready=False", "13:10:00")).see(&node_with("Ready=Unknown", "13:14:00"));
    assert_eq!(health(world.confirm("13:15:00")), Health::Unhealthy);
}

#[test]
fn change_that_was_not_seen_restarts_the_clock() {
    for (listed_since, expected) in [("13:10:00", Health::Unhealthy), ("13:29:00", Health::Suspect)] {
        let mut world = site();
        world
            .clock("13:30:00")
            .see(&node_with("Ready=False", "13:10:00"))
            .list(&node_with("Ready=False", listed_since));
        assert_eq!(health(world.confirm("13:30:00")), expected);
    }
}

#[test]
fn node_that_never_reports_counts_from_its_creation() {
    let mut world = site();
    assert_eq!(health(world.see(&node("node-1")).confirm("13:05:00")), Health::Unhealthy);
    assert!(world.only::<Machines>().message.contains("never reported"));
}

#[test]
fn deleted_node_ends_its_machine_and_one_made_again_is_another() {
    let ready = node_with("Ready=True", "13:00:00");
    let mut world = site();
    assert_eq!(world.see(&ready.clone().deleting("13:30:00")).state::<Machines>(), "DELETING NodeDeleted");
    assert_eq!(world.delete(&ready.clone().deleting("13:30:00")).state::<Machines>(), "DELETED NodeDeleted");
    assert_eq!((health(&world), world.only::<Machines>().end_time), (Health::Unknown, at("13:30:00")));
    assert_eq!(world.see(&ready.set("metadata/uid", "second")).records::<Machines>().len(), 2);
}

#[test]
fn node_that_vanishes_is_lost_with_no_verdict() {
    let ready = node_with("Ready=True", "13:00:00");
    let mut world = site();
    assert_eq!(world.see(&ready).vanish(&ready).state::<Machines>(), "LOST NodeVanished");
    assert_eq!(health(&world), Health::Unknown);
}

#[test]
fn node_is_listed_without_waiting_for_machines_that_the_cluster_cannot_have() {
    for (has_crds, listed) in [(false, 1), (true, 0)] {
        let mut site = site();
        site.has_crds = has_crds;
        site.confirm("13:09:00").clock("13:10:00").see(&ready("n").created("13:10:00"));
        assert_eq!(site.records::<Machines>().len(), listed);
        assert_eq!(states(site.confirm("13:10:00")), ["RUNNING HEALTHY NodeReady"]);
    }
}

#[test]
fn node_is_listed_after_a_while_even_if_machines_cannot_be_seen() {
    let mut world = World::new(MachineDomain::default());
    assert_eq!(world.see(&ready("n")).confirm_kind("Node", "13:00:29").records::<Machines>(), []);
    assert_eq!(states(world.confirm_kind("Node", "13:00:30")), ["RUNNING HEALTHY NodeReady"]);
}
