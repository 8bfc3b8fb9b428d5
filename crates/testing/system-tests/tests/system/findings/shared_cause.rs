//! One Node takes twelve builds.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::*;
use crate::harness::curl;

#[tokio::test]
async fn twelve_evictions_give_one_finding_and_one_notice_id_though_the_service_is_killed_halfway() {
    let (mut lab, webhook) = (Lab::start().await, Webhook::start().await);
    lab.set(Service::Findings, "MUSTER_WEBHOOK_URL", format!("{}/slow", webhook.url));
    lab.set(Service::Findings, "MUSTER_NOTIFY_DELAY", "10s");
    lab.set(Service::Findings, "MUSTER_PUBLIC_URL", "https://muster.example");
    lab.start_findings().await;
    let names: Vec<_> = (0..12).map(|number| format!("ci-{number}")).collect();
    let jobs = join_all(names.iter().map(|name| lab.job_on_first_node("default", name))).await;

    join_all(jobs[..6].iter().map(|(_, pod)| lab.evict(pod))).await;
    lab.muster_until("get findings", "node-1").await;
    lab.kill(Service::Findings);
    join_all(jobs[6..].iter().map(|(_, pod)| lab.evict(pod))).await;
    join_all(names.iter().map(|name| lab.build(name, "FAILED"))).await;
    lab.restart(Service::Findings);

    // The service is killed again while the webhook has the notice and has not answered.
    let notice = webhook.told("/slow", &[]).await.body;
    lab.restart(Service::Findings);
    lab.muster_until("get notifications", "DELIVERED").await;
    let ids: Vec<_> = webhook.sent_to("/slow").iter().map(|sent| sent.headers["webhook-id"].clone()).collect();
    assert!(ids.len() >= 2 && BTreeSet::from_iter(&ids).len() == 1, "{:#?}", webhook.sent_to("/slow"));

    let mut sql = lab.backend.sql().await;
    let rows = "SELECT uid, type, subject, record_count FROM findings";
    let rows: Vec<(String, String, String, i32)> = sqlx::query_as(rows).fetch_all(&mut sql).await.unwrap();
    let uid = rows[0].0.clone();
    assert_eq!(rows, [(uid.clone(), "SHARED_CAUSE".into(), "node-1".into(), 12)]);
    let told: Vec<String> =
        sqlx::query_scalar("SELECT about_uid FROM notifications").fetch_all(&mut sql).await.unwrap();
    assert_eq!(told, [uid.as_str()]);
    let data = &notice["data"];
    assert_eq!(
        (&data["class"], &data["link"]),
        (&json!("INFRASTRUCTURE"), &json!(format!("https://muster.example/findings/{uid}")))
    );
    assert!(data["cause"].as_str().unwrap().contains("node-1") && data["advice"] != "", "{data}");

    let problems = lab.problems().await;
    assert!(matches!(&problems[..], [only] if only["cause"].as_str().unwrap().contains("12 builds")), "{problems:#?}");
    lab.muster("explain build ci-11").await.says(0, &["Findings", "12 builds"]);
    lab.muster(&format!("explain finding node-1-{}", &uid[..5])).await.says(0, &["ci-0", "ci-11"]);
    lab.muster("timeline --since 1h").await.says(0, &["finding"]);
    lab.muster("summary --by node --compare").await.says(0, &["node-1", "12", "LOST-TO-INFRA"]);
    lab.muster("summary --by cause").await.says(0, &["EvictionByEvictionAPI", "12"]);
    let metrics = format!("{}/metrics", lab.findings.admin.url());
    let is_counted = |line: &str| line.starts_with("muster_open_findings{") && line.ends_with("} 1.0");
    until(async || curl(&metrics, &[]).await.body, |body| body.lines().any(is_counted)).await;
}
