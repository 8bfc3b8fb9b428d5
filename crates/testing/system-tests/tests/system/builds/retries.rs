//! Builds that the cluster broke are run again. The findings service is not running.

use muster_api::v1::retry::Phase;
use muster_model::marks::RETRY_ANNOTATION;

use super::*;

fn with_retries(mut job: Value) -> Value {
    job["metadata"]["annotations"] = json!({RETRY_ANNOTATION: "1"});
    job
}

#[tokio::test]
async fn an_evicted_job_or_definition_runs_again_once_through_a_kill_and_wait_follows_it() {
    let mut lab = managing().await;
    lab.set(Service::BuildTracker, "MUSTER_RETRY_NAMESPACES", "default");
    lab.start_all().await;
    let mut job = with_retries(manifests::job("ci", FOREVER));
    job["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "KEY", "value": "hunter2"}]);
    let job = lab.create(&job).await;
    let job_template = to_struct(&with_retries(manifests::job("app", FOREVER)));
    lab.define(BuildDefinition { job_template, ..definition("app") }).await.unwrap();
    let broken = lab.create(&with_retries(manifests::job("broken", &[("run-for", "0s"), ("exit-code", "1")]))).await;
    let managed = lab.current("app", "RUNNING").await;
    let pod = lab.running_pods(&job).await.remove(0);
    lab.evict(&pod).await;
    lab.evict(&lab.running_pods(&lab.get(&job_of(&managed)).await.unwrap()).await[0]).await;
    let failed = lab.build("ci", "FAILED").await;
    lab.restart(Service::BuildTracker);

    let again = lab.build_where(&format!("retry_of = '{}' AND phase = RUNNING", failed.uid)).await;
    let copy = lab.get(&job_of(&again)).await.unwrap();
    let pod_spec = &copy["spec"]["template"]["spec"];
    assert_eq!(pod_spec["containers"][0]["env"][0]["value"], "hunter2");
    assert!(pod_spec["affinity"].to_string().contains(pod["spec"]["nodeName"].as_str().unwrap()), "{pod_spec}");
    let (waited, ()) = tokio::join!(lab.muster("wait job/ci"), lab.finish(&copy, "0"));
    waited.says(0, &[&again.name]);

    // The definition's retry is evicted too, and it may have only one.
    let second = lab.current("app", "RUNNING").await;
    assert_eq!((&second.retry_of, second.retry_number), (&managed.uid, 1));
    lab.evict(&lab.running_pods(&lab.get(&job_of(&second)).await.unwrap()).await[0]).await;
    assert_eq!(lab.build(&second.name, "FAILED").await.retry_phase(), Phase::Refused);

    lab.muster("explain job/broken").await.says(0, &["a retry would not help"]);
    lab.muster("retry job/broken").await.says(0, &["broken-retry-"]);
    let gone = lab.create(&manifests::job("gone", &[("run-for", "0s")])).await;
    lab.build("gone", "SUCCEEDED").await;
    lab.delete(&gone).await;
    lab.catch_up().await;
    let refusal = lab.muster("retry job/gone").await;
    assert!(refusal.code != 0 && refusal.err.contains("its Job has gone"), "{refusal:?}");

    let jobs = manifests::api_of(&lab.cluster.client, &broken).list(&ListParams::default()).await.unwrap().items;
    assert_eq!(jobs.iter().filter(|job| job.metadata.name.as_ref().unwrap().contains("-retry-")).count(), 2);
    let stored = "SELECT count(*) FROM store.entries WHERE position('hunter2' IN body) > 0";
    assert_eq!(sqlx::query_scalar::<_, i64>(stored).fetch_one(&mut lab.backend.sql().await).await.unwrap(), 0);
}
