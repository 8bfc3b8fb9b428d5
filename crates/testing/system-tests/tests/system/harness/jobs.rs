//! Checking builds against real Jobs.

use futures::{StreamExt, TryStreamExt};
use kube::api::{WatchEvent, WatchParams};
use muster_api::v1::Build;
use muster_sandbox::manifests::{api_of, job};
use serde_json::{Value, json};

use super::lab::{Lab, time_at};

#[track_caller]
pub fn assert_times_are_the_jobs(build: &Build, job: &Value) {
    let expected = ["/metadata/creationTimestamp", "/status/startTime", "/status/completionTime"]
        .map(|pointer| time_at(job, pointer));
    assert_eq!([build.create_time, build.start_time, build.end_time], expected);
    assert_eq!(build.source.as_ref().unwrap().uid, job["metadata"]["uid"]);
}

/// Runs a Job that Kubernetes deletes as soon as it completes. Returns its last state.
pub async fn run_fleeting_job(lab: &Lab, name: &str) -> Value {
    let mut manifest = job(name, &[("run-for", "2s")]);
    manifest["spec"]["ttlSecondsAfterFinished"] = json!(0);
    let created = lab.create(&manifest).await;
    let (version, params) =
        (created["metadata"]["resourceVersion"].as_str().unwrap(), WatchParams::default().timeout(90));
    let mut events = api_of(&lab.cluster.client, &created).watch(&params, version).await.unwrap().boxed();
    loop {
        if let WatchEvent::Deleted(last) = events.try_next().await.unwrap().expect("the Job was never deleted") {
            return serde_json::to_value(last).unwrap();
        }
    }
}
