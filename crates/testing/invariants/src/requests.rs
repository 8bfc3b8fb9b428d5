//! Muster cancels, stops, deletes and runs again only what a caller or a policy asked it to.

use muster_api::v1::{Build, Machine, Worker, machine::Health};

use crate::{
    checker::Checker,
    object::ObjectHistory,
    record::{Body, Record},
    violation::{Invariant, Violation},
};

/// A call that a caller began. It may have taken effect even if it failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// `CancelBuild`, with the build's uid.
    CancelBuild(String),
    /// `RetryBuild`, with the build's uid.
    RetryBuild(String),
    /// `UpdateBuildDefinition`, with its name.
    UpdateDefinition(String),
    /// `DeleteBuildDefinition`, with its name.
    DeleteDefinition(String),
    /// `StopWorker`, with the worker's uid.
    StopWorker(String),
    /// `UpdateWorkerPool`, with its name.
    UpdatePool(String),
    /// `DeleteMachine`.
    DeleteMachine {
        /// The machine's.
        uid: String,
        /// True if its host is to be left running.
        keep_host: bool,
    },
    /// `UpdateMachineSet`, with its name.
    UpdateSet(String),
    /// `DeleteMachineSet`, with its name.
    DeleteSet(String),
}

pub(crate) fn unasked_actions(checker: &Checker) -> Vec<Violation> {
    let first_unasked = |versions: &Vec<Record>| {
        let record = versions.iter().find(|record| !(Action { checker, record }).was_asked_for())?;
        Some(Invariant::ActsOnlyWhenAsked.broken(format!("{record}: nobody had asked for that")))
    };
    checker.records.values().filter_map(first_unasked).collect()
}

/// What one version of a record says that Muster does.
struct Action<'a> {
    checker: &'a Checker,
    record: &'a Record,
}

impl Action<'_> {
    fn was_asked_for(&self) -> bool {
        let Record { name, phase, managed, body, .. } = self.record;
        match body {
            Body::Build(build) => self.is_ending_asked_for(build) && self.is_retry_asked_for(build),
            Body::Definition(_) if *phase == "DELETED" => self.follows(Request::DeleteDefinition(name.clone())),
            Body::Worker(worker) => self.is_stop_asked_for(worker),
            Body::Machine(machine) if *managed => self.is_deletion_asked_for(machine),
            Body::Set(_) if *managed && *phase != "ACTIVE" => self.follows(Request::DeleteSet(name.clone())),
            _ => true,
        }
    }

    fn follows(&self, request: Request) -> bool {
        let latest = self.record.at + self.checker.tolerance();
        self.checker.requests.iter().any(|(at, made)| *made == request && *at <= latest)
    }

    fn is_ending_asked_for(&self, build: &Build) -> bool {
        let definition = || build.series.clone();
        match (self.record.phase, build.reason.as_str()) {
            ("CANCELLED", "CancelRequested") => self.follows(Request::CancelBuild(build.uid.clone())),
            ("CANCELLED", "DefinitionDeleted") => self.follows(Request::DeleteDefinition(definition())),
            ("SUPERSEDED", _) => {
                self.follows(Request::UpdateDefinition(definition())) || self.has_new_config_map(build)
            }
            _ => true,
        }
    }

    /// Whether the ConfigMap that a build's definition names has ever changed.
    fn has_new_config_map(&self, build: &Build) -> bool {
        let is_input = |map: &&ObjectHistory| {
            let mut definitions = self.checker.versions_of("build_definition", &build.definition_uid).iter();
            definitions.any(|it| matches!(&it.body, Body::Definition(it) if it.input_config_map == map.name()))
        };
        let versions = self.checker.of_kind("ConfigMap").filter(is_input).flat_map(|map| &map.versions);
        versions.filter(|version| version.at <= self.record.at + self.checker.tolerance()).count() > 1
    }

    fn is_retry_asked_for(&self, build: &Build) -> bool {
        let is_annotated = |job: &ObjectHistory| job.annotation("muster.dev/retry-infrastructure").is_some();
        let is_automatic = build.failure_class().as_str_name() == "INFRASTRUCTURE"
            && self.checker.subject_of(self.record).is_some_and(is_annotated);
        let runs_again = build.retry.as_ref().is_some_and(|retry| retry.phase().as_str_name().starts_with("START"));
        !runs_again || is_automatic || self.follows(Request::RetryBuild(build.uid.clone()))
    }

    fn is_stop_asked_for(&self, worker: &Worker) -> bool {
        // A worker with no pod ends at once, with only its reason to show for it.
        match worker.stop.as_ref().map_or(&worker.reason, |stop| &stop.reason).as_str() {
            "StopRequested" => self.follows(Request::StopWorker(worker.uid.clone())),
            "ScaledDown" => self.follows(Request::UpdatePool(worker.pool.clone())),
            _ => worker.stop.is_none(),
        }
    }

    fn is_deletion_asked_for(&self, machine: &Machine) -> bool {
        let Some(deletion) = &machine.deletion else { return true };
        match deletion.reason.as_str() {
            "MachineDeleted" => {
                self.follows(Request::DeleteMachine { uid: machine.uid.clone(), keep_host: deletion.keep_host })
            }
            "ScaledDown" => self.follows(Request::UpdateSet(machine.machine_set.clone())),
            "SetDeleted" => self.follows(Request::DeleteSet(machine.machine_set.clone())),
            "Remediated" => self.was_unhealthy() && self.has_remediating_policy(),
            _ => false,
        }
    }

    fn was_unhealthy(&self) -> bool {
        let mut earlier =
            self.checker.versions_of("machine", &self.record.uid).iter().filter(|it| it.at <= self.record.at);
        earlier.any(|record| matches!(&record.body, Body::Machine(machine) if machine.health() == Health::Unhealthy))
    }

    fn has_remediating_policy(&self) -> bool {
        let mut versions = self.checker.records.values().flatten();
        versions.any(|record| matches!(&record.body, Body::Policy(policy) if policy.remediate))
    }
}
