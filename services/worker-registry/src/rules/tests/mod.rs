//! The rules on Kubernetes JSON, through the real fold and the real engine.

mod arrivals;
mod lifecycle;
mod managed;
mod pools;
mod times;

use muster_api::v1::{ObjectReference, Worker, WorkerPool, worker::Heartbeat};
use muster_model::Kind;
use muster_testkit::{Object, World, at, deployment, pod, replica_set};

use crate::{
    domain::WorkerDomain,
    record::{Pools, Workers},
    rules::{arrival, settings::Limits},
};

type Pool = World<WorkerDomain>;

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

fn numbered(number: usize) -> Object {
    pod(&format!("queue-abc-{number}")).owned_by(&set_of("queue")).scheduled("node-1", "13:00:01")
}

fn pool(world: &Pool) -> WorkerPool {
    world.records::<Pools>().into_iter().find(|pool| pool.name == "queue").unwrap()
}

fn degraded(world: &Pool) -> String {
    let condition = pool(world).conditions.remove(0);
    format!("{} {} {}", condition.status, condition.reason, condition.message)
}

fn worker(world: &Pool) -> Worker {
    world.only::<Workers>()
}

fn state(world: &Pool) -> String {
    world.state::<Workers>()
}

fn phases(world: &Pool) -> Vec<&'static str> {
    world.records::<Workers>().iter().map(|worker| worker.phase().as_str_name()).collect()
}

/// The records of a pod, oldest first.
fn records_of(world: &Pool, pod: &Object) -> Vec<Worker> {
    world
        .records::<Workers>()
        .into_iter()
        .filter(|worker| worker.pod.as_ref().is_some_and(|own| own.uid == pod.uid()))
        .collect()
}

/// Stores what `RegisterWorker` does, and returns the worker's uid. `None` if it would be refused.
fn register(world: &mut Pool, pod: &Object, time: &str) -> Option<String> {
    let reference = ObjectReference {
        kind: "Pod".into(),
        name: pod.0["metadata"]["name"].as_str().unwrap().into(),
        uid: pod.uid().into(),
    };
    let worker = match records_of(world, pod)
        .into_iter()
        .max_by_key(|worker| (!Workers::is_ended(worker), worker.create_time))
    {
        Some(live) if !Workers::is_ended(&live) => live,
        Some(dead) => dead.pod_lingers.then(|| arrival::successor(&dead, at(time)))?,
        None => {
            let waiting = world
                .records::<Workers>()
                .into_iter()
                .find(|worker| worker.pod.is_none() && !Workers::is_ended(worker));
            arrival::announced(&pool(world), reference, waiting, at(time).unwrap())
        }
    };
    world.clock(time).put::<Workers>(&Worker { register_time: worker.register_time.or(at(time)), ..worker.clone() });
    beat(world, &worker.uid, time, false);
    Some(worker.uid)
}

fn beat<'a>(world: &'a mut Pool, uid: &str, time: &str, busy: bool) -> &'a mut Pool {
    let is_stopping = world.records::<Workers>().iter().any(|worker| worker.uid == uid && worker.stop.is_some());
    world.clock(time).beat(
        uid,
        &Heartbeat { time: None, busy, note: "order 7".into(), drained: is_stopping && !busy },
        true,
    )
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|words| text.contains(words)), "{text:?} lacks one of {words:?}");
}
