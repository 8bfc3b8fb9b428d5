//! A failure's cause and class are those of what was really done to its pod.
//!
//! The table here is written apart from Muster's own, so that a wrong row there cannot hide.

use muster_api::{
    Time,
    v1::{Build, build::FailureClass as Class},
};

use crate::{
    checker::Checker,
    object::{ObjectHistory, text},
    record::{Body, Record},
    violation::{Invariant, Violation},
};

/// What made a pod fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Its program exited with an error.
    Exited,
    /// It passed its memory limit.
    RanOutOfMemory,
    /// The kubelet killed it for failing its liveness probe.
    FailedLivenessProbe,
    /// It was still running at its Job's deadline.
    RanOutOfTime,
    /// It was made so late that it had not started at its Job's deadline.
    StartedTooLate,
    /// It never started, because a volume names a Secret that does not exist.
    LackedSecret,
    /// It never started, because its image does not exist.
    LackedImage,
    /// The kubelet evicted it from a Node that was short of memory.
    Evicted,
    /// The scheduler gave its place to another pod.
    Preempted,
    /// Its Node was deleted.
    LostNode,
    /// Someone deleted it.
    Deleted,
}

impl Harm {
    /// Whose fault it is, and the reasons that name it.
    fn truth(self) -> (Class, &'static [&'static str]) {
        match self {
            Self::Exited => (Class::Workload, &["NonZeroExit"]),
            Self::RanOutOfMemory => (Class::Workload, &["OOMKilled"]),
            Self::FailedLivenessProbe => (Class::Workload, &["LivenessProbeFailed"]),
            Self::RanOutOfTime => (Class::Workload, &["DeadlineExceeded"]),
            Self::StartedTooLate => (Class::Unknown, &["NeverStarted"]),
            Self::LackedSecret => (Class::Configuration, &["FailedMount"]),
            Self::LackedImage => (Class::Configuration, &["ImagePullBackOff"]),
            Self::Evicted => (Class::Infrastructure, &["Evicted", "TerminationByKubelet"]),
            Self::Preempted => (Class::Infrastructure, &["PreemptionByScheduler"]),
            Self::LostNode => (Class::Infrastructure, &["DeletionByPodGC", "NodeDeleted", "NodeLost"]),
            Self::Deleted => (Class::Unknown, &["PodDeleted"]),
        }
    }

    /// Whether only an Event tells it from other causes.
    fn needs_event(self) -> bool {
        matches!(self, Self::FailedLivenessProbe | Self::LackedSecret)
    }
}

pub(crate) fn untrue_causes(checker: &Checker) -> Vec<Violation> {
    let first_falsehood = |versions: &Vec<Record>| {
        versions.iter().find_map(|record| Some(format!("{record}: {}", check(checker, record).err()?)))
    };
    let records = checker.records.values().filter(|_| checker.setup.are_harms_noted);
    records.filter_map(first_falsehood).map(|detail| Invariant::CausesAreTrue.broken(detail)).collect()
}

fn check(checker: &Checker, record: &Record) -> Result<(), String> {
    let Some(subject) = checker.subject_of(record).filter(|_| record.phase == "FAILED") else { return Ok(()) };
    let pods: Vec<_> = checker.pods_under(subject).collect();
    // After a restore of etcd a pod may fail twice, in two ways.
    let is_rewound = subject.rewound || pods.iter().any(|pod| pod.rewound);
    let mut harms: Vec<(Time, &str, Harm)> = Vec::new();
    for pod in &pods {
        let noted = checker.harms.get(pod.uid()).into_iter().flatten();
        harms.extend(noted.map(|(at, harm)| (*at, pod.uid(), *harm)));
    }
    harms.retain(|(at, ..)| is_rewound || *at <= record.at + checker.tolerance());
    let mut candidates = if is_rewound { harms.iter().map(|(.., harm)| *harm).collect() } else { last_harms(harms) };
    // A restore can take away the start of a pod that did run.
    let has_run = |pod: &&ObjectHistory| pod.states().any(|state| text(state, "/status/phase") == "Running");
    if is_rewound && candidates.contains(&Harm::StartedTooLate) && pods.iter().any(has_run) {
        candidates.push(Harm::RanOutOfTime);
    }
    // The kubelet can evict a pod that is already being deleted. OpenShift then blames the eviction, and its word counts.
    if record.reason == "BuildPodEvicted" && pods.iter().any(|pod| text(pod.last(), "/status/reason") == "Evicted") {
        candidates.push(Harm::Evicted);
    }

    match &record.body {
        Body::Build(build) if !build.details_pending => {
            let is_right = |harm: &Harm| is_cause_of_build(checker, record, build, &pods, *harm);
            let given = (build.failure_class(), &build.failure_reason);
            let why = || format!("it gives {given:?}, and the cause was {candidates:?}");
            candidates.iter().any(is_right).then_some(()).ok_or_else(why)
        }
        // Timeouts are Muster's own verdicts. `endings` checks those.
        Body::Worker(_) if !record.reason.ends_with("Timeout") => {
            let is_right = |harm: &Harm| harm.truth().1.contains(&record.reason.as_str());
            candidates.iter().any(is_right).then_some(()).ok_or_else(|| format!("the cause was {candidates:?}"))
        }
        _ => Ok(()),
    }
}

/// What was done last. One pod can end for two reasons at once, and then either is true.
/// If that pod came too late to start, so is what ended the pod before it, since that made it late.
fn last_harms(mut harms: Vec<(Time, &str, Harm)>) -> Vec<Harm> {
    let mut take_last = || {
        let last = harms.iter().max_by_key(|(at, ..)| *at).map(|(at, pod, _)| (*at, *pod));
        harms.extract_if(.., |(at, pod, _)| Some((*at, *pod)) == last).map(|(.., harm)| harm).collect::<Vec<_>>()
    };
    let mut found = take_last();
    if found.contains(&Harm::StartedTooLate) {
        found.extend(take_last());
    }
    found
}

/// Where evidence may have been missed, a build may say less than the truth. It may never say something else.
fn is_cause_of_build(checker: &Checker, record: &Record, build: &Build, pods: &[&ObjectHistory], harm: Harm) -> bool {
    let (class, reasons) = harm.truth();
    let given = (build.failure_class(), build.failure_reason.as_str());
    if given.0 == class && reasons.contains(&given.1) {
        return true;
    }
    let may_have_missed = |object: &ObjectHistory| checker.may_have_missed_part_of(object, record.undone);
    let is_about_pod = |event: &&ObjectHistory| pods.iter().any(|pod| pod.uid() == event.involved_uid());
    let lacks_event = harm.needs_event() && checker.of_kind("Event").filter(is_about_pod).any(may_have_missed);
    match given {
        (Class::Unknown, _) => lacks_event || pods.iter().copied().any(may_have_missed),
        (Class::Workload, "NonZeroExit") => harm == Harm::FailedLivenessProbe && lacks_event,
        _ => false,
    }
}

/// A tracked machine that has gone says who took its Node, if anyone did and Muster saw it.
pub(crate) fn compare_departure(checker: &Checker, record: &Record) -> Result<(), String> {
    let Body::Machine(machine) = &record.body else { return Ok(()) };
    let node = machine.node.as_ref().and_then(|node| checker.objects.get(&node.uid));
    let Some(node) = node.filter(|_| !machine.managed && record.is_final()) else { return Ok(()) };
    let truth = match text(node.last(), "/spec/taints/0/key") {
        "ToBeDeletedByClusterAutoscaler" => "ScaleDown",
        "karpenter.sh/disrupted" => "Drift",
        _ => return Ok(()),
    };
    let is_partly_unseen = |object: &ObjectHistory| checker.may_have_missed_part_of(object, false);
    let may_say_less = ["", "Disrupted"].contains(&machine.departure.as_str())
        && checker.claims_of(node).chain([node]).any(is_partly_unseen);
    let is_true = machine.departure == truth || may_say_less;
    is_true.then_some(()).ok_or_else(|| format!("its departure is {:?}, and was {truth}", machine.departure))
}
