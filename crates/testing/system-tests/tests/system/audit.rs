//! `muster audit` and `muster check`, on what a real cluster holds.

use muster_sandbox::{Service, Tool, demo, manifests, metal};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{Lab, binary, until};

impl Lab {
    /// The exit code and output of `muster audit` or `muster check`.
    pub async fn verdict(&self, arguments: &[&str]) -> (i32, Value) {
        let mut command = Command::new(binary());
        command.args(arguments).args(["-o", "json"]).env_clear().env("KUBECONFIG", &self.cluster.kubeconfig);
        command.envs(self.urls());
        let output = command.output().await.unwrap();
        (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
    }
}

#[tokio::test]
async fn audit_finds_nothing_while_muster_keeps_up_and_every_difference_while_it_is_blind() {
    let mut lab = Lab::prepare().await;
    lab.simulators.spawn(metal::run(lab.cluster.client.clone()));
    demo::add_machines(&lab.cluster.client).await.unwrap();
    lab.set(Service::MachineHealth, "MUSTER_MANAGE_NAMESPACES", "default");
    lab.start_all().await;
    lab.health().create_machine_set(demo::machine_set("metal", 1)).await.unwrap();
    let queue = lab.create(&manifests::workload("Deployment", "queue", 1, &[])).await;
    let (ends, goes) = (lab.running_job("ends").await, lab.running_job("goes").await);
    lab.workers_where("phase = READY", 1).await;
    until(
        async || lab.machines("managed = true AND health = HEALTHY").await.unwrap().machines.len(),
        |count| *count == 1,
    )
    .await;
    // Two builds, a worker and its pool, three Nodes, three Machines and two hosts.
    assert_eq!(lab.verdict(&["audit"]).await, (0, json!({"compared": 12, "drift": []})));

    lab.kill(Service::KubeWatcher);
    lab.finish(&ends, "0").await;
    lab.when_set(&ends, "/status/completionTime").await;
    lab.delete(&goes).await;
    lab.patch(&queue, json!({"spec": {"replicas": 0}})).await;
    lab.running_pods(&lab.create(&manifests::job("new", crate::harness::FOREVER)).await).await;
    let drift = async || {
        let (code, found) = lab.verdict(&["audit", "--wait", "1s", "-n", "default"]).await;
        let rows = found["drift"].as_array().unwrap().iter();
        (
            code,
            rows.map(|row| ["kind", "recorded", "actual"].map(|key| row[key].as_str().unwrap()).join(": "))
                .collect::<Vec<_>>(),
        )
    };
    let expected = [
        "build: PENDING or RUNNING: SUCCEEDED",
        "build: PENDING or RUNNING: gone",
        "build: no record: PENDING or RUNNING",
        "pool: 1 replicas: 0 replicas",
        "worker: READY: gone",
    ];
    until(drift, |(code, rows)| *code == 3 && *rows == expected).await;

    lab.restart(Service::KubeWatcher);
    assert_eq!(lab.verdict(&["audit"]).await.1["drift"], json!([]));

    what_the_settings_leave_out_is_no_drift(&mut lab).await;
}

async fn what_the_settings_leave_out_is_no_drift(lab: &mut Lab) {
    for (service, name, value) in [
        (Service::KubeWatcher, "MUSTER_NAMESPACES", "default"),
        (Service::BuildTracker, "MUSTER_BUILD_SELECTOR", "team in (a,b)"),
        (Service::BuildTracker, "MUSTER_BUILD_POD_SELECTOR", "app=other;app=plain"),
        (Service::WorkerRegistry, "MUSTER_WORKER_SELECTOR", "app!=untracked"),
        (Service::MachineHealth, "MUSTER_MACHINE_SELECTOR", "!untracked"),
    ] {
        lab.set(service, name, value);
    }
    lab.start_all().await;
    lab.add_namespace("unwatched").await;
    let job = |name: &str, metadata: Value| {
        let mut job = manifests::job(name, crate::harness::FOREVER);
        job["metadata"] = metadata;
        job["metadata"]["name"] = json!(name);
        job
    };
    lab.create(&job("elsewhere", json!({"namespace": "unwatched", "labels": {"team": "a"}}))).await;
    lab.create(&job("unselected", json!({"labels": {"team": "c"}}))).await;
    lab.running_pods(&lab.create(&manifests::workload("Deployment", "untracked", 1, &[])).await).await;
    let mut node = manifests::node("untracked", None);
    node["metadata"]["labels"] = json!({"untracked": "yes"});
    lab.create(&node).await;
    let mut pod = manifests::pod_template("plain", "Never", crate::harness::FOREVER);
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = (json!("v1"), json!("Pod"), json!("plain"));
    lab.create(&pod).await;
    lab.build("plain", "RUNNING").await;
    lab.catch_up().await;
    assert_eq!(lab.verdict(&["audit"]).await.1["drift"], json!([]));

    // What the selectors do choose is still missed.
    lab.kill(Service::KubeWatcher);
    lab.create(&job("selected", json!({"labels": {"team": "b"}}))).await;
    let (code, found) = lab.verdict(&["audit", "--wait", "1s"]).await;
    let names: Vec<_> = found["drift"].as_array().unwrap().iter().map(|row| &row["name"]).collect();
    assert_eq!((code, names), (3, vec![&json!("selected")]));
}

#[tokio::test]
async fn check_judges_what_kubectl_prints_as_the_services_do() {
    let lab = Lab::start().await;
    demo::populate(&lab.cluster.client).await.unwrap();
    let failed = lab.build_where("failure_reason = OOMKilled AND details_pending = false").await;
    lab.workers_where("phase = READY", 3).await;

    let (kubectl, dump) = (Tool::Kubectl.path().await.unwrap(), lab.backend.wiring.sandbox.files().join("dump"));
    for format in ["yaml", "json"] {
        let mut get = Command::new(&kubectl);
        get.args(["get", "nodes,jobs,deployments,replicasets,pods,events", "-A", "-o", format]).env_clear();
        let printed =
            get.env("KUBECONFIG", &lab.cluster.kubeconfig).current_dir(dump.parent().unwrap()).output().await.unwrap();
        std::fs::write(&dump, printed.stdout).unwrap();
        let (code, found) = lab.verdict(&["check", dump.to_str().unwrap()]).await;
        let build = found["builds"].as_array().unwrap().iter().find(|build| build["uid"] == *failed.uid).unwrap();
        assert_eq!((code, &build["message"], &found["unreadable"]), (3, &json!(failed.message), &json!([])));
        assert_eq!(found["workers"].as_array().unwrap().len(), 3);
        assert!(found["problems"].as_array().unwrap().iter().any(|problem| problem["name"] == "node-3"), "{found}");
    }

    // As text it has the pods' logs between its lists. As a folder it has them in files of their own.
    let folder = dump.with_extension("folder");
    for (format, directory) in [("json", "-"), ("yaml", "-"), ("json", folder.to_str().unwrap())] {
        let mut command = Command::new(&kubectl);
        command.args(["cluster-info", "dump", "-o", format, "--output-directory", directory]).env_clear();
        command.env("KUBECONFIG", &lab.cluster.kubeconfig).current_dir(dump.parent().unwrap());
        std::fs::write(&dump, command.output().await.unwrap().stdout).unwrap();
        let path = if directory == "-" { dump.to_str().unwrap() } else { directory };
        let (_, found) = lab.verdict(&["check", path]).await;
        assert_eq!((found["workers"].as_array().unwrap().len(), &found["unreadable"]), (3, &json!([])), "{found}");
        assert_eq!(found["passedOver"]["kinds"]["Service"], 1);
    }
}

#[tokio::test]
async fn audit_takes_a_kubeconfig_beside_an_address_and_shows_nothing_that_its_plugin_prints() {
    let (folder, port) = (muster_sandbox::Sandbox::new().unwrap(), muster_sandbox::Port::any().unwrap());
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", "echo hunter2; exit 1"]});
    let config = json!({
        "clusters": [{"name": "own", "cluster": {"server": port.url()}}],
        "users": [{"name": "own", "user": {"exec": exec}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
    });
    let path = folder.files().join("kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    let mut command = Command::new(binary());
    command.env_clear().args(["audit", "--context", "own", "--builds-url", &port.url(), "--kubeconfig"]).arg(path);
    let words = String::from_utf8(command.output().await.unwrap().stderr).unwrap();
    assert!(words.contains("could not be obtained") && !words.contains("hunter2"), "{words}");
}
