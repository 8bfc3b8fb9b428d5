//! The Machines of OpenShift and Cluster API.

use super::*;

#[test]
fn machine_keeps_its_controllers_phase_and_an_unknown_one_is_shown_as_it_is() {
    for (phase, provider_id, expected) in [
        ("", "", "PROVISIONING"),
        ("", "aws:///1", "PROVISIONED"),
        ("Pending", "", "PROVISIONING"),
        ("Provisioning", "aws:///1", "PROVISIONING"),
        ("Provisioned", "", "PROVISIONED"),
        ("Running", "", "RUNNING"),
        ("Updating", "", "RUNNING"),
        ("Failed", "", "FAILED"),
        ("Deleting", "", "DELETING"),
        ("Hibernating", "aws:///1", "PROVISIONED"),
    ] {
        let mut site = site();
        let machine = site.see(&machine_of(APIS[2], "m", phase).set("spec/providerID", provider_id)).only::<Machines>();
        assert_eq!(
            (machine.phase().as_str_name(), machine.source_phase.as_str(), machine.fleet.as_str()),
            (expected, phase, "edge")
        );
        assert_eq!(effects(&mut site), NONE);
    }
}

#[test]
fn error_is_read_from_where_each_api_keeps_it() {
    for (api, phase, reason, message, expected) in [
        (APIS[0], "Failed", "errorReason", "errorMessage", "FAILED UNHEALTHY CreateError"),
        (APIS[0], "Failed", "nowhere", "errorMessage", "FAILED UNHEALTHY MachineFailed"),
        (APIS[1], "Failed", "failureReason", "failureMessage", "FAILED UNHEALTHY CreateError"),
        (
            APIS[2],
            "Provisioning",
            "deprecated/v1beta1/failureReason",
            "deprecated/v1beta1/failureMessage",
            "PROVISIONING UNHEALTHY CreateError",
        ),
    ] {
        let machine = machine_of(api, "m", phase)
            .set(&format!("status/{reason}"), "CreateError")
            .set(&format!("status/{message}"), "no quota");
        let record = site().see(&machine).only::<Machines>();
        assert_eq!(
            (show(&record).as_str(), record.message.as_str()),
            (expected, "Its controller reports that it has failed: no quota.")
        );
    }
}

#[test]
fn false_condition_is_a_cause_while_provisioning_and_otherwise_no_fault() {
    let stuck = machine_of(APIS[2], "stuck", "Pending").condition(
        "BootstrapConfigReady=False",
        "13:00:00",
        "Waiting",
        "no control plane",
    );
    let (machine, node) = pair(APIS[0], "m");
    let mut site = site();
    site.see(&stuck)
        .see(&machine.condition("Drainable=False", "13:00:00", "HookPresent", "").set("status/providerStatus", "odd"))
        .see(&node);
    assert_eq!(get(&site, "stuck").message, "It is not provisioned yet: no control plane.");
    assert_eq!(
        states(site.confirm("14:00:00")),
        ["PROVISIONING UNHEALTHY ProvisioningTimeout", "RUNNING HEALTHY NodeReady"]
    );
}

#[test]
fn start_up_timeout_counts_from_when_the_machine_could_have_a_node() {
    let mut site = site();
    site.clock("13:30:00").see(&openshift("m", "Provisioned").condition("InstanceExists=True", "13:25:00", "", ""));
    assert_eq!(states(site.confirm("13:34:59")), ["PROVISIONED SUSPECT AwaitingNode"]);
    assert_eq!(states(site.confirm("13:35:00")), ["PROVISIONED UNHEALTHY NodeStartupTimeout"]);
    assert_eq!(site.history::<Machines>().last().unwrap().event_time, at("13:35:00"));
}

#[test]
fn running_machine_whose_node_is_deleted_is_unhealthy_until_it_has_another() {
    for api in APIS {
        let (mut site, (machine, node)) = (site(), pair(api, "m"));
        site.see(&machine).see(&node).clock("13:10:00").delete(&node);
        assert_eq!(states(&site), ["RUNNING UNHEALTHY NodeDeleted"]);
        assert_eq!(
            site.prune(&node).confirm("15:00:00").stop().start().only::<Machines>().node_delete_time,
            at("13:10:00")
        );
        assert_eq!(states(site.see(&node.set("metadata/uid", "again"))), ["RUNNING HEALTHY NodeReady"]);
    }
}

#[test]
fn node_that_was_never_seen_counts_as_deleted_only_with_proof() {
    let mut site = site();
    assert_eq!(states(site.clock("13:10:00").see(&pair(APIS[0], "m").0)), ["RUNNING UNKNOWN NodeNotSeen"]);
    assert_eq!(states(site.confirm("13:10:00")), ["RUNNING UNHEALTHY NodeDeleted"]);
}

#[test]
fn node_in_another_cluster_is_judged_by_the_machines_own_conditions() {
    for (api, condition, reason, message, expected) in [
        (APIS[1], "NodeHealthy=True", "", "", "HEALTHY NodeReady"),
        (
            APIS[1],
            "NodeHealthy=False",
            "NodeConditionsFailed",
            "Node condition Ready is False.",
            "UNHEALTHY NodeNotReadyTimeout",
        ),
        (
            APIS[1],
            "NodeHealthy=False",
            "NodeConditionsFailed",
            "Node condition DiskPressure is True.",
            "HEALTHY NodeReady",
        ),
        (APIS[1], "NodeHealthy=False", "NodeNotFound", "", "UNHEALTHY NodeDeleted"),
        (APIS[2], "NodeReady=True", "NodeReady", "", "HEALTHY NodeReady"),
        (APIS[2], "NodeReady=Unknown", "NodeReadyUnknown", "", "UNHEALTHY NodeNotReadyTimeout"),
        (APIS[2], "NodeReady=Unknown", "ConnectionDown", "", "UNKNOWN NodeNotSeen"),
        (APIS[2], "NodeReady=False", "NodeDeleted", "", "UNHEALTHY NodeDeleted"),
        (APIS[2], "UpToDate=False", "", "", "UNKNOWN NodeNotSeen"),
        (APIS[2], "HealthCheckSucceeded=False", "", "", "UNHEALTHY HealthCheckFailed"),
    ] {
        let mut site = site();
        site.see(&pair(api, "m").0.condition(condition, "13:10:00", reason, message)).confirm("13:15:00");
        assert_eq!(states(&site), [format!("RUNNING {expected}")], "{condition} {reason}");
        assert!(site.only::<Machines>().node_is_remote);
    }
}

#[test]
fn remote_node_that_flaps_between_false_and_unknown_is_one_clock() {
    let (mut site, (machine, _)) = (site(), pair(APIS[2], "m"));
    site.clock("13:14:00")
        .see(&machine.clone().condition("NodeReady=False", "13:10:00", "", ""))
        .see(&machine.condition("NodeReady=Unknown", "13:14:00", "", ""));
    assert_eq!(states(site.confirm("13:15:00")), ["RUNNING UNHEALTHY NodeNotReadyTimeout"]);
}

#[test]
fn tracked_machine_with_no_free_host_is_unhealthy_until_one_is_claimed() {
    for machine in [
        openshift("m", "Provisioning").set("status/errorReason", "InsufficientResources"),
        machine_of(APIS[2], "m", "Provisioning").condition(
            "InfrastructureReady=False",
            "13:00:00",
            "AssociateBMHFailed",
            "No available host found",
        ),
    ] {
        let mut site = site();
        assert_eq!(states(site.see(&machine)), ["PROVISIONING UNHEALTHY InsufficientResources"]);
        let claimed = host("h1")
            .set("spec/consumerRef", json!({"kind": "Machine", "name": "m"}))
            .set("status/errorMessage", "no PXE");
        site.see(&claimed).see(&machine.set("status", json!({"phase": "Provisioning"})));
        assert_eq!(site.only::<Machines>().message, "Its host h1 has an error: no PXE.");
    }
}

/// A running Machine on `h1` for each way of naming its host, with its Node and that host.
fn on_metal() -> Vec<(Object, Object, Object)> {
    let named = |api: &str, id: &str, consumer: serde_json::Value| {
        let (machine, node) = pair(api, "m");
        let machine = machine.set("spec/providerID", id).set("spec/infrastructureRef/name", "infra");
        (
            machine,
            node.set("spec/providerID", id),
            in_state(&host("h1"), "provisioned").set("spec/consumerRef", consumer),
        )
    };
    let (own, infra) = (json!({"kind": "Machine", "name": "m"}), json!({"kind": "Metal3Machine", "name": "infra"}));
    let (machine, node, host) = named(APIS[0], "other:///1", own.clone());
    vec![
        (machine.annotation("metal3.io/BareMetalHost", "default/h1"), node, host),
        named(APIS[0], "baremetalhost:///default/h1/BareMetalHost-h1", own.clone()),
        named(APIS[0], "baremetalhost:///default/h1", own),
        named(APIS[1], "metal3://default/h1/infra", infra.clone()),
        named(APIS[2], "metal3://BareMetalHost-h1", infra),
    ]
}

#[test]
fn tracked_machine_whose_host_is_taken_away_or_made_again_is_unhealthy_and_keeps_its_phase() {
    type Event = fn(&mut Site, &Object);
    let events: [(Event, &str); 4] = [
        (|site, host| _ = site.see(&in_state(host, "deprovisioning")), "HostDeprovisioned"),
        (|site, host| _ = site.delete(host).prune(host), "HostDeleted"),
        (|site, host| _ = site.see(&taken(host)), "HostTaken"),
        (
            |site, host| _ = site.stop().list(&host.clone().set("metadata/uid", "again")).vanish(host).start(),
            "HostReplaced",
        ),
    ];
    for (machine, node, host) in on_metal() {
        for (event, reason) in events {
            let mut site = site();
            let record = site.see(&machine).see(&node).see(&host).only::<Machines>();
            assert_eq!(
                (show(&record).as_str(), record.host.unwrap().uid.as_str()),
                ("RUNNING HEALTHY NodeReady", host.uid())
            );
            event(site.clock("13:10:00"), &host);
            assert_eq!(
                states(site.confirm("13:10:00")),
                [format!("RUNNING UNHEALTHY {reason}")],
                "{}",
                record.provider_id
            );
            assert_eq!(effects(&mut site), NONE);
        }
    }
}

#[test]
fn feeds_that_race_do_not_make_a_host_look_taken_away() {
    let (mut site, (machine, node, host)) = (site(), on_metal().remove(0));
    site.see(&in_state(&host, "provisioning"))
        .clock("13:10:00")
        .see(&machine)
        .see(&node)
        .see(&host)
        .confirm("13:10:00");
    site.clock("13:20:00")
        .see(&in_state(&host, "deprovisioning"))
        .see(&machine.deleting("13:19:59"))
        .confirm("13:21:00");
    assert!(site.history::<Machines>().iter().all(|transition| !transition.reason.starts_with("Host")));
}

#[test]
fn history_outlives_the_machine_its_node_and_its_host() {
    let (mut site, (machine, node, host)) = (site(), on_metal().remove(0));
    site.see(&host).see(&node).see(&machine).see(&with_ready(&node, "False", "13:10:00")).confirm("13:20:00");
    site.see(&machine.clone().deleting("13:20:00"))
        .delete(&node)
        .delete(&host)
        .clock("13:25:00")
        .delete(&machine.clone().deleting("13:20:00"));
    let record = site.prune(&machine).prune(&node).prune(&host).stop().start().only::<Machines>();
    assert_eq!((show(&record).as_str(), record.end_time), ("DELETED UNKNOWN MachineDeleted", at("13:25:00")));
    assert!(
        record.message.starts_with("The Machine was deleted, and was not working: The Node is not ready"),
        "{}",
        record.message
    );
    assert_eq!((record.node.unwrap().name.as_str(), record.host.unwrap().name.as_str()), ("m", "h1"));
    assert_eq!(site.only::<Hosts>().failures[0].reason, "NodeNotReadyTimeout");
}

#[test]
fn machine_that_vanishes_or_is_ignored_is_lost() {
    let machine = openshift("m", "Provisioned");
    assert_eq!(states(site().see(&machine).vanish(&machine)), ["LOST UNKNOWN MachineVanished"]);
    assert_eq!(
        states(site().see(&machine).see(&machine.annotation("muster.dev/ignore", "true"))),
        ["LOST UNKNOWN OutOfScope"]
    );
}

#[test]
fn tracked_set_reports_replacements_that_keep_failing_but_not_a_scale_down() {
    let set = custom(APIS[0], "MachineSet", "workers");
    for (created, expected) in
        [(["13:00:00", "13:10:00", "13:20:00"], "True ReplacementLoop"), (["13:00:00"; 3], "False NoLoop")]
    {
        let mut site = site();
        site.see(&set).stop();
        for (created, deleted) in created.into_iter().zip(["13:10:00", "13:20:00", "13:30:00"]) {
            site.clock(deleted)
                .delete(&openshift(&deleted[3..5], "Provisioned").owned_by(&set).created(created).deleting(deleted));
        }
        assert_eq!(condition(&site.start().only::<Sets>().conditions, "ReplacementLoop").0, expected);
    }
}

#[test]
fn machine_that_failed_and_was_deleted_unnoticed_still_counts_as_failed() {
    for (ready, failed) in [("False", true), ("True", false)] {
        let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
        site.see(&machine)
            .see(&node)
            .stop()
            .clock("13:20:00")
            .delete(&with_ready(&node, ready, "13:10:00"))
            .delete(&machine.deleting("13:20:00"));
        assert_eq!(site.start().confirm("13:20:00").only::<Machines>().deletion.unwrap().failed, failed);
    }
}

#[test]
fn verdict_that_was_out_of_date_does_not_make_a_deleted_machine_a_failed_one() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    site.see(&openshift("m", "Provisioned")).stop().see(&node).see(&machine.deleting("13:20:00"));
    assert!(!site.start().confirm("13:20:00").only::<Machines>().deletion.unwrap().failed);
}

#[test]
fn whether_a_deleted_machine_had_failed_is_the_same_when_the_node_feed_is_behind() {
    for (before, after, reason) in [("False", "True", "MachineDeleted"), ("True", "False", "NodeNotReady")] {
        let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
        site.see(&machine).see(&with_ready(&node, before, "13:05:00")).clock("13:20:00").delete(&machine);
        site.see(&with_ready(&node, after, "13:10:00")).confirm("13:20:00");
        let deletion = site.records::<Machines>().remove(0).deletion.unwrap();
        assert_eq!((deletion.failed, deletion.reason.as_str()), (after == "False", reason));
    }
}

#[test]
fn deleted_machine_is_kept_until_its_blame_is_settled_even_if_the_stores_clock_is_behind() {
    let (mut site, (machine, node)) = (site(), pair(APIS[0], "m"));
    site.see(&machine).see(&with_ready(&node, "False", "13:05:00")).clock("13:10:00");
    let before = site.revision();
    site.delete(&machine.deleting("13:20:00")).confirm("13:15:00");
    assert_eq!(site.engine().settled_through(), Some(before));
    assert!(site.confirm("13:20:00").engine().settled_through() > Some(before));
}

#[test]
fn streak_is_the_same_when_an_earlier_failure_is_proven_last() {
    let (mut site, set, (first, node)) = (site(), custom(APIS[0], "MachineSet", "workers"), pair(APIS[0], "m"));
    site.see(&set).see(&with_ready(&node, "False", "13:05:00")).clock("13:10:00").delete(&first.owned_by(&set));
    for (created, deleted) in [("13:10:00", "13:20:00"), ("13:20:00", "13:30:00")] {
        site.clock(deleted).delete(&openshift(&deleted[3..5], "Provisioned").owned_by(&set).created(created));
    }
    assert_eq!(
        condition(&site.confirm("13:30:00").only::<Sets>().conditions, "ReplacementLoop").0,
        "True ReplacementLoop"
    );
}

#[test]
fn machine_that_names_an_unseen_node_by_name_alone_can_be_deleted() {
    let machine = openshift("m", "Running").set("status/nodeRef", json!({"name": "m"})).deleting("13:10:00");
    assert_eq!(states(site().see(&machine).delete(&machine)), ["DELETED UNKNOWN MachineDeleted"]);
}

#[test]
fn owner_or_consumer_of_the_same_kind_in_another_group_is_not_taken_for_the_real_one() {
    for (api_version, is_real) in [(APIS[0], true), ("other.example/v1", false)] {
        let owner =
            json!([{"apiVersion": api_version, "kind": "MachineSet", "name": "s", "uid": "s", "controller": true}]);
        let consumer = json!({"apiVersion": api_version, "kind": "Machine", "name": "m"});
        let mut site = site();
        site.see(&host("h1").set("spec/consumerRef", consumer));
        let machine =
            site.see(&openshift("m", "Provisioning").set("metadata/ownerReferences", owner)).only::<Machines>();
        assert_eq!((machine.machine_set == "s", machine.host.is_some()), (is_real, is_real));
    }
}
