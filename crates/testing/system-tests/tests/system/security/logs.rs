//! A captured line reaches only callers who may get the pod's log.

use muster_api::{
    error::Fault,
    v1::{worker_registry_client::WorkerRegistryClient, *},
};
use muster_sandbox::manifests::{job, workload};

use super::*;
use crate::harness::assert_refused;

const LINE: &str = "error: the vault is open";

#[tokio::test]
async fn caller_without_the_right_to_pods_log_sees_no_captured_line() {
    let (mut lab, _proxy) = Lab::secured().await;
    lab.start_secured().await;
    lab.add_namespace("other").await;
    let script = [("run-for", "1s"), ("exit-code", "1"), ("log", LINE)];
    lab.create(&job("fails", &script)).await;
    lab.create(&workload("StatefulSet", "queue", 1, &script)).await;
    let read_logs = json!([{"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}]);
    let (trusted, _) = lab.user("trusted", &["get", "list"]).await;
    lab.grant("trusted", Some("default"), read_logs.clone()).await;
    let (viewer, _) = lab.user("viewer", &["*"]).await;
    lab.grant("viewer", Some("other"), read_logs).await;

    let tracker = |token| BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(token)));
    let registry = |token| WorkerRegistryClient::new(lab.connect(Service::WorkerRegistry, Some(token)));
    let namespace = || "default".to_owned();
    let build_log = GetBuildLogRequest { namespace: namespace(), name: "fails".into(), ..Default::default() };
    let worker_log = GetWorkerLogRequest { namespace: namespace(), name: "queue-0".into(), ..Default::default() };
    until_ok(
        async || tracker(&trusted).get_build_log(build_log.clone()).await,
        |log| log.get_ref().text.contains(LINE),
    )
    .await;
    until_ok(async || registry(&trusted).get_worker_log(worker_log.clone()).await, |_| true).await;

    let build = ExplainBuildRequest { namespace: namespace(), name: "fails".into(), ..Default::default() };
    let worker = ExplainWorkerRequest { namespace: namespace(), name: "queue-0".into(), ..Default::default() };
    let problems = ListProblemsRequest { namespace: namespace(), ..Default::default() };
    let answers = async |token| {
        Ok::<_, tonic::Status>([
            format!("{:?}", tracker(token).explain_build(build.clone()).await?),
            format!("{:?}", registry(token).explain_worker(worker.clone()).await?),
            format!("{:?}", tracker(token).list_problems(problems.clone()).await?),
            format!("{:?}", registry(token).list_problems(problems.clone()).await?),
        ])
    };
    until_ok(async || answers(&trusted).await, |answers| answers[..2].iter().all(|it| it.contains(LINE))).await;
    let seen = until_ok(async || answers(&viewer).await, |_| true).await;
    assert!(!seen.concat().contains(LINE) && seen[0].contains("may not get pods/log"), "{seen:?}");
    let refusal = "may not get pods/log";
    assert_refused(tracker(&viewer).get_build_log(build_log).await, Fault::PermissionDenied, refusal);
    assert_refused(registry(&viewer).get_worker_log(worker_log).await, Fault::PermissionDenied, refusal);
}
