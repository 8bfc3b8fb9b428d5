//! This version must take over where a release stopped: from its checkpoints, and with its observations.

use muster_api::store::Feed;
use muster_model::feed::FEED;
use muster_sandbox::{Service, manifests};
use prost::Message;
use serde_json::{Value, json};

use super::quiet_cluster::QuietCluster;
use crate::harness::{Lab, time_at, until};

/// The kinds whose records stay as they are, however much time passes, while nothing happens in the cluster.
const STEADY_KINDS: [&str; 7] = ["Build", "BuildDefinition", "Host", "Machine", "MachineSet", "Worker", "WorkerPool"];

/// Lets all five services run on the database. `then` is the release's `records.json`.
pub(super) async fn assert_goes_on_from_the_checkpoints(lab: &mut Lab, then: &Value) {
    let bodies = lab.stored_bodies(FEED).await;
    let feeds: Vec<_> = bodies.iter().map(|body| Feed::decode(&body[..]).unwrap()).collect();
    let identity = feeds.iter().find(|feed| feed.kind == "Job").unwrap().cluster_identity.clone();
    let cluster = QuietCluster::start(lab, feeds).await;
    for service in &Service::ALL[1..] {
        lab.set(*service, "KUBECONFIG", &cluster.kubeconfig);
        lab.set(*service, "MUSTER_CLUSTER_IDENTITY", &identity);
        lab.set(*service, "MUSTER_MANAGE_NAMESPACES", "default");
    }
    lab.free_leases().await;
    lab.start_all().await;

    until(async || cluster.first_watches(), |watches| watches.len() == cluster.checkpoints().len()).await;
    assert_eq!(cluster.first_watches(), cluster.checkpoints());
    let now = lab.everything().await;
    // Events last only an hour, so those since the recording are rightly a gap.
    let gaps = "SELECT kind || ' ' || reason FROM coverage_gaps WHERE kind <> 'Event'";
    let gaps: Vec<String> = sqlx::query_scalar(gaps).fetch_all(&mut lab.backend.sql().await).await.unwrap();
    assert_eq!(gaps, ["Job Expired"], "there must be no gap but the recorded one");
    for kind in STEADY_KINDS {
        assert_eq!(verdicts(&now[kind]), verdicts(&then[kind]), "{kind}");
    }
    assert_running_build_can_end(lab, &cluster, then).await;
}

fn verdicts(records: &Value) -> Vec<String> {
    let verdict = |record: &Value| ["name", "uid", "phase", "reason"].map(|field| record[field].to_string()).join(" ");
    records.as_array().unwrap().iter().map(verdict).collect()
}

/// The Job's new version has no start time, so the build can keep that only through what the release stored.
async fn assert_running_build_can_end(lab: &Lab, cluster: &QuietCluster, then: &Value) {
    let is_running = |build: &&Value| build["phase"] == "RUNNING" && build["managed"] == true;
    let running = then["Build"].as_array().unwrap().iter().find(is_running).unwrap();
    let (source, end) = (&running["source"], manifests::stamp(jiff::Timestamp::now()));
    let completed = json!({"type": "Complete", "status": "True", "lastTransitionTime": end});
    cluster.change_job(json!({
        "metadata": {
            "namespace": "default",
            "name": source["name"],
            "uid": source["uid"],
            "labels": {"muster.dev/build": running["uid"]},
            "creationTimestamp": running["startTime"],
        },
        "spec": {},
        "status": {"succeeded": 1, "completionTime": end, "conditions": [completed]},
    }));
    let ended = lab.build_where("managed = true AND phase = SUCCEEDED").await;
    assert_eq!((json!(ended.uid), ended.start_time), (running["uid"].clone(), time_at(running, "/startTime")));
}
