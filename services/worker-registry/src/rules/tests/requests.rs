//! The rules behind the API's calls, on plain records.

use muster_api::{
    Time,
    error::Fault,
    store::Observation,
    v1::{PoolControl, PoolSettings, heartbeat_worker_response::Instruction, worker::Phase, worker_pool},
};
use tonic::Status;

use super::*;
use crate::rules::requests::{grow_by_one, is_stopped_or_asked_to, stop_worker, update_pool};

fn now() -> Time {
    at("14:00:00").unwrap()
}

fn fault<T>(result: Result<T, Status>) -> Option<Fault> {
    Fault::of(&result.err()?)
}

fn tracked() -> WorkerPool {
    pool(&world())
}

fn managed() -> WorkerPool {
    WorkerPool { managed: true, ..tracked() }
}

fn worker_in(phase: Phase) -> Worker {
    Worker { phase: phase.into(), reason: "Why".into(), ..worker(world().see(&ready())) }
}

#[test]
fn update_is_refused_if_the_pool_would_be_invalid() {
    let no_replacements = Some(PoolSettings { max_replacements: Some(0), ..PoolSettings::default() });
    let stateful_set = Some(ObjectReference { kind: "StatefulSet".into(), ..ObjectReference::default() });
    for (changed, expected) in [
        (WorkerPool { halted: true, ..managed() }, Some(Fault::InvalidField)),
        (WorkerPool { desired: -1, ..managed() }, Some(Fault::InvalidField)),
        (WorkerPool { desired: 10_001, ..managed() }, Some(Fault::InvalidField)),
        (WorkerPool { desired: 10_000, ..managed() }, None),
        (WorkerPool { settings: no_replacements, ..tracked() }, Some(Fault::InvalidField)),
        (WorkerPool { desired: 5, ..tracked() }, Some(Fault::NotManaged)),
        (WorkerPool { paused: true, ..tracked() }, Some(Fault::NotManaged)),
        (WorkerPool { workload: stateful_set, ..managed() }, Some(Fault::WrongState)),
    ] {
        assert_eq!(fault(update_pool(&tracked(), changed.clone(), now())), expected, "{changed:?}");
    }
    let deleted = WorkerPool { phase: worker_pool::Phase::Deleted.into(), ..tracked() };
    assert_eq!(fault(update_pool(&deleted, deleted.clone(), now())), Some(Fault::WrongState));
}

#[test]
fn pool_that_becomes_managed_starts_from_its_replicas_and_an_update_that_changes_nothing_is_not_dated() {
    let control = Some(PoolControl { recorded: 9, asked: vec![9], created_count: 4, ..PoolControl::default() });
    let old = WorkerPool { replicas: 3, control, ..tracked() };
    let new = update_pool(&old, WorkerPool { managed: true, ..old.clone() }, now()).unwrap();
    let expected = PoolControl { recorded: 3, created_count: 4, edit_time: Some(now()), ..PoolControl::default() };
    assert_eq!(new.control, Some(expected));

    let unchanged = WorkerPool { settings: Some(PoolSettings::default()), ..old.clone() };
    assert_eq!(update_pool(&old, unchanged, now()).unwrap(), old);
}

#[test]
fn created_worker_raises_both_desired_and_recorded_up_to_the_limit() {
    let grown = grow_by_one(WorkerPool { desired: 0, ..managed() }).unwrap();
    assert_eq!((grown.desired, grown.control.unwrap().recorded), (1, 1));
    assert_eq!(fault(grow_by_one(WorkerPool { desired: 10_000, ..managed() })), Some(Fault::WrongState));
}

#[test]
fn worker_with_a_pod_is_stopped_only_in_a_pool_that_muster_runs_and_a_waiting_record_in_any() {
    for (pool, expected) in [
        (None, Some(Fault::NotManaged)),
        (Some(tracked()), Some(Fault::NotManaged)),
        (Some(WorkerPool { paused: true, ..managed() }), Some(Fault::WrongState)),
        (Some(WorkerPool { halted: true, ..managed() }), Some(Fault::WrongState)),
        (Some(managed()), None),
    ] {
        assert_eq!(fault(stop_worker(worker_in(Phase::Ready), pool.as_ref(), now())), expected);
        let waiting = arrival::waiting(&tracked(), "waiting".into(), now());
        assert_eq!(stop_worker(waiting, pool.as_ref(), now()).unwrap().phase(), Phase::Stopped);
    }
    let stopping = stop_worker(worker_in(Phase::Ready), Some(&managed()), now()).unwrap();
    assert_eq!((stopping.phase(), stopping.reason.as_str()), (Phase::Stopping, "StopRequested"));
    let workers = [worker_in(Phase::Ready), stopping, worker_in(Phase::Failed)];
    assert_eq!(workers.each_ref().map(is_stopped_or_asked_to), [false, true, true]);
}

#[test]
fn registration_must_describe_its_pod_and_keeps_its_first_time() {
    let request = registration_of(&ready());
    let registered = registration::register(&request, worker_in(Phase::Ready), now()).unwrap();
    let again = registration::register(&request, registered.clone(), at("15:00:00").unwrap()).unwrap();
    assert_eq!(again.register_time, Some(now()));

    let elsewhere = RegisterWorkerRequest { namespace: "other".into(), ..request.clone() };
    for (wrong, words) in [
        (RegisterWorkerRequest { pool: "other".into(), ..request.clone() }, "default/queue-abc-1 in the pool queue"),
        (RegisterWorkerRequest { pod_name: "other".into(), ..request.clone() }, "default/queue-abc-1"),
        (elsewhere.clone(), "another namespace"),
    ] {
        assert_says(registration::register(&wrong, registered.clone(), now()).unwrap_err().message(), &[words]);
    }
    let pod = Observation { namespace: "default".into(), ..Observation::default() };
    assert_eq!(fault(registration::check_namespace(&request, Some(&pod))), None);
    assert_eq!(fault(registration::check_namespace(&elsewhere, Some(&pod))), Some(Fault::InvalidField));
}

#[test]
fn only_a_dead_worker_of_the_same_namespace_has_a_successor() {
    let successor = |ended| registration::successor(&registration_of(&ready()), &[ended], now());
    let dead = Worker { pod_lingers: true, ..worker_in(Phase::Failed) };
    let next = successor(dead.clone()).unwrap().unwrap();
    assert_eq!((next.phase(), &next.pod), (Phase::Starting, &dead.pod));
    assert_ne!(next.uid, dead.uid);
    assert_eq!(successor(Worker { namespace: "other".into(), ..dead }).unwrap(), None);
    assert_eq!(fault(successor(worker_in(Phase::Stopped))), Some(Fault::WrongState));
}

#[test]
fn pod_may_take_a_waiting_record_unless_it_is_seen_to_have_another_owner() {
    let owned_by = |kind: &str, uid: &str| Observation {
        owner: Some(ObjectReference { kind: kind.into(), uid: uid.into(), ..ObjectReference::default() }),
        owner_api_version: "apps/v1".into(),
        ..Observation::default()
    };
    let of_replica_set = Some(owned_by("ReplicaSet", "set"));
    for (pod, replica_set, expected) in [
        (None, None, true),
        (of_replica_set.clone(), None, true),
        (of_replica_set.clone(), Some(owned_by("Deployment", deployment("queue").uid())), true),
        (of_replica_set, Some(owned_by("Deployment", "other")), false),
        (Some(owned_by("StatefulSet", "other")), None, false),
        (Some(Observation::default()), None, false),
    ] {
        assert_eq!(registration::may_be_in_pool(&tracked(), pod.as_ref(), replica_set.as_ref()), expected, "{pod:?}");
    }
}

#[test]
fn heartbeat_is_answered_by_the_phase_and_only_an_idle_worker_told_to_drain_has_drained() {
    for (phase, instruction, reason) in [
        (None, Instruction::Ended, "NoSuchWorker"),
        (Some(Phase::Lost), Instruction::Ended, "Why"),
        (Some(Phase::Stopping), Instruction::Drain, "Why"),
        (Some(Phase::Unready), Instruction::Continue, ""),
    ] {
        assert_eq!(heartbeat::instruction(phase.map(worker_in).as_ref()), (instruction, reason.to_owned()));
        assert_eq!(heartbeat::has_drained(&Heartbeat::default(), instruction), phase == Some(Phase::Stopping));
        assert!(!heartbeat::has_drained(&Heartbeat { busy: true, ..Heartbeat::default() }, instruction));
    }
}
