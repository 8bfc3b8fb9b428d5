//! Capturing logs through a real API server, and reading them after the pod has gone.

use muster_sandbox::{
    Service,
    manifests::{job, node, workload},
};
use serde_json::{Value, json};

use crate::harness::{FOREVER, Lab, until};

const TOKEN: &str = concat!("ghp_", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hI6");

fn failing(name: &str, log: &str) -> Value {
    job(name, &[("run-for", "0s"), ("exit-code", "1"), ("log", log), ("exit-message", TOKEN)])
}

async fn stored_logs(lab: &Lab) -> i64 {
    let count = "SELECT count(*) FROM store.entries WHERE kind = 'container_log'";
    sqlx::query_scalar(count).fetch_one(&mut lab.backend.sql().await).await.unwrap()
}

#[tokio::test]
async fn log_is_captured_on_a_node_with_no_provider_such_as_that_of_a_host() {
    let lab = Lab::start().await;
    let mut of_host = node("host-1", None);
    of_host["spec"] = json!({});
    lab.create(&of_host).await;
    let mut pinned = failing("pinned", "error: no disk\n");
    pinned["spec"]["template"]["spec"]["nodeName"] = json!("host-1");
    lab.create(&pinned).await;
    lab.muster_until("logs build pinned", "error: no disk").await;
}

#[tokio::test]
async fn logs_outlast_their_pods_masked_and_only_where_they_are_wanted() {
    let mut lab = Lab::start().await;
    let noise = "compiling a module\n".repeat(5000);
    let log = format!("login with {TOKEN}\n\u{1b}[31merror: undefined symbol frob\u{1b}[0m\n{noise}one\ntwo\n");
    let mut private = failing("private", "a private matter\n");
    private["metadata"]["annotations"] = json!({"muster.dev/capture-logs": "false"});
    lab.create(&private).await;
    lab.create(&job("passes", &[("run-for", "0s"), ("log", "all is well\n")])).await;
    let failed = lab.create(&failing("fails", &log)).await;
    lab.muster_until("logs build fails", "two").await;
    lab.build("fails", "FAILED").await;
    lab.delete(&failed).await;
    lab.gone(&failed).await;

    assert_eq!(lab.muster("logs fails --tail 2 -c main --attempt 1").await.out, "one\ntwo\n");
    let tail = lab.muster("logs fails").await.says(0, &["Only the end of the log is stored"]).out;
    assert!((60_000..=65_536).contains(&tail.len()) && !tail.contains("frob"), "{}", tail.len());
    let excerpt = lab.muster("logs fails --excerpt").await.says(0, &["error: undefined symbol frob\n", "login with"]);
    let explained = lab.muster("explain fails").await.says(0, &["error: undefined symbol frob"]);
    assert!(!format!("{}{}", excerpt.out, explained.out).contains(&TOKEN[4..]));
    for (line, words) in [
        ("logs fails -c typo", "has logs of main"),
        ("logs fails --previous", "has no previous run"),
        ("logs fails --attempt 2", "attempt"),
        ("logs passes", "no log of the pod"),
    ] {
        lab.muster(line).await.says(1, &[words]);
    }

    // A Job that is deleted while it runs, and a worker that crashes.
    let cut_short = lab.create(&job("cut-short", &[FOREVER[0], ("log", "halfway\n")])).await;
    lab.build("cut-short", "RUNNING").await;
    let pod = lab.running_pods(&cut_short).await.remove(0);
    lab.patch(&pod, json!({"metadata": {"finalizers": ["test.example/hold"]}})).await;
    lab.delete(&cut_short).await;
    lab.muster_until("logs cut-short", "halfway").await;
    let script = [("run-for", "1s"), ("exit-code", "2"), ("log", "panic: no queue\n")];
    let pool = lab.create(&workload("Deployment", "queue", 1, &script)).await;
    let worker = lab.workers_where("restart_count > 0", 1).await.remove(0);
    lab.muster_until(&format!("logs worker {} --previous", worker.name), "panic: no queue").await;
    lab.muster_until(&format!("explain worker {}", worker.name), "panic: no queue").await;
    lab.delete(&pool).await;
    lab.muster("logs private").await.says(1, &["no log of the pod"]);

    // No line is in any other entry, which is all that the SQL views read, nor in Muster's own logs.
    let elsewhere = "SELECT count(*) FROM store.entries entry WHERE position('frob' IN body) > 0 \
        OR position(convert_to($1, 'UTF8') IN body) > 0 OR entry::text LIKE '%frob%'";
    let found = sqlx::query_scalar::<_, i64>(elsewhere).bind(TOKEN).fetch_one(&mut lab.backend.sql().await).await;
    assert_eq!(found.unwrap(), 0);
    for file in std::fs::read_dir(lab.backend.wiring.sandbox.logs()).unwrap() {
        assert!(!std::fs::read_to_string(file.unwrap().path()).unwrap().contains("undefined symbol"));
    }

    // With capture off nothing is added, and a budget of nothing removes every log and no record.
    lab.set(Service::KubeWatcher, "MUSTER_CAPTURE_LOGS", "false");
    lab.crash(Service::KubeWatcher).await;
    lab.create(&failing("unheard", "nobody hears this\n")).await;
    lab.build("unheard", "FAILED").await;
    lab.catch_up().await;
    lab.muster("logs unheard").await.says(1, &["capture is off"]);
    assert!(stored_logs(&lab).await >= 3);
    lab.set(Service::StateStore, "MUSTER_CONTAINER_LOG_BUDGET_MIB", "0");
    lab.set(Service::StateStore, "MUSTER_EVIDENCE_RETENTION", "2s");
    lab.crash(Service::StateStore).await;
    until(async || stored_logs(&lab).await, |count| *count == 0).await;
    lab.build("fails", "FAILED").await;
}
