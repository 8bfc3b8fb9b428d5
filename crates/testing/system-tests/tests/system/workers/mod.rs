//! Workers against the real Deployment and StatefulSet controllers, with real processes killed.

pub mod example;
mod managed;
mod refused_heartbeats;
mod rollouts;
mod tracked;

use muster_api::v1::{heartbeat_worker_response::Instruction, *};
use muster_sandbox::{Service, manifests::workload};
use serde_json::{Value, json};
use tonic::{Response, Status};

use crate::harness::{Lab, until_ok};

impl Lab {
    /// Creates a Deployment with these settings as annotations, and waits for its pool and its ready workers.
    async fn deploy(&self, name: &str, replicas: u32, settings: &[(&str, &str)]) -> Value {
        let mut manifest = workload("Deployment", name, replicas, &[]);
        manifest["metadata"]["annotations"] =
            settings.iter().map(|(key, value)| (format!("muster.dev/{key}"), *value)).collect();
        let deployment = self.create(&manifest).await;
        let ready = |pool: &WorkerPool| pool.phase_counts.get("READY").map_or(0, |count| count.unsigned_abs());
        self.pool(name, |pool| ready(pool) == replicas && muster_api::holds(&pool.conditions, "Updated")).await;
        deployment
    }

    async fn scale(&self, workload: &Value, replicas: u32) {
        self.patch(workload, json!({"spec": {"replicas": replicas}})).await;
    }

    /// Waits until a pool is as wanted.
    async fn pool(&self, name: &str, wanted: impl Fn(&WorkerPool) -> bool) -> WorkerPool {
        let request = GetWorkerPoolRequest { namespace: "default".into(), name: name.into(), ..Default::default() };
        until_ok(async || self.registry().get_worker_pool(request.clone()).await.map(Response::into_inner), wanted)
            .await
    }

    async fn update_pool(&self, name: &str, paths: &[&str], change: WorkerPool) -> Result<WorkerPool, Status> {
        let worker_pool = Some(WorkerPool { namespace: "default".into(), name: name.into(), ..change });
        let update_mask = Some(prost_types::FieldMask { paths: paths.iter().map(ToString::to_string).collect() });
        self.registry()
            .update_worker_pool(UpdateWorkerPoolRequest { worker_pool, update_mask, validate_only: false })
            .await
            .map(Response::into_inner)
    }

    async fn create_worker(&self, pool: &str, request_id: &str) -> Result<Worker, Status> {
        let request = CreateWorkerRequest {
            namespace: "default".into(),
            pool: pool.into(),
            request_id: request_id.into(),
            ..Default::default()
        };
        self.registry().create_worker(request).await.map(Response::into_inner)
    }

    async fn register(&self, pool: &str, pod: &Value) -> Result<Worker, Status> {
        let [pod_name, pod_uid] = ["name", "uid"].map(|field| pod["metadata"][field].as_str().unwrap().to_owned());
        let request = RegisterWorkerRequest {
            namespace: "default".into(),
            pool: pool.into(),
            pod_name,
            pod_uid,
            ..Default::default()
        };
        Ok(self.registry().register_worker(request).await?.into_inner().worker.unwrap())
    }

    async fn heartbeat(&self, worker: &Worker, busy: bool) -> Instruction {
        let request =
            HeartbeatWorkerRequest { uid: worker.uid.clone(), busy, note: "order 7".into(), ..Default::default() };
        until_ok(async || self.registry().heartbeat_worker(request.clone()).await, |_| true)
            .await
            .get_ref()
            .instruction()
    }

    /// Waits until a worker matches a filter.
    async fn worker(&self, worker: &Worker, filter: &str) -> Worker {
        self.workers_where(&format!("uid = '{}' AND {filter}", worker.uid), 1).await.remove(0)
    }
}
