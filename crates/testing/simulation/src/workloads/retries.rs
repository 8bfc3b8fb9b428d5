//! Jobs that ask to be run again and are evicted, a retry by hand, and a Job that fails by its own fault.

use muster_api::v1::{Build, RetryBuildRequest, build_tracker_client::BuildTrackerClient};
use muster_invariants::Request;
use muster_model::marks::RETRY_ANNOTATION;
use muster_sandbox::manifests;
use serde_json::json;

use super::actor::{Actor, call_with_retries};
use crate::{
    cluster::{Path, harm},
    process::Component,
    recorder::MANAGED,
    webhook::BROKEN_JOB,
};

pub(super) async fn evict_and_retry(mut actor: Actor) {
    let broken = manifests::job(BROKEN_JOB, &[("run-for", "6s"), ("exit-code", "3")]);
    actor.create(MANAGED, broken);
    for name in ["lasting", "fleeting"] {
        let mut job = manifests::job(name, &[("run-for", "8s")]);
        job["metadata"]["annotations"] = json!({RETRY_ANNOTATION: "2"});
        // The Job and its copy go while a late request to make the copy may still be on its way.
        job["spec"]["ttlSecondsAfterFinished"] = if name == "fleeting" { json!(13) } else { json!(null) };
        actor.create(MANAGED, job);
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        actor.wait_up_to(4).await;
        actor.etcd(|etcd| harm::evict(etcd, &Path::new("Pod", MANAGED, &format!("{name}-0"))));
    }

    actor.wait_up_to(10).await;
    let mut api = BuildTrackerClient::new(actor.api_channel(Component::Builds));
    if let Some(build) = actor.records::<Build>("build").into_iter().find(|build| build.name == "lasting") {
        actor.journal(Request::RetryBuild(build.uid.clone()));
        let request = RetryBuildRequest { uid: build.uid, ..Default::default() };
        call_with_retries(async || api.retry_build(request.clone()).await).await;
    }
}
