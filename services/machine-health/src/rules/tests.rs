use muster_api::v1::machine::Health;
use muster_testkit::{Object, World, at, node};

use crate::{domain::MachineDomain, record::Machines};

fn world() -> World<MachineDomain> {
    World::new(MachineDomain::default())
}

fn node_with(condition: &str, since: &str) -> Object {
    node("node-1").condition("MemoryPressure=False", "13:00:00", "", "").condition(
        condition,
        since,
        "",
        "kubelet says so",
    )
}

fn health(world: &World<MachineDomain>) -> Health {
    world.only::<Machines>().health()
}

#[test]
fn unready_node_is_suspect_then_unhealthy_with_no_further_event() {
    let mut world = world();
    assert_eq!(health(world.see(&node_with("Ready=True", "13:00:00"))), Health::Healthy);
    assert_eq!(health(world.see(&node_with("Ready=False", "13:10:00")).confirm("13:14:59")), Health::Suspect);
    assert_eq!(health(world.confirm("13:15:00")), Health::Unhealthy);
    assert_eq!(world.state::<Machines>(), "RUNNING NodeNotReadyTimeout");
    assert_eq!(world.history::<Machines>().last().unwrap().event_time, at("13:15:00"));
    assert_eq!(health(world.see(&node_with("Ready=True", "13:20:00"))), Health::Healthy);
}

#[test]
fn timeout_waits_for_proof_from_the_node_feed() {
    let mut world = world();
    world.confirm("13:10:00").see(&node_with("Ready=False", "13:10:00")).confirm_kind("Pod", "15:00:00");
    assert_eq!(health(world.stop().start()), Health::Suspect);
}

#[test]
fn flapping_between_false_and_unknown_is_one_clock() {
    let mut world = world();
    world.see(&node_with("Ready=False", "13:10:00")).see(&node_with("Ready=Unknown", "13:14:00"));
    assert_eq!(health(world.confirm("13:15:00")), Health::Unhealthy);
}

#[test]
fn change_that_was_not_seen_restarts_the_clock() {
    for (listed_since, expected) in [("13:10:00", Health::Unhealthy), ("13:29:00", Health::Suspect)] {
        let mut world = world();
        world.see(&node_with("Ready=False", "13:10:00")).list(&node_with("Ready=False", listed_since));
        assert_eq!(health(world.confirm("13:30:00")), expected);
    }
}

#[test]
fn node_that_never_reports_counts_from_its_creation() {
    let mut world = world();
    assert_eq!(health(world.see(&node("node-1")).confirm("13:05:00")), Health::Unhealthy);
    assert!(world.only::<Machines>().message.contains("never reported"));
}

#[test]
fn deleted_node_ends_its_machine_and_one_made_again_is_another() {
    let ready = node_with("Ready=True", "13:00:00");
    let mut world = world();
    assert_eq!(world.see(&ready.clone().deleting("13:30:00")).state::<Machines>(), "DELETING NodeDeleted");
    assert_eq!(world.delete(&ready.clone().deleting("13:30:00")).state::<Machines>(), "DELETED NodeDeleted");
    assert_eq!((health(&world), world.only::<Machines>().end_time), (Health::Unknown, at("13:30:00")));
    assert_eq!(world.see(&ready.set("metadata/uid", "second")).records::<Machines>().len(), 2);
}

#[test]
fn node_that_vanishes_is_lost_with_no_verdict() {
    let ready = node_with("Ready=True", "13:00:00");
    let mut world = world();
    assert_eq!(world.see(&ready).vanish(&ready).state::<Machines>(), "LOST NodeVanished");
    assert_eq!(health(&world), Health::Unknown);
}
