//! Deployments and StatefulSets that scale, roll, lose pods and Nodes; and a managed pool whose workers send heartbeats.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use muster_api::v1::{heartbeat_worker_response::Instruction, worker_registry_client::WorkerRegistryClient, *};
use muster_invariants::{Event, Request};
use muster_sandbox::manifests;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    actor::{Actor, call_with_retries, mask, seconds},
    rollouts::edit_template,
};
use crate::{
    cluster::{Etcd, Path, harm, text},
    process::Component,
    recorder::{MANAGED, TRACKED},
};

const POOL: &str = "pool";
const HEARTBEAT_PERIOD: u64 = 5;

/// As `kubectl rollout restart` does.
fn roll_out(etcd: &mut Etcd, path: &Path) {
    let restart = json!({"metadata": {"annotations": {"restartedAt": etcd.stamp()}}});
    edit_template(etcd, path, &restart);
}

/// A running pod's readiness probe begins to fail, or to pass.
fn probe(etcd: &mut Etcd, pod: &Path, passes: bool) {
    if etcd.get(pod).is_some_and(|pod| pod["status"]["phase"] == "Running") {
        etcd.set_condition(pod, "Ready", passes);
    }
}

pub(super) async fn tracked(mut actor: Actor) {
    let has_spare_node = actor.world.replicas(Component::Builds).is_empty();
    if has_spare_node {
        actor.add_node("spare", true);
    }
    for turn in 0..9 {
        let (kind, name) =
            if turn == 0 || actor.random.u8(..3) > 0 { ("Deployment", "web") } else { ("StatefulSet", "db") };
        let (path, pod, replicas) =
            (Path::new(kind, TRACKED, name), actor.pick("Pod", TRACKED), actor.random.u32(1..=3));
        let (choice, passes) = (actor.random.u8(..9), actor.random.bool());
        if actor.create(TRACKED, manifests::workload(kind, name, replicas, &[])).is_none() {
            actor.etcd(|etcd| match (choice, &pod) {
                (0, _) => etcd.delete(&path),
                (1, _) => roll_out(etcd, &path),
                (2, Some(pod)) => harm::delete(etcd, pod),
                (3, Some(pod)) => harm::force_delete(etcd, pod),
                (4, Some(pod)) => harm::evict(etcd, pod),
                (5, Some(pod)) => probe(etcd, pod, passes),
                (6, _) if has_spare_node => etcd.remove(&Path::new("Node", "", "spare")),
                _ => drop(etcd.update(&path, |it| it["spec"]["replicas"] = json!(replicas))),
            });
        }
        actor.wait_up_to(7).await;
    }
}

pub(super) async fn managed(mut actor: Actor) {
    let (mut api, path) =
        (WorkerRegistryClient::new(actor.api_channel(Component::Workers)), Path::new("Deployment", MANAGED, POOL));
    let silenced = Arc::new(Mutex::new(BTreeSet::new()));
    tokio::spawn(run_workers(actor.fork(), silenced.clone()));
    actor.create(MANAGED, manifests::workload("Deployment", POOL, 2, &[]));
    let settings = PoolSettings {
        heartbeat_period: seconds(HEARTBEAT_PERIOD),
        heartbeat_timeout: seconds(20),
        start_timeout: seconds(40),
        stop_grace: seconds(15),
        ..PoolSettings::default()
    };
    let (namespace, name) = (MANAGED.to_owned(), POOL.to_owned());
    let pool = WorkerPool { namespace, name, managed: true, settings: Some(settings), ..WorkerPool::default() };
    for turn in 0..8 {
        actor.wait_up_to(7).await;
        let pod = actor.pick("Pod", MANAGED).and_then(|pod| actor.etcd(|etcd| etcd.get(&pod)));
        let is_live = |worker: &Worker| worker.managed && worker.end_time.is_none();
        let worker = actor.records("worker").into_iter().find(is_live);
        match (if turn == 0 { u8::MAX } else { actor.random.u8(..11) }, pod, worker) {
            (0, _, Some(Worker { uid, .. })) => {
                actor.journal(Request::StopWorker(uid.clone()));
                let request = StopWorkerRequest { uid, ..Default::default() };
                call_with_retries(async || api.stop_worker(request.clone()).await).await;
            }
            (1, ..) => {
                let (namespace, pool, request_id) = (MANAGED.to_owned(), POOL.to_owned(), actor.request_id());
                let request = CreateWorkerRequest { namespace, pool, request_id, ..Default::default() };
                call_with_retries(async || api.create_worker(request.clone()).await).await;
            }
            (2, Some(pod), _) => {
                let uid = text(&pod["metadata"]["uid"]);
                silenced.lock().insert(uid.to_owned());
                actor.world.recorder.note(Event::HeartbeatsStopped(uid.to_owned()));
            }
            (3, Some(pod), _) => actor.etcd(|etcd| etcd.delete(&Path::of(&pod))),
            (4, ..) => actor.etcd(|etcd| roll_out(etcd, &path)),
            (5, ..) => drop(actor.etcd(|etcd| etcd.update(&path, |it| it["spec"]["replicas"] = json!(1)))),
            (6, ..) => toggle_autoscaler(&actor),
            _ => {
                actor.journal(Request::UpdatePool(POOL.to_owned()));
                let worker_pool = Some(WorkerPool { desired: actor.random.i32(0..=3), ..pool.clone() });
                let update_mask = mask(&["managed", "desired", "settings"]);
                let request = UpdateWorkerPoolRequest { worker_pool, update_mask, validate_only: false };
                call_with_retries(async || api.update_worker_pool(request.clone()).await).await;
            }
        }
    }
}

/// Gives the pool a HorizontalPodAutoscaler, or takes it away if it has one.
fn toggle_autoscaler(actor: &Actor) {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": POOL});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2});
    let kind = "HorizontalPodAutoscaler";
    let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": kind, "metadata": {"name": POOL}, "spec": spec});
    if actor.create(MANAGED, autoscaler).is_none() {
        actor.etcd(|etcd| etcd.delete(&Path::new(kind, MANAGED, POOL)));
    }
}

/// Starts a worker in each pod of the pool that runs.
async fn run_workers(mut actor: Actor, silenced: Arc<Mutex<BTreeSet<String>>>) {
    let mut running = BTreeSet::new();
    loop {
        sleep(Duration::from_secs(2)).await;
        let mut pods = actor.etcd(|etcd| etcd.all("Pod"));
        pods.retain(|pod| pod["metadata"]["labels"]["app"] == POOL && pod["status"]["phase"] == "Running");
        let uid = |pod: &Arc<Value>| text(&pod["metadata"]["uid"]).to_owned();
        for pod in pods.iter().filter(|pod| !running.contains(&uid(pod))) {
            tokio::spawn(work(actor.fork(), pod.clone(), silenced.clone()));
        }
        running = pods.iter().map(uid).collect();
    }
}

async fn work(mut actor: Actor, pod: Arc<Value>, silenced: Arc<Mutex<BTreeSet<String>>>) {
    let (mut api, path) = (WorkerRegistryClient::new(actor.api_channel(Component::Workers)), Path::of(&pod));
    let (pod_uid, mut uid) = (text(&pod["metadata"]["uid"]).to_owned(), None);
    let (namespace, pool, pod_name) = (MANAGED.to_owned(), POOL.to_owned(), path.name.clone());
    let registration =
        RegisterWorkerRequest { namespace, pool, pod_name, pod_uid: pod_uid.clone(), ..Default::default() };
    let is_running = |now: Arc<Value>| now["metadata"]["uid"] == *pod_uid && now["status"]["phase"] == "Running";
    while actor.etcd(|etcd| etcd.get(&path)).is_some_and(is_running) && !silenced.lock().contains(&pod_uid) {
        let answer = match uid.clone() {
            None => api.register_worker(registration.clone()).await.map(|it| it.into_inner().worker.map(|it| it.uid)),
            Some(uid) => {
                let beat = HeartbeatWorkerRequest {
                    uid: String::clone(&uid),
                    busy: actor.random.bool(),
                    ..Default::default()
                };
                api.heartbeat_worker(beat)
                    .await
                    .map(|it| (it.get_ref().instruction() != Instruction::Ended).then_some(uid))
            }
        };
        let is_transient = answer.as_ref().is_err_and(|status| status.code() == tonic::Code::Unavailable);
        uid = answer.unwrap_or(uid);
        sleep(Duration::from_secs(if is_transient { 1 } else { HEARTBEAT_PERIOD })).await;
    }
    actor.world.recorder.note(Event::HeartbeatsStopped(pod_uid));
}
