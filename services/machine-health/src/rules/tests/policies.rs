//! Policies and MachineHealthChecks.

use super::*;

fn health_check(api: &str, name: &str, condition: &str, seconds: u64) -> Object {
    let (kind, status) = condition.split_once('=').unwrap();
    let check = custom(api, "MachineHealthCheck", name).set("spec/selector/matchLabels/role", "worker");
    let check = if api == APIS[0] { check } else { check.set("spec/clusterName", "edge") };
    if api == APIS[2] {
        let conditions = json!([{"type": kind, "status": status, "timeoutSeconds": seconds}]);
        let checks = json!({"unhealthyNodeConditions": conditions, "nodeStartupTimeoutSeconds": 0});
        check.set("spec/checks", checks).set("spec/remediation/triggerIf/unhealthyLessThanOrEqualTo", 0)
    } else {
        let conditions =
            json!([{"type": kind, "status": status, "timeout": format!("{}m{}s", seconds / 60, seconds % 60)}]);
        check
            .set("spec/unhealthyConditions", conditions)
            .set("spec/nodeStartupTimeout", "0")
            .set("spec/maxUnhealthy", 0)
    }
}

#[test]
fn health_check_that_selects_a_machine_supplies_its_thresholds_and_muster_only_advises() {
    for api in APIS {
        let (mut site, check) = (site(), health_check(api, "theirs", "Ready=False", 90));
        site.put::<Policies>(&MachineHealthPolicy {
            node_conditions: vec![node_condition("Ready=False", 3600)],
            ..policy("100%", true)
        });
        for (name, role) in [("selected", "worker"), ("other", "master")] {
            let (machine, node) = pair(api, name);
            site.see(&check)
                .see(&machine.label("role", role))
                .clock("13:10:00")
                .see(&with_ready(&node, "False", "13:10:00"));
        }
        site.see(&machine_of(api, "starting", "Provisioned").label("role", "worker"));
        assert_eq!(state(site.confirm("13:11:29"), "selected"), "RUNNING SUSPECT NodeNotReady");
        assert_eq!(state(site.confirm("13:11:30"), "selected"), "RUNNING UNHEALTHY NodeNotReadyTimeout");
        assert_eq!(state(site.confirm("14:00:00"), "other"), "RUNNING SUSPECT NodeNotReady");
        assert_eq!(state(&site, "starting"), "PROVISIONED SUSPECT AwaitingNode");
        assert!(get(&site, "selected").advice.contains("more machines are unhealthy than theirs allows"));

        assert_eq!(state(site.delete(&check).confirm("15:00:00"), "other"), "RUNNING UNHEALTHY NodeNotReadyTimeout");
        assert_eq!((get(&site, "selected").policies, effects(&mut site).len()), (vec!["policy".to_owned()], 0));
    }
}

#[test]
fn check_that_says_nothing_of_ready_leaves_the_default_and_several_checks_add_up() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    site.see(&machine.label("role", "worker")).see(&health_check(APIS[0], "spot", "Terminating=True", 0));
    site.see(&node.clone().condition("Terminating=True", "13:01:00", "", ""));
    assert_eq!(state(&site, "m"), "RUNNING UNHEALTHY NodeConditionTimeout");
    site.clock("13:10:00").see(&with_ready(&node, "False", "13:10:00"));
    assert_eq!(state(site.confirm("13:15:00"), "m"), "RUNNING UNHEALTHY NodeNotReadyTimeout");
    site.see(&health_check(APIS[0], "patient", "Ready=False", 900));
    assert_eq!((state(&site, "m").as_str(), get(&site, "m").policies.len()), ("RUNNING SUSPECT NodeNotReady", 2));
}

#[test]
fn check_of_another_cluster_or_api_or_with_an_invalid_selector_judges_nothing() {
    let check = health_check(APIS[1], "theirs", "Ready=False", 1);
    for check in [
        check.clone().set("spec/clusterName", "other"),
        health_check(APIS[0], "theirs", "Ready=False", 1),
        check.set("spec/selector/matchLabels", json!({"a b": "c"})),
    ] {
        let mut site = site();
        site.see(&check).see(&machine_of(APIS[1], "m", "Provisioned").label("role", "worker"));
        assert_eq!(get(&site, "m").policies, NONE);
    }
}

#[test]
fn policy_times_out_other_conditions_and_the_start_up_with_no_event() {
    let startup_timeout = Some(duration::to_proto(Duration::from_secs(120)));
    let node_conditions = vec![node_condition("DiskPressure=True", 60)];
    let mut site = site();
    site.put::<Policies>(&MachineHealthPolicy {
        namespace: String::new(),
        node_conditions,
        startup_timeout,
        ..policy("", false)
    });
    site.see(&ready("n").condition("DiskPressure=True", "13:01:00", "", "full").condition(
        "MemoryPressure=True",
        "13:00:00",
        "",
        "",
    ));
    site.see(&openshift("m", "Provisioned"));
    assert_eq!(states(site.confirm("13:01:59")), ["PROVISIONED SUSPECT AwaitingNode", "RUNNING SUSPECT NodeCondition"]);
    assert_eq!(
        states(site.confirm("13:02:00")),
        ["PROVISIONED UNHEALTHY NodeStartupTimeout", "RUNNING UNHEALTHY NodeConditionTimeout"]
    );
    assert_eq!(get(&site, "n").message, "The Node's DiskPressure is True, and its timeout of 1m has passed: full.");
}

#[test]
fn policy_of_the_namespace_comes_before_a_general_one_and_then_the_first_by_name() {
    let mut site = site();
    site.see(&openshift("m", "Provisioned"));
    for (namespace, name, selector, expected) in [
        ("", "a", "", "a"),
        ("default", "z", "", "z"),
        ("default", "b", "gpu", "z"),
        ("other", "c", "", "z"),
        ("default", "y", "!gpu", "y"),
    ] {
        site.put::<Policies>(&MachineHealthPolicy {
            namespace: namespace.into(),
            name: name.into(),
            uid: name.into(),
            selector: selector.into(),
            ..policy("", false)
        });
        assert_eq!(get(&site, "m").policies, [expected]);
    }
}

#[test]
fn twenty_percent_of_three_rounds_down_to_zero_with_a_warning() {
    let (mut site, members) = running(3);
    let policy = site.put::<Policies>(&policy("20%", true)).only::<Policies>();
    assert_eq!(
        (policy.allowed_unhealthy_count, policy.warnings),
        (0, vec!["20% of 3 machines rounds down to 0, so none can ever be replaced.".to_owned()])
    );
    site.see(&with_ready(&members[0].node, "False", "13:10:00")).confirm("18:00:00");
    assert_eq!((site.state::<Policies>().as_str(), effects(&mut site).len()), ("ACTIVE TooManyUnhealthy", 0));
}

#[test]
fn one_node_changing_costs_the_same_in_a_cluster_of_any_size() {
    let cost = |size: usize| {
        let mut site = site();
        site.put::<Policies>(&MachineHealthPolicy { namespace: String::new(), ..policy("100%", false) });
        (0..size).for_each(|index| _ = site.see(&ready(&format!("n{index}"))));
        let before = site.decisions;
        site.see(&with_ready(&node("n1"), "False", "13:00:00")).decisions - before
    };
    assert_eq!(cost(5), cost(200));
}

#[test]
fn health_check_that_a_restore_of_etcd_brings_back_stays_deleted() {
    let (mut site, check) = (site(), health_check(APIS[0], "theirs", "Ready=False", 90));
    let policy = site.see(&check).delete(&check).list(&check).only::<Policies>();
    assert_eq!((policy.phase().as_str_name(), policy.reconcile_error.as_str()), ("DELETED", ""));
}
