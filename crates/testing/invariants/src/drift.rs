//! Once faults stop, the records match the cluster, and the cluster matches what was asked of Muster.

use muster_api::v1::{Build, Machine, MachineSet, ObjectReference, Schedule, Worker, WorkerPool, machine::Health};
use serde_json::Value;

use crate::{
    causes,
    checker::Checker,
    coverage,
    object::{ObjectHistory, consumer_machine, holds_since, is_deleting, text, time},
    record::{Body, Record},
    rollouts, runs,
    violation::{Invariant, Violation},
};

impl Checker {
    /// How the records and the cluster differ now. It must come to nothing once the cluster is left alone.
    pub fn drift(&self) -> Vec<Violation> {
        let wrong = self.stored().filter_map(|record| Some(format!("{record}: {}", self.compare(record).err()?)));
        let missing = coverage::unrecorded(self).filter(|object| object.is_present() && !self.is_orphan(object));
        let present = self.objects.values().filter(|object| object.is_present());
        let left = present.filter_map(|object| Some(format!("{object} {}", self.leftover(object)?)));
        let all = wrong.chain(missing.map(|object| format!("{object} has no record"))).chain(left);
        let all = all.chain(coverage::open_gaps(self).map(|gap| format!("{gap:?} has not ended")));
        let all = all.chain(rollouts::miscounted(self));
        all.map(|detail| Invariant::Converges.broken(detail)).collect()
    }

    fn is_orphan(&self, object: &ObjectHistory) -> bool {
        self.with_owners(object).any(|owner| !owner.is_present())
    }

    fn compare(&self, record: &Record) -> Result<(), String> {
        let subject = self.subject_of(record);
        let present = subject.filter(|object| object.is_present());
        match (record.is_live(), present) {
            (true, None) if subject.is_some() => return Err("its object has gone".to_owned()),
            (false, Some(object))
                if record.phase == "LOST"
                    && record.kind != "rollout"
                    && !self.with_owners(object).any(ObjectHistory::was_ever_ignored) =>
            {
                // A pod that a restore of etcd has brought back, or had hidden, may have a new worker instead.
                // A Node may be in the record of its NodeClaim instead.
                let is_other = |other: &Record| other.uid != record.uid && other.is_about(object.uid());
                let is_claimed = object.kind() == "Node" && self.claims_of(object).next().is_some();
                let was_hidden = record.reason == "PodNeverSeen" && !self.cluster_restores.is_empty();
                let has_successor = is_claimed || ((object.rewound || was_hidden) && self.stored().any(is_other));
                return has_successor.then_some(()).ok_or_else(|| "its object is there".to_owned());
            }
            (false, _) => return causes::compare_departure(self, record),
            (true, _) => {}
        }
        match (&record.body, present) {
            (Body::Build(build), Some(object)) if object.kind() != "Job" => runs::compare_open(build, object),
            (Body::Rollout(_), Some(workload)) => rollouts::compare_open(record, workload),
            (Body::Schedule(schedule), Some(cron_job)) => compare_schedule(schedule, cron_job.last()),
            (Body::Build(build), job) => self.compare_build(build, job),
            (Body::Worker(worker), Some(pod)) => compare_worker(worker, pod.last()),
            (Body::Worker(worker), None) if worker.managed => Err("it has no pod".to_owned()),
            (Body::Pool(pool), Some(workload)) => self.compare_pool(pool, workload),
            (Body::Machine(machine), source) => self.compare_machine(machine, source),
            (Body::Definition(definition), _) if !definition.paused => {
                let current = definition.current_build.as_ref().ok_or("it has no build")?;
                let build = self.versions_of("build", &current.uid).iter().rfind(|build| !build.undone);
                require_equal(
                    "the phase of its build",
                    Some(current.phase().as_str_name()),
                    build.map(|build| build.phase),
                )?;
                require_equal("that its build is superseded", current.phase().as_str_name() == "SUPERSEDED", false)
            }
            (Body::Set(set), _) if set.managed && !set.paused => self.compare_set(set, record.phase),
            _ => Ok(()),
        }
    }

    fn compare_build(&self, build: &Build, job: Option<&ObjectHistory>) -> Result<(), String> {
        let job = job.ok_or("it has no Job")?;
        // A pod that is deleted while it waits becomes Failed without ever having run.
        let shows_run = |pod: &Value| {
            ["Running", "Succeeded"].contains(&text(pod, "/status/phase"))
                || !text(pod, "/status/containerStatuses/0/state/terminated/startedAt").is_empty()
        };
        let has_started = |pod: &ObjectHistory| pod.owner() == job.uid() && pod.states().any(shows_run);
        let phase = match () {
            () if holds_since(job.last(), "Complete").is_some() => "SUCCEEDED",
            () if holds_since(job.last(), "Failed").is_some() => "FAILED",
            () if job.last()["spec"]["suspend"] == true => "SUSPENDED",
            () if self.of_kind("Pod").any(has_started) => "RUNNING",
            () => "PENDING",
        };
        require_equal("its phase", build.phase().as_str_name(), phase)
    }

    fn compare_pool(&self, pool: &WorkerPool, workload: &ObjectHistory) -> Result<(), String> {
        let replicas = match workload.kind() {
            "DaemonSet" => workload.last()["status"]["desiredNumberScheduled"].as_i64(),
            _ => workload.last()["spec"]["replicas"].as_i64(),
        };
        require_equal("its replicas", Some(pool.replicas.into()), replicas)?;
        if !pool.managed || pool.paused || pool.halted {
            return Ok(());
        }
        let scales_it = |autoscaler: &ObjectHistory| {
            autoscaler.is_present() && text(autoscaler.last(), "/spec/scaleTargetRef/name") == workload.name()
        };
        if self.of_kind("HorizontalPodAutoscaler").any(scales_it) {
            let has_conflict = pool.conditions.iter().any(|condition| condition.reason == "AutoscalerConflict");
            return require_equal("that an autoscaler scales it", has_conflict, true);
        }
        let is_member = |record: &&Record| matches!(&record.body, Body::Worker(it) if it.pool_uid == pool.uid);
        require_equal("what is desired", Some(pool.desired.into()), replicas)?;
        require_equal(
            "what is desired of its workers",
            Ok(pool.desired),
            self.live().filter(is_member).count().try_into(),
        )
    }

    /// A machine whose host must not be wiped stays in its set, and keeps a deleted set from ending.
    fn compare_set(&self, set: &MachineSet, phase: &str) -> Result<(), String> {
        let members = self.live().filter_map(|record| match &record.body {
            Body::Machine(machine) if machine.machine_set_uid == set.uid => Some(machine),
            _ => None,
        });
        let (held, free): (Vec<_>, Vec<_>) = members.partition(|machine| self.is_rightly_held(machine));
        if phase == "DELETING" && !held.is_empty() {
            return require_equal("the machines that it can still delete", 0, free.len());
        }
        require_equal("its phase", phase, "ACTIVE")?;
        let wanted = usize::try_from(set.replicas).unwrap_or_default();
        require_equal("its replicas", wanted, wanted.clamp(free.len(), free.len() + held.len()))
    }

    /// Whether a machine's deletion waits for a person, and the cluster shows the cause that the record gives.
    fn is_rightly_held(&self, machine: &Machine) -> bool {
        let object = |reference: &Option<ObjectReference>| self.objects.get(&reference.as_ref()?.uid);
        let is_anonymous_suspect = |node: &ObjectHistory| {
            node.is_present()
                && text(node.last(), "/spec/providerID").is_empty()
                && machine.node.as_ref().is_none_or(|own| own.uid != node.uid())
                && machine.message.split([' ', ',', '.']).any(|word| word == node.name())
        };
        match machine.reason.as_str() {
            _ if machine.deletion.is_none() => false,
            "HostOnHold" | "Deprovisioning" => object(&machine.host).is_some_and(|host| {
                host.is_present()
                    && host.last()["metadata"]["annotations"]["baremetalhost.metal3.io/paused"].is_string()
            }),
            "UnlinkedNode" => {
                let has_working_node = object(&machine.node)
                    .is_some_and(|node| node.is_present() && holds_since(node.last(), "Ready").is_some());
                !has_working_node && self.of_kind("Node").any(is_anonymous_suspect)
            }
            _ => false,
        }
    }

    fn compare_machine(&self, machine: &Machine, source: Option<&ObjectHistory>) -> Result<(), String> {
        let phase = machine.phase().as_str_name();
        if let Some(source) = source.filter(|source| source.kind() == "Machine") {
            let source_phase = match text(source.last(), "/status/phase") {
                _ if is_deleting(source.last()) => "Deleting",
                // A Machine has no phase until its controller has first written its status.
                "" if !text(source.last(), "/spec/providerID").is_empty() => "Provisioned",
                "" | "Pending" => "Provisioning",
                phase => phase,
            };
            require_equal("its phase", phase, &source_phase.to_uppercase())?;
        }
        if machine.managed {
            require_equal("that it is being deleted", phase == "DELETING", self.is_rightly_held(machine))?;
            if let Some(host) = machine.host.as_ref().and_then(|host| self.objects.get(&host.uid)) {
                let has_claim = host.is_present() && consumer_machine(host.last()) == Some(&machine.uid);
                require_equal("that it has its host", !machine.host_lost, has_claim)?;
            }
        }
        let node = machine.node.as_ref().and_then(|node| self.objects.get(&node.uid));
        let health = match node.filter(|_| phase == "RUNNING") {
            None => return Ok(()),
            Some(node) if !node.is_present() => Health::Unhealthy,
            Some(node) if holds_since(node.last(), "Ready").is_some() => Health::Healthy,
            // The default policy's timeout is longer than most runs.
            Some(_) if machine.policies.is_empty() && machine.health() == Health::Suspect => return Ok(()),
            Some(_) => Health::Unhealthy,
        };
        require_equal("its health", machine.health(), health)
    }

    /// What is wrong with an object that is there, beyond its own record.
    fn leftover(&self, object: &ObjectHistory) -> Option<&'static str> {
        // A restored database knows nothing of what was made after its backup, and leaves that alone.
        let is_known = |kind, uid| self.versions_of(kind, uid).iter().any(|record| !record.undone);
        let holders = || {
            self.live().filter(|record| match &record.body {
                // One that has lost its host still names the Node that it had, which the host's next machine may take over.
                Body::Machine(machine) => {
                    !machine.host_lost && machine.node.as_ref().is_some_and(|node| node.uid == object.uid())
                }
                _ => record.is_about(object.uid()),
            })
        };
        match object.kind() {
            "Job" => {
                let is_held = object.last()["metadata"]["annotations"]["muster.dev/held"].is_string();
                (is_held && is_known("build", object.made_for()?)).then_some("is still held")
            }
            "BareMetalHost" => {
                let machine = consumer_machine(object.last())
                    .filter(|machine| is_known("machine", machine) && !object.rewound)?;
                let holds_host = |record: &Record| record.uid == machine && record.held_object() == Some(object.uid());
                (!self.live().any(holds_host)).then_some("has the claim of a machine that does not hold it")
            }
            "Node" => (holders().count() > 1).then_some("is listed twice"),
            "Pod" if holds_since(object.last(), "Ready").is_some() && !is_deleting(object.last()) => {
                let mut workers = self.stored().filter(|record| record.is_about(object.uid())).peekable();
                let is_given_up = |record: &Record| record.reason.ends_with("Timeout") || record.phase == "LOST";
                (workers.peek().is_some() && !workers.any(|record| record.is_live() || is_given_up(record)))
                    .then_some("is ready, and has no live worker")
            }
            _ => None,
        }
    }
}

fn compare_worker(worker: &Worker, pod: &Value) -> Result<(), String> {
    let phases: &[_] = match text(pod, "/status/phase") {
        _ if is_deleting(pod) => &["STOPPING"],
        "Succeeded" | "Failed" => &[],
        _ if worker.reason == "CrashLoop" => &["UNREADY"],
        _ if holds_since(pod, "Ready").is_some() => &["READY"],
        _ => &["STARTING", "UNREADY"],
    };
    phases
        .contains(&worker.phase().as_str_name())
        .then_some(())
        .ok_or(format!("its pod makes it one of {phases:?}"))?;
    require_equal("its Node", worker.node.as_str(), text(pod, "/spec/nodeName"))
}

fn compare_schedule(schedule: &Schedule, cron_job: &Value) -> Result<(), String> {
    let phase = if cron_job["spec"]["suspend"] == true { "SUSPENDED" } else { "ACTIVE" };
    require_equal("its phase", schedule.phase().as_str_name(), phase)?;
    require_equal("its last run", schedule.last_run_time, time(cron_job, "/status/lastScheduleTime"))
}

fn require_equal<T: PartialEq + std::fmt::Debug>(what: &str, recorded: T, actual: T) -> Result<(), String> {
    if recorded == actual { Ok(()) } else { Err(format!("it has {recorded:?} for {what}, and it is {actual:?}")) }
}
