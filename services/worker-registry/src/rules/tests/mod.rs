//! Tests of the rules. Most feed Kubernetes JSON through the watcher's real parsing and the real reconcile engine.

mod arrivals;
mod events;
mod lifecycle;
mod managed;
mod pools;
mod private_state;
mod requests;
mod rollouts;
mod times;
mod workloads;

use muster_api::v1::{ObjectReference, RegisterWorkerRequest, Worker, WorkerPool, worker::Heartbeat};
use muster_model::{
    Kind,
    kinds::{Pools, Workers},
};
use muster_testkit::{Object, World, at, deployment, pod, replica_set};

use crate::{
    domain::WorkerDomain,
    rules::{arrival, heartbeat, registration, settings::Limits},
};

type TestWorld = World<WorkerDomain>;

fn set_of(pool: &str) -> Object {
    replica_set(&format!("{pool}-abc")).owned_by(&deployment(pool))
}

fn starting() -> Object {
    pod("queue-abc-1").owned_by(&set_of("queue")).scheduled("node-1", "13:00:01")
}

fn ready() -> Object {
    starting().running("13:00:05")
}

fn world() -> World<WorkerDomain> {
    let mut world = World::new(WorkerDomain { managed_namespaces: vec!["default".into()], ..WorkerDomain::default() });
    world.see(&deployment("queue")).see(&set_of("queue"));
    world
}

/// A pod of the pool `queue` that is scheduled and not yet running.
fn numbered(number: usize) -> Object {
    pod(&format!("queue-abc-{number}")).owned_by(&set_of("queue")).scheduled("node-1", "13:00:01")
}

fn pool(world: &TestWorld) -> WorkerPool {
    world.records::<Pools>().into_iter().find(|pool| pool.name == "queue").unwrap()
}

/// The pool's condition Degraded, as `STATUS Reason message`.
fn degraded(world: &TestWorld) -> String {
    let condition = pool(world).conditions.remove(0);
    format!("{} {} {}", condition.status, condition.reason, condition.message)
}

fn worker(world: &TestWorld) -> Worker {
    world.only::<Workers>()
}

fn state(world: &TestWorld) -> String {
    world.state::<Workers>()
}

fn phases(world: &TestWorld) -> Vec<&'static str> {
    world.records::<Workers>().iter().map(|worker| worker.phase().as_str_name()).collect()
}

/// The records of a pod, oldest first.
fn records_of(world: &TestWorld, pod: &Object) -> Vec<Worker> {
    world
        .records::<Workers>()
        .into_iter()
        .filter(|worker| worker.pod.as_ref().is_some_and(|own| own.uid == pod.uid()))
        .collect()
}

fn registration_of(pod: &Object) -> RegisterWorkerRequest {
    RegisterWorkerRequest {
        namespace: "default".into(),
        pool: "queue".into(),
        pod_name: pod.0["metadata"]["name"].as_str().unwrap().into(),
        pod_uid: pod.uid().into(),
        ..RegisterWorkerRequest::default()
    }
}

/// Applies the rules of `RegisterWorker`, and returns the worker's uid. `None` if the call would be refused.
fn register(world: &mut TestWorld, pod: &Object, time: &str) -> Option<String> {
    let (request, now) = (registration_of(pod), at(time).unwrap());
    let (ended, mut live): (Vec<_>, Vec<_>) = records_of(world, pod).into_iter().partition(Workers::is_ended);
    let worker = match live.pop() {
        Some(worker) => worker,
        None => registration::successor(&request, &ended, now).ok()?.unwrap_or_else(|| {
            let mut records = world.records::<Workers>().into_iter();
            let waiting = records.find(|worker| worker.pod.is_none() && !Workers::is_ended(worker));
            let reference =
                ObjectReference { kind: "Pod".into(), name: request.pod_name.clone(), uid: pod.uid().into() };
            arrival::registering(&pool(world), reference, waiting, now)
        }),
    };
    let worker = registration::register(&request, worker, now).unwrap();
    beat(world.clock(time).put::<Workers>(&worker), &worker.uid, time, false);
    Some(worker.uid)
}

/// Applies the rules of `HeartbeatWorker`.
fn beat<'a>(world: &'a mut TestWorld, uid: &str, time: &str, busy: bool) -> &'a mut TestWorld {
    let worker = world.records::<Workers>().into_iter().find(|worker| worker.uid == uid);
    let (instruction, _) = heartbeat::instruction(worker.as_ref());
    let sent = Heartbeat { busy, note: "order 7".into(), ..Heartbeat::default() };
    let drained = heartbeat::has_drained(&sent, instruction);
    world.clock(time).beat(uid, &Heartbeat { drained, ..sent }, true)
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|words| text.contains(words)), "{text:?} lacks one of {words:?}");
}

/// A pod that the kubelet refused to run.
fn refused(number: usize, time: &str) -> Object {
    let status = serde_json::json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "GPU is lost"});
    numbered(number).created(time).set("status", status)
}
