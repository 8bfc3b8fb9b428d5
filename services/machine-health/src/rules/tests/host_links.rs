//! Finding the Node on a managed machine's host, and wiping nothing while that is in doubt.

use super::{
    release::delete,
    remediation::{going, remediating},
    *,
};

const UUID: &str = "metal3.io/uuid";

/// A machine under a policy that remediates. Its host `h1`, inspected as `rack-7.example`, was provisioned at 13:10.
fn provisioned() -> (Site, Machine) {
    let (mut site, host) = (site(), host("h1").set("status/hardware/hostname", "rack-7.example"));
    site.confirm("13:10:00").see(&host).put::<Policies>(&policy("100%", true)).put::<Sets>(&managed_set("metal", 1));
    let machine = site.only::<Machines>();
    let host = in_state(&claimed(&host, &machine), "provisioned");
    site.see(&host).effects.clear();
    (site, machine)
}

/// A Node that joined at 13:10, with another address than any host had at its inspection.
fn joined(name: &str) -> Object {
    with_ip(with_ready(&node(name), "True", "13:10:00"), "192.168.9.9").created("13:10:00")
}

#[test]
fn node_with_another_address_is_linked_by_its_label_or_its_name_and_drained_before_a_wipe() {
    let reports_name = json!([{"type": "Hostname", "address": "RACK-7.example"}]);
    for node in [
        joined("n").label(UUID, "BareMetalHost-h1"),
        joined("n").label(UUID, "BareMetalHost-h1").set("spec/providerID", "k3s://n"),
        joined("n").set("spec/providerID", "metal3://BareMetalHost-h1"),
        joined("rack-7.example"),
        joined("rack-7"),
        joined("n").set("status/addresses", reports_name),
        joined("n").label("kubernetes.io/hostname", "rack-7"),
        joined("h1"),
    ] {
        let (mut site, machine) = provisioned();
        assert_eq!(states(site.see(&node).confirm("18:00:00")), ["RUNNING HEALTHY NodeReady"], "{node:?}");
        site.effects.clear();
        let name = node.0["metadata"]["name"].as_str().unwrap();
        assert_eq!(effects(delete(&mut site, &machine.uid, false, "18:00:00")), [format!("Cordon {name}")]);
    }
}

#[test]
fn label_outweighs_the_host_name_which_outweighs_the_address() {
    let nodes = [
        with_ip(joined("by-address"), &ip_of("h1")),
        joined("rack-7"),
        joined("by-label").label(UUID, "BareMetalHost-h1"),
    ];
    for (count, expected) in [(1, "by-address"), (2, "rack-7"), (3, "by-label")] {
        let (mut site, machine) = provisioned();
        nodes[..count].iter().fold(site.stop(), Site::see).start();
        assert_eq!(get(&site, &machine.uid).node.unwrap().name, expected);
    }
}

#[test]
fn node_that_is_plainly_elsewhere_is_not_linked_and_holds_nothing_up() {
    for node in [
        with_ip(joined("rack-7"), &ip_of("h1")).label(UUID, "BareMetalHost-other"),
        joined("cloud").set("spec/providerID", "aws:///1"),
        ready("joined-long-before"),
        joined("other"),
    ] {
        let (mut site, machine) = provisioned();
        site.see(&taken(&host("other")).set("spec/image/url", "http://images/theirs.img"))
            .see(&node)
            .confirm("13:20:00");
        assert_eq!((get(&site, &machine.uid).node, effects(&mut site)), (None, vec!["Wipe h1".to_owned()]), "{node:?}");
    }
}

#[test]
fn no_path_wipes_a_host_while_a_node_that_may_run_on_it_is_unlinked() {
    for node in [
        joined("rack-7").set("spec/providerID", "other:///1"),
        joined("rack-7.elsewhere").label(UUID, "a-host-that-has-gone"),
        with_ip(joined("n"), &ip_of("h1")).set("spec/providerID", "other:///1"),
        joined("n").set("spec/providerID", "metal3://default/h1/old-machine"),
        joined("nothing-in-common"),
        joined("k3s").set("spec/providerID", "k3s://k3s"),
        joined("rack-7").set("status/conditions", "garbled"),
    ] {
        let (mut site, machine) = provisioned();
        site.see(&node).confirm("18:00:00");
        assert_eq!((going(&site), remediating(&site).0.as_str()), (0, "False UnlinkedNode"), "{node:?}");
        assert!(get(&site, &machine.uid).advice.contains("may be running on its host h1"));

        delete(&mut site, &machine.uid, false, "18:00:00");
        assert_eq!(state(&site, &machine.uid), "DELETING UNHEALTHY UnlinkedNode");
        assert_eq!(effects(&mut site), NONE);
        assert_eq!(effects(site.delete(&node).prune(&node)), ["Wipe h1"]);
    }
}

#[test]
fn host_that_rejoins_under_another_name_is_not_wiped_for_its_dead_node() {
    let (mut site, _) = provisioned();
    site.see(&joined("rack-7")).clock("13:30:00").see(&with_ready(&joined("rack-7"), "Unknown", "13:30:00"));
    site.see(&joined("renamed").label(UUID, "BareMetalHost-h1")).confirm("18:00:00");
    let (status, message) = remediating(&site);
    assert_eq!((going(&site), status.as_str()), (0, "False UnlinkedNode"));
    assert!(message.contains("its host h1: renamed."), "{message}");
}

#[test]
fn host_that_never_finished_provisioning_is_held_only_by_a_node_that_started_since_the_claim() {
    for (node, expected) in [(ready("h1"), &["Wipe h1"][..]), (joined("h1"), &[])] {
        let mut site = site();
        let machine =
            site.confirm("13:10:00").see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
        site.see(&in_state(&claimed(&host("h1"), &machine), "provisioning")).see(&node).effects.clear();
        assert_eq!(effects(delete(&mut site, &machine.uid, false, "13:10:00")), expected);
    }
}

#[test]
fn host_is_not_wiped_for_having_no_node_until_the_feed_of_nodes_has_passed_its_provisioning() {
    let mut site = site();
    let machine = site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
    site.stop().clock("13:05:00").see(&in_state(&claimed(&host("h1"), &machine), "provisioned")).effects.clear();
    assert_eq!(effects(delete(&mut site, &machine.uid, false, "13:00:00")), NONE);
    assert_eq!(effects(site.confirm("13:05:00")), ["Wipe h1"]);
}

#[test]
fn host_whose_node_another_machine_names_is_not_wiped() {
    let (mut site, members) = running(1);
    site.see(
        &openshift("theirs", "Running").set("status/nodeRef", json!({"name": "h1", "uid": members[0].node.uid()})),
    );
    assert_eq!(effects(delete(&mut site, &members[0].uid, false, "13:00:00")), NONE);
    assert_eq!(get(&site, &members[0].uid).reason, "AmbiguousNode");
}
