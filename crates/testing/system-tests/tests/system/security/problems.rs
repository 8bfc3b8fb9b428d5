//! `ListProblems` shows a caller only the kinds and the namespaces that the caller may list.

use muster_api::{error::Fault, v1::ListProblemsRequest};
use muster_sandbox::manifests::job;

use super::*;
use crate::harness::fault;

#[tokio::test]
async fn problems_are_limited_to_what_the_caller_may_list() {
    let (mut lab, _proxy) = Lab::secured().await;
    let boss = lab.start_secured().await;
    lab.add_namespace("other").await;
    for (namespace, name, script) in [
        ("default", "failed", &[("run-for", "0s"), ("exit-code", "1")][..]),
        ("default", "held-up", &[("waiting", "ImagePullBackOff")]),
        ("default", "fine", &[("run-for", "forever")]),
        ("other", "hidden", &[("waiting", "ImagePullBackOff")]),
    ] {
        let mut manifest = job(name, script);
        manifest["metadata"]["namespace"] = json!(namespace);
        lab.create(&manifest).await;
    }
    // The names of the problems, and the kinds that were left out.
    let list = async |token: &PathBuf, namespace: &str| {
        let request = ListProblemsRequest { namespace: namespace.into(), ..Default::default() };
        let mut tracker = BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(token)));
        let listed = tracker.list_problems(request).await?.into_inner();
        let names: Vec<_> = listed.problems.into_iter().map(|problem| problem.name).collect();
        Ok::<_, tonic::Status>((names, listed.forbidden_kinds))
    };
    let (names, _) = until_ok(async || list(&boss, "").await, |(names, _)| names.len() == 3).await;
    assert_eq!(names[0], "failed", "an error comes before the warnings");

    let (reader, _) = lab.user("reader", &["list"]).await;
    let (names, forbidden) = until_ok(async || list(&reader, "default").await, |_| true).await;
    assert_eq!((names, forbidden), (vec!["failed".to_owned(), "held-up".to_owned()], vec![]));
    assert_eq!(fault(list(&reader, "other").await), Fault::PermissionDenied);
    assert_eq!(fault(list(&reader, "").await), Fault::PermissionDenied);

    lab.create(&account("default", "author")).await;
    let rule = json!([{"apiGroups": ["muster.dev"], "resources": ["builddefinitions"], "verbs": ["list"]}]);
    lab.grant("author", Some("default"), rule).await;
    let author = lab.token("default", "author", json!({})).await;
    assert_eq!(
        until_ok(async || list(&author, "default").await, |_| true).await,
        (vec![], vec!["schedule".to_owned(), "build".to_owned()])
    );
}
