//! The verbs of `muster`, run as a user runs them, against real services.

use muster_sandbox::{
    Program, Sandbox, Service,
    machines::{self, CLUSTER_API_1, METAL3, MachineState},
    manifests::{job, workload},
    metal,
};
use serde_json::{Value, json};

use crate::harness::{FOREVER, Lab, Ran, binary, run, until};

impl Lab {
    pub async fn managing_default() -> Self {
        let mut lab = Self::prepare().await;
        machines::install(&lab.cluster.client, METAL3).await.unwrap();
        machines::install(&lab.cluster.client, CLUSTER_API_1).await.unwrap();
        lab.simulators.spawn(metal::run(lab.cluster.client.clone()));
        Service::ALL.into_iter().for_each(|service| lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default"));
        lab.start_all().await;
        lab
    }

    pub async fn apply(&self, flags: &str, documents: &str) -> Ran {
        run(&self.urls(), format!("apply -f - {flags}").trim(), documents).await
    }

    fn in_background(&self, name: &str, line: &str) -> Program {
        let mut program = Program::new(&self.backend.wiring.sandbox, name, binary());
        program.command.args(line.split(' ')).env_clear().envs(self.urls());
        program.start().unwrap();
        program
    }
}

async fn printed(program: &Program, words: &str) -> String {
    until(async || program.output(), |output| output.contains(words)).await
}

#[tokio::test]
async fn reading_verbs_name_the_cause() {
    let lab = Lab::managing_default().await;
    lab.muster_until("status", "No problems in").await;
    let mut bad = job("bad", &[("run-for", "1s"), ("exit-code", "3"), ("exit-message", "boom\u{1b}[2J\u{202e}")]);
    bad["metadata"]["labels"] = json!({"team": "web", "muster.dev/series": "tests"});
    lab.create(&bad).await;
    lab.create(&job("good", &[("run-for", "1s")])).await;
    let queue = lab.create(&workload("Deployment", "queue", 2, &[])).await;
    let set = lab.create(&machines::machine_set(CLUSTER_API_1, "edge-workers", 2)).await;
    lab.create(&machines::machine(&set, "edge-1", MachineState::Failed("CreateError", "the quota is used up"))).await;

    lab.muster("wait build/bad").await.says(3, &["FAILED", "boom", "WORKLOAD"]);
    lab.muster("wait build good").await.says(0, &["SUCCEEDED"]);
    lab.muster("wait pool queue").await.says(0, &["2 of 2"]);
    lab.muster("wait fleet edge").await.says(3, &["the quota is used up"]);
    lab.muster("wait fleet").await.says(0, &["AVAILABLE"]);
    lab.muster("wait build typo").await.says(1, &[r#"no build named "typo" in the namespace default"#]);

    lab.muster("status").await.says(
        0,
        &["build default/bad is FAILED", "fleet default/edge is DEGRADED", "1 failed, 1 succeeded", "2 of 2 ready"],
    );
    assert_eq!(lab.muster("-n default get builds -l team=web -o name").await.out, "build/bad\n");
    assert_eq!(lab.muster("get builds -A -l !team -o name").await.out, "build/good\n");
    lab.muster("get builds --limit 1").await.says(0, &["NAME", "the newest 1"]);
    lab.muster("get builds -n other").await.says(0, &["No builds were found in the namespace other"]);
    lab.muster("get builds --filter colour=red").await.says(1, &["filter:", "colour"]);
    lab.muster("get machines -o wide").await.says(0, &["node-1", "edge-1", "UID"]);
    lab.muster("get workers -o yaml").await.says(0, &["pool: queue"]);
    let build: Value = serde_json::from_str(&lab.muster("get build bad -o json").await.out).unwrap();
    assert_eq!((&build["phase"], &build["attempts"][0]["exitCode"]), (&json!("FAILED"), &json!(3)));
    let [trace, uid] = ["traceId", "uid"].map(|field| build[field].as_str().unwrap());
    let link = format!("Trace: http://traces/{trace}\nPage: muster ui /builds/{uid}\n");
    let explained =
        lab.muster("explain bad --trace-url http://traces/{trace_id}").await.says(0, &[r"boom", "attempt 1"]);
    assert!(explained.out.ends_with(&link), "{explained:?}");
    lab.muster("explain machine node-1").await.says(0, &["Timeline", "HEALTHY"]);
    lab.muster("explain fleet edge").await.says(0, &["Degraded is True", "default/edge-1 is FAILED"]);
    lab.muster("summary --by labels.team").await.says(0, &["TEAM", "web", "100%"]);

    // In both of these rollouts the old workers stay ready, and no pod is updated.
    let template = |change: Value| json!({"spec": {"progressDeadlineSeconds": 2, "template": change}});
    lab.patch(&queue, json!({"spec": {"template": {"spec": {"serviceAccountName": "absent"}}}})).await;
    lab.muster("wait pool queue").await.says(3, &["ServiceAccountMissing", "0 of 2 pods are updated"]);
    let waiting = |reason| json!({"annotations": {"sandbox.muster.dev/waiting": reason}});
    let spec = json!({"serviceAccountName": "default", "serviceAccount": "default"});
    lab.patch(&queue, template(json!({"metadata": waiting("ErrImagePull"), "spec": spec}))).await;
    lab.muster_until("get pools", "ProgressDeadlineExceeded").await;
    lab.muster("wait pool queue").await.says(3, &["progress deadline", "cannot start"]);
    lab.patch(&queue, json!({"spec": {"progressDeadlineSeconds": 600, "template": {"metadata": waiting("")}}})).await;
    lab.muster_until("get pools -o yaml", "Every pod has the current template").await;
    lab.muster("wait pool queue").await.says(0, &["2 of 2"]);
}

#[tokio::test]
async fn wait_and_watch_outlast_a_restart_and_are_not_fooled_by_a_reused_name() {
    let mut lab = Lab::start().await;
    let first = lab.running_job("long").await;
    lab.muster("wait build long --timeout 2s").await.says(4, &["Gave up after 2s", "RUNNING"]);
    let (mut wait, watch) = (lab.in_background("wait", "wait build long"), lab.in_background("watch", "get builds -w"));
    printed(&wait, "RUNNING").await;
    printed(&watch, "RUNNING").await;

    lab.kill(Service::BuildTracker);
    printed(&wait, "cannot reach the build-tracker").await;
    lab.muster("status").await.says(1, &["that Muster can see", "cannot reach the build-tracker"]);
    lab.finish(&first, "0").await;
    lab.restart(Service::BuildTracker);
    printed(&wait, "SUCCEEDED").await;
    assert!(wait.wait().await.unwrap().success());
    assert_eq!(printed(&watch, "SUCCEEDED").await.matches("NAME").count(), 1);

    lab.kill(Service::KubeWatcher);
    lab.delete(&first).await;
    lab.create(&job("long", &[("run-for", "1s"), ("exit-code", "1")])).await;
    let mut wait = lab.in_background("again", "wait build long");
    printed(&wait, "Making sure").await;
    lab.restart(Service::KubeWatcher);
    printed(&wait, "FAILED").await;
    assert_eq!(wait.wait().await.unwrap().code(), Some(3));
}

#[tokio::test]
async fn apply_is_idempotent_and_wipes_no_host_unasked() {
    let lab = Lab::managing_default().await;
    lab.create(&machines::host("h1", &[])).await;
    let definition = json!({"kind": "BuildDefinition", "name": "app", "inputs": {"REF": "v1"}, "jobTemplate": {"spec": job("app", FOREVER)["spec"]}});
    let file = format!(
        "{definition}\n---\nkind: MachineSet\nname: metal\nreplicas: 1\ntemplate: {{image: {{url: 'oci://images.example/os'}}}}\n\
         ---\nkind: MachineHealthPolicy\nname: slow\nstartupTimeout: 20m\n"
    );
    lab.apply("--dry-run", &file).await.says(0, &["set default/metal would be created", "+ replicas: 1"]);
    lab.apply("", &file.replace("replicas: 1", "replicas: 501"))
        .await
        .says(1, &["nothing was changed", "document 2", "replicas"]);
    lab.apply("", &file.replace("replicas: 1", "paused: true")).await.says(1, &["document 2", "it has no replicas"]);
    assert_eq!(lab.muster("export").await.says(0, &[]).out, "");

    assert_eq!(lab.apply("", &file).await.says(0, &[]).out.matches("was created").count(), 3);
    let exported = lab.muster("export").await.says(0, &["startupTimeout: 1200s", "backoffLimit: 0\n"]).out;
    for same in [&file, &exported, &lab.muster("get definitions -o yaml").await.out] {
        let ran = lab.apply("", same).await.says(0, &["definition default/app is unchanged"]);
        assert!(ran.out.lines().all(|line| line.ends_with("is unchanged")), "{ran:?}");
    }

    let build = lab.build_where("phase = RUNNING").await.name;
    lab.muster(&format!("cancel {build}")).await.says(0, &["CANCELLED"]);
    assert!(
        !lab.muster(&format!("retry build/{build}")).await.says(0, &["PENDING"]).out.contains(&format!("{build} "))
    );

    lab.muster_until("get machines --filter host.name=h1", "RUNNING").await;
    let smaller = file.replace("replicas: 1", "replicas: 0").replace("v1", "v2");
    lab.apply("--dry-run", &smaller).await.says(0, &["-   REF: v1", "+   REF: v2", "This wipes the hosts: h1"]);
    lab.apply("", &smaller).await.says(1, &["This wipes the hosts: h1", "--allow-wipe"]);
    assert_eq!(lab.muster("export").await.out, exported);
    lab.apply("--allow-wipe", &smaller).await.says(0, &["set default/metal was updated", "This wipes the hosts: h1"]);
    lab.muster_until("get hosts", "AVAILABLE").await;
    let exported = lab.muster("export sets").await.says(0, &["replicas: 0\n"]).out;
    lab.apply("", &exported).await.says(0, &["is unchanged"]);

    lab.create(&workload("Deployment", "queue", 1, &[])).await;
    let worker = lab.workers_where("phase = READY", 1).await.remove(0).name;
    let pool = muster_api::v1::WorkerPool {
        namespace: "default".into(),
        name: "queue".into(),
        managed: true,
        desired: 1,
        ..Default::default()
    };
    let request = muster_api::v1::UpdateWorkerPoolRequest { worker_pool: Some(pool), ..Default::default() };
    lab.registry().update_worker_pool(request).await.unwrap();
    lab.muster_until(&format!("get worker {worker} -o json"), r#""managed": true"#).await;
    lab.muster(&format!("stop build {worker}")).await.says(1, &["only for workers"]);
    lab.muster(&format!("stop {worker}")).await.says(0, &["StopRequested"]);
}

#[tokio::test]
async fn the_kubeconfig_finds_muster_dev_and_never_a_pod_that_only_claims_to_be_muster() {
    let (sandbox, lab) = (Sandbox::new().unwrap(), Lab::prepare().await);
    let mut dev = Program::new(&sandbox, "dev", binary());
    dev.command.args(["dev", "--empty"]).env("KUBECONFIG", "/nonexistent");
    dev.start().unwrap();
    let welcome = printed(&dev, "Ctrl-C").await;
    let line = welcome.lines().find(|line| line.ends_with(" status")).unwrap();
    let flag = line[line.find("--kubeconfig").unwrap()..].trim_end_matches(" status");
    run(&[], &format!("{flag} status"), "").await.says(0, &["in muster dev"]);
    run(&[], &format!("store resume {flag}"), "").await.says(0, &["Effects were not paused."]);

    let labels = json!({"app.kubernetes.io/name": "muster", "app.kubernetes.io/component": "build-tracker"});
    let spec = json!({"containers": [{"name": "build-tracker", "image": "other", "ports": [{"name": "grpc", "containerPort": 7402}]}]});
    lab.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other", "labels": labels}, "spec": spec}),
    )
    .await;
    let cluster = [("KUBECONFIG", lab.cluster.kubeconfig.display().to_string())];
    run(&cluster, "get builds", "").await.says(1, &["no build-tracker in the namespace muster", "--install-namespace"]);
    run(&cluster, "status --context typo", "").await.says(1, &[r#"no context "typo""#]);
}
