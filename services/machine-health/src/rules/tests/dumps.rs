//! Whole clusters, as a list shows them at noon, and variations of them.

use super::*;

const CONTROL_PLANE_STUCK: &str = include_str!("dumps/control-plane-stuck.jsonl");
const MIRRORED_MACHINE: &str = include_str!("dumps/mirrored-machine.jsonl");
const NODE_SHUT_DOWN: &str = include_str!("dumps/node-shut-down.jsonl");
const OPENSHIFT_SPOT: &str = include_str!("dumps/openshift-spot.jsonl");

fn objects(dump: &str) -> Vec<Object> {
    dump.lines().map(|line| Object(serde_json::from_str(line).unwrap())).collect()
}

fn named(dump: &str, name: &str) -> Object {
    objects(dump).into_iter().find(|object| object.0["metadata"]["name"] == name).unwrap()
}

fn listed(objects: &[Object]) -> Site {
    let mut site = World::new(MachineDomain::default());
    objects.iter().fold(site.clock("12:00:00"), Site::list).confirm("12:00:00");
    site
}

fn fleet(site: &Site, name: &str) -> FleetStatus {
    site.records::<Fleets>().into_iter().find(|fleet| fleet.name == name).unwrap()
}

fn gate(site: &Site) -> String {
    let fleet = fleet(site, "dev");
    format!("{} {}", fleet.phase().as_str_name(), fleet.reason)
}

#[test]
fn fleet_is_not_available_until_a_machine_of_its_control_plane_runs() {
    let mut site = listed(&objects(CONTROL_PLANE_STUCK));
    let message = fleet(&site, "dev").message;
    assert_eq!(gate(&site), "DEGRADED BootstrapTimeout");
    assert!(message.starts_with("No machine of its control plane is running. cp-1 is PROVISIONED"), "{message}");

    let member = named(CONTROL_PLANE_STUCK, "cp-1");
    assert_eq!(gate(site.see(&member.clone().set("status/phase", "Failed"))), "DEGRADED MachinesFailed");
    assert_eq!(gate(site.see(&member.set("status/phase", "Running")).confirm("12:00:05")), "AVAILABLE Initialized");
}

#[test]
fn old_set_no_set_or_no_control_plane_machine_yet_does_not_open_the_gate() {
    let [set, member, worker] = ["md-0", "cp-1", "md-0-a"].map(|name| named(CONTROL_PLANE_STUCK, name));
    let old_set = set.clone().set("metadata/creationTimestamp", "2026-01-01T00:00:00Z");
    for objects in
        [&[old_set, member.clone(), worker.clone()][..], std::slice::from_ref(&member), &[set.clone(), worker]]
    {
        assert_eq!(gate(&listed(objects)), "DEGRADED BootstrapTimeout");
    }
    let mut site = listed(&[set.set("spec/replicas", 0)]);
    assert_eq!(gate(site.confirm("12:01:00").see(&member)), "DEGRADED BootstrapTimeout");
}

#[test]
fn check_for_spot_termination_keeps_no_machine_from_timing_out_and_is_named_only_when_it_would_act() {
    let mut site = listed(&objects(OPENSHIFT_SPOT));
    for (name, expected) in [
        ("spot-nonode", "PROVISIONED UNHEALTHY NodeStartupTimeout"),
        ("ondemand-nonode", "PROVISIONED UNHEALTHY NodeStartupTimeout"),
        ("spot-down", "RUNNING UNHEALTHY NodeNotReadyTimeout"),
    ] {
        assert_eq!(state(&site, name), expected);
        assert_eq!(get(&site, name).advice, "Repair it, or delete the Machine so that its set replaces it.");
    }
    site.see(&named(OPENSHIFT_SPOT, "n3").condition("Terminating=True", "12:00:00", "", ""));
    assert!(get(&site, "spot-down").advice.contains("machine-api-termination-handler is in charge"));
}

#[test]
fn advice_names_no_check_that_is_paused_or_that_passes_the_machine_over() {
    let conditions = json!([{"type": "Ready", "status": "Unknown", "timeout": "60s"}]);
    let check = named(OPENSHIFT_SPOT, "machine-api-termination-handler");
    let check = check.set("spec/unhealthyConditions", conditions);
    let (machine, paused) = (named(OPENSHIFT_SPOT, "spot-down"), "cluster.x-k8s.io/paused");
    for (changed, is_named) in [
        (machine.clone(), true),
        (check.clone().annotation(paused, ""), false),
        (check.clone().condition("Paused=True", "12:00:00", "", ""), false),
        (check.clone().set("spec/unhealthyConditions", json!([])), false),
        (machine.clone().annotation(paused, ""), false),
        (machine.clone().annotation("cluster.x-k8s.io/skip-remediation", ""), false),
        (machine.set("metadata/ownerReferences", json!([])), false),
    ] {
        let advice = get(listed(&objects(OPENSHIFT_SPOT)).see(&check).see(&changed), "spot-down").advice;
        assert_eq!((advice.is_empty(), advice.contains("in charge")), (false, is_named), "{changed:?}");
    }
}

#[test]
fn node_that_was_shut_down_is_not_judged_and_one_that_just_went_silent_is() {
    let mut site = listed(&objects(NODE_SHUT_DOWN));
    assert_eq!(states(&site), ["RUNNING HEALTHY NodeReady", "RUNNING UNKNOWN NodeShutDown"]);
    assert_eq!(condition(&fleet(&site, "").conditions, "MachinesHealthy").0, "True AsExpected");

    let stopped = named(NODE_SHUT_DOWN, "aks-1");
    assert_eq!(
        state(site.see(&stopped.clone().set("spec/taints", json!([]))), "aks-1"),
        "RUNNING UNHEALTHY NodeNotReadyTimeout"
    );
    assert_eq!(state(site.see(&with_ready(&stopped, "True", "12:00:00")), "aks-1"), "RUNNING HEALTHY ScaleDown");
}

/// The Node, the OpenShift Machine, and its mirror in Cluster API.
fn mirrored() -> [Object; 3] {
    objects(MIRRORED_MACHINE).split_off(1).try_into().unwrap()
}

#[test]
fn mirrored_machine_is_listed_once_in_any_order_and_makes_no_fleet() {
    let mut objects = objects(MIRRORED_MACHINE);
    for _ in 0..2 {
        let site = listed(&objects);
        let machine = site.only::<Machines>();
        assert_eq!((show(&machine).as_str(), machine.source_group.as_str()), ("RUNNING HEALTHY NodeReady", OPENSHIFT));
        assert_eq!(site.only::<Fleets>().machine_count, 1);
        objects.reverse();
    }
}

#[test]
fn copy_that_is_in_charge_gets_the_record_and_a_namesake_is_no_copy() {
    let [node, openshift, cluster_api] = mirrored();
    let handed_over = openshift.clone().set("status/authoritativeAPI", "ClusterAPI");
    let in_charge = cluster_api.clone().set("metadata/annotations", json!({}));
    assert_eq!(listed(&[node.clone(), handed_over, in_charge]).only::<Machines>().source_group, CLUSTER_API);

    let namesake = cluster_api.set("spec/providerID", "aws:///b/other");
    assert_eq!(listed(&[node, openshift, namesake]).records::<Machines>().len(), 2);
}

#[test]
fn mirror_that_is_deleted_after_its_original_leaves_no_record() {
    let [node, openshift, cluster_api] = mirrored();
    let mut site = listed(&mirrored());
    site.delete(&node).delete(&openshift).delete(&cluster_api).prune(&openshift).stop().start().confirm("12:01:00");
    assert_eq!(states(&site), ["DELETED UNKNOWN MachineDeleted"]);
}

#[test]
fn mirrored_set_is_listed_once() {
    let set = named(OPENSHIFT_SPOT, "w");
    let mirror = set.clone().set("apiVersion", APIS[2]).set("metadata/uid", "mirror").set("spec/clusterName", "infra");
    let site = listed(&[mirror.set("metadata/namespace", "openshift-cluster-api"), set]);
    assert_eq!((site.only::<Sets>().fleet, site.only::<Fleets>().name), (String::new(), String::new()));
}
