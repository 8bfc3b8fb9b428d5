//! Taking managed machines down.

use super::*;
use crate::rules::release::begin;

pub(super) fn delete<'a>(site: &'a mut Site, uid: &str, keep_host: bool, time: &str) -> &'a mut Site {
    let machine = begin(get(site, uid), Reason::MachineDeleted, "Asked for.", keep_host, at(time).unwrap());
    let mut set = site.stop().only::<Sets>();
    set.replicas -= 1;
    site.clock(time).put::<Sets>(&set).put::<Machines>(&machine).start()
}

pub(super) fn cordoned(member: &Member) -> Object {
    member.node.clone().set("spec/unschedulable", true)
}

pub(super) fn drained(member: &Member) -> Object {
    cordoned(member).annotation("muster.dev/drained", &member.uid)
}

#[test]
fn deleted_machine_is_cordoned_drained_wiped_and_unclaimed_last_with_a_crash_at_every_step() {
    let (mut site, members) = running(1);
    let member = &members[0];
    let expect = |site: &mut Site, reason: &str, expected: &[&str]| {
        assert_eq!(effects(site), expected);
        assert_eq!(effects(site.stop().start()), expected);
        assert_eq!(states(site), [format!("DELETING HEALTHY {reason}")]);
    };
    expect(delete(&mut site, &member.uid, false, "13:10:00"), "MachineDeleted", &[]);
    expect(site.confirm("13:10:00"), "Draining", &["Cordon h1"]);
    expect(
        site.see(&cordoned(member).annotation("muster.dev/drained", "an earlier machine")),
        "Draining",
        &["Drain h1"],
    );
    expect(site.see(&drained(member)), "Deprovisioning", &["Wipe h1"]);
    expect(site.see(&wiped(&member.host, "provisioned")), "Deprovisioning", &[]);
    expect(site.see(&wiped(&member.host, "deprovisioning")), "Deprovisioning", &[]);
    expect(site.see(&wiped(&member.host, "available")), "DeletingNode", &["DeleteNode h1"]);
    expect(site.delete(&drained(member)), "ReleasingHost", &["Unclaim h1"]);
    site.clock("13:15:00").see(&unclaimed(&member.host)).prune(&member.node).stop().start();
    assert_eq!(states(&site), ["DELETED UNKNOWN MachineDeleted"]);
    assert_eq!(
        (site.only::<Machines>().end_time, site.state::<Hosts>().as_str()),
        (at("13:15:00"), "AVAILABLE Available")
    );
}

#[test]
fn drain_that_is_refused_says_why_and_waits_for_its_timeout_if_there_is_one() {
    let (mut site, members) = running(1);
    site.effect_error = Some(muster_model::EffectError { message: "its budget forbids it".into(), permanent: false });
    delete(site.see(&cordoned(&members[0])), &members[0].uid, false, "13:10:00")
        .confirm("13:10:00")
        .confirm("14:00:00")
        .retry();
    assert_eq!(site.only::<Machines>().message, "Asked for. Its Node h1 is being drained: its budget forbids it.");
    change_set(&mut site, |set| set.drain_timeout = Some(duration::to_proto(Duration::from_secs(3600))));
    assert!(effects(site.confirm("14:09:59")).iter().all(|effect| effect == "Drain h1"));
    assert_eq!(effects(site.confirm("14:10:00")), ["Wipe h1"]);
}

#[test]
fn claimed_host_with_an_empty_status_is_released() {
    let mut site = site();
    let machine = site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
    let blank = claimed(&host("h1"), &machine).set("status", json!({}));
    site.see(&blank).effects.clear();
    assert_eq!(effects(delete(&mut site, &machine.uid, false, "13:00:00")), ["Wipe h1"]);
    assert_eq!(effects(site.see(&blank.set("spec/image", json!(null)))), ["Unclaim h1"]);
}

#[test]
fn release_never_touches_a_host_that_is_not_ours_nor_a_node_that_works_on_it() {
    for (ready, expected) in [("True", &[][..]), ("Unknown", &["DeleteNode h1"])] {
        let (mut site, members) = running(1);
        site.see(&taken(&members[0].host)).see(&with_ready(&members[0].node, ready, "13:00:00"));
        assert_eq!(effects(delete(&mut site, &members[0].uid, false, "13:00:00")), expected);
    }
}

#[test]
fn machine_deleted_while_its_claim_may_be_on_its_way_leaves_no_claim() {
    let mut site = site();
    let machine = site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
    site.effects.clear();
    assert_eq!(effects(delete(&mut site, &machine.uid, false, "13:00:00")), ["ClaimEmpty h1"]);
    assert_eq!(effects(site.see(&wiped(&claimed(&host("h1"), &machine), "available"))), ["Unclaim h1"]);
    assert_eq!(states(site.see(&host("h1"))), ["DELETED UNKNOWN MachineDeleted"]);
}

#[test]
fn machine_whose_node_joined_unnoticed_is_still_drained() {
    let mut site = site();
    let machine = site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
    site.stop()
        .see(&in_state(&claimed(&host("h1"), &machine), "provisioned"))
        .see(&with_ip(ready("h1"), &ip_of("h1")))
        .effects
        .clear();
    assert_eq!(effects(delete(&mut site, &machine.uid, false, "13:00:00")), ["Cordon h1"]);
    assert_eq!(states(&site), ["DELETING SUSPECT Draining"]);
}

#[test]
fn release_waits_for_a_host_in_an_unknown_state_and_for_a_paused_set() {
    let (mut site, members) = running(1);
    site.see(&in_state(&members[0].host, "being levitated"));
    assert_eq!(effects(delete(&mut site, &members[0].uid, false, "13:00:00")), NONE);
    assert_eq!(effects(change_set(&mut site, |set| set.paused = true).see(&members[0].host)), NONE);
    assert_eq!(effects(change_set(&mut site, |set| set.paused = false)), ["Cordon h1"]);
}

#[test]
fn set_that_is_let_go_removes_only_its_claims_and_its_nodes_become_machines() {
    let (mut site, members) = running(2);
    change_set(&mut site, |set| (set.phase, set.keep_hosts) = (machine_set::Phase::Deleting.into(), true));
    assert_eq!(effects(&mut site), ["Unclaim h1", "Unclaim h2"]);
    members.iter().for_each(|member| _ = site.see(&member.host.clone().set("spec/consumerRef", json!(null))));
    let (lost, node) = ("LOST UNKNOWN OutOfScope", "RUNNING HEALTHY NodeReady");
    assert_eq!(states(&site), [lost, lost, node, node]);
    assert_eq!((site.state::<Sets>().as_str(), effects(&mut site).len()), ("DELETED Deleted", 0));
}

#[test]
fn scale_down_takes_marked_then_failed_then_nodeless_then_by_age_and_name() {
    let (mut site, members) = running(6);
    site.see(&members[4].node.clone().annotation("muster.dev/delete-machine", ""))
        .see(&in_state(&members[3].host, "deprovisioning"))
        .delete(&members[2].node);
    site.put::<Machines>(&Machine { create_time: at("12:00:00"), ..get(&site, &members[1].uid) });
    let set = site.only::<Sets>();
    let order = |delete_order: machine_set::DeleteOrder| {
        let set = MachineSet { replicas: 0, delete_order: delete_order.into(), ..set.clone() };
        let going = crate::rules::scaling::surplus(&set, &site.records::<Machines>(), at("13:00:00").unwrap());
        going.into_iter().map(|machine| machine.host.unwrap().name).collect::<Vec<_>>().join(" ")
    };
    let tie = if get(&site, &members[0].uid).name < get(&site, &members[5].uid).name { "h1 h6" } else { "h6 h1" };
    assert_eq!(order(machine_set::DeleteOrder::Oldest), format!("h5 h4 h3 h2 {tie}"));
    assert_eq!(order(machine_set::DeleteOrder::Unspecified), format!("h5 h4 h3 {tie} h2"));
}

#[test]
fn scale_down_deletes_exactly_one_though_the_survivors_flap_while_it_drains() {
    let (mut site, members) = running(3);
    change_set(site.put::<Policies>(&policy("100%", true)), |set| set.replicas = 2);
    let survivors: Vec<_> = members.iter().filter(|member| is_active(&get(&site, &member.uid))).collect();
    for (member, down, up) in [(survivors[0], "13:01:00", "13:10:00"), (survivors[1], "13:11:00", "13:20:00")] {
        site.see(&with_ready(&member.node, "False", down)).confirm(up).stop().start().see(&with_ready(
            &member.node,
            "True",
            up,
        ));
    }
    assert_eq!(states(&site), ["DELETING HEALTHY Draining", "RUNNING HEALTHY NodeReady", "RUNNING HEALTHY NodeReady"]);
}

#[test]
fn set_never_has_more_machines_than_replicas_while_one_is_going() {
    let (mut site, _) = running(2);
    change_set(change_set(site.see(&host("h3")), |set| set.replicas = 1), |set| set.replicas = 2);
    assert_eq!(site.records::<Machines>().len(), 2);
}

#[test]
fn time_that_a_set_was_paused_or_muster_was_down_does_not_skip_the_drain() {
    let (mut site, members) = running(1);
    change_set(&mut site, |set| {
        (set.paused, set.drain_timeout) = (true, Some(duration::to_proto(Duration::from_secs(60))))
    });
    delete(&mut site, &members[0].uid, false, "13:10:00").confirm("14:00:00");
    assert_eq!(effects(change_set(&mut site, |set| set.paused = false)), ["Cordon h1"]);
    assert_eq!(effects(site.see(&cordoned(&members[0])).stop().confirm("15:00:00").start()), ["Drain h1"; 2]);
}

#[test]
fn node_that_gets_the_address_of_a_wiped_host_is_not_deleted() {
    let mut site = site();
    let machine = site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
    let provisioned = in_state(&claimed(&host("h1"), &machine), "provisioned");
    delete(site.see(&provisioned), &machine.uid, false, "13:00:00")
        .see(&wiped(&provisioned, "deprovisioning"))
        .effects
        .clear();
    assert_eq!(
        effects(site.see(&with_ip(ready("stranger"), &ip_of("h1"))).see(&wiped(&provisioned, "available"))),
        ["Unclaim h1"]
    );
}

#[test]
fn ignored_host_or_node_is_neither_remediated_nor_released_but_can_be_let_go() {
    for (is_host, last) in [(true, &[][..]), (false, &["Unclaim h1"])] {
        let (mut site, members) = running(3);
        let (member, down) = (&members[0], with_ready(&members[0].node, "False", "13:10:00"));
        site.see(&down).see(&if is_host { member.host.clone() } else { down }.annotation("muster.dev/ignore", "true"));
        site.put::<Policies>(&policy("100%", true)).confirm("14:00:00");
        assert_eq!(get(&site, &member.uid).health(), machine::Health::Unknown);
        assert_eq!(effects(delete(&mut site, &member.uid, false, "14:00:00")), NONE);
        let machine = begin(get(&site, &member.uid), Reason::MachineDeleted, "", true, at("14:00:00").unwrap());
        assert_eq!(effects(site.put::<Machines>(&machine)), last);
        assert_eq!(get(&site, &member.uid).phase() == machine::Phase::Lost, is_host);
    }
}

#[test]
fn wipe_powers_a_host_off_unless_the_operator_would_refuse_that() {
    for (is_disabled, expected) in [(false, true), (true, false)] {
        let (mut site, members) = running(1);
        site.see(&members[0].host.clone().set("spec/disablePowerOff", is_disabled)).see(&drained(&members[0]));
        delete(&mut site, &members[0].uid, false, "13:00:00");
        assert!(matches!(site.effects[..], [Effect::Wipe { power_off, .. }] if power_off == expected));
    }
}
