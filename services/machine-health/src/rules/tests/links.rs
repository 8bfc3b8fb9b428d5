//! Which Node is whose, and that none is listed twice.

use super::*;

fn linked(site: &Site, name: &str) -> Option<String> {
    let machine = get(site, name);
    machine.node.filter(|_| !machine.node_is_remote).map(|node| node.name)
}

#[test]
fn node_that_has_a_machine_is_not_listed_twice_in_any_order() {
    for api in APIS {
        let (machine, node) = pair(api, "m");
        for order in [[&machine, &node], [&node, &machine]] {
            let mut site = site();
            let record = site.see(order[0]).see(order[1]).only::<Machines>();
            assert_eq!(
                (show(&record).as_str(), record.source.unwrap().kind.as_str()),
                ("RUNNING HEALTHY NodeReady", "Machine")
            );
        }
    }
}

#[test]
fn machine_and_node_that_come_and_go_unnoticed_leave_one_record_whichever_is_pruned_first() {
    let (machine, node) = pair(APIS[0], "m");
    for order in [[&machine, &node], [&node, &machine]] {
        let mut site = site();
        site.stop()
            .see(&machine)
            .see(&node)
            .clock("13:10:00")
            .delete(&node)
            .delete(&machine)
            .start()
            .confirm("13:11:00");
        site.prune(order[0]).stop().start().prune(order[1]);
        assert_eq!(
            (states(&site), linked(&site, "m")),
            (vec!["DELETED UNKNOWN MachineDeleted".to_owned()], Some("m".into()))
        );
    }
}

#[test]
fn node_is_a_machine_of_its_own_only_once_it_is_known_to_have_outlived_its_machine() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    assert_eq!(site.see(&machine).see(&node).clock("13:10:00").delete(&machine).records::<Machines>().len(), 1);
    assert_eq!(states(site.confirm("13:10:00")), ["DELETED UNKNOWN MachineDeleted", "RUNNING HEALTHY NodeReady"]);
    assert_eq!(states(site.delete(&node)), ["DELETED UNKNOWN MachineDeleted", "DELETED UNKNOWN NodeDeleted"]);
}

#[test]
fn node_is_linked_by_provider_id_or_else_by_address_when_the_ids_do_not_disagree() {
    let host = |uid: &str| format!("baremetalhost:///default/h1{uid}");
    for (own, its, ip, is_linked) in [
        ("aws:///1".into(), "aws:///1".into(), "10.9.9.9", true),
        ("aws:///1".into(), String::new(), "10.0.0.1", true),
        (String::new(), "aws:///1".into(), "10.0.0.1", true),
        ("aws:///1".into(), "aws:///2".into(), "10.0.0.1", false),
        (String::new(), String::new(), "10.9.9.9", false),
        (host(""), host("/uid"), "10.9.9.9", true),
        (host("/uid"), host(""), "10.9.9.9", true),
        (host("/uid"), host("/other"), "10.9.9.9", false),
    ] {
        let mut site = site();
        site.has_crds = false;
        site.confirm("13:00:00")
            .see(&with_ip(openshift("m", "Provisioned"), "10.0.0.1").set("spec/providerID", own.as_str()));
        site.see(&with_ip(ready("n"), ip).set("spec/providerID", its.as_str()));
        assert_eq!(
            (linked(&site, "m").is_some(), site.records::<Machines>().len()),
            (is_linked, if is_linked { 1 } else { 2 }),
            "{own} {its}"
        );
    }
}

#[test]
fn several_matches_link_nothing_and_are_reported() {
    let (machine, node) =
        (|name| with_ip(openshift(name, "Provisioned"), "10.0.0.1"), |name| with_ip(ready(name), "10.0.0.1"));
    for (third, words) in [
        (node("n2"), "Several Nodes match it, so none is linked: n, n2."),
        (machine("m2"), "The Node n matches other machines too, so it is not linked: m2."),
    ] {
        let mut site = site();
        let record = get(site.see(&machine("m")).see(&node("n")).see(&third).confirm("18:00:00"), "m");
        assert_eq!(
            (show(&record).as_str(), record.message.as_str(), record.node),
            ("PROVISIONED UNKNOWN AmbiguousNode", words, None)
        );
        assert_eq!(site.records::<Machines>().len(), 3);
        assert_eq!(linked(site.delete(&third), "m"), Some("n".into()));
    }
}

#[test]
fn one_provider_id_on_many_machines_does_not_outweigh_the_node_that_each_names() {
    let mut site = site();
    for name in ["a", "b"] {
        let (machine, node) = pair(APIS[0], name);
        site.see(&machine.set("spec/providerID", "xxx")).see(&node.set("spec/providerID", "xxx"));
    }
    site.see(&ready("stranger").set("spec/providerID", "xxx"));
    assert_eq!([linked(&site, "a"), linked(&site, "b")], [Some("a".into()), Some("b".into())]);
    assert_eq!(get(&site, "stranger").source.unwrap().kind, "Node");
}

#[test]
fn node_here_is_not_taken_for_a_workload_clusters_node_of_the_same_name_or_address() {
    for api in &APIS[1..] {
        let (mut site, (machine, _)) = (site(), pair(api, "worker-0"));
        site.see(&machine).see(&with_ip(machine_of(api, "starting", "Provisioned"), "10.0.0.1"));
        site.see(&with_ip(ready("worker-0"), "10.0.0.1").set("metadata/uid", "here"));
        assert_eq!(
            site.records::<Machines>()
                .iter()
                .filter(|machine| machine.node.as_ref().is_some_and(|node| node.uid == "here"))
                .count(),
            1
        );
        assert_eq!(site.records::<Machines>().len(), 3);
    }
}

#[test]
fn machine_that_has_gone_does_not_take_the_node_of_its_successor() {
    for api in APIS {
        let (mut site, (machine, node)) = (site(), pair(api, "m"));
        let next = node.clone().set("metadata/uid", "next").created("13:11:00");
        site.stop().see(&machine).see(&node).clock("13:10:00").delete(&node).delete(&machine).see(&next).start();
        assert_eq!(site.records::<Machines>()[0].node.as_ref().unwrap().uid, node.uid(), "{api}");
    }
}

#[test]
fn node_of_a_machine_that_a_restore_of_etcd_brings_back_is_listed_by_itself() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    site.see(&machine).see(&node).clock("13:10:00").delete(&node).delete(&machine).list(&machine).list(&node);
    assert_eq!(states(site.confirm("13:11:00")), ["DELETED UNKNOWN MachineDeleted", "RUNNING HEALTHY NodeReady"]);
}

#[test]
fn ending_of_a_node_stands_when_a_restore_of_etcd_brings_it_back_with_a_machine() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    site.see(&node).clock("13:10:00").delete(&node).list(&node).list(&machine);
    assert_eq!(states(&site), ["DELETED UNKNOWN NodeDeleted", "RUNNING HEALTHY NodeReady"]);
}

#[test]
fn node_is_listed_as_soon_as_the_machines_have_been() {
    let mut site = World::new(MachineDomain::default());
    assert_eq!(
        site.see(&ready("m"))
            .confirm_kind("Node", "13:00:01")
            .confirm_kind("Machine", "12:00:00")
            .records::<Machines>(),
        []
    );
    assert_eq!(states(site.confirm_kind("Machine", "13:00:01")), ["RUNNING HEALTHY NodeReady"]);
}
