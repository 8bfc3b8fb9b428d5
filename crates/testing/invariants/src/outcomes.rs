//! Tracked outcomes and times equal those of the run with no faults.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    checker::Checker,
    object::{ObjectHistory, is_deleting, text},
    record::{Body, Record},
    violation::{Invariant, Violation},
};

/// How each tracked record stands, by its kind and its object's UID. Objects must get the same UIDs in both runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcomes {
    records: BTreeMap<(String, String), String>,
    /// The objects of which Kubernetes itself lost something.
    excused: BTreeSet<String>,
    /// If set, only these objects can be compared.
    only: Option<BTreeSet<String>>,
}

impl Checker {
    /// The outcomes outside the managed namespaces. Inside them, what happens depends on when Muster acts.
    pub fn outcomes(&self) -> Outcomes {
        let is_tracked = |object: &ObjectHistory| {
            !self.setup.managed_namespaces.iter().any(|name| name == object.namespace())
                && (object.kind() != "Node" || !self.of_kind("BareMetalHost").any(|host| host.name() == object.name()))
        };
        let mut outcomes = Outcomes::default();
        // A workload has many rollouts. `rollouts` compares each with its template instead.
        for record in self.stored().filter(|record| record.kind != "rollout") {
            if let Some(object) = self.subject_of(record).filter(|object| is_tracked(object)) {
                outcomes.records.insert((record.kind.clone(), object.uid().to_owned()), summary(record, object));
            }
        }
        for object in self.objects.values().filter(|object| self.may_have_missed_part_of(object, false)) {
            // An Event is evidence about its object, and an object about its owners.
            let subject = self.objects.get(object.involved_uid()).unwrap_or(object);
            outcomes.excused.extend(self.with_owners(subject).map(|owner| owner.uid().to_owned()));
        }
        // A machine is judged by its Node, and whether a Node is listed depends on its Machine.
        let names: BTreeSet<_> =
            outcomes.excused.iter().filter_map(|uid| self.objects.get(uid)).map(ObjectHistory::name).collect();
        let same_named = ["Machine", "NodeClaim", "Node"]
            .into_iter()
            .flat_map(|kind| self.of_kind(kind))
            .filter(|object| names.contains(object.name()));
        outcomes.excused.extend(same_named.map(|object| object.uid().to_owned()));
        // What controllers do after a restore of etcd is another history. Only what had gone by then can be compared.
        if let Some((restored, _)) = self.cluster_restores.first() {
            let went_before = |object: &&ObjectHistory| {
                let mut family = self.pods_under(object).chain([*object]);
                family.all(|member| !member.is_present() && member.deletion_times().all(|at| at < *restored))
            };
            outcomes.only = Some(self.objects.values().filter(went_before).map(|it| it.uid().to_owned()).collect());
        }
        outcomes
    }
}

impl Outcomes {
    /// Where these differ from the outcomes of the run with no faults.
    pub fn differences(&self, faultless: &Self) -> Vec<Violation> {
        let keys: BTreeSet<_> = self.records.keys().chain(faultless.records.keys()).collect();
        let is_excused =
            |uid: &str| self.excused.contains(uid) || self.only.as_ref().is_some_and(|only| !only.contains(uid));
        let differing = keys.into_iter().filter(|(_, uid)| !is_excused(uid)).filter_map(|key| {
            let (found, expected) = (self.records.get(key), faultless.records.get(key));
            (found != expected)
                .then(|| format!("the {} of {} is {found:?}, and with no faults {expected:?}", key.0, key.1))
        });
        differing.map(|detail| Invariant::SameOutcome.broken(detail)).collect()
    }
}

fn summary(record: &Record, object: &ObjectHistory) -> String {
    // For what goes at once, or lingers after its deletion began, Kubernetes keeps no time of the end.
    let has_own_end = match &record.body {
        Body::Build(_) if record.reason == "RunnerFinished" => {
            is_deleting(object.last()) || ["Succeeded", "Failed"].contains(&text(object.last(), "/status/phase"))
        }
        Body::Build(_) => !record.reason.ends_with("Deleted") || is_deleting(object.last()),
        Body::Worker(_) => {
            record.reason != "HeartbeatTimeout" && (record.phase != "STOPPED" || is_deleting(object.last()))
        }
        _ => false,
    };
    let detail = match &record.body {
        Body::Build(build) => {
            let attempts: Vec<_> =
                build.attempts.iter().map(|it| (it.phase(), it.exit_code, it.schedule_time, it.start_time)).collect();
            let obstacle = build.obstacle.as_ref().map(|obstacle| &obstacle.reason);
            let cause = (build.failure_class(), &build.failure_reason, obstacle, build.inferred, &build.output_image);
            let steps: Vec<_> = build.steps.iter().map(|step| (&step.name, step.phase())).collect();
            format!(
                "{:?}",
                (build.create_time, build.start_time, build.run_start_time, cause, attempts, steps, &build.url)
            )
        }
        Body::Worker(worker) => {
            format!("{:?}", (worker.create_time, worker.start_time, &worker.pool, &worker.node, worker.restart_count))
        }
        Body::Machine(machine) if record.is_live() => {
            format!("{:?}", (machine.create_time, machine.health(), machine.unready_time, &machine.node))
        }
        Body::Machine(machine) => machine.departure.clone(),
        Body::Schedule(schedule) => format!("{:?}", (schedule.last_run_time, schedule.last_success_time)),
        _ => String::new(),
    };
    format!(
        "{} {} {} until {:?} {detail}",
        record.name,
        record.phase,
        record.reason,
        record.end_time.filter(|_| has_own_end)
    )
}
