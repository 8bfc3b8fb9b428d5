//! Choosing, claiming and keeping hosts.

use super::*;

fn waiting(replicas: i32, hosts: &[Object]) -> Site {
    let mut site = site();
    hosts.iter().fold(&mut site, Site::see).put::<Sets>(&managed_set("metal", replicas));
    site
}

#[test]
fn machine_with_no_free_host_waits_until_one_is_claimed() {
    let mut site = waiting(1, &[]);
    assert_eq!(states(&site), ["PROVISIONING UNHEALTHY InsufficientResources"]);
    assert_eq!(site.state::<Sets>(), "ACTIVE InsufficientResources");
    assert_eq!(effects(site.see(&host("h1"))), ["Claim h1"]);
    assert_eq!(states(&site), ["PROVISIONING SUSPECT ClaimingHost"]);
}

#[test]
fn only_a_host_that_is_free_in_every_way_is_chosen() {
    let free = host("h1").label("rack", "a");
    for (host, reason) in [
        (free.clone(), "Available"),
        (in_state(&free, "ready"), "Available"),
        (free.clone().set("metadata/namespace", "other"), "Available, elsewhere"),
        (free.clone().label("rack", "b"), "Available, not selected"),
        (taken(&free), "Claimed"),
        (free.clone().deleting("13:00:00"), "Deleting"),
        (in_state(&free, "inspecting"), "NotReady"),
        (in_state(&free, "meditating"), "NotReady"),
        (free.clone().set("status/errorType", "power management error"), "HostError"),
        (free.clone().set("spec/externallyProvisioned", true), "ExternallyProvisioned"),
        (free.clone().annotation("baremetalhost.metal3.io/paused", ""), "Paused"),
        (free.clone().annotation("baremetalhost.metal3.io/detached", ""), "Detached"),
        (free.clone().annotation("capi.metal3.io/unhealthy", ""), "MarkedUnhealthy"),
        (free.clone().annotation("muster.dev/ignore", "true"), "Ignored"),
        (free.clone().set("spec/image/url", "http://theirs"), "InUse"),
    ] {
        let template = Some(HostTemplate { selector: "rack=a".into(), ..Default::default() });
        let mut site = site();
        site.see(&host).put::<Sets>(&MachineSet { template, ..managed_set("metal", 1) });
        assert_eq!(effects(&mut site).len(), usize::from(reason == "Available"), "{reason}");
        assert_eq!(site.only::<Hosts>().reason, reason.split(',').next().unwrap());
    }
}

#[test]
fn scaling_up_past_the_hosts_and_back_takes_the_machines_without_hosts() {
    for order in [machine_set::DeleteOrder::Oldest, machine_set::DeleteOrder::Newest] {
        let (mut site, _) = running(2);
        change_set(site.confirm("13:10:00"), |set| (set.replicas, set.delete_order) = (4, order.into()));
        change_set(&mut site, |set| set.replicas = 2);
        let (gone, kept) = ("DELETED UNKNOWN ScaledDown", "RUNNING HEALTHY NodeReady");
        assert_eq!((states(&site), effects(&mut site).len()), ([gone, gone, kept, kept].map(String::from).to_vec(), 0));
        assert_eq!((site.state::<Sets>().as_str(), site.only::<Sets>().replacements.len()), ("ACTIVE Ready", 0));
    }
}

#[test]
fn machine_has_no_provider_id_while_its_host_is_provisioning() {
    let mut site = waiting(1, &[host("h1")]);
    let provisioning = in_state(&claimed(&host("h1"), &site.only::<Machines>()), "provisioning");
    let machine = site.see(&provisioning).only::<Machines>();
    assert_eq!((show(&machine).as_str(), machine.provider_id.as_str()), ("PROVISIONING SUSPECT Provisioning", ""));
    site.see(&provisioning.set("status/errorMessage", "the checksum is wrong"));
    assert_eq!(site.only::<Machines>().message, "Its host h1 has an error: the checksum is wrong.");
    assert_eq!(states(site.confirm("14:00:00")), ["PROVISIONING UNHEALTHY ProvisioningTimeout"]);
}

#[test]
fn provisioned_host_gives_a_provider_id_that_is_never_rewritten_and_addresses() {
    let mut site = waiting(1, &[host("h1")]);
    let provisioned = in_state(&claimed(&host("h1"), &site.only::<Machines>()), "provisioned");
    let machine = site.see(&provisioned).only::<Machines>();
    assert_eq!(show(&machine), "PROVISIONED SUSPECT AwaitingNode");
    assert_eq!(machine.provider_id, "baremetalhost:///default/h1/BareMetalHost-h1");
    let addresses: Vec<_> =
        machine.addresses.iter().map(|found| format!("{} {}", found.r#type, found.address)).collect();
    assert_eq!(addresses, ["InternalIP 10.0.0.49", "Hostname h1", "InternalDNS h1"]);

    site.put::<Machines>(&Machine { provider_id: "baremetalhost:///default/h1".into(), ..machine });
    assert_eq!(site.see(&provisioned.label("a", "b")).only::<Machines>().provider_id, "baremetalhost:///default/h1");
}

#[test]
fn node_that_appears_makes_it_running_and_gets_the_provider_id_only_if_it_has_none() {
    for (id, expected) in [
        ("", &["SetProviderId h1"][..]),
        ("baremetalhost:///default/h1/BareMetalHost-h1", &[]),
        ("baremetalhost:///default/h1", &[]),
    ] {
        let mut site = waiting(1, &[host("h1")]);
        site.see(&in_state(&claimed(&host("h1"), &site.only::<Machines>()), "provisioned")).effects.clear();
        let node = ready("h1").set("spec/providerID", id);
        site.see(&if id.is_empty() { with_ip(node, &ip_of("h1")) } else { node });
        assert_eq!(states(&site), ["RUNNING HEALTHY NodeReady"]);
        assert_eq!(effects(&mut site), expected);
    }
}

#[test]
fn machine_whose_host_is_taken_away_fails_keeps_its_record_and_leaves_the_host_alone() {
    type Event = fn(&mut Site, &Object);
    let events: [(Event, &str); 8] = [
        (|site, host| _ = site.see(&in_state(host, "deprovisioning")), "HostDeprovisioned"),
        (|site, host| _ = site.see(&wiped(host, "provisioned")), "HostDeprovisioned"),
        (|site, host| _ = site.stop().see(&in_state(host, "provisioning")).see(host).start(), "HostDeprovisioned"),
        (|site, host| _ = site.see(&host.clone().deleting("13:10:00")), "HostDeleted"),
        (|site, host| _ = site.delete(host), "HostDeleted"),
        (|site, host| _ = site.vanish(host), "HostDeleted"),
        (|site, host| _ = site.see(&taken(host)), "HostTaken"),
        (|site, host| _ = site.see(&unclaimed(host)), "HostReleased"),
    ];
    for (event, reason) in events {
        let (mut site, members) = running(1);
        event(site.clock("13:10:00"), &members[0].host);
        let machine = site.confirm("15:00:00").only::<Machines>();
        assert_eq!((show(&machine), machine.addresses.len()), (format!("FAILED UNHEALTHY {reason}"), 0));
        assert!(machine.host.is_some() && machine.node.is_some() && !machine.provider_id.is_empty());
        assert_eq!(effects(&mut site), NONE);
    }
}

#[test]
fn failed_machine_moves_only_to_deleting() {
    let (mut site, members) = running(1);
    site.see(&taken(&members[0].host)).see(&members[0].host).confirm("14:00:00");
    assert_eq!(states(&site), ["FAILED UNHEALTHY HostTaken"]);
    assert_eq!(change_set(&mut site, |set| set.replicas = 0).only::<Machines>().phase(), machine::Phase::Deleting);
}

#[test]
fn machine_exists_through_the_states_that_keep_an_image_and_unknown_ones_cause_no_action() {
    for (host_state, expected) in [
        ("externally provisioned", "RUNNING HEALTHY NodeReady"),
        ("unmanaged", "RUNNING HEALTHY NodeReady"),
        ("registering", "RUNNING HEALTHY NodeReady"),
        ("being levitated", "RUNNING UNKNOWN HostStateUnknown"),
        ("", "RUNNING UNKNOWN HostStateUnknown"),
    ] {
        let (mut site, members) = running(1);
        site.put::<Policies>(&policy("100%", true)).see(&in_state(&members[0].host, host_state)).confirm("18:00:00");
        assert_eq!((states(&site), effects(&mut site).len()), (vec![expected.to_owned()], 0));
        assert_eq!([site.only::<Machines>().host_state, site.only::<Hosts>().state], [host_state; 2]);
        assert_eq!(states(site.see(&members[0].host)), ["RUNNING HEALTHY NodeReady"]);
    }
}

#[test]
fn host_made_again_under_its_name_fails_the_machine_and_a_new_one_links_to_the_node() {
    for is_seen in [true, false] {
        let (mut site, members) = running(1);
        let (old, again) = (&members[0], host("h1").set("metadata/uid", "again"));
        let node = with_ready(&old.node, "Unknown", "13:05:00");
        if is_seen {
            site.delete(&old.host).see(&again)
        } else {
            site.stop().list(&again).vanish(&old.host).start()
        };
        assert_eq!(states(site.see(&node)), ["FAILED UNHEALTHY HostReplaced"]);

        let new = on_host(change_set(site.confirm("14:00:00"), |set| set.replicas = 2), "h1");
        site.see(&in_state(&claimed(&again, &new), "provisioned")).confirm("14:09:59");
        // The Node's hour of silence is not held against the new machine.
        assert_eq!(state(&site, &new.uid), "RUNNING SUSPECT NodeNotReady");
        assert_eq!(get(&site, &new.uid).node.unwrap().uid, node.uid());

        site.effects.clear();
        change_set(&mut site, |set| set.replicas = 1);
        assert_eq!((state(&site, &old.uid).as_str(), effects(&mut site).len()), ("DELETED UNKNOWN ScaledDown", 0));
    }
}

#[test]
fn one_machine_claims_exactly_one_of_two_hosts_through_a_stale_view_and_a_crash() {
    let mut site = waiting(1, &[host("h2")]);
    site.see(&host("h1")).retry().stop().start();
    assert_eq!(effects(&mut site), ["Claim h2"; 3]);
    let machine = site.only::<Machines>();
    site.stop().see(&claimed(&host("h2"), &machine)).start().retry();
    assert_eq!((effects(&mut site).len(), site.only::<Machines>().host), (0, machine.host));
}

#[test]
fn of_two_machines_that_want_one_host_one_wins_and_the_other_waits() {
    let expected = ["PROVISIONING SUSPECT ClaimingHost", "PROVISIONING UNHEALTHY InsufficientResources"];
    for mut site in [waiting(2, &[host("h1")]), waiting(1, &[host("h1")])] {
        if site.records::<Machines>().len() == 1 {
            site.put::<Sets>(&managed_set("rival", 1));
        }
        assert_eq!(states(&site), expected);
        assert_eq!(effects(&mut site), ["Claim h1"]);
    }
}

#[test]
fn machine_that_loses_a_host_to_another_controller_waits_and_takes_the_next() {
    let mut site = waiting(1, &[host("h1")]);
    site.effects.clear();
    assert_eq!(states(site.see(&taken(&host("h1")))), ["PROVISIONING UNHEALTHY InsufficientResources"]);
    assert_eq!(effects(site.see(&host("h2"))), ["Claim h2"]);
}

#[test]
fn claim_with_no_record_is_reported_and_never_wiped() {
    let forgotten = Machine { name: "metal-12345".into(), uid: "forgotten".into(), ..Default::default() };
    let mut site = waiting(1, &[in_state(&claimed(&host("h1"), &forgotten), "provisioned")]);
    change_set(&mut site, |set| set.set_phase(machine_set::Phase::Deleting)).confirm("18:00:00").retry();
    assert_eq!(
        (site.state::<Hosts>().as_str(), site.state::<Sets>().as_str()),
        ("CLAIMED OrphanedClaim", "DELETED Deleted")
    );
    assert_eq!(effects(&mut site), NONE);
}

#[test]
fn machine_restored_from_before_its_claim_takes_that_host_up_and_no_second() {
    let mut site = waiting(1, &[]);
    let machine = site.only::<Machines>();
    site.stop().see(&host("h1")).see(&in_state(&claimed(&host("h2"), &machine), "provisioned")).start();
    assert_eq!((on_host(&site, "h2").uid, effects(&mut site).len()), (machine.uid, 0));
    assert!(site.records::<Hosts>().iter().all(|host| host.reason != "OrphanedClaim"));
}

#[test]
fn steady_state_writes_nothing() {
    let (mut site, members) = running(3);
    site.put::<Policies>(&policy("1", true)).confirm("13:01:00");
    let records = |site: &Site| {
        (site.records::<Machines>(), site.records::<Sets>(), site.records::<Hosts>(), site.records::<Fleets>())
    };
    let before = records(&site);
    site.see(&members[0].host).confirm("20:00:00").retry().stop().start();
    assert_eq!((records(&site), effects(&mut site).len()), (before, 0));
}

#[test]
fn paused_or_unmanaged_set_makes_and_claims_nothing() {
    let mut site = waiting(1, &[host("h1")]);
    change_set(&mut site, |set| (set.paused, set.replicas) = (true, 2)).effects.clear();
    assert_eq!((states(site.retry()), effects(&mut site).len()), (vec!["PROVISIONING SUSPECT Paused".to_owned()], 0));
    assert_eq!(effects(change_set(&mut site, |set| set.paused = false)), ["Claim h1"]);

    let mut site = World::new(MachineDomain::default());
    site.confirm("13:00:00").see(&host("h1")).put::<Sets>(&managed_set("metal", 1));
    assert_eq!((site.state::<Sets>().as_str(), states(&site).len()), ("ACTIVE NotManaged", 0));
}

#[test]
fn host_that_fails_again_and_again_is_reported_for_a_day_and_chosen_last() {
    let (mut site, flaky) = (site(), host("h1"));
    let erring = |time: &str| flaky.clone().set("status/errorMessage", "no power").set("status/lastUpdated", time);
    for time in ["2026-02-28T14:00:00Z", "2026-02-28T18:00:00Z", "2026-03-01T12:00:00Z"] {
        assert!(site.records::<Hosts>().iter().all(|host| !host.failing_repeatedly));
        site.see(&erring(time)).see(&erring(time).label("a", "b")).see(&flaky);
    }
    assert_eq!(
        (site.only::<Hosts>().failures.len(), site.only::<Fleets>().failing_hosts),
        (3, vec!["default/h1".to_owned()])
    );
    assert!(site.confirm("13:59:59").only::<Hosts>().failing_repeatedly);
    assert!(!site.confirm("14:00:00").only::<Hosts>().failing_repeatedly);
    assert_eq!(effects(site.see(&host("h2")).put::<Sets>(&managed_set("metal", 1))), ["Claim h2"]);
}

#[test]
fn claim_that_is_refused_times_out_and_takes_up_a_corrected_image() {
    let mut site = site();
    site.effect_error =
        Some(muster_model::EffectError { message: "the image is not allowed".into(), permanent: false });
    site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1));
    assert_eq!(site.only::<Machines>().message, "The host h1 cannot be claimed: the image is not allowed.");
    assert_eq!(states(site.confirm("14:00:00").retry()), ["PROVISIONING UNHEALTHY ProvisioningTimeout"]);
    let template = Some(HostTemplate {
        image: Some(HostImage { url: "http://better".into(), ..Default::default() }),
        ..Default::default()
    });
    change_set(&mut site, |set| set.template = template.clone());
    assert!(matches!(site.effects.last(), Some(Effect::Claim { template: sent, .. }) if *sent == template));
}
