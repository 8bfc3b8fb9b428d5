//! Reading what bears on a build besides its source: pods, Events, Nodes, and the parts of a run.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{
    store::{
        AdmissionState, EventState, JobState, NodeState, Observation, PodState, RunState, RunnerState,
        observation::Presence, run_state::Outcome,
    },
    v1::{Build, Event},
};
use muster_causes::{Departure, KubeReason, pod};
use muster_model::{HasObjectUid, ObjectState, ObjectUid, Observed, RecordUid, View, events, kinds::Builds};

use super::parents::DEEPEST_NESTING;
use crate::rules::{
    details, nodes,
    observations::{Job, Node, NodeCoverage, Observations, Pod, Run},
    queue, run, steps, unseen_pods,
};

/// A link that finds every Node. No Node can have this name.
pub(super) const EVERY_NODE: &str = "*";

/// The note that a Job was seen, and rightly has no tracked build. It keeps the Job's Events from making one later.
pub(super) const WAS_SEEN: &str = "job_was_seen";

pub(super) fn around_job(job: &Job, build: Option<&Build>, view: &mut View<'_>) -> Observations {
    let failure = job.state.failing.as_ref().or(job.state.failed.as_ref());
    let mut observed = Observations {
        pods: view.linked_objects(&job.uid),
        pod_proof: view.proof::<PodState>(&job.namespace),
        give_up_time: failure.and_then(|failure| failure.time),
        time_limit: job.state.time_limit_seconds.map(Duration::from_secs),
        events: view.linked_events(&events::uid_link(&job.namespace, &job.uid), None),
        admission: job.state.suspended.as_ref().and_then(|_| admission(job, view)),
        ..Observations::default()
    };
    // A pod that was never seen is known only by the name in the Job's own Event.
    let is_unseen = |name: &&str| observed.pods.iter().all(|pod| pod.name != *name);
    let names = observed.events.iter().filter_map(unseen_pods::created_name).filter(is_unseen);
    let links: Vec<_> = names.map(|name| events::name_link(&job.namespace, PodState::KIND, name)).collect();
    // Another Job's pod may have had that name before this Job began, or may get it after this Job has ended.
    let end = job.state.failed.as_ref().or(job.state.completed.as_ref()).and_then(|verdict| verdict.time);
    let since_start = links.iter().flat_map(|link| view.linked_events(link, job.create_time));
    observed.events.extend(since_start.filter(|event| end.is_none() || event.first_time <= end));

    read_events(&mut observed, build, failure.map(|_| job.namespace.as_str()), view);
    let job_timed_out = failure.is_some_and(|failure| failure.reason == KubeReason::DeadlineExceeded);
    read_nodes(&mut observed, build, job_timed_out, view);
    observed
}

pub(super) fn around_pod(pod: &Pod, build: Option<&Build>, view: &mut View<'_>) -> Observations {
    let pod_proof = view.proof::<PodState>(&pod.namespace);
    let runner = pod.owner_in("actions.github.com", RunnerState::KIND);
    let mut observed = Observations {
        pods: vec![pod.clone()],
        pod_proof,
        admission: pod
            .state
            .unscheduled
            .as_ref()
            .filter(|it| it.reason == "SchedulingGated")
            .and_then(|_| admission(pod, view)),
        ci_job: runner
            .and_then(|runner| view.object_summary::<RunnerState>(&runner.object_uid()))
            .filter(|runner| runner.namespace == pod.namespace)
            .map(|runner| runner.state),
        ..Observations::default()
    };
    read_events(&mut observed, build, pod.state.failed.as_ref().map(|_| pod.namespace.as_str()), view);
    read_nodes(&mut observed, build, false, view);
    observed
}

/// `next` is the run that followed, if `argo retry` has reopened this one.
pub(super) fn around_run(
    run: &Run,
    next: Option<&RunState>,
    build: Option<&Build>,
    view: &mut View<'_>,
) -> Observations {
    let (task_runs, jobs) = (task_runs(run, view), owned_by::<JobState>(run, view));
    let owners = task_runs.iter().map(|task| &**task).chain(jobs.iter().map(|job| &**job)).chain([&**run]);
    let mut pods: Vec<Pod> = owners.flat_map(|owner| owned_by(owner, view)).collect();
    pods.retain(|pod| run::has_pod(&run.state, next, pod));
    pods.sort_by_key(|pod| (pod.create_time, pod.first_version));

    let namespace = &run.namespace;
    // The Jobs of a JobSet and the tasks of a PipelineRun come through feeds of their own.
    let mut proof = view.proof::<PodState>(namespace);
    if run.source_kind == "JobSet" {
        proof = proof.min(view.proof::<JobState>(namespace));
    }
    if run.source_kind == "PipelineRun" && !view.peek_is_forbidden::<RunState>("TaskRun", namespace) {
        proof = proof.min(view.proof_in_group::<RunState>(&run.group, namespace));
    }
    let failure = run.state.verdict.as_ref().filter(|_| run.state.outcome() == Outcome::Failed);
    let verdicts = task_runs.iter().chain([run]).filter_map(|run| run.state.verdict.as_ref());
    let has_timed_out =
        verdicts.chain(jobs.iter().filter_map(|job| job.state.failed.as_ref())).any(|it| steps::is_timeout(&it.reason));
    let mut observed = Observations {
        pod_proof: proof,
        give_up_time: failure.and_then(|failure| failure.time),
        events: jobs.iter().flat_map(|job| view.linked_events(&events::uid_link(namespace, &job.uid), None)).collect(),
        admission: run.state.suspended.as_ref().and_then(|_| admission(run, view)),
        pods,
        task_runs,
        jobs,
        ..Observations::default()
    };
    read_events(&mut observed, build, failure.map(|_| namespace.as_str()), view);
    read_nodes(&mut observed, build, has_timed_out, view);
    observed
}

/// The TaskRuns of a PipelineRun and of the pipelines in it. A nested pipeline with no tasks stands for itself.
fn task_runs(run: &Run, view: &mut View<'_>) -> Vec<Run> {
    let (mut found, mut level) = (Vec::new(), owned_by::<RunState>(run, view));
    for _ in 0..DEEPEST_NESTING {
        for child in std::mem::take(&mut level) {
            let inner = owned_by::<RunState>(&child, view);
            found.extend(inner.is_empty().then_some(child));
            level.extend(inner);
        }
    }
    found
}

/// The objects that an object controls. Kubernetes ignores an owner in another namespace, and so does this.
fn owned_by<T: ObjectState>(owner: &Observation, view: &mut View<'_>) -> Vec<Observed<T>> {
    let mut owned = view.linked_objects::<T>(&owner.uid);
    owned.retain(|object| {
        object.namespace == owner.namespace && object.owner.as_ref().is_some_and(|it| it.uid == owner.uid)
    });
    owned
}

/// What Kueue says of a source. A preemption names its cause by UID, and that is replaced with a name.
/// Names from other namespaces are not given, since the reader may have no right to them.
fn admission(source: &Observation, view: &mut View<'_>) -> Option<AdmissionState> {
    let is_beside = |workload: &Observed<AdmissionState>| workload.namespace == source.namespace;
    let workloads = view.linked_objects::<AdmissionState>(&source.uid);
    let mut admission = workloads.into_iter().filter(is_beside).rfind(Observed::is_present)?.state;
    if let Some(eviction) = &mut admission.eviction
        && let Some((words, uid)) = queue::preemptor(&eviction.message)
        && let Some(other) = view.object_summary::<AdmissionState>(&ObjectUid::new(uid)).filter(is_beside)
    {
        let other = other.owner.clone().unwrap_or_else(|| other.reference());
        eviction.message = eviction.message.replace(words, &format!("the {} {}", other.kind, other.name));
    }
    Some(admission)
}

/// Adds the Events of the pods, and those that the build has kept. `failed_in` is the namespace of a source that has failed.
fn read_events(observed: &mut Observations, build: Option<&Build>, failed_in: Option<&str>, view: &mut View<'_>) {
    let of_pods = observed.pods.iter().flat_map(|pod| pod::read_events(pod, view));
    let live: Vec<Event> = std::mem::take(&mut observed.events).into_iter().chain(of_pods).collect();
    view.keep_events(live.clone());
    let kept = build.map(|build| view.guarded_events::<Builds>(&RecordUid::new(&build.uid))).unwrap_or_default();
    observed.events = events::merge(kept.into_iter().chain(live), usize::MAX);

    // Reading this proof makes each update of the feed run the rule again, so only a build that may wait reads it.
    let may_wait =
        |namespace: &&str| !build.is_some_and(details::are_settled) && view.peek_is_readable::<EventState>(namespace);
    if let Some(namespace) = failed_in.filter(may_wait) {
        observed.event_proof = Some(view.without_awaiting(|view| view.proof::<EventState>(namespace)));
    }
}

/// Reads the Nodes of the pods that have not succeeded.
fn read_nodes(observed: &mut Observations, build: Option<&Build>, job_timed_out: bool, view: &mut View<'_>) {
    let is_unsuccessful = |pod: &&Pod| {
        let has_ended = pod.state.failed.is_some() || pod.deletion_began().is_some() || observed.give_up_time.is_some();
        has_ended && pod.state.succeeded.is_none()
    };
    let (unscheduled, scheduled): (Vec<&Pod>, Vec<&Pod>) =
        observed.pods.iter().filter(is_unsuccessful).partition(|pod| pod.state.node.is_empty());
    let on_nodes = observed.pods.iter().filter(|pod| pod.state.succeeded.is_none() && !pod.state.node.is_empty());
    let names: BTreeSet<&String> = on_nodes.map(|pod| &pod.state.node).collect();
    observed.nodes = names.into_iter().flat_map(|name| watched_nodes(name, view)).collect();
    let departures = observed.nodes.iter().filter_map(|node| Some((node.uid.clone(), Departure::of(node, view)?)));
    observed.departures = departures.collect();

    // Only a complete list of Nodes can explain a pod whose Node was not seen, or a pod that timed out unscheduled.
    let seen: BTreeSet<&String> = observed.nodes.iter().map(|node| &node.name).collect();
    let on_unseen_nodes = scheduled.into_iter().filter(|pod| !seen.contains(&pod.state.node));
    let timed_out_unscheduled = if job_timed_out { unscheduled } else { Vec::new() };
    let unexplained: Vec<&Pod> = on_unseen_nodes.chain(timed_out_unscheduled.iter().copied()).collect();
    if unexplained.is_empty() || build.is_some_and(|build| nodes::has_all_node_facts(build, &unexplained)) {
        return;
    }
    // Watching Nodes is optional, so no deadline may wait for their feed.
    let proof = view.without_awaiting(|view| view.proof::<NodeState>(""));
    observed.node_coverage = if proof.exists() { NodeCoverage::Listed(proof) } else { NodeCoverage::Unlisted };
    if proof.exists() && !timed_out_unscheduled.is_empty() {
        observed.all_nodes = watched_nodes(EVERY_NODE, view);
    }
}

/// The Nodes that have a link, apart from Nodes that are no longer watched: their last states may be long outdated.
fn watched_nodes(link: &str, view: &mut View<'_>) -> Vec<Node> {
    let mut nodes: Vec<Node> = view.linked_objects(link);
    nodes.retain(|node| node.presence() != Presence::OutOfScope);
    nodes
}

pub(super) fn config_map_link(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
