//! Each invariant is shown a history that keeps it, and the same history with one thing wrong.

use std::{sync::Arc, time::Duration};

use muster_api::{
    Time,
    store::{Entry, Feed, Key},
    v1::{Build, CoverageGap, Machine, ObjectReference, Rollout, Worker, build, machine, rollout, worker},
};
use prost::Message;
use serde_json::{Value, json};

use crate::{Checker, Event, Harm, Invariant, Invariant::*, Point, Request, Setup};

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
            gap_margin: Duration::from_secs(20),
            are_harms_noted: false,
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

#[test]
fn failure_has_the_cause_that_was_done_to_its_pod_and_may_not_plead_ignorance_in_plain_sight() {
    use build::FailureClass::{Infrastructure, Unknown, Workload};
    for (class, reason, count) in [
        (Infrastructure, "Evicted", 0),
        (Workload, "Evicted", 1),
        (Infrastructure, "NodeDeleted", 1),
        (Unknown, "NoEvidence", 1),
    ] {
        let mut run = Run::new();
        run.checker.setup.are_harms_noted = true;
        run.store(0, "feed", "Pod", &Feed { kind: "Pod".into(), confirmed_through: Some(at(0)), ..Feed::default() });
        let mut pod = object("Pod", "pod", json!({}), json!({"phase": "Failed"}));
        pod["metadata"]["ownerReferences"] = json!([{"uid": "job"}]);
        run.see(9, pod, false, false);
        run.checker.note(at(9), Event::PodHarmed("pod".into(), Harm::Evicted));
        run.see(10, object("Job", "job", json!({}), holding("Failed", "True", 10)), false, false);
        let failed = ended_build(build::Phase::Failed, Some(10));
        run.store(12, "build", "b", &Build { failure_class: class.into(), failure_reason: reason.into(), ..failed });
        assert_eq!(run.broken(), [CausesAreTrue].repeat(count), "{class:?} {reason}");
    }
}

#[test]
fn build_is_cancelled_only_after_a_caller_asked_for_that_very_build() {
    for (asked_for, asked_at, count) in [("b", 5, 0), ("other", 5, 1), ("b", 20, 1)] {
        let mut run = Run::new();
        run.see(1, object("Job", "job", json!({}), json!({})), false, false);
        run.checker.note(at(asked_at), Event::Request(Request::CancelBuild(asked_for.into())));
        let (uid, reason) = ("b".into(), "CancelRequested".into());
        run.store(
            6,
            "build",
            "b",
            &Build { uid, reason, managed: true, ..ended_build(build::Phase::Cancelled, Some(6)) },
        );
        assert_eq!(run.broken(), [ActsOnlyWhenAsked].repeat(count));
    }
}

#[test]
fn gap_may_reach_only_a_little_beyond_its_fault_and_must_end() {
    for (start, end, too_wide) in [(90, Some(140), 0), (70, Some(140), 1), (90, Some(160), 1), (90, None, 0)] {
        let mut run = Run::new();
        run.checker.note(at(100), Event::Fault(Duration::from_secs(30)));
        run.checker.note(at(130), Event::HistoryLost);
        let (kind, reason) = ("Job".into(), "HistoryExpired".into());
        let gap =
            CoverageGap { kind, reason, start_time: Some(at(start)), end_time: end.map(at), ..Default::default() };
        run.store(160, "gap", "g", &gap);
        assert_eq!(run.broken(), [LostOnlyWhenBlind].repeat(too_wide));
        assert_eq!(run.checker.drift().len(), usize::from(end.is_none()));
    }
}

#[test]
fn rollout_is_complete_only_if_its_own_template_became_available() {
    for (began, count) in [(5, 0), (20, 1)] {
        let mut run = Run::new();
        let feed = Feed { kind: "Deployment".into(), confirmed_through: Some(at(0)), ..Feed::default() };
        run.store(0, "feed", "Deployment", &feed);
        let available = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        for (second, template, status) in [(5, "first", available), (20, "second", json!({}))] {
            run.see(second, object("Deployment", "web", json!({"template": template}), status), false, false);
        }
        let (phase, reason) = (rollout::Phase::Complete.into(), "Available".into());
        let complete =
            Rollout { phase, reason, workload: reference("web"), create_time: Some(at(began)), ..Rollout::default() };
        run.store(40, "rollout", "r", &complete);
        assert_eq!(run.broken(), [EndingsAreTrue].repeat(count));
    }
}

#[test]
fn build_of_a_run_ends_as_its_engine_said() {
    use build::Phase::{Cancelled, Failed, Succeeded};
    for (phase, count) in [(Failed, 0), (Succeeded, 1), (Cancelled, 1)] {
        let mut run = Run::new();
        run.see(10, object("PipelineRun", "job", json!({}), holding("Succeeded", "False", 10)), true, false);
        run.store(12, "build", "b", &ended_build(phase, Some(10)));
        assert_eq!(run.broken(), [EndingsAreTrue].repeat(count));
    }
}
