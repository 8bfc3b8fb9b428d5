//! A stored record of any kind, as the public API has it.

use std::fmt;

use muster_api::{
    Time,
    store::Entry,
    v1::{
        Build, BuildDefinition, Host, Machine, MachineHealthPolicy, MachineSet, ObjectReference, Rollout, Schedule,
        Worker, WorkerPool,
    },
};
use prost::Message;

/// A state of the database. Each restore begins a new era, which counts on from the revision that was restored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    /// How many restores came before.
    pub era: usize,
    /// The revision.
    pub revision: i64,
}

#[derive(Clone)]
pub(crate) enum Body {
    Build(Box<Build>),
    Definition(Box<BuildDefinition>),
    Worker(Box<Worker>),
    Pool(Box<WorkerPool>),
    Machine(Box<Machine>),
    Set(Box<MachineSet>),
    Policy(Box<MachineHealthPolicy>),
    Rollout(Box<Rollout>),
    Schedule(Box<Schedule>),
    Other,
}

/// One version of a record.
#[derive(Clone)]
pub(crate) struct Record {
    /// When it was committed.
    pub at: Time,
    pub point: Point,
    /// True once a restore of the database has taken it back.
    pub undone: bool,
    /// True if the record was deleted, and this is how it last was.
    pub removed: bool,
    pub kind: String,
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub phase: &'static str,
    pub reason: String,
    pub managed: bool,
    pub end_time: Option<Time>,
    /// The object that it is the record of.
    pub subject: Option<ObjectReference>,
    pub body: Body,
}

impl Record {
    /// `None` for an entry that is no record with a life cycle.
    pub(crate) fn read(at: Time, point: Point, entry: &Entry) -> Option<Self> {
        macro_rules! read {
            ($message:ty, |$record:ident| $subject:expr, $end_time:expr, $body:expr) => {{
                let $record = Box::new(<$message>::decode(&entry.body[..]).ok()?);
                Self {
                    at,
                    point,
                    undone: false,
                    removed: false,
                    kind: entry.key().kind.clone(),
                    uid: entry.key().id.clone(),
                    namespace: $record.namespace.clone(),
                    name: $record.name.clone(),
                    phase: $record.phase().as_str_name(),
                    reason: $record.reason.clone(),
                    managed: $record.managed,
                    end_time: $end_time,
                    subject: $subject.clone(),
                    body: $body,
                }
            }};
        }
        Some(match entry.key().kind.as_str() {
            "build" => read!(Build, |it| it.source, it.end_time, Body::Build(it)),
            "build_definition" => read!(BuildDefinition, |it| None, None, Body::Definition(it)),
            "worker" => read!(Worker, |it| it.pod, it.end_time, Body::Worker(it)),
            "worker_pool" => read!(WorkerPool, |it| it.workload, None, Body::Pool(it)),
            "machine" => read!(Machine, |it| it.source, it.end_time, Body::Machine(it)),
            "machine_set" => read!(MachineSet, |it| it.source, it.end_time, Body::Set(it)),
            "machine_health_policy" => read!(MachineHealthPolicy, |it| it.source, it.end_time, Body::Policy(it)),
            "rollout" => read!(Rollout, |it| it.workload, it.end_time, Body::Rollout(it)),
            "schedule" => read!(Schedule, |it| it.source, None, Body::Schedule(it)),
            "host" => read!(Host, |it| it.source, None, Body::Other),
            _ => return None,
        })
    }

    /// The version that says that it was deleted.
    pub(crate) fn removal(&self, at: Time, point: Point) -> Self {
        Self { at, point, removed: true, ..self.clone() }
    }

    /// Whether it has an ending that may never change.
    pub(crate) fn is_final(&self) -> bool {
        match self.phase {
            "FAILED" => matches!(self.body, Body::Build(_) | Body::Worker(_)),
            "COMPLETE" | "ROLLED_BACK" => true,
            phase => ["SUCCEEDED", "CANCELLED", "SUPERSEDED", "FINISHED", "STOPPED", "DELETED"].contains(&phase),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.is_final() && self.phase != "LOST" && !self.removed
    }

    /// The UID of the pod or host that this record holds. A record that has ended holds nothing.
    pub(crate) fn held_object(&self) -> Option<&str> {
        let object = match &self.body {
            Body::Worker(worker) => worker.pod.as_ref(),
            Body::Machine(machine) if machine.managed && !machine.host_lost => machine.host.as_ref(),
            _ => None,
        };
        object.filter(|_| self.is_live()).map(|object| object.uid.as_str())
    }

    pub(crate) fn is_about(&self, uid: &str) -> bool {
        self.subject.as_ref().is_some_and(|subject| subject.uid == uid)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, namespace, name, uid, phase, reason, point: Point { revision, .. }, at, .. } = self;
        write!(f, "the {kind} {namespace}/{name} ({uid}), {phase} for {reason} at revision {revision} ({at})")
    }
}
