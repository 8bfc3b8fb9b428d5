//! A host's error, which its operator clears each time that it tries again.

use super::*;

fn failing(host: &Object, error_type: &str, count: i32) -> Object {
    counted(host, count).set("status/errorType", error_type).set("status/errorMessage", "it went wrong")
}

fn counted(host: &Object, count: i32) -> Object {
    host.clone().set("status/errorCount", count)
}

#[test]
fn provisioning_error_lasts_through_every_retry_until_the_host_is_provisioned() {
    let mut site = site();
    let machine = site.see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).only::<Machines>();
    let provisioning = in_state(&claimed(&host("h1"), &machine), "provisioning");
    for (tries, time) in ["13:10:00", "13:20:00", "13:30:00"].into_iter().enumerate() {
        site.clock(time).see(&failing(&provisioning, "provisioning error", 1));
        for (state, count) in [("deprovisioning", 1), ("available", 0), ("provisioning", 0)] {
            site.see(&counted(&in_state(&provisioning, state), count));
            assert_eq!(states(&site), ["PROVISIONING SUSPECT HostError"], "{state}");
            let host = site.only::<Hosts>();
            assert_eq!((host.error.as_str(), host.failures.len()), ("provisioning error: it went wrong.", tries + 1));
        }
    }
    let timed_out = site.confirm("14:10:00").only::<Machines>();
    assert!(timed_out.reason == "ProvisioningTimeout" && timed_out.message.contains("it went wrong"), "{timed_out:?}");
    assert_eq!(site.see(&in_state(&provisioning, "provisioned")).only::<Hosts>().error, "");
}

#[test]
fn other_errors_last_while_the_operator_still_counts_them_and_has_got_nowhere() {
    let (free, inspecting) = (host("h1"), in_state(&host("h1"), "inspecting"));
    for (before, error_type, after, lasts) in [
        (&free, "power management error", counted(&free, 3), true),
        (&free, "power management error", counted(&free, 0), false),
        (&free, "power management error", counted(&free, 3).set("status/poweredOn", true), false),
        (&free, "registration error", counted(&free, 3), false),
        (&inspecting, "inspection error", counted(&inspecting, 3), true),
        (&inspecting, "inspection error", in_state(&free, "preparing"), false),
        (&inspecting, "inspection error", counted(&free, 3), false),
    ] {
        let host = site().see(&failing(before, error_type, 3)).see(&after).only::<Hosts>();
        assert_eq!((!host.error.is_empty(), host.failing_repeatedly), (lasts, lasts), "{error_type} {after:?}");
        assert_eq!(host.reason == "HostError", lasts);
    }
}

#[test]
fn host_first_seen_between_two_tries_is_known_to_be_failing() {
    let retrying = in_state(&host("h1"), "provisioning").set("status/provisioningFailCount", 4);
    let host = site().see(&retrying).only::<Hosts>();
    assert!(host.failing_repeatedly && host.error.contains("trying again"), "{host:?}");
}
