//! Times in the future, which count from when they were first seen and spoil nothing else.

use super::{
    remediation::{break_nodes, going},
    *,
};

const FUTURE: &str = "23:00:00";
const NEXT_YEAR: &str = "2027-03-01T13:00:00Z";

#[test]
fn node_condition_times_out_from_when_it_was_first_seen_however_often_it_is_seen_again() {
    let node_conditions = vec![node_condition("DiskPressure=True", 300)];
    for (node, reason) in [
        (with_ready(&node("n"), "False", FUTURE), "NodeNotReadyTimeout"),
        (ready("n").condition("DiskPressure=True", FUTURE, "", ""), "NodeConditionTimeout"),
        (node("n").created(FUTURE), "NodeNotReadyTimeout"),
    ] {
        let (mut site, node_conditions) = (site(), node_conditions.clone());
        site.put::<Policies>(&MachineHealthPolicy { namespace: String::new(), node_conditions, ..policy("", false) });
        site.clock("13:10:00").see(&node).clock("13:14:00").list(&node);
        assert_eq!(site.confirm("13:14:59").only::<Machines>().health(), machine::Health::Suspect);
        let machine = site.confirm("13:15:00").only::<Machines>();
        assert_eq!((machine.reason.as_str(), machine.health_time), (reason, at("13:15:00")));
    }
}

#[test]
fn machine_times_out_whichever_of_its_times_is_in_the_future() {
    for (machine, reason) in [
        (openshift("m", "Provisioning").created(FUTURE), "ProvisioningTimeout"),
        (openshift("m", "Provisioned").set("status/lastUpdated", NEXT_YEAR), "NodeStartupTimeout"),
        (openshift("m", "Provisioned").condition("InstanceExists=True", FUTURE, "", ""), "NodeStartupTimeout"),
        (pair(APIS[2], "m").0.condition("NodeReady=False", FUTURE, "", ""), "NodeNotReadyTimeout"),
        (pair(APIS[2], "m").0.condition("HealthCheckSucceeded=False", FUTURE, "", ""), "HealthCheckFailed"),
    ] {
        let record = site().see(&machine).clock("13:30:00").list(&machine).confirm("14:00:00").only::<Machines>();
        assert_eq!(record.reason, reason);
        assert!(record.health_time <= at("14:00:00"), "{record:?}");
    }
}

#[test]
fn outage_that_ended_in_the_future_does_not_stop_remediation() {
    let (mut site, members) = running(3);
    break_nodes(site.put::<Policies>(&policy("100%", true)), &members, "Unknown", "13:10:00").confirm("13:20:00");
    members[1..].iter().for_each(|member| _ = site.see(&with_ready(&member.node, "True", FUTURE)));
    assert_eq!((going(site.confirm("13:24:59")), going(site.confirm("13:25:00"))), (0, 1));
}

#[test]
fn host_that_was_wiped_in_the_future_does_not_fail_its_next_machine() {
    let mut site = site();
    site.see(&in_state(&host("h1"), "provisioned")).see(&host("h1").set("status/lastUpdated", NEXT_YEAR));
    site.confirm("13:05:00").put::<Sets>(&managed_set("metal", 1));
    boot(&mut site, "h1", "13:10:00");
    assert_eq!(states(&site), ["RUNNING HEALTHY NodeReady"]);
}

#[test]
fn machine_that_was_deleted_in_the_future_does_not_hold_up_pruning() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    let before = site.see(&machine).see(&node).clock("13:10:00").revision();
    site.delete(&machine.deleting(FUTURE)).confirm("13:15:00");
    assert!(site.engine().settled_through() > Some(before));
    assert_eq!(site.records::<Machines>()[0].end_time, at("13:10:00"));
}
