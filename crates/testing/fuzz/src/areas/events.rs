//! The messages of Kubernetes Events. Each line of the input is one Event about a pod: a reason, a space and a message.

use muster_api::{
    store::{EventState, Observation},
    v1::Event,
};
use muster_causes::{
    CauseRule, Departure, Symptoms,
    events::{self, Run, Step},
    pod::creation_failure,
};
use muster_observe::{FoldContext, find_source};
use muster_testkit::{at, event, pod};
use prost::Message;

use crate::{
    area::{Area, texts},
    secret::{assert_masked, planted},
};

/// Events' messages.
pub const AREA: Area = Area {
    samples: || {
        texts(&[
            "FailedScheduling 0/3 nodes are available: 1 node(s) had untolerated taint \
             {node-role.kubernetes.io/control-plane: }, 2 node(s) had untolerated taint \
             {node.kubernetes.io/not-ready: }. preemption: 0/3 nodes are available.",
            "FailedScheduling 0/3 nodes are available: 1 Insufficient cpu, 2 node(s) were unschedulable.\n\
             Scheduled to n1\nFailedMount MountVolume.SetUp failed for volume \"a\": secret \"b\" not found",
            "Failed Failed to pull image \"a\": unauthorized§\nFailed Error: ErrImagePull\nFailed Error: exec: no¶",
            "Unhealthy Liveness probe failed: \x1b[1mrefused§\nKilling Container main failed liveness probe\n\
             Killing Stopping container main",
            "FailedCreate (combined from similar events): Error creating: exceeded quota: q§",
            "Evicted The node was low on memory.\nDisruptionTerminating Disrupting Node: Underutilized/Delete",
        ])
    },
    words: &[
        "§",
        "¶",
        "taint {",
        " node(s) ",
        " probe ",
        "\nPreempted ",
        "\nTaintManagerEviction ",
        "\nScaleDown ",
        "\nNetworkNotReady ",
        "\nFailedCreatePodSandBox ",
        "\nFailedAttachVolume ",
        "\nFailedMapVolume ",
        "\nPulled ",
        "token=",
    ],
    check,
};

const MOST_EVENTS: usize = 20;
const MESSAGE_BYTES: usize = 1024;
const STEPS: [Step; 5] = [
    Step::Scheduling,
    Step::AttachingVolumes,
    Step::MountingAndNetworking,
    Step::PullingImages,
    Step::CreatingContainers,
];

fn check(input: &[u8]) -> bool {
    let kept = fold(input);
    assert!(kept.len() <= MOST_EVENTS && kept.is_sorted_by_key(|event| event.last_time));
    for event in &kept {
        assert!(event.message.len() <= MESSAGE_BYTES, "{}", event.message);
        assert_masked(&event.message);
    }

    let of_pod: Vec<_> = kept.iter().collect();
    let refusals = events::creation_failures(&kept).map(|event| creation_failure(&event.message, event.first_time));
    let causes = refusals.chain(events::start_obstacle(&of_pod, &STEPS)).chain(events::disruption(&of_pod));
    let mut causes: Vec<_> = causes.map(|cause| (cause.reason, cause.message)).collect();
    let run = Run { container: "main", start: at("13:00:00"), end: at("14:00:00"), was_signalled: true };
    causes.extend(events::probe_kill(&of_pod, &run).map(|(reason, message)| (reason.to_owned(), message)));
    for (reason, message) in &causes {
        let symptoms = Symptoms { are_nodes_unknown: true, ..Symptoms::of(message) };
        assert!(CauseRule::find(reason, &symptoms).is_some(), "the table of causes has no row for {reason}");
    }

    let probe = events::failing_probe(&of_pod, None);
    for message in causes.iter().map(|(_, message)| message).chain(&probe) {
        assert!(message.len() <= 2 * MESSAGE_BYTES, "{message}");
    }
    !causes.is_empty() || probe.is_some() || Departure::named_in(&kept).is_some()
}

/// The Events that the watcher would keep. Panics if seeing one of them twice changes anything.
fn fold(input: &[u8]) -> Vec<Event> {
    let (source, group) = find_source("v1", "Event").unwrap();
    let now = at("14:00:00").unwrap();
    let context = FoldContext { group, deleted: false, listed: false, now, annotations: &[], hash_key: &[] };
    let mut observation: Option<Observation> = None;
    for (second, line) in input.split(|byte| *byte == b'\n').take(2 * MOST_EVENTS).enumerate() {
        let (reason, message) = line.split_at(line.iter().position(|byte| *byte == b' ').unwrap_or(line.len()));
        let (time, reason) = (format!("13:00:{second:02}"), String::from_utf8_lossy(reason));
        let json = event(&pod("a"), &time, &reason, &planted(message)).0.to_string();
        let once = source.fold(&json, context, &|_| observation.clone()).unwrap().observation;
        assert!(!source.fold(&json, context, &|_| Some(once.clone())).unwrap().changed, "a repeat counts: {json}");
        observation = Some(once);
    }
    EventState::decode(observation.unwrap_or_default().state).unwrap().events
}

#[test]
fn the_properties_hold_for_damaged_events() {
    let accepted = AREA.check_damaged(1000);
    assert!((500..1000).contains(&accepted), "{accepted}");
}
