//! When the answers about one kind are spoiled on the way.

use muster_api::v1::{GetMachineRequest, machine::Health};
use muster_sandbox::{Service, http_get, manifests::job};
use serde_json::json;

use super::{job_gaps, problem};
use crate::harness::{FOREVER, Lab, Proxy, ProxyFault, until, until_ok};

async fn lab_with_proxy(variables: &[(Service, &str, &str)]) -> (Lab, Proxy) {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::install(&mut lab).await;
    variables.iter().for_each(|(service, name, value)| lab.set(*service, name, value));
    lab.start_all().await;
    (lab, proxy)
}

#[tokio::test]
async fn watch_that_is_silent_or_closes_early_proves_nothing_and_misses_nothing() {
    let (lab, proxy) = lab_with_proxy(&[(Service::BuildTracker, "MUSTER_STALE_AFTER", "3s")]).await;
    let job = lab.running_job("ci").await;
    proxy.set(ProxyFault::SilenceWatches);
    proxy.until_injected(1).await;
    let blind_from = Some(jiff::Timestamp::now().into());
    lab.delete(&job).await;

    assert!(problem(&lab, "Jobs cannot be followed: the watch has gone silent").await.stale);
    proxy.set(ProxyFault::CloseWatches);
    proxy.until_injected(2).await;
    assert!(problem(&lab, "closed the watch early").await.confirmed_through < blind_from);
    lab.build("ci", "RUNNING").await;
    assert!(lab.workers("").await.unwrap().freshness.unwrap().confirmed_through > blind_from);

    proxy.set(ProxyFault::None);
    lab.build("ci", "CANCELLED").await;
    assert_eq!(job_gaps(&lab).await, [""; 0]);
}

#[tokio::test]
async fn object_that_cannot_be_parsed_is_counted_blocks_nothing_and_ends_nothing() {
    let (mut lab, proxy) = lab_with_proxy(&[]).await;
    let broken = lab.running_job("broken").await;
    proxy.set(ProxyFault::Garble(r#""spoil":"yes""#, r#""spoil":["yes"]"#));
    lab.patch(&broken, json!({"metadata": {"labels": {"spoil": "yes"}}})).await;
    let reported = problem(&lab, "1 of the Jobs cannot be parsed, such as default/broken: invalid type").await;
    assert!(!reported.stale);
    let (_, metrics) = http_get(lab.replica(Service::KubeWatcher).admin.address(), "/metrics").await.unwrap();
    assert!(metrics.contains("muster_unreadable_objects_total{kind=\"Job\"} 1\n"), "{metrics}");

    // It is in a list too, beside a Job that must be recorded and one that must be missed.
    let gone = lab.running_job("gone").await;
    lab.kill(Service::KubeWatcher);
    lab.delete(&gone).await;
    lab.create(&job("neighbour", FOREVER)).await;
    lab.cluster.start().await.unwrap();
    lab.restart(Service::KubeWatcher);
    lab.build("gone", "LOST").await;
    lab.build("neighbour", "RUNNING").await;
    lab.catch_up().await;
    lab.build("broken", "RUNNING").await;

    proxy.set(ProxyFault::None);
    lab.finish(&broken, "0").await;
    lab.build("broken", "SUCCEEDED").await;
    until_ok(async || lab.builds("").await, |list| list.freshness.as_ref().unwrap().problems.is_empty()).await;
}

#[tokio::test]
async fn object_with_no_uid_keeps_any_list_from_proving_absence() {
    let (lab, proxy) = lab_with_proxy(&[]).await;
    let mut manifest = job("nameless", FOREVER);
    manifest["metadata"]["labels"] = json!({"spoil": "no"});
    let nameless = lab.create(&manifest).await;
    lab.build("nameless", "RUNNING").await;

    let uid = format!(r#""uid":{}"#, nameless["metadata"]["uid"]).leak();
    proxy.set(ProxyFault::Garble(uid, r#""uid":0"#));
    lab.patch(&nameless, json!({"metadata": {"labels": {"spoil": "yes"}}})).await;
    problem(&lab, "an object has no usable UID").await;
    proxy.until_injected(3).await;
    lab.running_job("other").await;
    lab.build("nameless", "RUNNING").await;

    proxy.set(ProxyFault::None);
    lab.catch_up().await;
    assert_eq!(lab.build("nameless", "RUNNING").await.labels["spoil"], "yes");
    assert_eq!(job_gaps(&lab).await, ["UnreadableEvent"]);
}

#[tokio::test]
async fn audit_finds_a_lost_event_and_nothing_in_mere_churn() {
    let variables =
        [(Service::KubeWatcher, "MUSTER_AUDIT_INTERVAL", "1s"), (Service::KubeWatcher, "MUSTER_LIST_PAGE_SIZE", "3")];
    let (lab, proxy) = lab_with_proxy(&variables).await;
    for round in 0..6 {
        let job = lab.running_job(&format!("churn-{round}")).await;
        lab.create(&muster_sandbox::manifests::job(&format!("quick-{round}"), &[("run-for", "1s")])).await;
        lab.catch_up().await;
        lab.delete(&job).await;
    }
    let missed = lab.running_job("missed").await;
    lab.catch_up().await;
    let gaps: i64 =
        sqlx::query_scalar("SELECT count(*) FROM coverage_gaps").fetch_one(&mut lab.backend.sql().await).await.unwrap();
    assert_eq!(gaps, 0);

    proxy.set(ProxyFault::DropEvents("DELETED"));
    lab.delete(&missed).await;
    lab.build("missed", "LOST").await;
    until(async || job_gaps(&lab).await, |gaps| *gaps == ["AuditFoundDrift"]).await;
}

#[tokio::test]
async fn machine_turns_unhealthy_with_no_event_and_unknown_when_the_feed_is_stale() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::MachineHealth, "MUSTER_STALE_AFTER", "5s");
    lab.start_all().await;
    lab.create(&muster_sandbox::manifests::node("sick", Some(std::time::Duration::from_secs(292)))).await;
    let request = GetMachineRequest { name: "sick".into(), ..Default::default() };
    let client = lab.health();
    let health = async || client.clone().get_machine(request.clone()).await.map(|machine| machine.get_ref().health());
    until_ok(health, |health| *health == Health::Unhealthy).await;
    let steps = "SELECT reason, record_time >= event_time FROM transitions WHERE name = 'sick' ORDER BY revision DESC";
    let last: (String, bool) = sqlx::query_as(steps).fetch_one(&mut lab.backend.sql().await).await.unwrap();
    assert_eq!(last, ("NodeNotReadyTimeout".to_owned(), true));

    lab.kill(Service::KubeWatcher);
    until_ok(health, |health| *health == Health::Unknown).await;
    assert!(lab.machines("").await.unwrap().machines.iter().all(|machine| machine.health() == Health::Unknown));
}

#[tokio::test]
async fn older_state_that_arrives_after_a_newer_one_is_ignored() {
    let (lab, proxy) = lab_with_proxy(&[]).await;
    let job = lab.running_job("ci").await;
    proxy.set(ProxyFault::ReplayEvents);
    for count in 1..=20 {
        lab.patch(&job, json!({"metadata": {"labels": {"count": count.to_string()}}})).await;
    }
    proxy.until_injected(20).await;
    lab.catch_up().await;
    assert_eq!(lab.build("ci", "RUNNING").await.labels["count"], "20");
}
