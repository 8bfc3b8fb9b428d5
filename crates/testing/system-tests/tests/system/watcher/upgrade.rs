//! When the stored observations were made by a release, or with settings, that kept fewer fields.

use muster_api::store::{Feed, Observation};
use muster_sandbox::Service;
use prost::Message;
use serde_json::json;

use super::{all_gaps, feed, live_observations};
use crate::harness::{Lab, run_fleeting_job, until};

/// Rewrites the body of each entry of a kind.
async fn rewrite<M: Message + Default>(lab: &Lab, kind: &str, change: impl Fn(&mut M)) {
    let mut sql = lab.backend.sql().await;
    let select = sqlx::query_as("SELECT id, body FROM store.entries WHERE kind = $1").bind(kind);
    let rows: Vec<(String, Vec<u8>)> = select.fetch_all(&mut sql).await.unwrap();
    for (id, body) in rows {
        let mut message = M::decode(&body[..]).unwrap();
        change(&mut message);
        let update = sqlx::query("UPDATE store.entries SET body = $1 WHERE kind = $2 AND id = $3");
        update.bind(message.encode_to_vec()).bind(kind).bind(id).execute(&mut sql).await.unwrap();
    }
}

/// Waits until the feeds of Jobs and pods have been compared with a list that began after this call.
async fn audited(lab: &Lab) {
    let now = Some(jiff::Timestamp::now().into());
    for kind in ["Job", "Pod"] {
        until(async || feed(lab, kind).await, |feed| feed.agreed_time > now).await;
    }
}

#[tokio::test]
async fn unchanged_objects_gain_new_fields_with_no_gap_and_no_history_is_lost() {
    let mut lab = Lab::start().await;
    let job = lab.running_job("steady").await;
    // This version differs in nothing that is kept, so the observation stays at an older one.
    lab.patch(&job, json!({"metadata": {"annotations": {"ci/link": "here"}}})).await;
    lab.catch_up().await;

    // Release 0.1.0 kept neither of these fields.
    lab.kill(Service::KubeWatcher);
    run_fleeting_job(&lab, "fleeting").await;
    rewrite(&lab, "Pod", |pod: &mut Observation| pod.owner_api_version.clear()).await;
    rewrite(&lab, "feed", |feed: &mut Feed| feed.fold_signature = 0).await;
    lab.restart(Service::KubeWatcher);
    let owners = async || live_observations(&lab, "Pod").await.into_iter().map(|pod| pod.owner_api_version).collect();
    until(owners, |owners: &Vec<_>| *owners == ["batch/v1"]).await;
    lab.build("fleeting", "SUCCEEDED").await;
    until(async || feed(&lab, "Job").await, |feed| feed.fold_signature != 0).await;

    lab.set(Service::KubeWatcher, "MUSTER_ANNOTATIONS", "ci/link");
    lab.restart(Service::KubeWatcher);
    until(async || live_observations(&lab, "Job").await, |jobs| jobs[0].annotations.contains_key("ci/link")).await;

    lab.set(Service::KubeWatcher, "MUSTER_AUDIT_INTERVAL", "1s");
    lab.restart(Service::KubeWatcher);
    audited(&lab).await;
    assert_eq!(all_gaps(&lab).await, [""; 0]);
}
