//! Endings never change, and what they and timeouts say is so.

use muster_api::{
    Time,
    v1::{Build, Machine, Worker, machine::Health},
};

use crate::{
    Invariant, Journal, Violation,
    object::{Life, claimant, holds_since, is_deleting, text, time},
    record::{Body, Record},
};

/// Why something is false, if it is.
type Lie = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Lie {
    holds.then_some(()).ok_or(otherwise)
}

/// No run lasts as long as the retention, so an ended record that goes has lost its ending too.
pub(crate) fn changed(before: &Record, after: &Record) -> Option<Violation> {
    let is_same = (before.phase, &before.reason, before.end_time) == (after.phase, &after.reason, after.end_time);
    let change = if after.removed { "was deleted".to_owned() } else { format!("became {after}") };
    (before.is_final() && (after.removed || !is_same))
        .then(|| Invariant::EndingsAreFinal.broken(format!("{before}, ended at {:?}, {change}", before.end_time)))
}

pub(crate) fn false_ones(journal: &Journal) -> Vec<Violation> {
    let first_lie = |versions: &Vec<Record>| {
        versions.iter().find_map(|record| Some(format!("{record}: {}", judge(journal, record).err()?)))
    };
    journal.records.values().filter_map(first_lie).map(|detail| Invariant::EndingsAreTrue.broken(detail)).collect()
}

fn judge(journal: &Journal, record: &Record) -> Lie {
    let subject = journal.subject_of(record);
    require(subject.is_some() == record.subject.is_some(), "its object never existed")?;
    if let Body::Machine(machine) = &record.body {
        verdict(journal, machine)?;
    }
    let latest = record.at + journal.slack();
    match (&record.body, subject) {
        _ if !record.is_final() => Ok(()),
        (Body::Build(build), job) => of_build(journal, record, build, job),
        (Body::Worker(worker), Some(pod)) => of_worker(journal, record, worker, pod),
        (Body::Worker(_), None) => Ok(()),
        (_, Some(object)) => require(began_to_go(object, latest), "its object had not been deleted"),
        (Body::Machine(machine), None) => {
            require(machine.deletion.is_some(), "nobody asked for its deletion")?;
            let host = machine.host.as_ref().and_then(|host| journal.objects.get(&host.uid));
            let has_claim = |host: &Life| {
                let then = host.versions.iter().rfind(|version| version.at <= latest);
                !host.rewound && then.is_some_and(|then| !then.deleted && claimant(&then.json) == Some(&machine.uid))
            };
            require(!host.is_some_and(has_claim), "its host still had its claim")
        }
        (_, None) => Ok(()),
    }
}

fn began_to_go(object: &Life, by: Time) -> bool {
    object.versions.iter().any(|version| version.at <= by && (version.deleted || is_deleting(&version.json)))
}

fn of_build(journal: &Journal, record: &Record, build: &Build, job: Option<&Life>) -> Lie {
    let states = || job.into_iter().flat_map(Life::states);
    // Deleting a Job can fail it, and that is no verdict.
    let verdict = states()
        .filter(|json| !is_deleting(json))
        .filter(|_| job.is_some_and(|job| !job.rewound))
        .find_map(|json| holds_since(json, "Complete").or(holds_since(json, "Failed")));
    // A Job that goes while it waits for its pods to stop ends as it had decided to.
    let went = job.is_some_and(|job| began_to_go(job, record.at + journal.slack()));
    let decided_at_end = |condition| {
        went && build.end_time.is_some() && states().any(|json| holds_since(json, condition) == build.end_time)
    };
    let had_decided = states()
        .filter(|json| !is_deleting(json) && job.is_some_and(|job| !job.rewound))
        .any(|json| holds_since(json, "FailureTarget").or(holds_since(json, "SuccessCriteriaMet")).is_some());
    let started =
        build.start_time.is_none() || states().any(|json| time(json, "/status/startTime") == build.start_time);
    require(started, "its Job did not start at its start_time")?;
    match (record.phase, record.reason.as_str()) {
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
            build.managed && verdict.is_none_or(|ended| Some(ended + journal.slack()) >= build.end_time),
            "its Job had ended before its inputs changed",
        ),
        _ => require(build.managed, "only a managed build can be cancelled by a caller"),
    }
}

fn of_worker(journal: &Journal, record: &Record, worker: &Worker, pod: &Life) -> Lie {
    let reached = |phase| pod.states().any(|json| text(json, "/status/phase") == phase);
    let ended = worker.end_time.ok_or("it has no end_time")?;
    match (record.phase, record.reason.as_str()) {
        ("STOPPED", "PodCompleted") => require(reached("Succeeded"), "its pod did not succeed"),
        ("STOPPED", _) => require(pod.goings().any(|at| at <= record.at + journal.slack()), "its pod was still there"),
        (_, "HeartbeatTimeout") => {
            let silent_since = journal.silences.get(pod.uid()).copied().into_iter().chain(pod.goings()).min();
            require(silent_since.is_some_and(|since| since <= ended + journal.slack()), "it had not fallen silent")
        }
        (_, "StartTimeout") => require(
            pod.rewound
                || !pod.states().filter_map(|json| holds_since(json, "Ready")).any(|at| at + journal.slack() < ended),
            "its pod had been ready",
        ),
        _ => {
            let was_disrupted = pod.states().any(|json| holds_since(json, "DisruptionTarget").is_some());
            require(reached("Failed") || (reached("Succeeded") && was_disrupted), "its pod did not fail")
        }
    }
}

/// A Node that timed out was unready for the whole timeout, up to the time that is given.
fn verdict(journal: &Journal, machine: &Machine) -> Lie {
    let node = machine.node.as_ref().and_then(|node| journal.objects.get(&node.uid)).filter(|node| !node.rewound);
    let is_timeout = machine.health() == Health::Unhealthy && machine.reason == "NodeNotReadyTimeout";
    let Some((node, since)) = node.zip(machine.unready_time).filter(|_| is_timeout) else { return Ok(()) };
    let recovered = node.states().filter_map(|json| holds_since(json, "Ready")).filter(|ready| *ready > since).min();
    require(
        recovered.is_none_or(|ready| ready + journal.slack() >= since + journal.terms.node_timeout),
        "its Node was ready again before the timeout",
    )?;
    require(node.states().any(|json| holds_since(json, "Ready").is_none()), "its Node was always ready")
}
