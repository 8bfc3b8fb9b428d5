mod archives;
mod real_dumps;

use std::fs;

use muster_testkit::{Object, at, custom, deployment, job, node, pod, replica_set};
use serde_json::{Value, json};

use super::*;

fn typed(object: Object) -> Value {
    let version = match object.kind() {
        "Job" => "batch/v1",
        "Deployment" | "ReplicaSet" => "apps/v1",
        "Pod" | "Node" => "v1",
        _ => return object.0,
    };
    object.set("apiVersion", version).0
}

/// A build that ran out of memory, a pool whose pod cannot start, and a Node that went silent at 13:10.
fn cluster() -> Vec<Value> {
    let build = job("compile").started("13:00:00").failed("13:02:00", "BackoffLimitExceeded");
    let attempt = pod("compile-1").owned_by(&build).scheduled("n1", "13:00:01").running("13:00:02");
    let queue = deployment("queue");
    let set = replica_set("queue-1").owned_by(&queue);
    let worker =
        pod("queue-1-a").owned_by(&set).scheduled("n1", "13:00:01").waiting("ImagePullBackOff", "no \u{1b}[2J image");
    let ready = |status, since| json!([{"type": "Ready", "status": status, "lastTransitionTime": at(since).unwrap().to_string()}]);
    let nodes = [("n1", "True", "13:12:00"), ("n2", "Unknown", "13:10:00")];
    let nodes = nodes.map(|(name, status, since)| node(name).set("status/conditions", ready(status, since)));
    [build, attempt.exited("13:01:59", 137, "OOMKilled", ""), queue, set, worker]
        .into_iter()
        .chain(nodes)
        .map(typed)
        .collect()
}

fn lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn check(text: &str, as_of: Option<Time>) -> Report {
    let mut dump = Dump::default();
    dump.add("dump", text, true);
    examine(dump, as_of).unwrap()
}

fn records(report: &Report) -> Value {
    report.findings.to_value().unwrap()
}

fn unreadable(text: &str) -> Vec<String> {
    let mut dump = Dump::default();
    dump.add("dump", text, true);
    dump.unreadable
}

#[test]
fn it_says_what_is_wrong_and_why_as_of_the_newest_time() {
    let report = check(&lines(&cluster()), None).render(Terminal::default());
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("report", report);
    });
}

#[test]
fn a_later_time_lets_timeouts_pass() {
    let reason = |as_of| check(&lines(&cluster()), as_of).findings.machines[1].reason.clone();
    assert_eq!([reason(None), reason(at("13:15:00"))], ["NodeNotReady", "NodeNotReadyTimeout"]);
}

#[test]
fn every_shape_of_dump_reads_the_same() {
    let (objects, expected) = (cluster(), records(&check(&lines(&cluster()), None)));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let typed_list = |object: &Value| {
        let mut item = object.clone();
        let [kind, version] = ["kind", "apiVersion"].map(|key| item.as_object_mut().unwrap().remove(key).unwrap());
        json!({"kind": format!("{}List", kind.as_str().unwrap()), "apiVersion": version, "items": [item]})
    };
    let foreign =
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"uid": "x", "name": "x"}});
    for text in [
        yaml(&list),
        format!("# saved by hand\n---\n{}---\n", yaml(&list)),
        format!("{list:#}"),
        yaml(&list).replace("kind: Node", "kind: NODE").replace("kind: Pod", "kind: pod"),
        format!("--- {list}"),
        format!("```yaml\n{}```\n", yaml(&list)),
        format!("# saved by hand\n{list:#}"),
        format!("```\n// saved by hand\n{}```", lines(&objects)),
        objects.iter().map(|object| format!("{object}\n\u{feff}")).collect(),
        json!(objects).to_string(),
        objects.iter().map(|object| format!("{object:#}")).collect(),
        objects.iter().rev().map(|object| format!("---\n{}", yaml(object))).collect(),
        lines(&objects.iter().map(typed_list).collect::<Vec<_>>()),
        lines(&objects.iter().map(|object| json!({"type": "ADDED", "object": object})).collect::<Vec<_>>()),
        lines(&[&objects[..], &objects, &[foreign]].concat()),
    ] {
        let report = check(&text, None);
        assert_eq!((records(&report), &report.unreadable), (expected.clone(), &Vec::new()), "{text}");
    }
}

#[test]
fn a_bare_object_with_no_kind_is_told_by_its_shape() {
    let mut bare = cluster()[6].clone();
    bare["status"]["nodeInfo"] = json!({});
    bare.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    assert_eq!(check(&yaml(&bare), None).findings.machines[0].reason, "NodeNotReady");
    assert!(unreadable(r#"{"metadata": {"uid": "a"}}"#)[0].contains("no Kubernetes object"));
}

#[test]
fn a_folder_is_read_however_its_files_were_saved_and_a_broken_one_costs_only_itself() {
    let (folder, objects) = (tempfile::tempdir().unwrap(), cluster());
    let save = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    };
    let windows = format!("\u{feff}{}", yaml(&objects[0]).replace('\n', "\r\n"));
    save("namespaces/ci/batch/JOBS.YAML", &windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    save("rest.jsonl", lines(&objects[1..]).as_bytes());
    save("._rest.jsonl", b"\0\x05\xff");
    save("pod.log", b"{not an object");
    save("version.json", br#"{"major": "1"}"#);
    save("routes.yaml", b"kind: Route\nspec:\n  password: [hunter2\n");
    std::os::unix::fs::symlink(folder.path(), folder.path().join("loop")).unwrap();

    let report = examine(files::read(&[folder.path().to_owned()]).unwrap(), None).unwrap();
    assert_eq!(records(&report), records(&check(&lines(&objects), None)));
    let [problem] = &report.unreadable[..] else { panic!("{:?}", report.unreadable) };
    assert!(problem.contains("/routes.yaml:3: ") && !problem.contains("hunter2"), "{problem}");
}

#[test]
fn a_broken_document_or_line_is_named_and_those_after_it_are_judged() {
    let [build, attempt] = [0, 1].map(|index| cluster()[index].clone());
    let first = yaml(&attempt);
    for (text, line) in [
        (format!("{attempt}\n\n{{\"kind\": \"Secret\", \"data\n{build}\n"), 3),
        (format!("{attempt}\n{{\"kind\":\n{build}\n"), 2),
        (format!("{first}---\na: 1\nb: c: d\n---\n{}", yaml(&build)), first.lines().count() + 3),
    ] {
        let report = check(&text, None);
        assert_eq!(report.findings.builds[0].failure_reason, "OOMKilled");
        assert!(
            matches!(&report.unreadable[..], [only] if only.starts_with(&format!("dump:{line}: "))),
            "{:?}",
            report.unreadable
        );
    }
}

#[test]
fn a_kind_that_is_missing_or_partly_broken_is_unknown_and_not_absent() {
    let group = "machine.openshift.io/v1beta1";
    let machine = custom(group, "Machine", "m")
        .set("status", json!({"phase": "Running", "nodeRef": {"name": "gone", "uid": "gone"}}));
    let health_check = custom(group, "MachineHealthCheck", "c").set("spec/selector/matchLabels/a", "b");
    let machines = lines(&[machine.0, health_check.0]);
    let other = lines(&[json!({"apiVersion": "v1", "kind": "NodeList", "items": cluster()[5..6]})]);
    let reason =
        |text: &str| check(text, None).findings.machines.iter().find(|it| it.name == "m").unwrap().reason.clone();
    assert_eq!(reason(&machines), "NodeNotSeen");
    assert_eq!(reason(&format!("{machines}{other}")), "NodeDeleted");
    assert_eq!(reason(&format!("{machines}{other}{{\"kind\": \"Node\", \"metad")), "NodeNotSeen");
    assert!(check(&machines, None).unknown[0].starts_with("The dump has no Nodes"));

    let report = check(&lines(&[typed(job("new")), typed(deployment("queue"))]), None);
    assert_eq!((&*report.findings.builds[0].reason, report.findings.pools.len()), ("PodsUnknown", 0));
    let report = check(&lines(&cluster()[4..5]), None);
    assert_eq!(report.unknown, ["Pods whose ReplicaSet is not in the dump are not judged: 1."]);
}

#[test]
fn what_was_cut_off_or_emptied_is_named_and_not_taken_for_absent() {
    let whole = yaml(&json!({"apiVersion": "v1", "items": cluster(), "kind": "List"}));
    assert!(unreadable(&whole[..whole.rfind("kind: List").unwrap()])[0].contains("cut short"));

    let mut dump = Dump::default();
    dump.add("nodes/n1.json", &cluster()[5].to_string(), false);
    dump.add("nodes/n2.json", "", false);
    dump.add("jobs/compile.json", &lines(&cluster()[..2]), false);
    let report = examine(dump, None).unwrap();
    assert!(report.unreadable[0].starts_with("nodes/n2.json: "));
    assert_eq!(report.unknown, ["Some Nodes may be unreadable, so none counts as absent or timed out."]);
}

#[test]
fn appended_outputs_a_warning_and_a_foreign_time_change_nothing() {
    let (objects, expected) = (cluster(), records(&check(&lines(&cluster()), None)));
    let list = |object: &Value| yaml(&json!({"apiVersion": "v1", "items": [object], "kind": "List"}));
    let foreign =
        json!({"apiVersion": "a.example/v1", "kind": "Backup", "status": {"next": {"time": "2099-01-01T00:00:00Z"}}});
    let warned = format!("Warning: v1 Endpoints is deprecated\n{:#}", json!({"kind": "List", "items": objects}));
    for text in [objects.iter().map(list).collect(), warned, format!("{}{foreign}", lines(&objects))] {
        assert_eq!(records(&check(&text, None)), expected, "{text}");
    }
}

#[test]
fn nodes_are_judged_beside_a_set_with_no_machines_and_a_pool_with_no_pods_is_named() {
    let set = custom("machine.openshift.io/v1beta1", "MachineSet", "s").set("spec/replicas", 3).0;
    let Findings { machines, sets, fleets, .. } = check(&lines(&[cluster()[6].clone(), set]), None).findings;
    assert_eq!((&*machines[0].reason, sets.len(), fleets.len()), ("NodeNotReady", 0, 0));

    let report = check(&lines(&cluster()[..4]), None);
    assert!(
        report.unknown.iter().any(|line| line.starts_with("The dump has 0 of the 1 pods of default/queue")),
        "{:?}",
        report.unknown
    );
}

#[test]
fn what_is_too_deep_too_large_or_no_dump_is_refused_with_the_reason() {
    let aliases: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (text, words) in [
        ("[".repeat(1_000_000), "nested more than 128 deep"),
        ((0..200).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect(), "nested more than 128 deep"),
        (format!("a0: &a0 x\n{aliases}"), "dump:"),
        ("NAME READY STATUS\nhunter2 1/1 Running\n".to_owned(), "plain text"),
        ("---\nkind:\u{a0}Node\n".to_owned(), "line 2 has a no-break space"),
        ("$ kubectl get hunter2\n{\"kind\": \"Node\"}".to_owned(), "dump:1: this text is outside every JSON object"),
        (String::new(), "no Kubernetes object"),
    ] {
        let problems = unreadable(&text);
        assert!(matches!(&problems[..], [only] if only.contains(words) && !only.contains("hunter2")), "{problems:?}");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(2 << 30).unwrap();
    assert!(files::read(&[huge.path().to_owned()]).unwrap().unreadable[0].contains("limit of 1024 MiB"));
    let manifest = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\n";
    assert!(check(manifest, None).unreadable[0].contains("not manifests"));
}
