//! Jobs that others run.

use std::time::Duration;

use muster_api::v1::{build::FailureClass, build_tracker_client::BuildTrackerClient};
use muster_sandbox::{Sandbox, manifests::job};

use super::*;
use crate::harness::{Backend, assert_times_are_the_jobs, run_fleeting_job, time_at};

#[tokio::test]
async fn jobs_that_start_end_or_do_both_while_the_tracker_is_dead_get_their_own_times() {
    let mut lab = Lab::start().await;
    let ends = lab.running_job("ends").await;
    lab.kill(Service::BuildTracker);
    let (starts, whole) =
        (lab.create(&job("starts", FOREVER)).await, lab.create(&job("whole", &[("run-for", "2s")])).await);
    lab.finish(&ends, "0").await;
    let (ends, whole) =
        (lab.when_set(&ends, "/status/completionTime").await, lab.when_set(&whole, "/status/completionTime").await);
    lab.restart(Service::BuildTracker);

    assert_times_are_the_jobs(&lab.build("ends", "SUCCEEDED").await, &ends);
    assert_times_are_the_jobs(&lab.build("whole", "SUCCEEDED").await, &whole);
    assert_eq!(
        lab.build("starts", "RUNNING").await.start_time,
        time_at(&lab.get(&starts).await.unwrap(), "/status/startTime")
    );
}

#[tokio::test]
async fn job_with_no_ttl_is_recorded_whichever_part_is_down_for_a_minute() {
    // Six Musters on one cluster, each about to lose another part, so that they share the minute.
    let (lab, mut musters) = (Lab::prepare().await, Vec::new());
    let build_in = async |replicas: &[muster_sandbox::Replica], name: &str| {
        let request = GetBuildRequest { namespace: "default".into(), name: name.into(), ..Default::default() };
        let url = replicas[Service::BuildTracker as usize].grpc.url();
        let get = async || {
            anyhow::Ok(BuildTrackerClient::connect(url.clone()).await?.get_build(request.clone()).await?.into_inner())
        };
        until_ok(get, |build| build.end_time.is_some()).await
    };
    lab.create(&job("first", &[("run-for", "0s")])).await;
    for _ in 0..=Service::ALL.len() {
        let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
        backend.wiring.kubeconfig = Some(lab.cluster.kubeconfig.clone());
        let mut replicas = backend.wiring.replicas().unwrap();
        replicas.truncate(Service::ALL.len());
        replicas.iter_mut().for_each(|replica| replica.program.start().unwrap());
        build_in(&replicas, "first").await;
        musters.push((replicas, backend));
    }

    for (victim, (replicas, backend)) in musters.iter_mut().enumerate() {
        replicas.get_mut(victim).map_or(&mut backend.postgres.program, |replica| &mut replica.program).kill();
    }
    let (fleeting, ()) = tokio::join!(run_fleeting_job(&lab, "fleeting"), tokio::time::sleep(Duration::from_secs(60)));
    for (victim, (replicas, backend)) in musters.iter_mut().enumerate() {
        replicas.get_mut(victim).map_or(&mut backend.postgres.program, |replica| &mut replica.program).start().unwrap();
    }
    for (replicas, _) in &musters {
        let build = build_in(replicas, "fleeting").await;
        assert_eq!(build.phase(), build::Phase::Succeeded);
        assert_times_are_the_jobs(&build, &fleeting);
    }
}

#[tokio::test]
async fn job_deleted_before_any_verdict_is_cancelled_and_its_namesake_is_another_build() {
    let mut lab = Lab::start().await;
    let old = lab.running_job("ci").await;
    Service::ALL.into_iter().for_each(|service| lab.kill(service));
    // A finalizer keeps it around long enough to be given a verdict.
    lab.patch(&old, json!({"metadata": {"finalizers": ["example.com/linger"]}})).await;
    let api = manifests::api_of(&lab.cluster.client, &old);
    api.delete("ci", &kube::api::DeleteParams::background()).await.unwrap();
    let deleted = time_at(&lab.get(&old).await.unwrap(), "/metadata/deletionTimestamp");
    lab.patch(&old, json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    lab.when_set(&old, "/status/conditions/1").await;
    lab.patch(&old, json!({"metadata": {"finalizers": null}})).await;
    lab.gone(&old).await;
    let new = lab.create(&job("ci", &[("run-for", "0s"), ("exit-code", "3")])).await;
    lab.start_all().await;

    let (cancelled, failed) = (lab.build("ci", "CANCELLED").await, lab.build("ci", "FAILED").await);
    assert_eq!((cancelled.reason.as_str(), cancelled.end_time), ("JobDeleted", deleted));
    for (build, job, exit_code) in [(cancelled, old, None), (failed, new, Some(3))] {
        assert_eq!(build.source.unwrap().uid, job["metadata"]["uid"]);
        assert_eq!(build.attempts.iter().map(|attempt| attempt.exit_code).collect::<Vec<_>>(), [exit_code]);
    }
}

#[tokio::test]
async fn quota_and_a_missing_service_account_are_pending_with_the_events_text() {
    let mut lab = Lab::start().await;
    lab.add_namespace("tight").await;
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "tight", "name": "none"}, "spec": {"hard": {"pods": "0"}}});
    let quota = lab.when_set(&lab.create(&quota).await, "/status/hard").await;
    [Service::KubeWatcher, Service::BuildTracker].into_iter().for_each(|service| lab.kill(service));
    let (mut over_quota, mut no_account) = (job("over-quota", FOREVER), job("no-account", FOREVER));
    over_quota["metadata"]["namespace"] = json!("tight");
    no_account["spec"]["template"]["spec"]["serviceAccountName"] = json!("builder");
    lab.create(&over_quota).await;
    lab.create(&no_account).await;
    [Service::KubeWatcher, Service::BuildTracker].into_iter().for_each(|service| lab.restart(service));

    for (reason, words) in
        [("QuotaExceeded", "exceeded quota: none"), ("ServiceAccountMissing", r#"serviceaccount "builder" not found"#)]
    {
        let build = lab.build_where(&format!("phase = PENDING AND reason = {reason}")).await;
        assert!(
            build.message.contains(words) && build.obstacle.as_ref().unwrap().start_time >= build.create_time,
            "{build:?}"
        );
    }
    lab.delete(&quota).await;
    assert_eq!(lab.build("over-quota", "RUNNING").await.obstacle, None);
}

#[tokio::test]
async fn builds_that_a_node_took_with_it_are_explained_after_the_pods_and_the_node_are_gone() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::StateStore, "MUSTER_EVIDENCE_RETENTION", "1s");
    lab.start_all().await;
    let (node, mut jobs) = (lab.create(&manifests::node("doomed", None)).await, Vec::new());
    for name in ["own-fault", "first", "second"] {
        let mut manifest = job(name, FOREVER);
        manifest["spec"]["template"]["spec"]["nodeName"] = json!("doomed");
        jobs.push(lab.create(&manifest).await);
        lab.build(name, "RUNNING").await;
    }
    lab.finish(&jobs[0], "3").await;
    lab.build("own-fault", "FAILED").await;

    // Kubernetes itself then fails the pods of the missing Node, and deletes them.
    lab.kill(Service::BuildTracker);
    lab.delete(&node).await;
    for job in &jobs {
        until(
            async || lab.get(job).await.unwrap()["status"].to_string(),
            |status| status.contains(r#""type":"Failed""#),
        )
        .await;
        lab.delete(job).await;
    }
    lab.restart(Service::BuildTracker);
    let (mut sql, left) = (lab.backend.sql().await, "SELECT count(*) FROM store.entries WHERE kind IN ('Job', 'Pod')");
    until(async || sqlx::query_scalar::<_, i64>(left).fetch_one(&mut sql).await.unwrap(), |count| *count == 0).await;

    let request = ExplainBuildRequest { namespace: "default".into(), name: "first".into(), ..Default::default() };
    let explained = lab.tracker().explain_build(request).await.unwrap().into_inner();
    assert_eq!(
        (explained.build.unwrap().failure_class(), explained.other_builds_failed_on_node),
        (FailureClass::Infrastructure, 1)
    );
    let summary = explained.explanation.unwrap().summary;
    assert!(
        summary.contains("The Node doomed was gone by") && summary.contains("took 1 other build with it"),
        "{summary}"
    );
    assert_eq!([summary, explained.evidence.concat()].concat().matches("DeletionByPodGC").count(), 1);
    assert_eq!(lab.build_where("failure_class = WORKLOAD").await.name, "own-fault");
}

#[tokio::test]
async fn finished_build_outlasts_its_retention_while_its_job_exists_and_does_not_return_after() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::StateStore, "MUSTER_RETENTION", "1s");
    lab.set(Service::StateStore, "MUSTER_EVIDENCE_RETENTION", "1s");
    lab.start_all().await;
    let (kept, removed) =
        (lab.create(&job("kept", &[("run-for", "0s")])).await, lab.create(&job("removed", &[("run-for", "1s")])).await);
    let before = lab.build_where("name = kept AND phase = SUCCEEDED AND details_pending = false").await;
    lab.build("removed", "SUCCEEDED").await;
    lab.delete(&removed).await;
    assert_eq!(lab.build_where("").await, before);

    lab.delete(&kept).await;
    until_ok(async || lab.builds("").await, |list| list.builds.is_empty()).await;
    lab.start_all().await;
    assert_eq!(lab.builds("").await.unwrap().builds, []);
}

#[tokio::test]
async fn selected_plain_pod_is_a_build_with_its_series_annotations_and_link() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::KubeWatcher, "MUSTER_ANNOTATIONS", "ci/commit, ci/link");
    lab.set(Service::BuildTracker, "MUSTER_BUILD_POD_SELECTOR", "app=other; app=task");
    lab.set(Service::BuildTracker, "MUSTER_SERIES_LABEL", "app");
    lab.set(Service::BuildTracker, "MUSTER_LOGS_URL", "https://logs.example/{namespace}/{pod}");
    lab.start_all().await;
    for app in ["web", "task"] {
        let mut pod = manifests::pod_template(app, "Never", &[("run-for", "1s"), ("exit-message", &image('a'))]);
        (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = (json!("v1"), json!("Pod"), json!(app));
        pod["metadata"]["annotations"]["ci/link"] = json!("https://ci.example/7");
        lab.create(&pod).await;
    }
    let build = lab.build("task", "SUCCEEDED").await;
    assert_eq!(
        (build.series.as_str(), build.logs_url.as_str(), &build.output_image),
        ("task", "https://logs.example/default/task", &image('a'))
    );
    assert_eq!(build.annotations, [("ci/link".to_owned(), "https://ci.example/7".to_owned())].into());
    assert_eq!(lab.build_where("").await, build);
}
