//! The pages, in a real Chromium. The scripts in `browser/` do the clicking.

use jiff::Timestamp;
use muster_sandbox::{
    Sandbox,
    machines::{self, CLUSTER_API_1, MachineState},
};

use super::*;
use crate::harness::{Browser, node_script, start_dev};

const HOSTILE: &str = r#""'></pre></title></svg><img class=injected src=x onerror=alert(1)><script>alert(2)</script>"#;

#[tokio::test]
async fn every_page_shows_the_demo_and_a_generated_client_explains_a_build() {
    let sandbox = Sandbox::new().unwrap();
    let (_dev, printed) = start_dev(&sandbox, &[], "/nonexistent".as_ref()).await;
    let url = printed.split_whitespace().find(|word| word.starts_with("http://127.0.0.1:")).unwrap();
    let read = async |path: &str| curl(&format!("{url}{path}"), &[]).await;
    until(async || read("/v1/problems").await, |problems| problems.body.contains("v2-typo")).await;
    until(async || read("/v1/findings").await, |findings| findings.body.contains("3 builds")).await;
    let package = read("/v1/builds?filter=name%3Dpackage").await.json();
    let pod = package["builds"][0]["attempts"][0]["pod"]["name"].as_str().unwrap();
    Browser::start(&sandbox, "pages", &[("GATEWAY", url), ("GONE_POD", pod)]).await.passes().await;

    let mut client = node_script(&sandbox, "generated-client").await;
    client.command.env("GATEWAY", url).env("FOLDER", sandbox.files().join("client"));
    client.run().await.unwrap();
    assert!(client.output().contains("FAILED The build default/unit-tests-1 is FAILED"), "{}", client.output());
}

#[tokio::test]
async fn a_page_stays_live_across_a_restart_and_says_when_it_is_stale_or_cut_off() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::BuildTracker, "MUSTER_STALE_AFTER", "5s");
    lab.start_all().await;
    let mut gateway = lab.gateway(&[]).await;
    let mut browser = Browser::start(&lab.backend.wiring.sandbox, "live", &[("GATEWAY", &gateway.grpc.url())]).await;
    browser.asks("start builds").await;
    for number in 0..8 {
        lab.running_job(&format!("first-{number}")).await;
    }
    browser.asks("kill the gateway").await;
    gateway.program.kill();
    browser.asks("start a build, and then the gateway").await;
    lab.running_job("second").await;
    gateway.program.start().unwrap();
    browser.asks("kill the kube-watcher").await;
    lab.kill(Service::KubeWatcher);
    browser.asks("kill the build-tracker").await;
    lab.kill(Service::BuildTracker);
    browser.asks("start both").await;
    lab.restart(Service::KubeWatcher);
    lab.restart(Service::BuildTracker);
    browser.passes().await;
}

/// Objects of each kind, with the hostile text in each field that Kubernetes lets hold it.
async fn create_hostile_objects(lab: &Lab) {
    let script =
        [("run-for", "0s"), ("exit-code", "1"), ("exit-message", HOSTILE), ("exit-reason", HOSTILE), ("log", HOSTILE)];
    let annotations = json!({
        "muster.dev/url": "javascript:alert(3)",
        "muster.dev/commit": HOSTILE,
        "kubernetes.io/change-cause": HOSTILE,
    });
    for mut manifest in [manifests::job("job", &script), manifests::workload("Deployment", "pool", 1, &script)] {
        manifest["metadata"]["annotations"] = annotations.clone();
        manifest["spec"]["template"]["spec"]["containers"][0]["image"] = json!(HOSTILE);
        let object = lab.create(&manifest).await;
        let mut event = manifests::event(&object, "Warning", "Omen", HOSTILE, Timestamp::now());
        (event["reason"], event["source"]) = (json!(HOSTILE), json!({"component": HOSTILE}));
        lab.create(&event).await;
    }
    let mut runner = manifests::pod_template("runner", "Never", &script);
    (runner["apiVersion"], runner["kind"], runner["metadata"]["name"]) = (json!("v1"), json!("Pod"), json!("runner"));
    runner["metadata"]["annotations"]["job.runner.gitlab.com/url"] = json!("javascript:alert(4)");
    runner["metadata"]["annotations"]["job.runner.gitlab.com/name"] = json!(HOSTILE);
    lab.create(&runner).await;

    let mut node = manifests::node("sick", Some(std::time::Duration::from_secs(600)));
    for field in ["reason", "message"] {
        node["status"]["conditions"][0][field] = json!(HOSTILE);
    }
    node["spec"]["providerID"] = json!(HOSTILE);
    lab.create(&node).await;
    let set = lab.create(&machines::machine_set(CLUSTER_API_1, "edge", 1)).await;
    lab.create(&machines::machine(&set, "edge-1", MachineState::Failed(HOSTILE, HOSTILE))).await;
}

#[tokio::test]
async fn hostile_text_stays_text_on_every_page() {
    let mut lab = Lab::prepare().await;
    machines::install(&lab.cluster.client, CLUSTER_API_1).await.unwrap();
    lab.start_all().await;
    let gateway = lab.gateway(&[]).await;
    create_hostile_objects(&lab).await;
    lab.muster_until("logs job/job", "alert(1)").await;
    lab.workers_where("restart_count > 0", 1).await;
    lab.catch_up().await;
    let variables = [("GATEWAY", &*gateway.grpc.url()), ("HOSTILE", HOSTILE)];
    Browser::start(&lab.backend.wiring.sandbox, "hostile", &variables).await.passes().await;
}

#[tokio::test]
async fn cancel_retry_and_stop_ask_first_and_no_other_site_can_send_them() {
    let mut lab = Lab::prepare().await;
    for service in [Service::KubeWatcher, Service::BuildTracker, Service::WorkerRegistry] {
        lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default");
    }
    lab.start_all().await;
    let gateway = lab.gateway(&[]).await;
    let definition = json!({"namespace": "default", "name": "app", "jobTemplate": manifests::job("app", FOREVER)});
    post(&gateway, "BuildTracker/CreateBuildDefinition", json!({"buildDefinition": definition})).await;
    lab.create(&manifests::workload("Deployment", "queue", 1, &[])).await;
    let worker = lab.workers_where("phase = READY", 1).await.remove(0).uid;
    lab.rollouts_where("phase = COMPLETE", 1).await;
    let pool = json!({"namespace": "default", "name": "queue", "managed": true});
    post(&gateway, "WorkerRegistry/UpdateWorkerPool", json!({"workerPool": pool, "updateMask": "managed"})).await;
    let build = lab.build_where("phase = RUNNING").await.uid;

    let variables = [("GATEWAY", &*gateway.grpc.url()), ("BUILD", &build), ("WORKER", &worker)];
    let mut browser = Browser::start(&lab.backend.wiring.sandbox, "actions", &variables).await;
    browser.asks("see that it still runs").await;
    lab.catch_up().await;
    assert_eq!(get(&gateway, &format!("/v1/builds/{build}")).await["phase"], "RUNNING");
    browser.asks("see that it is cancelled").await;
    lab.build_where("phase = CANCELLED").await;
    browser.passes().await;
    assert_ne!(lab.build_where("phase = RUNNING").await.uid, build);
    lab.workers_where(&format!("uid = '{worker}' AND phase = STOPPED"), 1).await;
}
