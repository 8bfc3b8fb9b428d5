//! Where records differ from what a fresh list of the cluster says.
//!
//! Only what a list can tell is compared. It has no heartbeats, no policies of Muster's own and no history.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::v1::{machine::Health, *};

use crate::check::findings::Findings;

/// One difference.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) struct Drift {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// What the record says.
    pub recorded: String,
    /// What the cluster says.
    pub actual: String,
}

/// A record, cut down to what is compared.
struct Claim<'a> {
    namespace: &'a str,
    name: &'a str,
    object: &'a Option<ObjectReference>,
    is_live: bool,
    /// Each part that both sides have must be the same.
    state: Vec<String>,
}

pub(crate) fn between(records: &Findings, cluster: &Findings) -> BTreeSet<Drift> {
    // The Node of a managed machine has no record of its own.
    let managed = records.machines.iter().filter(|machine| machine.managed);
    let owned: BTreeSet<_> = managed.filter_map(|machine| Some(&machine.node.as_ref()?.uid)).collect();
    let mut machines = cluster.machines.clone();
    machines.retain(|machine| machine.source.as_ref().is_none_or(|source| !owned.contains(&source.uid)));

    let builds = compare("build", &records.builds, &cluster.builds, of_build);
    let workers = compare("worker", &records.workers, &cluster.workers, of_worker);
    let pools = compare("pool", &records.pools, &cluster.pools, |pool| {
        let state = vec![format!("{} replicas", pool.replicas)];
        Claim { namespace: &pool.namespace, name: &pool.name, object: &pool.workload, is_live: true, state }
    });
    let hosts = compare("host", &records.hosts, &cluster.hosts, |host| {
        let state = vec![host.phase().as_str_name().to_owned(), host.state.clone()];
        Claim { namespace: &host.namespace, name: &host.name, object: &host.source, is_live: true, state }
    });
    [builds, workers, pools, compare("machine", &records.machines, &machines, of_machine), hosts]
        .into_iter()
        .flatten()
        .collect()
}

fn of_build(build: &Build) -> Claim<'_> {
    use build::Phase::*;
    let state = match build.phase() {
        // A build stays RUNNING between two of its pods, which a list cannot know.
        Pending | Running => Some("PENDING or RUNNING"),
        // Its Job is removed after the ending.
        Cancelled | Superseded if build.managed => None,
        phase => Some(phase.as_str_name()),
    };
    let state = state.filter(|_| build.reason != "OutOfScope").map(str::to_owned).into_iter().collect();
    let is_live = build.phase().is_open();
    Claim { namespace: &build.namespace, name: &build.name, object: &build.source, is_live, state }
}

fn of_worker(worker: &Worker) -> Claim<'_> {
    use worker::Phase::*;
    let is_live = matches!(worker.phase(), Starting | Ready | Unready | Stopping);
    let speaks_for_itself = worker.register_time.is_some() || worker.stop.is_some();
    let state = match worker.phase() {
        _ if speaks_for_itself || worker.pod_lingers || worker.reason == "OutOfScope" => Vec::new(),
        Ready => vec!["READY".to_owned()],
        _ => vec![if is_live { "not ready" } else { "ended" }.to_owned()],
    };
    Claim { namespace: &worker.namespace, name: &worker.name, object: &worker.pod, is_live, state }
}

fn of_machine(machine: &Machine) -> Claim<'_> {
    let has_defaults = machine.policies.is_empty() && machine.phase() == machine::Phase::Running;
    let health = if machine.health() == Health::Healthy { "HEALTHY" } else { "not healthy" };
    let state =
        [machine.phase().as_str_name()].into_iter().chain(has_defaults.then_some(health)).map(str::to_owned).collect();
    Claim { namespace: &machine.namespace, name: &machine.name, object: &machine.source, is_live: true, state }
}

fn compare<R>(kind: &'static str, records: &[R], cluster: &[R], claim: impl Fn(&R) -> Claim<'_>) -> Vec<Drift> {
    // Lists are newest first, and of several records of one object the newest counts.
    let by_object = |all| -> BTreeMap<_, _> {
        let claims = <[R]>::iter(all).rev().map(&claim);
        claims.filter_map(|claim| Some((&claim.object.as_ref()?.uid, claim))).collect()
    };
    let (recorded, actual) = (by_object(records), by_object(cluster));
    let drift = |about: &Claim<'_>, recorded: String, actual: String| Drift {
        kind,
        namespace: about.namespace.to_owned(),
        name: about.name.to_owned(),
        recorded,
        actual,
    };
    let say = |claim: &Claim<'_>| if claim.state.is_empty() { "live".to_owned() } else { claim.state.join(", ") };
    let wrong = actual.iter().filter_map(|(uid, actual)| match recorded.get(uid) {
        None => Some(drift(actual, "no record".to_owned(), say(actual))),
        Some(record) => {
            record.state.iter().zip(&actual.state).any(|(a, b)| a != b).then(|| drift(record, say(record), say(actual)))
        }
    });
    let left_over = recorded.iter().filter(|(uid, record)| record.is_live && !actual.contains_key(*uid));
    wrong.chain(left_over.map(|(_, record)| drift(record, say(record), "gone".to_owned()))).collect()
}

#[cfg(test)]
mod tests {
    use build::Phase::*;

    use super::*;

    fn builds(phase: Option<build::Phase>, managed: bool) -> Findings {
        let source = Some(ObjectReference { uid: "job".into(), ..ObjectReference::default() });
        let build = phase.map(|phase| Build { phase: phase.into(), managed, source, ..Build::default() });
        Findings { builds: build.into_iter().collect(), ..Findings::default() }
    }

    #[test]
    fn only_what_a_list_can_tell_counts_as_drift() {
        for (recorded, managed, actual, expected) in [
            (Some(Running), false, Some(Pending), None),
            (Some(Failed), false, None, None),
            (Some(Superseded), true, Some(Running), None),
            (Some(Cancelled), false, Some(Running), Some("CANCELLED / PENDING or RUNNING")),
            (Some(Running), true, Some(Succeeded), Some("PENDING or RUNNING / SUCCEEDED")),
            (Some(Lost), false, Some(Failed), Some("LOST / FAILED")),
            (Some(Suspended), false, None, Some("SUSPENDED / gone")),
            (None, false, Some(Succeeded), Some("no record / SUCCEEDED")),
        ] {
            let found = between(&builds(recorded, managed), &builds(actual, false)).pop_first();
            assert_eq!(found.map(|drift| format!("{} / {}", drift.recorded, drift.actual)).as_deref(), expected);
        }
    }
}
