//! A finding covers only what its caller may see, and nobody gains a right by a retry.

use muster_api::{
    error::Fault,
    v1::{GetFindingRequest, ListFindingsRequest, RetryBuildRequest, findings_client::FindingsClient},
};

use super::*;
use crate::harness::{assert_refused, fault};

#[tokio::test]
async fn a_caller_sees_the_share_of_their_namespace_and_retries_only_what_they_may_create() {
    let (mut lab, _proxy) = Lab::secured().await;
    lab.set(Service::BuildTracker, "MUSTER_RETRY_NAMESPACES", "default");
    let boss = lab.start_secured().await;
    lab.start_findings().await;
    lab.add_namespace("other").await;
    let jobs = [("default", "ours"), ("other", "secret-1"), ("other", "secret-2"), ("other", "secret-3")];
    for (_, pod) in
        futures::future::join_all(jobs.map(|(namespace, name)| lab.job_on_first_node(namespace, name))).await
    {
        lab.evict(&pod).await;
    }
    let client = |token| FindingsClient::new(lab.connect(Service::Findings, Some(token)));
    let list = async |token, namespace: &str| {
        let request = ListFindingsRequest { namespace: namespace.into(), ..Default::default() };
        client(token).list_findings(request).await.map(|listed| listed.into_inner().findings)
    };
    let whole =
        until_ok(async || list(&boss, "").await, |all| all.len() == 1 && all[0].record_count == 4).await.remove(0);

    let (reader, _) = lab.user("reader", &["*"]).await;
    let share = until_ok(async || list(&reader, "default").await, |all| all.len() == 1).await.remove(0);
    assert_eq!((share.record_count, share.members.len(), &*share.subject), (1, 1, "node-1"));
    assert!(!format!("{share:?}").contains("secret") && !share.message.contains('4'), "{share:?}");
    assert_eq!(fault(list(&reader, "other").await), Fault::PermissionDenied);
    assert_eq!(fault(list(&reader, "").await), Fault::PermissionDenied);
    let by_uid = client(&reader).get_finding(GetFindingRequest { uid: whole.uid, ..Default::default() }).await;
    assert!(!format!("{by_uid:?}").contains("secret"), "{by_uid:?}");

    let request = RetryBuildRequest { namespace: "default".into(), name: "ours".into(), ..Default::default() };
    let tracker = BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&reader)));
    let retry = async || tracker.clone().retry_build(request.clone()).await;
    assert_refused(retry().await, Fault::PermissionDenied, "jobs");
    let rule = json!([{"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create"]}]);
    lab.grant("reader", Some("default"), rule).await;
    until_ok(retry, |copy| copy.get_ref().retry_of == share.members[0].uid).await;
}
