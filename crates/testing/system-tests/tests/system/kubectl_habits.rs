//! What a user of kubectl types, against real services.

use std::time::Duration;

use muster_api::Time;
use muster_sandbox::{
    machines,
    manifests::{job, workload},
};
use serde_json::json;

use crate::harness::{Lab, binary, run, until};

/// Runs a line in bash, with `muster` on the PATH.
async fn bash(lab: &Lab, line: &str) -> String {
    let path = format!("{}:/usr/bin:/bin", std::path::Path::new(&binary()).parent().unwrap().display());
    let mut command = tokio::process::Command::new("bash");
    command.args(["-eo", "pipefail", "-c", line]).env_clear().env("PATH", path).envs(lab.urls());
    let output = command.env("KUBECONFIG", "/nonexistent").output().await.unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// What bash offers at the end of a line.
async fn completions(lab: &Lab, line: &str) -> String {
    let words: Vec<_> = line.split(' ').map(|word| format!("'{word}'")).collect();
    let (last, words) = (words.len() - 1, words.join(" "));
    let script = format!(
        r#"source <(muster completions bash); compopt() {{ :; }}; COMP_WORDS=({words}); COMP_CWORD={last}; COMP_TYPE=9
        "$(complete -p muster | sed 's/.*-F \([^ ]*\).*/\1/')" muster "${{COMP_WORDS[{last}]}}"
        printf '%s\n' "${{COMPREPLY[@]}}""#
    );
    let offered = bash(lab, &script).await;
    offered.lines().filter(|word| !word.starts_with('-') || line.contains(" --")).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn kubectls_kinds_names_and_formats_find_the_records() {
    let lab = Lab::start().await;
    lab.add_namespace("ci").await;
    let long_name = "a".repeat(63);
    let mut slowest = job("deploy", &[("run-for", "forever"), ("log", "it broke\n")]);
    (slowest["spec"]["backoffLimit"], slowest["metadata"]["labels"]) = (json!(0), json!({"team": "web"}));
    let slowest = lab.create(&slowest).await;
    let mut elsewhere = job("quick", &[("run-for", "0s")]);
    elsewhere["metadata"]["namespace"] = json!("ci");
    let pools = [workload("Deployment", "web", 1, &[]), workload("StatefulSet", "db", 1, &[])];
    for manifest in [elsewhere, job(&long_name, &[("run-for", "0s")])].iter().chain(&pools) {
        lab.create(manifest).await;
    }
    let (long, quick) = (lab.build(&long_name, "SUCCEEDED").await, lab.build("quick", "SUCCEEDED").await);
    // Kubernetes gives times in whole seconds, so the slowest build must end in a later second than the others.
    let later = long.end_time.max(quick.end_time).unwrap() + Duration::from_secs(1);
    until(async || Time::from(jiff::Timestamp::now()), |now| *now > later).await;
    lab.finish(&slowest, "3").await;
    let failed = lab.build("deploy", "FAILED").await;
    lab.workers_where("phase = READY", 2).await;
    let [pod, long_pod] = [&failed, &long].map(|build| build.attempts[0].pod.clone().unwrap().name);

    for (line, expected) in [
        ("get jobs -n ci -o name", "build/quick\n"),
        ("get jobs -A --filter name=quick -o name", "build/ci/quick\n"),
        ("get deploy -o name", "pool/web\n"),
        ("get sts/db -o name", "pool/db\n"),
        ("get nodes --sort-by .name -o name", "machine/node-1\nmachine/node-2\n"),
        ("get pod db-0 -o name", "worker/db-0\n"),
        (&format!("get pod {pod} -o name"), "build/deploy\n"),
        (&format!("get pod/{long_pod} -o jsonpath={{.phase}}"), "SUCCEEDED"),
        ("get job deploy -o jsonpath={.attempts[0].exitCode}", "3"),
        (
            "get builds -l team -o custom-columns=N:.name,T:.labels.team,U:.url",
            "N        T     U\ndeploy   web   <none>\n",
        ),
        ("get builds -A --sort-by duration -o jsonpath={.items[-1].name}", "deploy"),
        ("get builds -A --sort-by name -o jsonpath={.items[-1].name}", "quick"),
        ("version", concat!("muster ", env!("CARGO_PKG_VERSION"), "\n")),
    ] {
        assert_eq!(lab.muster(line).await.says(0, &[]).out, expected, "{line}");
    }
    lab.muster("get builds --show-labels").await.says(0, &["LABELS", "team=web"]);
    lab.muster("get builds --sort-by .colour").await.says(1, &[r#"no field "colour""#]);
    lab.muster("get deploy db").await.says(1, &[r#"no pool named "db""#]);
    lab.muster("explain pod/deploy-other").await.says(1, &[r#"no pod named "deploy-other""#]);
    for line in ["describe job/deploy", "describe deploy", &format!("explain {pod}")] {
        lab.muster(line).await.says(0, &["The build default/deploy is FAILED"]);
    }
    lab.muster("describe deployment.apps/web").await.says(0, &["The pool default/web"]);
    lab.muster("describe node node-1").await.says(0, &["The machine node-1"]);
    lab.muster_until(&format!("logs {pod}"), "it broke").await;
    lab.muster("retry job/deploy").await.says(1, &["cannot be run again", "manage.retryNamespaces"]);

    // Each heading of the table, with the value under it, is a filter that finds the record.
    let table = lab.muster("get build deploy -o wide").await.out;
    let [headings, values] = [0, 1].map(|row| table.lines().nth(row).unwrap().split_whitespace());
    let plain = |(heading, value): &(&str, &str)| !["AGE", "DURATION", "MESSAGE"].contains(heading) && *value != "-";
    for (heading, value) in headings.zip(values).filter(plain) {
        let line = format!("get builds -o name --filter {}='{value}'", heading.to_lowercase());
        lab.muster(&line).await.says(0, &["build/deploy\n"]);
    }
    let explained = bash(&lab, "muster get builds -A -o name | xargs -n1 muster explain").await;
    assert_eq!(explained.matches("The build ").count(), 3, "{explained}");

    for (line, expected) in [
        ("muster desc", "describe"),
        ("muster get --all-n", "--all-namespaces"),
        ("muster get wor", "workers workflows"),
        ("muster get builds -n ", "ci default"),
        ("muster explain -n ci job ", "quick"),
        ("muster logs build/de", "build/deploy"),
        ("muster get deploy ", "web"),
    ] {
        assert_eq!(completions(&lab, line).await, expected, "{line}");
    }
}

#[tokio::test]
async fn delete_and_prune_name_the_hosts_that_they_would_wipe_and_touch_nothing_else() {
    let lab = Lab::managing_default().await;
    lab.create(&machines::host("h1", &[])).await;
    lab.create(&workload("Deployment", "queue", 1, &[])).await;
    let definition = |name: &str, app: &str| {
        let spec = job(name, &[("run-for", "0s")])["spec"].take();
        json!({"kind": "BuildDefinition", "name": name, "labels": {"app": app}, "jobTemplate": {"spec": spec}})
    };
    let template = json!({"image": {"url": "oci://images.example/os"}});
    let set =
        json!({"kind": "MachineSet", "name": "metal", "labels": {"app": "shop"}, "replicas": 1, "template": template});
    let (app, others) = (definition("app", "shop"), definition("others", "bank"));
    lab.apply("", &format!("{app}\n{}\n{others}\n{set}", definition("old", "shop"))).await.says(0, &[]);

    lab.muster("wait app").await.says(0, &["The definition default/app is READY"]);
    lab.muster("explain app").await.says(0, &["SUCCEEDED"]);
    lab.muster("retry app").await.says(0, &["The build default/app-", "PENDING"]);
    lab.muster_until("get machines --filter host.name=h1", "RUNNING").await;

    let (app, before) = (app.to_string(), lab.muster("export").await.out);
    lab.apply("--prune", &app).await.says(2, &["--selector"]);
    lab.apply("--prune --selector=", &app).await.says(2, &["give a label"]);
    lab.apply("--prune -l app=bank", &app).await.says(1, &["its labels do not match -l"]);
    lab.apply("--prune -l app=shop", &app).await.says(1, &["This wipes the hosts: h1", "--allow-wipe"]);
    lab.muster("delete set metal").await.says(1, &["would be deleted", "This wipes the hosts: h1", "--allow-wipe"]);
    lab.muster("delete set metal --allow-wipe --dry-run").await.says(0, &["would be deleted"]);
    assert!(!lab.muster("delete set metal --keep-hosts --dry-run").await.says(0, &[]).out.contains("wipes"));
    let machine = lab.machine_where("host.name = h1").await.name;
    lab.muster(&format!("delete machine {machine}")).await.says(1, &["This wipes the hosts: h1"]);
    lab.muster("delete job/app").await.says(1, &["with kubectl"]);
    lab.muster("delete definition typo").await.says(1, &["no definition named"]);
    lab.muster("delete definition typo --ignore-not-found").await.says(0, &[]);
    assert_eq!(lab.muster("export").await.out, before);

    let pruned = ["definition default/old was deleted", "set default/metal was deleted", "This wipes the hosts: h1"];
    lab.apply("--prune -l app=shop --allow-wipe", &app).await.says(0, &pruned);
    lab.muster_until("get hosts", "AVAILABLE").await;
    assert_eq!(lab.muster("get definitions --sort-by name -o name").await.out, "definition/app\ndefinition/others\n");
    run(&lab.urls(), "delete -f -", &others.to_string()).await.says(0, &["definition default/others was deleted"]);
    assert_eq!(lab.muster("get definitions -o name").await.out, "definition/app\n");

    let pool = "kind: WorkerPool\nname: queue\nmanaged: true\ndesired: 2\nsettings: {stopGrace: 1m}\n";
    lab.apply("", &pool.replace("queue", "typo")).await.says(1, &["create its Deployment first"]);
    lab.apply("", pool).await.says(0, &["pool default/queue was updated"]);
    lab.workers_where("pool = queue AND phase = READY", 2).await;
    lab.apply("", &lab.muster("export pools").await.says(0, &["desired: 2"]).out).await.says(0, &["is unchanged"]);
}
