//! An explanation says nothing of builds that its caller may not read.

use muster_api::v1::ExplainBuildRequest;
use muster_sandbox::manifests::{job, node};

use super::*;

/// Fails three builds on one Node. `reader` has rights in `default` only, and the namespace `other` exists.
pub(super) async fn counts_only_readable_builds(
    lab: &Lab,
    boss: &BuildTrackerClient<Connection>,
    reader: &BuildTrackerClient<Connection>,
) {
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
