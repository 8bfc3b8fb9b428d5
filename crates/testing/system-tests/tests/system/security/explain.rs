//! An explanation says nothing of builds that its caller may not read.

use muster_api::v1::ExplainBuildRequest;
use muster_sandbox::manifests::{job, node};

use super::*;

#[tokio::test]
async fn an_explanation_counts_only_builds_that_its_caller_may_read() {
    let (mut lab, _proxy) = Lab::secured().await;
    let boss = lab.start_secured().await;
    let boss = &BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&boss)));
    lab.add_namespace("other").await;
    // This user has rights in the namespace `default` only.
    let (token, _binding) = lab.user("reader", &["get", "list"]).await;
    let reader = &BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&token)));

    lab.create(&node("shared", None)).await;
    for (namespace, name) in [("default", "lost"), ("default", "lost-too"), ("other", "hidden")] {
        let mut manifest = job(name, &[("run-for", "0s"), ("exit-code", "255"), ("exit-reason", "Unknown")]);
        manifest["metadata"]["namespace"] = json!(namespace);
        manifest["spec"]["template"]["spec"]["nodeName"] = json!("shared");
        lab.create(&manifest).await;
    }
    let request = ExplainBuildRequest { namespace: "default".into(), name: "lost".into(), ..Default::default() };
    let explain = async |client: &BuildTrackerClient<Connection>| client.clone().explain_build(request.clone()).await;
    until_ok(async || explain(boss).await, |explained| explained.get_ref().other_builds_failed_on_node == 2).await;

    let explained = explain(reader).await.unwrap().into_inner();
    assert_eq!(explained.other_builds_failed_on_node, 1);
    assert!(explained.explanation.unwrap().summary.contains("took 1 other build with it"));
}
