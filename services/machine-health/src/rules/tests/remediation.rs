//! Replacing managed machines.

use super::{release::drained, *};

pub(super) fn going(site: &Site) -> usize {
    site.records::<Machines>().iter().filter(|machine| !is_active(machine)).count()
}

pub(super) fn remediating(site: &Site) -> (String, String) {
    condition(&site.only::<Sets>().conditions, "Remediating")
}

pub(super) fn break_nodes<'a>(site: &'a mut Site, members: &[Member], status: &str, since: &str) -> &'a mut Site {
    members.iter().fold(site.clock(since), |site, member| site.see(&with_ready(&member.node, status, since)))
}

/// Plays the cluster's part in a release.
fn finish_release(site: &mut Site, member: &Member) {
    site.see(&drained(member))
        .see(&wiped(&member.host, "available"))
        .delete(&member.node)
        .see(&unclaimed(&member.host));
}

#[test]
fn remediation_is_opt_in() {
    let (mut site, members) = running(3);
    break_nodes(site.put::<Policies>(&policy("100%", false)), &members[..1], "False", "13:10:00").confirm("18:00:00");
    assert_eq!((going(&site), effects(&mut site).len()), (0, 0));
    assert!(get(&site, &members[0].uid).advice.contains("DeleteMachine"));
    assert_eq!(effects(site.put::<Policies>(&policy("100%", true))), ["Cordon h1"]);
    assert_eq!(get(&site, &members[0].uid).deletion.unwrap().reason, "Remediated");
}

#[test]
fn forty_percent_of_five_allows_remediation_with_three_healthy_one_at_a_time() {
    let (mut site, members) = running(5);
    break_nodes(site.put::<Policies>(&policy("40%", true)), &members[..2], "False", "13:10:00");
    assert_eq!(going(site.confirm("13:14:59")), 0);
    assert_eq!(
        (going(site.confirm("13:15:00").confirm("14:00:00")), remediating(&site).0.as_str()),
        (1, "True Replacing")
    );

    let first = members.iter().find(|member| !is_active(&get(&site, &member.uid))).unwrap();
    finish_release(&mut site, first);
    assert_eq!((going(site.confirm("14:01:00")), remediating(&site).0.as_str()), (1, "False OneAtATime"));
    boot(&mut site, first.host.0["metadata"]["name"].as_str().unwrap(), "14:02:00");
    assert_eq!(going(site.confirm("14:02:00")), 2);
}

#[test]
fn forty_percent_of_five_blocks_remediation_with_two_healthy_and_lists_who_is_not() {
    let (mut site, members) = running(5);
    break_nodes(site.put::<Policies>(&policy("40%", true)), &members[..3], "False", "13:10:00").confirm("18:00:00");
    let (status, message) = condition(&site.only::<Policies>().conditions, "RemediationAllowed");
    assert_eq!(
        (going(&site), status.as_str(), remediating(&site).0.as_str()),
        (0, "False TooManyUnhealthy", "False TooManyUnhealthy")
    );
    for (index, member) in members.iter().enumerate() {
        assert_eq!(message.contains(&get(&site, &member.uid).name), index < 3, "{message}");
    }
}

#[test]
fn nothing_is_remediated_when_every_node_goes_unknown_nor_while_they_come_back() {
    let (mut site, members) = running(3);
    break_nodes(site.put::<Policies>(&policy("100%", true)), &members, "Unknown", "13:10:00").confirm("14:00:00");
    assert_eq!((going(&site), remediating(&site).0.as_str()), (0, "False Outage"));
    break_nodes(&mut site, &members[1..], "True", "14:00:00");
    assert_eq!(going(site.confirm("14:04:59")), 0);
    assert_eq!(going(site.confirm("14:05:00")), 1);
}

#[test]
fn nothing_is_remediated_when_a_whole_set_goes_down_in_a_healthy_cluster() {
    let (mut site, members) = running(2);
    ["a", "b", "c"].iter().for_each(|name| _ = site.see(&ready(name)));
    break_nodes(site.put::<Policies>(&policy("100%", true)), &members, "Unknown", "13:10:00").confirm("14:00:00");
    assert_eq!((going(&site), remediating(&site).0.as_str()), (0, "False Outage"));
}

#[test]
fn replacements_that_fail_too_get_a_growing_back_off_and_the_set_reports_the_loop() {
    let (mut site, mut members) = running(2);
    site.put::<Policies>(&policy("100%", true));
    let mut member = members.remove(0);
    // Each turns UNHEALTHY five minutes past the hour.
    for (round, (hour, before, replaced)) in
        [("14", "04:59", "05:00"), ("15", "05:59", "06:00"), ("16", "06:59", "07:00"), ("17", "08:59", "09:00")]
            .into_iter()
            .enumerate()
    {
        break_nodes(&mut site, std::slice::from_ref(&member), "False", &format!("{hour}:00:00"));
        assert_eq!(going(site.confirm(&format!("{hour}:{before}"))), round);
        assert_eq!(going(site.confirm(&format!("{hour}:{replaced}"))), round + 1);
        assert_eq!(site.only::<Sets>().reason == "ReplacementLoop", round >= 2);
        finish_release(&mut site, &member);
        member = boot(&mut site, "h1", &format!("{hour}:50:00"));
    }
    assert!(site.only::<Sets>().message.starts_with("4 machines in a row have failed"));
    assert_eq!(
        (site.only::<Fleets>().looping_sets, site.only::<Fleets>().failing_hosts),
        (vec!["default/metal".to_owned()], vec!["default/h1".to_owned()])
    );
    assert_eq!(site.confirm("18:19:59").state::<Sets>(), "ACTIVE ReplacementLoop");
    assert_eq!(site.confirm("18:20:00").state::<Sets>(), "ACTIVE Ready");
}

#[test]
fn stale_feed_causes_no_action() {
    for stale in ["Node", "BareMetalHost", "MachineHealthCheck"] {
        let (mut site, members) = running(3);
        break_nodes(&mut site, &members[..1], "False", "13:10:00").confirm("13:20:00").clock("14:00:00");
        site.put::<Policies>(&MachineHealthPolicy { edit_time: at("14:00:00"), ..policy("100%", true) });
        change_set(&mut site, |set| (set.replicas, set.edit_time) = (2, at("14:00:00")));
        for kind in ["Node", "BareMetalHost", "MachineHealthCheck"].into_iter().filter(|kind| *kind != stale) {
            site.confirm_kind(kind, "15:00:00");
        }
        assert_eq!((going(&site), effects(&mut site).len()), (0, 0));
        assert_eq!(going(change_set(&mut site, |set| (set.replicas, set.edit_time) = (3, None))), 0);
        assert_eq!(going(site.confirm_kind(stale, "15:00:00")), 1);
    }
}

#[test]
fn machine_that_recovered_while_muster_was_down_is_not_replaced_on_its_old_record() {
    let (mut site, members) = running(3);
    break_nodes(&mut site, &members[..1], "False", "13:10:00").confirm("13:20:00").stop();
    let (set, machine) = (site.only::<Sets>(), get(&site, &members[0].uid));
    // Written in this order, the set is decided before the machine.
    site.put::<Policies>(&policy("100%", true)).put::<Sets>(&set);
    members.iter().for_each(|member| {
        _ = site.put::<Machines>(&Machine { policy_uids: vec!["policy".into()], ..get(&site, &member.uid) })
    });
    site.see(&with_ready(&members[0].node, "True", "13:30:00")).confirm("13:40:00").start();
    assert_eq!((machine.health(), going(&site)), (machine::Health::Unhealthy, 0));
}

#[test]
fn machine_that_waits_for_a_host_or_that_a_health_check_selects_is_not_replaced() {
    let mut site = site();
    site.put::<Policies>(&policy("100%", true)).put::<Sets>(&managed_set("metal", 1)).confirm("18:00:00");
    assert_eq!(states(&site), ["PROVISIONING UNHEALTHY InsufficientResources"]);

    let (mut site, members) = running(3);
    site.put::<Policies>(&policy("100%", true)).see(&custom(APIS[0], "MachineHealthCheck", "theirs"));
    break_nodes(&mut site, &members[..1], "False", "13:10:00").confirm("18:00:00");
    assert_eq!((going(&site), get(&site, &members[0].uid).policies), (0, vec!["theirs".to_owned()]));
}

#[test]
fn failed_machine_is_replaced_without_touching_the_host_that_it_lost() {
    let (mut site, members) = running(3);
    site.put::<Policies>(&policy("1", true)).see(&host("h4")).see(&taken(&members[0].host));
    assert_eq!(
        (state(&site, &members[0].uid).as_str(), effects(&mut site)),
        ("DELETED UNKNOWN Remediated", vec!["Claim h4".to_owned()])
    );
}

#[test]
fn first_half_of_a_backlog_replaces_nothing() {
    let (mut site, members) = running(5);
    break_nodes(site.put::<Policies>(&policy("1", true)), &members[..2], "False", "13:10:00").confirm("13:20:00");
    site.clock("13:30:00").see(&with_ready(&members[0].node, "True", "13:25:00"));
    assert_eq!(remediating(&site).0, "False Confirming");
    assert_eq!(going(site.see(&with_ready(&members[1].node, "True", "13:25:01")).confirm("13:30:00")), 0);
}

#[test]
fn outage_that_was_short_or_unnoticed_still_gives_the_last_node_time() {
    let (mut site, members) = running(3);
    break_nodes(site.put::<Policies>(&policy("100%", true)).stop(), &members, "Unknown", "13:10:00");
    break_nodes(&mut site, &members[1..], "True", "13:14:50").start();
    assert_eq!((going(site.confirm("13:19:49")), going(site.confirm("13:19:50"))), (0, 1));
}

#[test]
fn two_sets_under_one_policy_replace_one_machine_at_a_time() {
    let (mut site, mut members) = running(3);
    site.see(&host("h4")).put::<Sets>(&managed_set("other", 1));
    members.insert(0, boot(&mut site, "h4", "13:00:00"));
    site.see(&ready("bystander")).put::<Policies>(&policy("100%", true));
    break_nodes(&mut site, &members[..2], "False", "13:10:00").confirm("13:20:00");
    let first = members.iter().find(|member| !is_active(&get(&site, &member.uid))).unwrap();
    finish_release(&mut site, first);
    assert_eq!(going(site.confirm("13:21:00")), 1);
    assert_eq!(
        going({
            boot(&mut site, first.host.0["metadata"]["name"].as_str().unwrap(), "13:22:00");
            site.confirm("13:22:00")
        }),
        2
    );
}
