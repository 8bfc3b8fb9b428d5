//! Reading what bears on a build besides its Job: pods, Events and Nodes.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{
    store::{EventState, NodeState, PodState, observation::Presence},
    v1::{Build, Event},
};
use muster_causes::{KubeReason, pod};
use muster_model::{ObjectState, RecordUid, View, events, kinds::Builds};

use crate::rules::{
    details, nodes,
    observations::{Job, Node, NodeCoverage, Observations, Pod},
};

/// A link that finds every Node. No Node can have this name.
pub(super) const EVERY_NODE: &str = "*";

pub(super) fn around_job(job: &Job, build: Option<&Build>, view: &mut View<'_>) -> Observations {
    let failure = job.state.failing.as_ref().or(job.state.failed.as_ref());
    let mut observed = Observations {
        pods: view.linked_objects(&job.uid),
        pod_proof: view.proof::<PodState>(&job.namespace),
        give_up_time: failure.and_then(|failure| failure.time),
        time_limit: job.state.time_limit_seconds.map(Duration::from_secs),
        events: view.linked_events(&events::uid_link(&job.namespace, &job.uid), None),
        ..Observations::default()
    };
    // A pod that was never seen is known only by the name in the Job's own Event.
    let is_unseen = |name: &&str| observed.pods.iter().all(|pod| pod.name != *name);
    let names =
        observed.events.iter().filter_map(|event| event.message.strip_prefix("Created pod: ")).filter(is_unseen);
    let links: Vec<_> = names.map(|name| events::name_link(&job.namespace, PodState::KIND, name)).collect();
    observed.events.extend(links.iter().flat_map(|link| view.linked_events(link, job.create_time)));

    read_events(&mut observed, build, failure.map(|_| job.namespace.as_str()), view);
    let job_timed_out = failure.is_some_and(|failure| failure.reason == KubeReason::DeadlineExceeded);
    read_nodes(&mut observed, build, job_timed_out, view);
    observed
}

pub(super) fn around_pod(pod: &Pod, build: Option<&Build>, view: &mut View<'_>) -> Observations {
    let pod_proof = view.proof::<PodState>(&pod.namespace);
    let mut observed = Observations { pods: vec![pod.clone()], pod_proof, ..Observations::default() };
    read_events(&mut observed, build, pod.state.failed.as_ref().map(|_| pod.namespace.as_str()), view);
    read_nodes(&mut observed, build, false, view);
    observed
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
