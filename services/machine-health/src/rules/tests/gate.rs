//! The bootstrap gate.

use super::*;

fn tracked_set(api: &str, name: &str, replicas: i32) -> Object {
    let set = custom(api, "MachineSet", name).set("spec/replicas", replicas).set("spec/selector/matchLabels/set", name);
    if api.starts_with(OPENSHIFT) { set } else { set.set("spec/clusterName", "edge") }
}

/// A set `workers` whose machines `m0` and so on are in these phases.
fn install(api: &str, replicas: i32, phases: &[&str]) -> Site {
    let (mut site, set) = (site(), tracked_set(api, "workers", replicas));
    site.see(&set);
    for (index, phase) in phases.iter().enumerate() {
        let (machine, node) = pair(api, &format!("m{index}"));
        match *phase {
            "Running" => site.see(&machine.owned_by(&set)).see(&node),
            _ => site.see(&machine_of(api, &format!("m{index}"), phase).owned_by(&set)),
        };
    }
    site.confirm("13:00:05");
    site
}

fn fleet(site: &Site) -> FleetStatus {
    site.records::<Fleets>().into_iter().max_by_key(|fleet| fleet.name.clone()).unwrap()
}

/// Available, Progressing and Degraded.
fn gate(site: &Site) -> [String; 3] {
    ["Available", "Progressing", "Degraded"].map(|name| condition(&fleet(site).conditions, name).0)
}

const WAITING: [&str; 3] = ["False Initializing", "True Initializing", "False AsExpected"];

#[test]
fn no_sets_or_no_machine_api_passes_but_does_not_latch() {
    for has_crds in [true, false] {
        let mut site = site();
        site.has_crds = has_crds;
        assert_eq!(gate(site.confirm("14:00:00")), ["True NoMachineSets", "False AsExpected", "False AsExpected"]);
        assert_eq!(condition(&fleet(&site).conditions, "Upgradeable").0, "True AsExpected");
        assert_eq!(gate(site.see(&tracked_set(APIS[0], "workers", 3).created("14:00:00"))), WAITING);
    }
}

#[test]
fn set_of_one_passes_whether_its_machine_is_running_or_provisioned() {
    for (api, phase) in APIS.into_iter().flat_map(|api| [(api, "Running"), (api, "Provisioned")]) {
        assert_eq!(gate(&install(api, 1, &[phase]))[0], "True Initialized", "{api} {phase}");
    }
}

#[test]
fn set_of_three_with_no_machines_or_only_one_fails_and_says_how_many_it_has() {
    for api in APIS {
        for (phases, words) in [(&[][..], "workers has 0 of 3 machines"), (&["Running"], "workers has 1 of 3 machines")]
        {
            let site = install(api, 3, phases);
            assert_eq!(gate(&site), WAITING);
            assert!(fleet(&site).message.contains(words), "{}", fleet(&site).message);
        }
    }
}

#[test]
fn machine_outside_any_set_does_not_help_and_the_two_that_are_not_running_are_named() {
    for api in APIS {
        let (mut site, (stray, node)) =
            (install(api, 3, &["Running", "Provisioned", "Provisioned"]), pair(api, "stray"));
        assert_eq!(gate(site.see(&stray).see(&node).confirm("13:01:00")), WAITING);
        let (status, cause) =
            (fleet(&site), "is PROVISIONED (AwaitingNode): It is provisioned, but no Node has joined.");
        assert_eq!(status.message, format!("1 of 3 machines are running, and 2 must be. m1 {cause} m2 {cause}"));
        assert_eq!(status.not_running.iter().map(|machine| machine.name.as_str()).collect::<Vec<_>>(), ["m1", "m2"]);
        assert_eq!((status.expected_count, status.machine_count, status.running_count), (3, 4, 2));
    }
}

#[test]
fn two_of_three_running_pass() {
    for api in APIS {
        let site = install(api, 3, &["Running", "Running", "Provisioned"]);
        assert_eq!(gate(&site), ["True Initialized", "True Scaling", "False AsExpected"]);
    }
}

#[test]
fn gate_that_has_passed_stays_available_across_restarts_when_every_machine_fails() {
    for api in APIS {
        let mut site = install(api, 2, &["Running", "Running"]);
        assert_eq!(condition(&fleet(&site).conditions, "MachinesHealthy").0, "True AsExpected");
        site.stop();
        for name in ["m0", "m1"] {
            site.see(&pair(api, name).0.set("status/phase", "Failed").owned_by(&tracked_set(api, "workers", 2)));
        }
        assert_eq!(
            gate(site.start().confirm("15:00:00")),
            ["True Initialized", "False AsExpected", "False AsExpected"]
        );
        let sick = "2 of 2 machines are unhealthy: m0 (MachineFailed), m1 (MachineFailed).";
        assert_eq!(
            condition(&fleet(&site).conditions, "MachinesHealthy"),
            ("False MachinesUnhealthy".into(), sick.into())
        );
        assert_eq!(condition(&fleet(&site).conditions, "Upgradeable").0, "False MachinesUnhealthy");
    }
}

#[test]
fn gate_is_degraded_after_its_grace_with_no_event_and_can_still_pass() {
    let mut site = install(APIS[0], 2, &["Running", "Provisioned"]);
    assert_eq!(gate(site.confirm("13:19:59")), WAITING);
    assert_eq!(gate(site.confirm("13:20:00")), ["False Initializing", "True Initializing", "True BootstrapTimeout"]);
    assert!(fleet(&site).message.contains("m1 is PROVISIONED (NodeStartupTimeout)"));
    let (machine, node) = pair(APIS[0], "m1");
    site.see(&machine.owned_by(&tracked_set(APIS[0], "workers", 2))).see(&node);
    assert_eq!(gate(site.confirm("13:20:05")), ["True Initialized", "False AsExpected", "False AsExpected"]);
}

#[test]
fn gate_is_degraded_at_once_only_if_failed_machines_make_the_minimum_unreachable() {
    assert_eq!(gate(&install(APIS[0], 3, &["Running", "Provisioned", "Failed"])), WAITING);
    assert_eq!(gate(&install(APIS[0], 3, &["Running", "Failed", "Failed"]))[2], "True MachinesFailed");
}

#[test]
fn minimum_and_grace_are_settable() {
    let gate_of_three = crate::rules::fleet::BootstrapCriteria { minimum: 3, grace: Duration::from_secs(60) };
    let (mut site, set) = (
        World::new(MachineDomain { bootstrap: gate_of_three, ..Default::default() }),
        tracked_set(APIS[0], "workers", 3),
    );
    for (name, phase) in [("a", "Running"), ("b", "Running"), ("c", "Provisioned")] {
        site.see(&set).see(&openshift(name, phase).owned_by(&set));
    }
    assert_eq!(gate(site.confirm("13:01:00"))[2], "True BootstrapTimeout");
}

#[test]
fn sets_over_a_day_old_when_first_seen_latch_at_once_but_not_those_that_grow_old() {
    for (created, available) in
        [("2026-02-28T12:59:59Z", "True Initialized"), ("2026-02-28T13:00:01Z", "False Initializing")]
    {
        let mut site = site();
        site.see(&tracked_set(APIS[0], "workers", 3).set("metadata/creationTimestamp", created));
        assert_eq!(gate(site.confirm("20:00:00").stop().start())[0], available);
    }
}

#[test]
fn there_is_no_verdict_until_the_feeds_have_been_listed() {
    let mut site = World::new(MachineDomain::default());
    site.confirm_kind("Node", "13:00:00").confirm_kind("Machine", "13:00:00");
    assert_eq!(site.records::<Fleets>(), []);
    assert_eq!(gate(site.confirm_kind("MachineSet", "13:00:00"))[0], "True NoMachineSets");
}

#[test]
fn pass_does_not_latch_while_another_set_may_be_on_its_way() {
    let (mut site, small) = (site(), tracked_set(APIS[0], "small", 1));
    site.clock("13:00:03").see(&small).see(&openshift("m", "Running").owned_by(&small));
    assert_eq!(gate(site.confirm_kind("Machine", "13:00:04").confirm_kind("Node", "13:00:04")), WAITING);
    assert_eq!(gate(site.see(&tracked_set(APIS[0], "large", 3)).confirm("13:00:05")), WAITING);
}

#[test]
fn machine_with_no_owner_counts_for_the_set_that_selects_it() {
    let mut site = install(APIS[0], 1, &[]);
    site.see(&openshift("m", "Provisioned").label("set", "workers")).confirm("13:00:10");
    assert_eq!((gate(&site)[0].as_str(), get(&site, "m").machine_set.as_str()), ("True Initialized", "workers"));
}

#[test]
fn workload_cluster_has_its_own_gate_which_goes_with_it() {
    let (mut site, set) = (install(APIS[2], 1, &["Provisioned"]), tracked_set(APIS[2], "workers", 1));
    let fleets = |site: &Site| {
        site.records::<Fleets>()
            .into_iter()
            .map(|fleet| (fleet.name, fleet.reason, fleet.machine_count))
            .collect::<Vec<_>>()
    };
    assert!(
        fleets(&site).contains(&(String::new(), "NoMachineSets".into(), 0))
            && fleets(&site).contains(&("edge".into(), "Initialized".into(), 1))
    );
    assert_eq!(fleets(site.delete(&machine_of(APIS[2], "m0", "Provisioned")).delete(&set)).len(), 1);
    assert_eq!(gate(site.see(&set.set("metadata/uid", "again"))), WAITING);
}

#[test]
fn managed_sets_are_gated_too() {
    let mut site = site();
    site.see(&host("h1")).see(&host("h2")).put::<Sets>(&managed_set("metal", 3));
    boot(&mut site, "h1", "13:00:00");
    assert!(gate(&site) == WAITING && fleet(&site).message.contains("(InsufficientResources)"));
    boot(&mut site, "h2", "13:00:00");
    assert_eq!(gate(&site)[0], "True Initialized");
}
