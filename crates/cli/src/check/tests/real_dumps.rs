//! Dumps as people really have them: scrubbed, narrowed, mixed with logs, or written by a wrong clock.

use super::*;

const OPENSHIFT: &str = "machine.openshift.io/v1beta1";

fn stamp(time: &str) -> String {
    at(time).unwrap().to_string()
}

fn list(kind: &str, items: &[Value]) -> String {
    format!("{:#}\n", json!({"apiVersion": "v1", "kind": kind, "items": items}))
}

/// A Node whose Ready condition has had `status` since 13:00, and that last reported at `heartbeat`.
fn reporting_node(name: &str, status: &str, heartbeat: &str) -> Value {
    let (since, heartbeat) = (stamp("13:00:00"), stamp(heartbeat));
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": since, "lastHeartbeatTime": heartbeat});
    typed(node(name).set("status/conditions", json!([ready])))
}

/// A Machine that has the Node of the same name.
fn machine(name: &str) -> Object {
    let node = json!({"kind": "Node", "name": name, "uid": format!("Node-{name}")});
    custom(OPENSHIFT, "Machine", name).set("status", json!({"phase": "Running", "nodeRef": node}))
}

fn health_check() -> Value {
    custom(OPENSHIFT, "MachineHealthCheck", "others").set("spec/selector/matchLabels/role", "other").0
}

fn machine_reasons(report: &Report) -> Vec<&str> {
    report.findings.machines.iter().map(|machine| machine.reason.as_str()).collect()
}

fn says(report: &Report, words: &str) -> bool {
    report.unknown.iter().any(|sentence| sentence.contains(words))
}

#[test]
fn masked_uids_change_no_verdict() {
    fn mask(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.entry("uid").and_modify(|uid| *uid = json!("00000000-0000-0000-0000-000000000000"));
                fields.values_mut().for_each(mask);
            }
            Value::Array(items) => items.iter_mut().for_each(mask),
            _ => {}
        }
    }
    let mut objects = cluster();
    objects.extend([machine("n1").0, machine("n2").0, health_check()]);
    let expected = check(&lines(&objects), None).findings.render(Terminal::default());
    objects.iter_mut().for_each(mask);
    // Saved twice, an object is still one object.
    let report = check(&lines(&objects).repeat(2), None);
    assert_eq!(report.findings.render(Terminal::default()), expected);
    assert!(says(&report, "The UIDs of 10 objects are masked"), "{:?}", report.unknown);
}

#[test]
fn the_logs_in_a_cluster_info_dump_are_not_read() {
    let log = |content: &[u8]| {
        let mark = |word| format!("==== {word} logs for container main of pod default/queue-1-a ====\n").into_bytes();
        [&mark("START"), content, &mark("END")].concat()
    };
    let decoy = format!("---\n{}\n", reporting_node("decoy", "False", "23:00:00"));
    let logs = [log(decoy.as_bytes()), log(b"\xff\xfe and no line feed"), log(b"")].concat();
    let (objects, expected) = (cluster(), records(&check(&lines(&cluster()), None)));
    let as_yaml =
        |items: &[Value]| format!("---\n{}", yaml(&json!({"apiVersion": "v1", "items": items, "kind": "List"})));
    let file = tempfile::NamedTempFile::new().unwrap();
    for (before, after) in
        [(list("List", &objects[..5]), list("List", &objects[5..])), (as_yaml(&objects[..5]), as_yaml(&objects[5..]))]
    {
        fs::write(&file, [before.as_bytes(), &logs, after.as_bytes()].concat()).unwrap();
        let report = examine(files::read(&[file.path().to_owned()]).unwrap(), None).unwrap();
        assert_eq!((records(&report), &report.unreadable), (expected.clone(), &Vec::new()));
    }

    let cut = format!("{}==== START logs for container main of pod a/b ====\nhello", lines(&objects));
    assert_eq!(unreadable(&cut), ["dump:8: this log has no end, so the dump seems to be cut short"]);
    assert_eq!(unreadable(&String::from_utf8(log(b"hello\n")).unwrap()), [""; 0]);
}

#[test]
fn a_dump_that_is_narrowed_by_name_shows_no_deleted_node() {
    let machines = list("List", &[machine("a").0, machine("b").0, machine("c").0, health_check()]);
    let nodes = [reporting_node("a", "False", "13:30:00"), reporting_node("b", "True", "13:30:00")];
    let pod_on_c = lines(&[typed(pod("web").scheduled("c", "13:00:01").running("13:00:02"))]);
    for (rest, reason_of_c) in [
        (lines(&nodes[..1]), "NodeNotSeen"),
        (lines(&nodes), "NodeNotSeen"),
        (list("List", &nodes[..1]), "NodeNotSeen"),
        (list("List", &nodes) + &pod_on_c, "NodeNotSeen"),
        (list("List", &nodes), "NodeDeleted"),
        (list("NodeList", &nodes[..1]), "NodeDeleted"),
    ] {
        let report = check(&format!("{machines}{rest}"), None);
        let reasons = machine_reasons(&report);
        // The Node that is in the dump is judged in full either way.
        assert_eq!([reasons[0], reasons[2]], ["NodeNotReadyTimeout", reason_of_c], "{rest}");
        assert_eq!(says(&report, "only some of the Nodes"), reason_of_c == "NodeNotSeen", "{:?}", report.unknown);
    }
}

#[test]
fn a_dump_that_is_narrowed_by_name_shows_no_deleted_host_no_short_fleet_and_no_missing_pod() {
    let host = custom("metal3.io/v1alpha1", "BareMetalHost", "other").set("status/provisioning/state", "available").0;
    let on_host = machine("a").annotation("metal3.io/BareMetalHost", "default/own").set("spec/providerID", "x://a").0;
    let common = lines(&[on_host, reporting_node("a", "True", "13:30:00"), health_check()]);
    let whole = json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHostList", "items": [host]});
    assert_eq!(machine_reasons(&check(&format!("{common}{whole}"), None)), ["HostDeleted"]);
    let report = check(&format!("{common}{host}"), None);
    assert!(
        !report.findings.has_problems() && says(&report, "only some of the BareMetalHosts"),
        "{:?}",
        report.unknown
    );

    let set = custom(OPENSHIFT, "MachineSet", "s").set("spec/replicas", 3).0;
    let report = check(&format!("{common}{set}"), None);
    assert!(report.findings.fleets.is_empty() && says(&report, "only some of the Machines"), "{:?}", report.unknown);

    let report = check(&lines(&[typed(job("new")), typed(pod("unrelated"))]), None);
    assert_eq!(report.findings.builds[0].reason, "PodsUnknown");
    assert!(says(&report, "The dump has no Nodes, so whether a build failed"), "{:?}", report.unknown);
}

#[test]
fn one_clock_that_is_ahead_does_not_set_the_time_of_the_dump() {
    let worker = || pod("worker").scheduled("a", "13:00:01").running("13:00:02");
    let exited_at = |time: &str| {
        let mut pod = typed(worker().crashed("13:01:00", 1, "Error"));
        pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["finishedAt"] = json!(time);
        pod
    };
    // The Node b is new, and has not had its time to become ready.
    let nodes = [reporting_node("a", "True", "13:02:00"), reporting_node("b", "False", "13:01:30")];
    let expected = check(&lines(&nodes), None);
    for ahead in [
        exited_at("2099-01-01T00:00:00Z"),
        exited_at(&stamp("15:00:00")),
        typed(worker().crashed("15:00:00", 1, "Error")),
        typed(job("done").completed("15:00:00")),
        typed(pod("new").set("metadata/creationTimestamp", "2099-01-01T00:00:00Z")),
    ] {
        let report = check(&format!("{}{ahead}", lines(&nodes)), None);
        assert_eq!(Some(report.findings.time), at("13:02:00"), "{ahead}");
        assert_eq!(machine_reasons(&report), machine_reasons(&expected));
        assert!(says(&report, "a clock may be wrong"), "{:?}", report.unknown);
    }
    let fast_node = reporting_node("c", "True", "15:00:00");
    assert_eq!(Some(check(&format!("{}{fast_node}", lines(&nodes)), None).findings.time), at("13:02:00"));
}

#[test]
fn a_late_time_that_nothing_speaks_against_is_the_time_of_the_dump() {
    let time = |objects: &[Value]| Some(check(&lines(objects), None).findings.time);
    let [late, also_late, slow] =
        [("a", "20:00:00"), ("b", "19:57:00"), ("c", "13:00:00")].map(|(name, at)| reporting_node(name, "True", at));
    assert_eq!(time(std::slice::from_ref(&late)), at("20:00:00"));
    assert_eq!(time(&[late, also_late, slow]), at("20:00:00"));
    assert_eq!(time(&[typed(job("done").completed("20:00:00"))]), at("20:00:00"));

    // This machine's clock may be the one that is wrong.
    let future = lines(&cluster()).replace("2026-", "2126-");
    assert_eq!(check(&future, None).findings.time.to_string(), "2126-03-01T13:12:00Z");
}
