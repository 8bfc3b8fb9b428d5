//! The findings service, as a real process. `security::findings` has the test of who sees what.

mod notifications;
mod shared_cause;

use muster_sandbox::{Service, manifests};
use serde_json::{Value, json};

use crate::harness::{FOREVER, Lab, Webhook, until};

impl Lab {
    /// Writes the routes file that the findings service reads.
    fn write_routes(&mut self, text: &str) -> String {
        let path = self.backend.wiring.sandbox.files().join("routes.yaml");
        // Kubernetes replaces a mounted file in one step too.
        std::fs::write(path.with_extension("new"), text).unwrap();
        std::fs::rename(path.with_extension("new"), &path).unwrap();
        self.set(Service::Findings, "MUSTER_NOTIFY_FILE", &path);
        path.display().to_string()
    }

    /// Starts the findings service, and waits until it has noted its first start. It tells of nothing before that.
    pub async fn start_findings(&mut self) {
        self.has_findings = true;
        self.crash(Service::Findings).await;
        let count = "SELECT count(*) FROM store.entries WHERE kind = 'findings_start'";
        let mut sql = self.backend.sql().await;
        until(async || sqlx::query_scalar(count).fetch_one(&mut sql).await.unwrap(), |count: &i64| *count == 1).await;
    }

    /// Starts a Job on the Node `node-1`, and returns the Job and its running pod.
    pub async fn job_on_first_node(&self, namespace: &str, name: &str) -> (Value, Value) {
        let mut job = manifests::job(name, FOREVER);
        (job["metadata"]["namespace"], job["spec"]["template"]["spec"]["nodeName"]) =
            (json!(namespace), json!("node-1"));
        let job = self.create(&job).await;
        let pod = self.running_pods(&job).await.remove(0);
        (job, pod)
    }
}
