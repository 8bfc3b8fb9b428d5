//! Rollouts against the real controllers of each kind of pool.

use super::*;

const SECRET: &str = "hunter2";

/// A patch that gives a workload this image and this value of a variable.
fn template(image: &str, value: &str) -> Value {
    let container = json!({"name": "main", "image": image, "env": [{"name": "KEY", "value": value}]});
    json!({"spec": {"template": {"spec": {"containers": [container], "tolerations": [{"operator": "Exists"}]}}}})
}

#[tokio::test]
async fn a_rollout_and_its_rollback_are_on_record_though_muster_was_killed_for_both() {
    let mut lab = Lab::start().await;
    let mut workloads = Vec::new();
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let mut manifest = workload(kind, &kind.to_lowercase(), 1, &[]);
        manifest["spec"]["template"]["spec"] = template("web:v1", "old")["spec"]["template"]["spec"].take();
        if kind == "DaemonSet" {
            manifest["spec"].as_object_mut().unwrap().remove("replicas");
        }
        workloads.push(lab.create(&manifest).await);
    }
    lab.rollouts_where("revision = 1 AND phase = COMPLETE", 3).await;

    Service::ALL.into_iter().for_each(|service| lab.kill(service));
    for (image, value) in [("web:v2", SECRET), ("web:v1", "old")] {
        for workload in &workloads {
            lab.patch(workload, template(image, value)).await;
            let is_taken_up = |now: &Option<Value>| {
                now.as_ref().is_some_and(|now| now["status"]["observedGeneration"] == now["metadata"]["generation"])
            };
            crate::harness::until(async || lab.get(workload).await, is_taken_up).await;
        }
    }
    lab.start_all().await;

    let latest = lab.rollouts_where("revision = 3 AND phase = COMPLETE AND current = true", 3).await;
    assert!(latest.iter().all(|third| third.rollback_to == 1), "{latest:?}");
    for second in lab.rollouts_where("revision = 2 AND current = false", 3).await {
        assert!(second.summary.starts_with("Revision 2 changed the image from v1 to v2"), "{second:?}");
        assert!(second.changes.iter().any(|change| change.name == "KEY"), "{second:?}");
        assert_ne!(second.phase(), rollout::Phase::Lost, "{second:?}");
    }
    lab.rollouts_where("", 9).await;
    lab.muster("wait rollout deployment").await.says(0, &["rolled back to revision 1"]);

    let stored = "SELECT count(*) FROM store.entries WHERE position($1::bytea IN body) > 0";
    for (text, is_stored) in [("web:v2", true), (SECRET, false)] {
        let query = sqlx::query_scalar::<_, i64>(stored).bind(text.as_bytes());
        assert_eq!(query.fetch_one(&mut lab.backend.sql().await).await.unwrap() > 0, is_stored, "{text}");
    }
}

#[tokio::test]
async fn wait_fails_as_soon_as_the_new_image_is_missing_and_says_what_changed() {
    let lab = Lab::start().await;
    let web = lab.deploy("web", 1, &[]).await;
    lab.patch(&web, template("registry.example/web:v2-typo", "old")).await;
    lab.muster("wait rollout web").await.says(3, &["Revision 2 changed the image", "v2-typo: not found"]);
    lab.muster("explain pool/web").await.says(0, &["Just before", "Revision 2 changed the image"]);
    lab.muster("status").await.says(0, &["default/web", "Revision 2 changed the image"]);
}
