//! Namespaces, and rights.

use muster_api::v1::ListBuildsRequest;
use muster_sandbox::{Service, manifests::job};
use serde_json::{Value, json};

use super::{job_gaps, problem};
use crate::harness::{FOREVER, Lab, until, until_ok, write_kubeconfig};

async fn job_in(lab: &Lab, namespace: &str) -> Value {
    lab.add_namespace(namespace).await;
    let mut manifest = job(namespace, FOREVER);
    manifest["metadata"]["namespace"] = json!(namespace);
    lab.create(&manifest).await
}

#[tokio::test]
async fn what_leaves_the_watched_namespaces_is_lost_and_is_corrected_when_it_returns() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::StateStore, "MUSTER_EVIDENCE_RETENTION", "1s");
    lab.start_all().await;
    let (_, dropped) = (job_in(&lab, "kept").await, job_in(&lab, "dropped").await);
    let (kept, first) = (lab.build("kept", "RUNNING").await, lab.build("dropped", "RUNNING").await);

    lab.set(Service::KubeWatcher, "MUSTER_NAMESPACES", "kept, default");
    lab.restart(Service::KubeWatcher);
    let lost = lab.build("dropped", "LOST").await;
    assert!(lost.reason == "OutOfScope" && lost.message.contains("MUSTER_NAMESPACES"), "{lost:?}");
    lab.catch_up().await;
    assert_eq!(lab.build("kept", "RUNNING").await, kept);
    assert_eq!(job_gaps(&lab).await, ["ScopeChanged", "ScopeChanged"]);

    // Once its last state is pruned, the record is in the database only.
    let mut sql = lab.backend.sql().await;
    let tombstones = "SELECT count(*) FROM store.entries WHERE kind = 'Job' AND ended_at IS NOT NULL";
    until(async || sqlx::query_scalar::<_, i64>(tombstones).fetch_one(&mut sql).await.unwrap(), |count| *count == 0)
        .await;
    lab.finish(&dropped, "0").await;
    lab.set(Service::KubeWatcher, "MUSTER_NAMESPACES", "");
    lab.restart(Service::KubeWatcher);
    assert_eq!(lab.build("dropped", "SUCCEEDED").await.uid, first.uid);
}

#[tokio::test]
async fn forbidden_namespace_blinds_only_itself_and_reading_is_all_that_the_watcher_needs() {
    let mut lab = Lab::prepare().await;
    let (_, closed) = (job_in(&lab, "open").await, job_in(&lab, "closed").await);
    let rbac = |kind: &str, namespace: Option<&str>, rest: Value| {
        let mut object = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "m", "namespace": namespace}});
        object.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
        object
    };
    let binding =
        |kind: &str| json!({"roleRef": {"kind": kind, "name": "m"}, "subjects": [{"kind": "User", "name": "watcher"}]});
    let reads = |resources: Value| json!({"apiGroups": ["", "apps", "batch"], "resources": resources, "verbs": ["list", "watch"]});
    let identity =
        json!({"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]});
    lab.create(&rbac("ClusterRole", None, json!({"rules": [reads(json!(["nodes"])), identity]}))).await;
    lab.create(&rbac("ClusterRoleBinding", None, binding("ClusterRole"))).await;
    let kinds: Vec<_> = muster_observe::SOURCES.iter().map(|kind| kind.plural).collect();
    for namespace in ["open", "closed"] {
        lab.create(&rbac("Role", Some(namespace), json!({"rules": [reads(json!(kinds))]}))).await;
        lab.create(&rbac("RoleBinding", Some(namespace), binding("Role"))).await;
    }
    let admin: Value = serde_json::from_slice(&std::fs::read(&lab.cluster.kubeconfig).unwrap()).unwrap();
    let user = json!({"token": admin["users"][0]["user"]["token"], "as": "watcher"});
    let kubeconfig = write_kubeconfig(&lab, "limited", admin["clusters"][0]["cluster"].clone(), user);
    lab.set(Service::KubeWatcher, "KUBECONFIG", kubeconfig);
    lab.set(Service::KubeWatcher, "MUSTER_NAMESPACES", "open,closed");
    lab.start_all().await;
    lab.build("closed", "RUNNING").await;

    lab.delete(&lab.get(&rbac("RoleBinding", Some("closed"), json!({}))).await.unwrap()).await;
    problem(&lab, "Jobs in closed cannot be followed: the API server answered 403").await;
    lab.delete(&closed).await;
    let now = Some(jiff::Timestamp::now().into());
    let request = ListBuildsRequest { namespace: "open".into(), ..Default::default() };
    let freshness =
        async || lab.tracker().list_builds(request.clone()).await.map(|list| list.into_inner().freshness.unwrap());
    assert_eq!(until_ok(freshness, |freshness| freshness.confirmed_through > now).await.problems, [""; 0]);
    lab.build("closed", "RUNNING").await;

    lab.create(&rbac("RoleBinding", Some("closed"), binding("Role"))).await;
    lab.build("closed", "CANCELLED").await;
}
