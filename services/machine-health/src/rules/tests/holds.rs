//! Hosts that someone has taken out of service on purpose.

use muster_api::store::{HostState, Observation, Write};
use muster_model::{ObjectState, feed};
use prost::Message;

use super::{
    release::{cordoned, delete, drained},
    remediation::{break_nodes, going, remediating},
    *,
};

/// Puts a host into maintenance.
type Change = fn(Object) -> Object;

/// Each with the words that name it, and whether it also stops a deletion that someone asked for.
const MAINTENANCE: [(Change, &str, bool); 8] = [
    (|host| host.annotation("baremetalhost.metal3.io/paused", ""), "is paused", true),
    (|host| host.annotation("baremetalhost.metal3.io/detached", ""), "is detached", true),
    (|host| host.set("status/operationalStatus", "detached"), "is detached", true),
    (|host| host.set("status/operationalStatus", "servicing"), "is in servicing", true),
    (|host| host.set("status/errorType", "servicing error"), "was in servicing", false),
    (|host| host.set("spec/online", false), "is offline", false),
    (|host| host.annotation("reboot.metal3.io/fence", ""), "has a reboot", false),
    (|host| host.set("spec/externallyProvisioned", true), "is externally provisioned", false),
];

#[test]
fn host_in_maintenance_is_not_remediated_and_gets_a_whole_timeout_afterwards() {
    for (change, words, _) in MAINTENANCE {
        let (mut site, members) = running(3);
        site.put::<Policies>(&policy("100%", true)).see(&change(members[0].host.clone()));
        break_nodes(&mut site, &members[..1], "Unknown", "13:10:00").confirm("18:00:00");
        let (status, message) = remediating(&site);
        assert_eq!((going(&site), effects(&mut site).len(), status.as_str()), (0, 0, "False HostOnHold"), "{words}");
        assert!(message.contains(words) && get(&site, &members[0].uid).advice.contains(words), "{message}");

        assert_eq!(going(site.see(&members[0].host).confirm("18:04:59")), 0, "{words}");
        assert_eq!(going(site.confirm("18:05:00")), 1, "{words}");
    }
}

#[test]
fn machine_on_hold_does_not_delay_the_replacement_of_another() {
    let (mut site, members) = running(5);
    site.put::<Policies>(&policy("100%", true)).see(&members[0].host.clone().set("spec/online", false));
    break_nodes(&mut site, &members[..1], "Unknown", "13:10:00");
    break_nodes(&mut site, &members[1..2], "Unknown", "13:11:00").confirm("13:20:00");
    assert_eq!(effects(&mut site), ["Cordon h2"]);
}

#[test]
fn remediation_that_has_begun_stops_before_the_wipe_unless_a_caller_takes_it_over() {
    for (change, words, stops_callers) in MAINTENANCE {
        let (mut site, members) = running(3);
        let member = &members[0];
        break_nodes(site.put::<Policies>(&policy("100%", true)), &members[..1], "False", "13:10:00")
            .confirm("13:20:00");
        assert_eq!(effects(&mut site), ["Cordon h1"]);
        site.see(&change(member.host.clone())).see(&with_ready(&drained(member), "False", "13:10:00"));
        assert_eq!((effects(&mut site).len(), remediating(&site).0.as_str()), (0, "False HostOnHold"), "{words}");

        let wipes = effects(delete(&mut site, &member.uid, false, "13:20:00")) == ["Wipe h1"];
        assert_eq!(wipes, !stops_callers, "{words}");
    }
}

#[test]
fn scale_down_waits_for_a_host_that_its_operator_would_wipe_only_later() {
    for (change, words, stops_callers) in MAINTENANCE {
        let (mut site, members) = running(1);
        change_set(site.see(&change(members[0].host.clone())), |set| set.replicas = 0);
        assert_eq!(effects(&mut site).is_empty(), stops_callers, "{words}");
        if stops_callers {
            assert!(site.only::<Machines>().message.contains(words));
            assert_eq!(effects(site.see(&members[0].host)), ["Cordon h1"]);
        }
    }
}

#[test]
fn host_that_an_older_muster_observed_is_not_remediated_while_it_is_powered_off() {
    for (powered_on, expected) in [(false, 0), (true, 1)] {
        let (mut site, members) = running(3);
        let machine = get(&site, &members[0].uid);
        let state = HostState {
            state: "provisioned".into(),
            consumer: Some(ObjectReference { kind: "Machine".into(), name: machine.name, uid: machine.uid }),
            consumer_api_version: "muster.dev/v1".into(),
            has_image: true,
            powered_on,
            ..HostState::default()
        };
        let observation = Observation {
            uid: members[0].host.uid().into(),
            namespace: "default".into(),
            name: "h1".into(),
            presence: muster_api::store::observation::Presence::Present.into(),
            create_time: at("13:00:00"),
            state: state.encode_to_vec().into(),
            ..Observation::default()
        };
        site.commit([Write::put(feed::observation_entry(HostState::KIND, &observation))]);
        break_nodes(site.put::<Policies>(&policy("100%", true)), &members[..1], "False", "13:10:00")
            .confirm("13:20:00");
        assert_eq!(going(&site), expected);
    }
}

#[test]
fn pause_of_effects_runs_no_timeout_of_a_claim_or_a_drain_and_begins_no_remediation() {
    let mut site = site();
    site.effect_error = Some(muster_model::EffectError { message: "refused".into(), permanent: false });
    site.set_effects_paused(true).see(&host("h1")).put::<Sets>(&managed_set("metal", 1)).confirm("18:00:00");
    assert_eq!(states(&site), ["PROVISIONING SUSPECT ClaimingHost"]);
    assert_eq!(states(site.set_effects_paused(false).confirm("18:00:10")), ["PROVISIONING SUSPECT ClaimingHost"]);

    let (mut site, members) = running(1);
    site.effect_error = Some(muster_model::EffectError { message: "its budget forbids it".into(), permanent: false });
    change_set(&mut site, |set| set.drain_timeout = Some(prost_types::Duration { seconds: 60, nanos: 0 }));
    delete(site.see(&cordoned(&members[0])), &members[0].uid, false, "13:10:00").confirm("13:10:00");
    site.set_effects_paused(true).confirm("18:00:00").set_effects_paused(false);
    assert!(effects(&mut site).iter().all(|effect| effect == "Drain h1"));

    let (mut site, members) = running(3);
    site.put::<Policies>(&policy("100%", true)).set_effects_paused(true);
    assert_eq!(going(break_nodes(&mut site, &members[..1], "Unknown", "13:10:00").confirm("18:00:00")), 0);
    assert_eq!(going(site.set_effects_paused(false).confirm("18:00:10")), 1);
}
