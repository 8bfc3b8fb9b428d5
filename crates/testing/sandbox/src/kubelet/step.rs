//! What the simulated kubelet does next with a pod.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::script::Script;
use crate::manifests::stamp;

const RESTART_DELAY: Duration = Duration::from_secs(2);

/// What to do to a pod.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Schedule it to this Node.
    Bind(String),
    /// Patch its status with this.
    Report(Value),
    /// Finish its deletion.
    Remove,
}

/// What a pod is due now, given the Nodes that are ready to have it.
pub fn step(pod: &Pod, ready_nodes: &[String], now: Timestamp) -> Option<Action> {
    let script = Script::of(pod)?;
    let status = pod.status.clone().unwrap_or_default();

    let Some(node) = script.spec.node_name.as_ref() else {
        let obstacle = script.value("unschedulable").or(ready_nodes.is_empty().then_some("no Node is ready"));
        let Some(message) = obstacle else {
            let spread = pod.name_any().bytes().map(usize::from).sum::<usize>();
            let node = script.required_node().unwrap_or(&ready_nodes[spread % ready_nodes.len()]);
            return Some(Action::Bind(node.clone()));
        };
        let condition = json!({
            "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message, "lastTransitionTime": stamp(now),
        });
        return status.conditions.is_none().then(|| Action::Report(json!({"conditions": [condition]})));
    };
    // A Node that is not ready has no kubelet to speak for its pods.
    ready_nodes.iter().find(|ready| *ready == node)?;

    let deleting = pod.metadata.deletion_timestamp.is_some();
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return (deleting && pod.metadata.deletion_grace_period_seconds != Some(0)).then_some(Action::Remove);
    }

    let current = status.container_statuses.into_iter().flatten().next().unwrap_or_default();
    let (state, last) = (current.state.unwrap_or_default(), current.last_state.unwrap_or_default());
    let started = state.running.and_then(|running| running.started_at).map(|time| time.0);
    let report = |phase: &str, state: Value, last_state: Value, restarts: i32| {
        let ready = state["running"].is_object();
        let containers = script.spec.containers.iter().map(|container| {
            json!({
                "name": container.name, "image": container.image, "imageID": "", "ready": ready,
                "restartCount": restarts, "state": state, "lastState": last_state,
            })
        });
        let condition =
            json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": stamp(now)});
        Some(Action::Report(
            json!({"phase": phase, "conditions": [condition], "containerStatuses": containers.collect::<Vec<_>>()}),
        ))
    };
    let exit = |code: u32, reason: Option<&str>, message: Option<&str>| {
        let reason = reason.unwrap_or(if code == 0 { "Completed" } else { "Error" });
        let times = (started.map(stamp), stamp(now));
        json!({"terminated": {"exitCode": code, "reason": reason, "message": message, "startedAt": times.0, "finishedAt": times.1}})
    };
    let passed = |since: Timestamp, length: Duration| since.checked_add(length).is_ok_and(|end| end <= now);

    if deleting {
        return report("Failed", exit(143, None, None), json!(last), current.restart_count);
    }
    if let Some(started) = started {
        script.run_for().filter(|length| passed(started, *length))?;
        let code = script.exit_code();
        let ended = exit(code, script.value("exit-reason"), script.value("exit-message"));
        return match (script.restart_policy(), code) {
            ("Never" | "OnFailure", 0) => report("Succeeded", ended, json!(last), current.restart_count),
            ("Never", _) => report("Failed", ended, json!(last), current.restart_count),
            _ => report("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}}), ended, current.restart_count),
        };
    }
    // A pod whose volume cannot be mounted shows nothing but ContainerCreating. Only an Event says why.
    let mounting = script.value("mount-error").map(|_| json!({"reason": "ContainerCreating"}));
    let pulling =
        |image| json!({"reason": "ImagePullBackOff", "message": format!("failed to pull {image}: not found")});
    let scripted = script.value("waiting").map(|reason| json!({"reason": reason, "message": "simulated"}));
    if let Some(waiting) = scripted.or(mounting).or(script.missing_image().map(pulling)) {
        state.waiting.is_none().then_some(())?;
        return report("Pending", json!({"waiting": waiting}), json!(last), current.restart_count);
    }
    let crashed_at = last.terminated.as_ref().and_then(|run| run.finished_at.as_ref()).map(|time| time.0);
    crashed_at.is_none_or(|time| passed(time, RESTART_DELAY)).then_some(())?;
    let restarts = current.restart_count + i32::from(crashed_at.is_some());
    report("Running", json!({"running": {"startedAt": stamp(now)}}), json!(last), restarts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The container states that a pod goes through in ten seconds.
    fn life(restart_policy: &str, command: &str) -> Vec<String> {
        let container = json!({"name": "main", "command": ["sh", "-c", command]});
        let mut pod = json!({"metadata": {}, "spec": {"nodeName": "n", "restartPolicy": restart_policy, "containers": [container]}});
        let mut states = Vec::new();
        for second in 0..10 {
            let now = Timestamp::from_second(second).unwrap();
            if let Some(Action::Report(status)) =
                step(&serde_json::from_value(pod.clone()).unwrap(), &["n".into()], now)
            {
                let container = &status["containerStatuses"][0];
                let state = container["state"].as_object().unwrap().keys().next().unwrap();
                states.push(format!(
                    "{second} {} {state} {}",
                    status["phase"].as_str().unwrap(),
                    container["restartCount"]
                ));
                pod["status"] = status;
            }
        }
        states
    }

    #[test]
    fn a_pod_does_what_its_command_says() {
        assert_eq!(life("Never", "sleep 5; exit 3"), ["0 Running running 0", "5 Failed terminated 0"]);
        assert_eq!(life("Never", "make"), ["0 Running running 0", "2 Succeeded terminated 0"]);
        assert_eq!(life("Always", "serve"), ["0 Running running 0"]);
        assert_eq!(
            life("Always", "sleep 6; exit 1"),
            ["0 Running running 0", "6 Running waiting 0", "8 Running running 1"]
        );
    }
}
