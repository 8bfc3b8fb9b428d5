//! Definitions and their builds. The tracker is killed at each turn.

use muster_api::error::Fault;

use super::*;
use crate::harness::{Proxy, ProxyFault, assert_refused};

#[tokio::test]
async fn config_map_that_changes_while_tracker_watcher_or_both_are_dead_gives_exactly_one_new_build() {
    let mut lab = managing().await;
    lab.start_all().await;
    lab.define(BuildDefinition { input_config_map: "recipe".into(), ..definition("app") }).await.unwrap();
    let map = lab.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "recipe"}, "data": {"file": "hunter2"}})).await;
    assert_eq!(lab.definition("app", "ConfigMapMissing").await.conditions[0].status, "True");
    lab.patch(&map, json!({"metadata": {"labels": {"muster.dev/build-input": "true"}}})).await;
    lab.succeed("app", &image('0')).await;

    let (tracker, watcher) = (Service::BuildTracker, Service::KubeWatcher);
    for (round, victims) in [&[tracker][..], &[watcher], &[tracker, watcher]].into_iter().enumerate() {
        victims.iter().for_each(|service| lab.kill(*service));
        for edit in ["draft", "final"] {
            lab.patch(&map, json!({"data": {"file": format!("hunter2 {edit} {round}")}})).await;
        }
        victims.iter().for_each(|service| lab.restart(*service));
        lab.succeed("app", &image('1')).await;
        lab.catch_up().await;
        assert_eq!(lab.phases("app").await, ["SUCCEEDED"].repeat(round + 2));
    }
    let mut sql = lab.backend.sql().await;
    let mut stored: Vec<Vec<u8>> =
        sqlx::query_scalar("SELECT body FROM store.entries").fetch_all(&mut sql).await.unwrap();
    let batches = sqlx::query_scalar::<_, Vec<u8>>("SELECT batch FROM store.log");
    for batch in batches.fetch_all(&mut sql).await.unwrap() {
        stored.push(muster_state_store::unpack_log_batch(&batch).unwrap().concat());
    }
    assert!(stored.iter().all(|bytes| !String::from_utf8_lossy(bytes).contains("hunter2")));
}

#[tokio::test]
async fn outdated_build_is_superseded_and_an_earlier_success_is_reused_with_no_job() {
    let mut lab = managing().await;
    lab.start_all().await;
    let pods = PodLog::start(&lab).await;
    lab.define(definition("app")).await.unwrap();
    let first = lab.succeed("app", &image('a')).await;
    lab.no_jobs().await;

    lab.set_input("app", "b").await;
    let outdated = lab.current("app", "RUNNING").await;
    // With the watcher dead nothing can be superseded yet, so the outdated Job gets to succeed, late.
    lab.kill(Service::KubeWatcher);
    lab.set_input("app", "c").await;
    lab.kill(Service::BuildTracker);
    lab.end(&outdated, "0", &image('b')).await;
    lab.when_set(&job_of(&outdated), "/status/completionTime").await;
    lab.start_all().await;
    lab.gone(&job_of(&outdated)).await;
    let running = lab.current("app", "RUNNING").await;
    assert_eq!(lab.definition("app", "Building").await.last_good_image, image('a'));

    lab.set_input("app", "a").await;
    lab.crash(Service::BuildTracker).await;
    let reused = lab.definition("app", "Built").await;
    assert_eq!((reused.current_build.unwrap().uid, reused.last_good_image), (first.uid.clone(), image('a')));
    assert_eq!(lab.current("app", "SUCCEEDED").await.uid, first.uid);
    lab.gone(&job_of(&running)).await;
    assert_eq!(
        (pods.count(&lab, "app").await, lab.phases("app").await),
        (3, vec!["SUCCEEDED", "SUPERSEDED", "SUPERSEDED"])
    );
}

#[tokio::test]
async fn failure_degrades_and_stays_until_a_retry_which_is_one_build_after_any_ending() {
    let mut lab = managing().await;
    lab.start_all().await;
    lab.define(definition("app")).await.unwrap();
    lab.succeed("app", &image('a')).await;
    lab.set_input("app", "b").await;
    let failed = lab.current("app", "RUNNING").await;
    lab.kill(Service::BuildTracker);
    lab.end(&failed, "1", "").await;
    lab.crash(Service::BuildTracker).await;
    let degraded = lab.definition("app", "BuildFailed").await;
    assert!(
        degraded.conditions[0].status == "True" && degraded.conditions[0].message.contains(&failed.name),
        "{degraded:?}"
    );
    lab.catch_up().await;
    assert_eq!((degraded.last_good_image, lab.phases("app").await), (image('a'), vec!["SUCCEEDED", "FAILED"]));
    // Its Job is kept for debugging, for as long as the definition says.
    assert!(lab.get(&job_of(&failed)).await.is_some());
    let failed_job_retention = Some(prost_types::Duration { seconds: 1, nanos: 0 });
    lab.redefine("app", "failed_job_retention", BuildDefinition { failed_job_retention, ..Default::default() })
        .await
        .unwrap();
    lab.no_jobs().await;

    let retry = async |lab: &Lab, build: &Build, request_id: &str| {
        let request = RetryBuildRequest { uid: build.uid.clone(), request_id: request_id.into(), ..Default::default() };
        lab.tracker().retry_build(request).await.map(Response::into_inner)
    };
    let retry_twice = async |lab: &mut Lab, build: &Build| {
        let (first, racing) = tokio::try_join!(retry(lab, build, "once"), retry(lab, build, "once")).unwrap();
        lab.crash(Service::BuildTracker).await;
        assert_eq!(
            [&racing.uid, &retry(lab, build, "once").await.unwrap().uid, &lab.current("app", "RUNNING").await.uid],
            [&first.uid; 3]
        );
        first
    };
    let second = retry_twice(&mut lab, &failed).await;
    assert_refused(retry(&lab, &failed, "again").await, Fault::WrongState, "is still under way");

    let cancel = CancelBuildRequest { uid: second.uid.clone(), request_id: "stop".into(), ..Default::default() };
    let cancelled = lab.tracker().cancel_build(cancel.clone()).await.unwrap().into_inner();
    lab.crash(Service::BuildTracker).await;
    assert_eq!(lab.tracker().cancel_build(cancel).await.unwrap().get_ref().end_time, cancelled.end_time);
    lab.no_jobs().await;
    retry_twice(&mut lab, &cancelled).await;

    // A success with a malformed digest is a success with no image.
    let succeeded = lab.succeed("app", "registry.example/app@sha256:abc").await;
    assert!(succeeded.output_image.is_empty() && succeeded.message.contains("There is no image"), "{succeeded:?}");
    assert_eq!(lab.definition("app", "Built").await.last_good_image, image('a'));
    let too_late = CancelBuildRequest { uid: succeeded.uid.clone(), ..Default::default() };
    assert_refused(lab.tracker().cancel_build(too_late).await, Fault::WrongState, "already ended as SUCCEEDED");
    retry_twice(&mut lab, &succeeded).await;

    lab.set_input("app", "c").await;
    let superseded = lab.build_where("phase = SUPERSEDED").await;
    let lost = lab.current("app", "RUNNING").await;
    lab.kill(Service::KubeWatcher);
    lab.delete(&job_of(&lost)).await;
    lab.cluster.start().await.unwrap();
    lab.restart(Service::KubeWatcher);
    lab.definition("app", "BuildLost").await;
    retry_twice(&mut lab, &lost).await;
    lab.succeed("app", "").await;
    retry_twice(&mut lab, &superseded).await;
    let history = ["SUCCEEDED", "FAILED", "CANCELLED", "SUCCEEDED", "SUPERSEDED", "LOST", "SUCCEEDED", "RUNNING"];
    assert_eq!(lab.phases("app").await, history);
}

/// Plays Kueue, which resumes a Job as soon as it has admitted it, while Muster's release of the Job is on its way.
async fn resumed_job_runs_only_once_muster_has_released_it(lab: &Lab, proxy: &Proxy) {
    const QUEUE: &str = "kueue.x-k8s.io/queue-name";
    proxy.set(ProxyFault::Hold { method: "PATCH", after: false });
    let labels = [(QUEUE.into(), "ci".into())].into();
    lab.define(BuildDefinition { labels, ..definition("queued") }).await.unwrap();
    let job = job_of(&lab.build_where("series = queued AND source.kind = Job").await);
    assert!(lab.get(&job).await.unwrap()["metadata"]["labels"][QUEUE].is_null());

    lab.patch(&job, json!({"spec": {"suspend": false}})).await;
    // The Job controller sets the start time in the same pass in which it would have made a pod.
    assert!(lab.when_set(&job, "/status/startTime").await["status"]["active"].is_null());

    proxy.set(ProxyFault::None);
    lab.current("queued", "SUSPENDED").await;
    assert_eq!(lab.get(&job).await.unwrap()["metadata"]["labels"][QUEUE], "ci");
    lab.patch(&job, json!({"spec": {"suspend": false}})).await;
    lab.current("queued", "RUNNING").await;
}

#[tokio::test]
async fn unavailable_api_server_is_retried_and_a_rejection_for_good_fails_with_its_message() {
    let mut lab = managing().await;
    let proxy = Proxy::start(&lab).await;
    lab.set(Service::BuildTracker, "KUBECONFIG", &proxy.kubeconfig);
    lab.start_all().await;
    for name in ["patient", "early", "banned"] {
        lab.define(BuildDefinition { paused: true, ..definition(name) }).await.unwrap();
    }
    proxy.set(ProxyFault::RefuseAll);
    lab.redefine("patient", "paused", BuildDefinition::default()).await.unwrap();
    lab.build_where("series = patient AND phase = PENDING AND reconcile_error:*").await;
    lab.crash(Service::BuildTracker).await;
    proxy.set(ProxyFault::None);
    lab.build_where("series = patient AND phase = RUNNING AND NOT reconcile_error:*").await;
    resumed_job_runs_only_once_muster_has_released_it(&lab, &proxy).await;

    let rule = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]});
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "params.data.day != 'Friday'", "message": "no builds on Fridays"}],
    });
    let parameters = json!({"namespace": "default", "name": "today", "parameterNotFoundAction": "Deny"});
    let binding = json!({"policyName": "ban", "validationActions": ["Deny"], "paramRef": parameters});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        lab.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "ban"}, "spec": spec})).await;
    }
    let trial = CreateBuildDefinitionRequest {
        build_definition: Some(definition("trial")),
        validate_only: true,
        ..Default::default()
    };

    // Until its parameters exist the policy refuses every Job, and that says nothing about a template.
    let unjudged = until(async || lab.tracker().create_build_definition(trial.clone()).await, Result::is_err).await;
    assert_refused(unjudged, Fault::KubernetesUnavailable, "failed to configure");
    lab.redefine("early", "paused", BuildDefinition::default()).await.unwrap();
    lab.build_where("series = early AND phase = PENDING AND reconcile_error:*").await;
    let today =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "today"}, "data": {"day": "Monday"}});
    let today = lab.create(&today).await;
    lab.build_where("series = early AND phase = RUNNING").await;

    lab.patch(&today, json!({"data": {"day": "Friday"}})).await;
    let refused = until(async || lab.tracker().create_build_definition(trial.clone()).await, Result::is_err).await;
    assert_refused(refused, Fault::InvalidTemplate, "no builds on Fridays");
    lab.redefine("banned", "paused", BuildDefinition::default()).await.unwrap();
    lab.crash(Service::BuildTracker).await;
    let failed = lab.build_where("series = banned AND failure_class = CONFIGURATION").await;
    assert!(failed.reason == "TemplateRejected" && failed.message.contains("no builds on Fridays"), "{failed:?}");
}

#[tokio::test]
async fn definition_made_again_under_its_name_is_untouched_by_the_old_ones_clean_up() {
    let mut lab = managing().await;
    let proxy = Proxy::start(&lab).await;
    lab.set(Service::BuildTracker, "KUBECONFIG", &proxy.kubeconfig);
    lab.start_all().await;
    lab.define(definition("app")).await.unwrap();
    let old = lab.current("app", "RUNNING").await;

    // The old one's clean-up is held up until the new one is running, and its sender is dead.
    proxy.set(ProxyFault::Hold { method: "DELETE", after: false });
    let delete = DeleteBuildDefinitionRequest { uid: old.definition_uid.clone(), ..Default::default() };
    lab.tracker().delete_build_definition(delete).await.unwrap();
    proxy.until_injected(1).await;
    lab.define(definition("app")).await.unwrap();
    lab.crash(Service::BuildTracker).await;
    let new = lab.current("app", "RUNNING").await;
    proxy.release().await;
    lab.gone(&job_of(&old)).await;
    lab.catch_up().await;
    assert_eq!(lab.succeed("app", &image('a')).await.uid, new.uid);
    assert_eq!(lab.phases("app").await, ["CANCELLED", "SUCCEEDED"]);
}
