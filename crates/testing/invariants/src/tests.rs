//! Each invariant is shown a history that keeps it, and the same history with one thing wrong.

use std::{sync::Arc, time::Duration};

use muster_api::{
    Time,
    store::{Entry, Feed, Key},
    v1::{Build, CoverageGap, Machine, ObjectReference, Worker, build, machine, worker},
};
use prost::Message;
use serde_json::{Value, json};

use crate::{Checker, Event, Invariant, Invariant::*, Point, Setup};

struct Run {
    checker: Checker,
    revision: i64,
}

fn at(second: i64) -> Time {
    Time::from_micros(second * 1_000_000)
}

fn reference(uid: &str) -> Option<ObjectReference> {
    Some(ObjectReference { uid: uid.into(), name: uid.into(), ..ObjectReference::default() })
}

fn object(kind: &str, uid: &str, spec: Value, status: Value) -> Value {
    json!({"kind": kind, "metadata": {"uid": uid, "name": uid, "namespace": "ours"}, "spec": spec, "status": status})
}

fn holding(condition: &str, status: &str, since: i64) -> Value {
    let time = at(since).to_string();
    json!({"completionTime": time, "conditions": [{"type": condition, "status": status, "lastTransitionTime": time}]})
}

fn ended_build(phase: build::Phase, end: Option<i64>) -> Build {
    Build { phase: phase.into(), source: reference("job"), end_time: end.map(at), ..Build::default() }
}

impl Run {
    fn new() -> Self {
        let setup = Setup {
            managed_namespaces: vec!["ours".into()],
            node_timeout: Duration::from_secs(30),
            skew: Duration::ZERO,
        };
        let mut run = Self { checker: Checker::new(setup), revision: 0 };
        run.store(0, "feed", "Job", &Feed { kind: "Job".into(), confirmed_through: Some(at(0)), ..Feed::default() });
        run
    }

    fn see(&mut self, second: i64, json: Value, deleted: bool, by_muster: bool) {
        self.checker.note(at(second), Event::Version { json: Arc::new(json), deleted, by_muster });
    }

    fn store(&mut self, second: i64, kind: &str, uid: &str, record: &impl Message) {
        self.revision += 1;
        let entry = Entry { key: Some(Key::new(kind, uid)), body: record.encode_to_vec().into(), ..Entry::default() };
        let commit =
            Event::Commit { revision: self.revision, written: vec![entry], removed: vec![], by_replaced_leader: false };
        self.checker.note(at(second), commit);
    }

    fn broken(&self) -> Vec<Invariant> {
        self.checker.violations().into_iter().map(|violation| violation.invariant).collect()
    }
}

fn with_completed_job() -> Run {
    let mut run = Run::new();
    run.see(10, object("Job", "job", json!({}), holding("Complete", "True", 10)), false, false);
    run
}

#[test]
fn ending_must_be_the_jobs_own_with_its_time() {
    use build::Phase::{Failed, Succeeded};
    for (phase, end, broken) in
        [(Succeeded, 10, &[][..]), (Succeeded, 11, &[EndingsAreTrue]), (Failed, 10, &[EndingsAreTrue])]
    {
        let mut run = with_completed_job();
        run.store(12, "build", "b", &ended_build(phase, Some(end)));
        assert_eq!(run.broken(), broken);
    }
}

#[test]
fn ending_may_not_be_taken_back_unless_the_database_was() {
    for (is_restored, broken) in [(true, &[][..]), (false, &[EndingsAreFinal])] {
        let mut run = with_completed_job();
        run.store(12, "build", "b", &ended_build(build::Phase::Succeeded, Some(10)));
        if is_restored {
            run.checker.note(at(13), Event::DatabaseRestored(Point { era: 0, revision: 1 }));
        }
        run.store(14, "build", "b", &ended_build(build::Phase::Running, None));
        assert_eq!(run.broken(), broken);
        assert_eq!(run.checker.drift().len(), 1);
    }
}

#[test]
fn ended_record_may_not_be_deleted_and_a_replaced_leader_may_not_commit() {
    for (removed, by_replaced_leader, broken) in
        [(None, false, None), (Some("b"), false, Some(EndingsAreFinal)), (None, true, Some(Invariant::OneWriter))]
    {
        let mut run = with_completed_job();
        run.store(12, "build", "b", &ended_build(build::Phase::Succeeded, Some(10)));
        let removed = removed.into_iter().map(|uid| Key::new("build", uid)).collect();
        run.checker
            .note(at(13), Event::Commit { revision: run.revision + 1, written: vec![], removed, by_replaced_leader });
        assert_eq!(run.broken().first(), broken.as_ref());
    }
}

#[test]
fn lost_needs_a_gap_around_the_deletion_and_the_gap_needs_a_cause() {
    for (went, history_lost, count) in [(20, true, 0), (40, true, 1), (20, false, 1)] {
        let mut run = Run::new();
        run.see(went, object("Job", "job", json!({}), json!({})), true, false);
        if history_lost {
            run.checker.note(at(25), Event::HistoryLost);
        }
        let (kind, reason) = ("Job".into(), "HistoryExpired".into());
        let gap = CoverageGap { kind, reason, start_time: Some(at(15)), end_time: Some(at(30)), ..Default::default() };
        run.store(30, "gap", "g", &gap);
        run.store(50, "build", "b", &ended_build(build::Phase::Lost, None));
        assert_eq!(run.broken(), [LostOnlyWhenBlind].repeat(count));
    }
}

#[test]
fn job_that_came_and_went_in_plain_sight_must_have_a_record() {
    let mut run = Run::new();
    run.see(20, object("Job", "job", json!({}), json!({})), true, false);
    assert_eq!(run.broken(), [LostOnlyWhenBlind]);
}

#[test]
fn pod_may_not_have_two_live_workers() {
    let mut run = Run::new();
    run.see(1, object("Pod", "pod", json!({}), json!({})), false, false);
    let worker = Worker { phase: worker::Phase::Starting.into(), pod: reference("pod"), ..Worker::default() };
    run.store(2, "worker", "first", &worker);
    assert_eq!(run.broken(), []);
    run.store(3, "worker", "second", &worker);
    assert_eq!(run.broken(), [HeldOnce]);
}

#[test]
fn build_may_have_two_jobs_but_pods_in_only_one() {
    let mut run = Run::new();
    for (uid, broken) in [("first", &[][..]), ("second", &[RunsOnce])] {
        let (mut job, mut pod) =
            (object("Job", uid, json!({}), json!({})), object("Pod", &format!("of-{uid}"), json!({}), json!({})));
        job["metadata"]["labels"] = json!({"muster.dev/build": "b"});
        pod["metadata"]["ownerReferences"] = json!([{"uid": uid}]);
        run.see(1, job, false, false);
        run.see(2, pod, false, false);
        assert_eq!(run.broken(), broken);
    }
}

#[test]
fn claim_needs_a_free_host_and_a_committed_choice() {
    let rival = json!({"consumerRef": {"apiVersion": "other.example/v1", "uid": "theirs"}});
    for (spec, committed, count) in [(json!({}), 5, 0), (json!({}), 20, 1), (rival, 5, 1)] {
        let mut run = Run::new();
        run.see(1, object("BareMetalHost", "host", spec, json!({})), false, false);
        let machine = Machine { uid: "m".into(), managed: true, host: reference("host"), ..Machine::default() };
        run.store(committed, "machine", "m", &machine);
        let claim = json!({"consumerRef": {"apiVersion": "muster.dev/v1", "uid": "m"}});
        run.see(10, object("BareMetalHost", "host", claim, json!({})), false, true);
        assert_eq!(run.broken(), [WritesOnlyItsOwn].repeat(count));
    }
}

#[test]
fn node_times_out_only_if_it_was_unready_for_that_long() {
    for (recovers, count) in [(45, 0), (25, 1)] {
        let mut run = Run::new();
        run.see(10, object("Node", "node", json!({}), holding("Ready", "False", 10)), false, false);
        run.see(recovers, object("Node", "node", json!({}), holding("Ready", "True", recovers)), false, false);
        let (health, reason) = (machine::Health::Unhealthy.into(), "NodeNotReadyTimeout".into());
        let timed_out =
            Machine { health, reason, node: reference("node"), unready_time: Some(at(10)), ..Machine::default() };
        run.store(41, "machine", "m", &timed_out);
        assert_eq!(run.broken(), [EndingsAreTrue].repeat(count));
    }
}

#[test]
fn outcome_that_differs_by_a_second_differs() {
    let outcomes = |end| {
        let (mut run, mut job) = (Run::new(), object("Job", "job", json!({}), json!({})));
        job["metadata"]["namespace"] = json!("theirs");
        run.see(5, job, false, false);
        run.store(12, "build", "b", &ended_build(build::Phase::Succeeded, Some(end)));
        run.checker.outcomes()
    };
    assert_eq!((outcomes(10).differences(&outcomes(10)).len(), outcomes(11).differences(&outcomes(10)).len()), (0, 1));
}

#[test]
fn ending_that_one_restore_took_back_stands_again_once_a_later_backup_is_restored() {
    let mut run = with_completed_job();
    run.store(12, "build", "b", &ended_build(build::Phase::Succeeded, Some(10)));
    for revision in [1, 100] {
        run.checker.note(at(13), Event::DatabaseRestored(Point { era: 0, revision }));
    }
    run.store(14, "build", "b", &ended_build(build::Phase::Running, None));
    assert_eq!(run.broken(), [EndingsAreFinal]);
}

#[test]
fn restore_of_etcd_excuses_a_loss_outside_a_gap_only_if_it_had_no_bump() {
    for (unbumped_since, count) in [(Some(at(10)), 0), (None, 1)] {
        let mut run = Run::new();
        run.checker.note(at(15), Event::ClusterRestored { objects: Vec::new(), unbumped_since });
        run.see(20, object("Job", "job", json!({}), json!({})), true, false);
        run.store(50, "build", "b", &ended_build(build::Phase::Lost, None));
        assert_eq!(run.broken(), [LostOnlyWhenBlind].repeat(count));
    }
}
