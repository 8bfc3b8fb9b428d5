//! The Events that the simulated scheduler and kubelet write.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{script::Script, step::Action};
use crate::manifests::event;

/// The Events that go with an action on a pod.
pub fn events(pod: &Pod, action: &Action, now: Timestamp) -> Vec<Value> {
    let (Some(script), Action::Report(status)) = (Script::of(pod), action) else { return Vec::new() };
    let (container, condition) = (&status["containerStatuses"][0], &status["conditions"][0]);
    let (name, waiting) = (container["name"].as_str().unwrap_or_default(), &container["state"]["waiting"]["reason"]);
    let has_ended = container["state"]["terminated"].is_object() || waiting == "CrashLoopBackOff";

    let mut found = Vec::new();
    if condition["reason"] == "Unschedulable" {
        found.push(("Warning", "FailedScheduling", condition["message"].as_str().unwrap_or_default().to_owned()));
    }
    if let Some(error) = script.value("mount-error").filter(|_| waiting == "ContainerCreating") {
        found.push(("Warning", "FailedMount", format!("MountVolume.SetUp failed for volume \"data\" : {error}")));
    }
    if let Some(error) = script.value("probe-error").filter(|_| has_ended && pod.metadata.deletion_timestamp.is_none())
    {
        found.push(("Warning", "Unhealthy", format!("Liveness probe failed: {error}")));
        let killing = match script.restart_policy() {
            "Never" => format!("Stopping container {name}"),
            _ => format!("Container {name} failed liveness probe, will be restarted"),
        };
        found.push(("Normal", "Killing", killing));
    }
    if waiting == "CrashLoopBackOff" {
        found.push(("Warning", "BackOff", format!("Back-off restarting failed container {name}")));
    }
    let about_pod = |(kind, reason, message): (_, _, String)| {
        let mut event = event(&json!(pod), kind, reason, &message, now);
        if !["FailedScheduling", "FailedMount"].contains(&reason) {
            event["involvedObject"]["fieldPath"] = json!(format!("spec.containers{{{name}}}"));
        }
        event
    };
    found.into_iter().map(about_pod).collect()
}
