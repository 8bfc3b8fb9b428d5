//! Kubernetes Events, from a real API server and the real Job controller.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_sandbox::{
    Service,
    manifests::{create, event, job},
};
use serde_json::json;

use crate::harness::{Lab, run_fleeting_job, until};

#[tokio::test]
async fn jobs_that_go_while_muster_is_blind_get_their_outcomes_from_events() {
    let mut lab = Lab::start().await;
    let known = lab.running_job("known").await;
    lab.patch(&known, json!({"spec": {"ttlSecondsAfterFinished": 0}})).await;
    lab.catch_up().await;
    lab.kill(Service::KubeWatcher);
    lab.finish(&known, "3").await;
    lab.gone(&known).await;
    run_fleeting_job(&lab, "unknown").await;
    lab.cluster.start().await.unwrap();
    lab.restart(Service::KubeWatcher);

    let (failed, succeeded) = (lab.build("known", "FAILED").await, lab.build("unknown", "SUCCEEDED").await);
    assert_eq!((failed.inferred, succeeded.inferred, failed.reason.as_str()), (true, true, "BackoffLimitExceeded"));
    lab.muster("explain unknown").await.says(0, &["inferred from Events", "Completed"]);
}

#[tokio::test]
async fn cause_in_the_newer_events_api_gets_through_a_storm_and_outlasts_the_pod() {
    let lab = Lab::start().await;
    let stuck = lab.create(&job("stuck", &[("waiting", "ContainerCreating")])).await;
    let build = lab.build_where("name = stuck AND reason = Starting").await;
    let pod = build.attempts[0].pod.clone().unwrap();

    let client = &lab.cluster.client;
    let noise = stream::iter(0..1500).map(async |number| {
        let (name, version) = (format!("noisy-{}", number % 5), number.to_string());
        let metadata = json!({"namespace": "default", "name": name, "uid": name, "resourceVersion": version});
        let noisy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
        create(client, &event(&noisy, "Warning", "Unhealthy", &format!("took {number} ms"), Timestamp::now())).await
    });
    noise.buffer_unordered(16).try_for_each(async |_| Ok(())).await.unwrap();
    let message = "Failed to create pod sandbox: failed to assign an IP address to container";
    lab.create(&json!({
        "apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "no-address"},
        "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": pod.name, "uid": pod.uid},
        "type": "Warning", "reason": "FailedCreatePodSandBox", "note": message, "action": "Start",
        "eventTime": Timestamp::now().strftime("%FT%T%.6fZ").to_string(),
        "reportingController": "kubelet", "reportingInstance": "node-1",
    }))
    .await;
    lab.build_where("name = stuck AND reason = FailedCreatePodSandBox").await;
    until(async || lab.problems().await, |problems| problems.iter().any(|it| it["name"] == "default/stuck")).await;

    // The store holds a few messages for each object, however many Events there were.
    let size = "SELECT sum(length(body)) FROM store.entries WHERE kind = 'Event'";
    let bytes: i64 = sqlx::query_scalar(size).fetch_one(&mut lab.backend.sql().await).await.unwrap();
    assert!(bytes < 10_000, "{bytes}");

    lab.patch(&stuck, json!({"spec": {"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 0}})).await;
    lab.gone(&stuck).await;
    let failed = lab.build_where("failure_class = INFRASTRUCTURE AND failure_reason = FailedCreatePodSandBox").await;
    assert!(lab.explain(&failed).await.events.iter().any(|event| event.message == message));
}
