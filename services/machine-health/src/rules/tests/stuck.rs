//! Machines that are in trouble although no controller calls them failed, and the Events that machines keep.

use muster_model::kinds::AnyRecord;
use muster_testkit::event;

use super::*;

#[test]
fn ready_node_with_a_detected_problem_is_suspect_and_never_times_out_by_itself() {
    for (condition, expected) in [
        ("KernelDeadlock=True", "RUNNING SUSPECT NodeCondition"),
        ("StorageReady=False", "RUNNING SUSPECT NodeCondition"),
        ("KernelDeadlock=False", "RUNNING HEALTHY NodeReady"),
    ] {
        let node = ready("n").condition(condition, "13:00:00", "Hung", "task blocked");
        let machine = site().see(&node).confirm("19:00:00").only::<Machines>();
        assert_eq!(show(&machine), expected);
        assert_eq!(machine.live_problems().is_empty(), expected.contains("HEALTHY"));
    }
}

#[test]
fn deletion_that_lasts_half_an_hour_is_a_problem_that_names_its_step() {
    let waiting = "the PodDisruptionBudget db allows no eviction";
    let machine = machine_of(APIS[2], "m", "Deleting").deleting("13:10:00").condition(
        "Deleting=True",
        "13:10:00",
        "DrainingNode",
        waiting,
    );
    let mut site = site();
    assert_eq!(site.clock("13:10:00").see(&machine).confirm("13:39:00").only::<Machines>().live_problems(), []);
    let stuck = site.confirm_kind("Machine", "13:41:00").only::<Machines>();
    assert_eq!((stuck.reason.as_str(), stuck.live_problems().len()), ("DeletionStuck", 1));
    assert!(stuck.message.contains(waiting), "{}", stuck.message);
}

#[test]
fn events_of_a_node_outlast_it() {
    let (mut site, node) = (site(), ready("n"));
    site.see(&node).see(&event(&node, "13:05:00", "SystemOOM", "the kernel killed java"));
    site.clock("13:10:00").delete(&node).prune(&node).expire_events();
    assert_eq!(site.kept_events::<Machines>(), ["SystemOOM"]);
}
