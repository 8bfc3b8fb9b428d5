//! Endings never change, and what they and timeouts say is so.

use std::time::Duration;

use muster_api::{
    duration,
    v1::{Build, Machine, PoolSettings, Worker, machine::Health},
};

use crate::{
    checker::Checker,
    object::{ObjectHistory, consumer_machine, holds_since, is_deleting, text, time},
    record::{Body, Record},
    rollouts,
    runs::{self, RUN_KINDS},
    violation::{Invariant, Violation},
};

/// Why something is false, if it is.
type Check = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Check {
    holds.then_some(()).ok_or(otherwise)
}

pub(crate) fn untrue_endings(checker: &Checker) -> Vec<Violation> {
    let first_falsehood = |versions: &Vec<Record>| {
        versions.iter().find_map(|record| Some(format!("{record}: {}", check(checker, record).err()?)))
    };
    checker
        .records
        .values()
        .filter_map(first_falsehood)
        .map(|detail| Invariant::EndingsAreTrue.broken(detail))
        .collect()
}

fn check(checker: &Checker, record: &Record) -> Check {
    let subject = checker.subject_of(record);
    require(subject.is_some() == record.subject.is_some(), "its object never existed")?;
    if let Body::Machine(machine) = &record.body {
        check_node_timeout(checker, machine)?;
    }
    let latest = record.at + checker.tolerance();
    match (&record.body, subject) {
        _ if !record.is_final() => Ok(()),
        (Body::Build(_), Some(run)) if RUN_KINDS.contains(&run.kind()) => runs::check_run(checker, record, run),
        (Body::Build(_), Some(pod)) if runs::is_runner(pod) => runs::check_runner(record, pod),
        (Body::Build(_), Some(pod)) if pod.kind() == "Pod" => runs::check_stray_pod(checker, record, pod),
        (Body::Rollout(_), Some(workload)) => rollouts::check_ending(checker, record, workload),
        (Body::Build(build), job) => check_build(checker, record, build, job),
        (Body::Worker(worker), Some(pod)) => check_worker(checker, record, worker, pod),
        (Body::Worker(worker), None) => check_podless_worker(checker, record, worker),
        (_, Some(object)) => require(object.deletion_began(latest), "its object had not been deleted"),
        (Body::Machine(machine), None) => {
            require(machine.deletion.is_some(), "nobody asked for its deletion")?;
            let host = machine.host.as_ref().and_then(|host| checker.objects.get(&host.uid));
            let has_claim = |host: &ObjectHistory| {
                let then = host.versions.iter().rfind(|version| version.at <= latest);
                !host.rewound
                    && then.is_some_and(|then| !then.deleted && consumer_machine(&then.json) == Some(&machine.uid))
            };
            require(!host.is_some_and(has_claim), "its host still had its claim")
        }
        // A definition or a managed set. `requests` checks that someone asked for its deletion.
        (_, None) => Ok(()),
    }
}

fn check_build(checker: &Checker, record: &Record, build: &Build, job: Option<&ObjectHistory>) -> Check {
    let states = || job.into_iter().flat_map(ObjectHistory::states);
    // Deleting a Job can fail it, and that is no verdict.
    let verdict = states()
        .filter(|json| !is_deleting(json))
        .filter(|_| job.is_some_and(|job| !job.rewound))
        .find_map(|json| holds_since(json, "Complete").or(holds_since(json, "Failed")));
    // A Job that goes while it waits for its pods to stop ends as it had decided to.
    let went = job.is_some_and(|job| job.deletion_began(record.at + checker.tolerance()));
    let decided_at_end = |condition| {
        went && build.end_time.is_some() && states().any(|json| holds_since(json, condition) == build.end_time)
    };
    let had_decided = states()
        .filter(|json| !is_deleting(json) && job.is_some_and(|job| !job.rewound))
        .any(|json| holds_since(json, "FailureTarget").or(holds_since(json, "SuccessCriteriaMet")).is_some());
    let started =
        build.start_time.is_none() || states().any(|json| time(json, "/status/startTime") == build.start_time);
    require(started, "its Job did not start at its start_time")?;
    let has_verdict = matches!(record.phase, "SUCCEEDED" | "FAILED") && job.is_some() && !build.inferred;
    let has_start = states().any(|json| time(json, "/status/startTime").is_some());
    require(!(has_verdict && has_start) || build.start_time.is_some(), "it lacks its Job's start_time")?;
    let was_unseen = job.is_some_and(|job| checker.may_have_missed_part_of(job, record.undone));
    require(!build.inferred || was_unseen, "its outcome was inferred, though its Job was in plain sight")?;
    // The Job controller writes a verdict and its Event one after the other, so their times may differ by a second.
    let ended_about_then = |condition| {
        let mut times = states().filter_map(|json| holds_since(json, condition).zip(build.end_time));
        times.any(|(ended, recorded)| ended.max(recorded).since(ended.min(recorded)) <= checker.tolerance())
    };
    match (record.phase, record.reason.as_str()) {
        (phase, _) if build.inferred => require(
            went && ended_about_then(if phase == "SUCCEEDED" { "Complete" } else { "Failed" }),
            "its Job did not end as was inferred",
        ),
        ("SUCCEEDED", _) if decided_at_end("SuccessCriteriaMet") => Ok(()),
        ("FAILED", _) if decided_at_end("FailureTarget") => Ok(()),
        ("SUCCEEDED", _) => require(
            states().any(|json| {
                holds_since(json, "Complete").is_some() && time(json, "/status/completionTime") == build.end_time
            }),
            "its Job did not complete at its end_time",
        ),
        ("FAILED", "TemplateRejected") => require(build.managed && job.is_none(), "its Job was accepted"),
        ("FAILED", _) => require(
            build.end_time.is_some() && states().any(|json| holds_since(json, "Failed") == build.end_time),
            "its Job did not fail at its end_time",
        ),
        ("CANCELLED", "JobDeleted") => {
            require(went, "its Job was not deleted")?;
            require(verdict.is_none() && !had_decided, "its Job had a verdict")
        }
        ("SUPERSEDED", _) => require(
            build.managed && verdict.is_none_or(|ended| Some(ended + checker.tolerance()) >= build.end_time),
            "its Job had ended before its inputs changed",
        ),
        // `requests` checks that a caller asked for these.
        ("CANCELLED", "CancelRequested" | "DefinitionDeleted") => require(build.managed, "it is not managed"),
        _ => Err("no Job ends like that"),
    }
}

fn check_podless_worker(checker: &Checker, record: &Record, worker: &Worker) -> Check {
    let pool = checker.versions_of("worker_pool", &worker.pool_uid).last();
    match record.reason.as_str() {
        // `requests` checks that a caller asked for these.
        "StopRequested" | "ScaledDown" => Ok(()),
        "PoolDeleted" => {
            let workload = pool.and_then(|pool| checker.subject_of(pool));
            require(workload.is_some_and(|it| it.deletion_began(record.at + checker.tolerance())), "its pool was there")
        }
        "StartTimeout" => {
            let waited = worker.create_time.map(|created| (record.at + checker.tolerance()).since(created));
            require(waited >= Some(shortest(checker, worker, |it| it.start_timeout)), "it had not waited that long")
        }
        _ => Err("no worker without a pod ends like that"),
    }
}

/// The shortest value that one of the settings of a worker's pool has had, where it was set.
fn shortest(
    checker: &Checker,
    worker: &Worker,
    setting: fn(&PoolSettings) -> Option<prost_types::Duration>,
) -> Duration {
    let values = checker.versions_of("worker_pool", &worker.pool_uid).iter().filter_map(|pool| match &pool.body {
        Body::Pool(pool) => duration::from_proto(setting(pool.settings.as_ref()?)),
        _ => None,
    });
    values.min().unwrap_or_default()
}

fn check_worker(checker: &Checker, record: &Record, worker: &Worker, pod: &ObjectHistory) -> Check {
    let reached = |phase| pod.states().any(|json| text(json, "/status/phase") == phase);
    let ended = worker.end_time.ok_or("it has no end_time")?;
    match (record.phase, record.reason.as_str()) {
        ("STOPPED", "PodCompleted") => require(reached("Succeeded"), "its pod did not succeed"),
        ("STOPPED", _) => {
            require(pod.deletion_times().any(|at| at <= record.at + checker.tolerance()), "its pod was still there")
        }
        (_, "HeartbeatTimeout") => {
            let silent_since =
                checker.heartbeat_stops.get(pod.uid()).copied().into_iter().chain(pod.deletion_times()).min();
            // Its last heartbeat may have been a whole period before it stopped, and the one before may have been lost.
            let (timeout, period) = (
                shortest(checker, worker, |it| it.heartbeat_timeout),
                shortest(checker, worker, |it| it.heartbeat_period),
            );
            let earliest = silent_since.ok_or("it had not fallen silent")? + timeout.saturating_sub(period * 2);
            require(earliest <= ended + checker.tolerance(), "it had not been silent for its timeout")
        }
        (_, "StartTimeout") => require(
            pod.rewound
                || !pod
                    .states()
                    .filter_map(|json| holds_since(json, "Ready"))
                    .any(|at| at + checker.tolerance() < ended),
            "its pod had been ready",
        ),
        _ => {
            let was_disrupted = pod.states().any(|json| holds_since(json, "DisruptionTarget").is_some());
            require(reached("Failed") || (reached("Succeeded") && was_disrupted), "its pod did not fail")
        }
    }
}

/// A Node that timed out was unready for the whole timeout, up to the time that is given.
fn check_node_timeout(checker: &Checker, machine: &Machine) -> Check {
    let node = machine.node.as_ref().and_then(|node| checker.objects.get(&node.uid)).filter(|node| !node.rewound);
    let is_timeout = machine.health() == Health::Unhealthy && machine.reason == "NodeNotReadyTimeout";
    let Some((node, since)) = node.zip(machine.unready_time).filter(|_| is_timeout) else { return Ok(()) };
    let recovered = node.states().filter_map(|json| holds_since(json, "Ready")).filter(|ready| *ready > since).min();
    // After a restore of etcd with no bump, a watch can pass over the recovery and still seem complete.
    let has_unbumped_restore = checker.cluster_restores.iter().any(|(_, unbumped)| unbumped.is_some());
    let recovered = recovered.filter(|ready| !(has_unbumped_restore && checker.was_blind("Node", *ready, false)));
    require(
        recovered.is_none_or(|ready| ready + checker.tolerance() >= since + checker.setup.node_timeout),
        "its Node was ready again before the timeout",
    )?;
    require(node.states().any(|json| holds_since(json, "Ready").is_none()), "its Node was always ready")
}
