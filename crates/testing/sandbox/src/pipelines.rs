//! A simulated Tekton. It writes the PipelineRuns, TaskRuns and pods that the real controller would.

use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::manifests::{Script, api_of, await_crd, crd, create, owned_by, pod_template, stamp};

/// The `apiVersion` of Tekton's runs.
pub const TEKTON: &str = "tekton.dev/v1";

/// Installs minimal CRDs for Tekton's runs.
pub async fn install(client: &Client) -> anyhow::Result<()> {
    for kind in ["PipelineRun", "TaskRun"] {
        create(client, &crd(TEKTON, kind)).await?;
        await_crd(client, TEKTON, kind).await?;
    }
    Ok(())
}

/// Runs the tasks of a pipeline in turn, until one fails. Returns the PipelineRun, and then the TaskRuns and their pods.
pub async fn run(client: &Client, pipeline: &str, tasks: &[(&str, Script<'_>)]) -> anyhow::Result<Vec<Value>> {
    let name = format!("{pipeline}-1");
    let run = create(client, &started("PipelineRun", &name, json!({"tekton.dev/pipeline": pipeline}))).await?;
    let (mut objects, mut skipped, mut has_failed) = (vec![run.clone()], Vec::new(), false);
    for (task, script) in tasks {
        if has_failed {
            skipped.push(json!({"name": task, "reason": "PipelineRun was stopping"}));
            continue;
        }
        let mut task_run = started("TaskRun", &format!("{name}-{task}"), json!({"tekton.dev/pipelineTask": task}));
        let pod_name = format!("{name}-{task}-pod");
        task_run["status"]["podName"] = json!(pod_name);
        let task_run = create(client, &owned_by(task_run, &run)).await?;
        let pod = run_pod(client, &pod_name, &task_run, script).await?;
        has_failed = pod["status"]["phase"] == "Failed";
        set_status(client, &task_run, ending(has_failed)).await?;
        objects.extend([task_run, pod]);
    }
    let mut status = ending(has_failed);
    status["skippedTasks"] = skipped.into();
    set_status(client, &run, status).await?;
    Ok(objects)
}

/// Creates a pod for a run of any engine, and returns the pod once it has ended.
pub async fn run_pod(client: &Client, name: &str, owner: &Value, script: Script<'_>) -> anyhow::Result<Value> {
    let mut pod = pod_template(name, "Never", script);
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = (json!("v1"), json!("Pod"), json!(name));
    if owner["kind"] == "Workflow" {
        pod["metadata"]["annotations"]["workflows.argoproj.io/node-id"] = json!(name);
    }
    let api = api_of(client, &create(client, &owned_by(pod, owner)).await?);
    for _ in 0..600 {
        let pod = serde_json::to_value(api.get(name).await?)?;
        if pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed" {
            return Ok(pod);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bail!("the pod {name} has not ended")
}

fn started(kind: &str, name: &str, labels: Value) -> Value {
    let running = json!({"type": "Succeeded", "status": "Unknown", "reason": "Running"});
    let status = json!({"startTime": stamp(Timestamp::now()), "conditions": [running]});
    json!({"apiVersion": TEKTON, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": {}, "status": status})
}

fn ending(has_failed: bool) -> Value {
    let (status, reason) = if has_failed { ("False", "Failed") } else { ("True", "Succeeded") };
    json!({"completionTime": stamp(Timestamp::now()), "conditions": [{"type": "Succeeded", "status": status, "reason": reason}]})
}

async fn set_status(client: &Client, run: &Value, status: Value) -> anyhow::Result<()> {
    let (name, patch) = (run["metadata"]["name"].as_str().unwrap_or_default(), Patch::Merge(json!({"status": status})));
    api_of(client, run).patch_status(name, &PatchParams::default(), &patch).await?;
    Ok(())
}
