//! Runs of Tekton, Argo, OpenShift and JobSet, CI runners, a Job that Kueue holds, and a CronJob.
//!
//! Each function here plays the controller of one of those, for one object.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use muster_sandbox::manifests::{self, owned_by};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::actor::{Actor, custom_object};
use crate::{
    cluster::{Path, harm, holds_since, text},
    recorder::TRACKED,
};

pub(super) async fn run_all(mut actor: Actor) {
    let plays: [fn(Actor) -> _; 7] = [
        |actor| pipeline_run(actor).boxed_local(),
        |actor| workflow(actor).boxed_local(),
        |actor| openshift_build(actor).boxed_local(),
        |actor| job_set(actor).boxed_local(),
        |actor| runner(actor).boxed_local(),
        |actor| queued_job(actor).boxed_local(),
        |actor| cron_job(actor).boxed_local(),
    ];
    join_all(plays.map(|play| play(actor.fork()))).await;
}

/// The script of a pod that passes, exits with an error or runs out of memory.
fn script(actor: &mut Actor) -> manifests::Script<'static> {
    match actor.random.u8(..5) {
        0 => &[("run-for", "4s"), ("exit-code", "2")],
        1 => &[("run-for", "4s"), ("exit-code", "137"), ("exit-reason", "OOMKilled")],
        _ => &[("run-for", "4s")],
    }
}

fn pod(actor: &mut Actor, name: &str) -> Value {
    let mut pod = manifests::pod_template(name, "Never", script(actor));
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "status": {"phase": "Pending"}}),
    );
    pod
}

/// Runs a pod, which is sometimes evicted. Returns whether it passed, or `None` if it went first.
async fn run_pod(actor: &mut Actor, pod: Value) -> Option<bool> {
    let path = Path::of(&*actor.create(TRACKED, pod)?);
    sleep(Duration::from_secs(3)).await;
    if actor.random.u8(..6) == 0 {
        actor.etcd(|etcd| harm::evict(etcd, &path));
    }
    loop {
        match text(&actor.etcd(|etcd| etcd.get(&path))?["status"]["phase"]) {
            "Succeeded" => return Some(true),
            "Failed" => return Some(false),
            _ => sleep(Duration::from_secs(1)).await,
        }
    }
}

/// Creates a run after a while. Later a pruner may delete it, whether or not it has ended.
async fn start(actor: &mut Actor, run: impl FnOnce(&str) -> Value) -> Option<Arc<Value>> {
    actor.wait_up_to(20).await;
    let run = actor.create(TRACKED, run(&actor.stamp()))?;
    if actor.random.bool() {
        // A quarter of a second apart from the turns of the controllers and of the other actors.
        let (cluster, path, life) = (actor.world.cluster.clone(), Path::of(&run), actor.random.u64(2..20));
        tokio::spawn(async move {
            sleep(Duration::from_secs(life) + Duration::from_millis(250)).await;
            cluster.with(|etcd| etcd.delete(&path));
        });
    }
    Some(run)
}

async fn pipeline_run(mut actor: Actor) -> Option<()> {
    let running = |now: &str| json!({"startTime": now, "conditions": [{"type": "Succeeded", "status": "Unknown"}]});
    let ending = |actor: &Actor, has_passed| {
        let (status, reason) = if has_passed { ("True", "Succeeded") } else { ("False", "Failed") };
        json!({"status": {"completionTime": actor.stamp(), "conditions": [actor.condition("Succeeded", status, reason)]}})
    };
    let run = start(&mut actor, |now| custom_object("PipelineRun", "release", running(now))).await?;
    let mut has_passed = true;
    for task in ["compile", "test"] {
        actor.etcd(|etcd| etcd.get(&Path::of(&run)))?;
        let mut task_run = custom_object("TaskRun", task, running(&actor.stamp()));
        json_patch::merge(
            &mut task_run,
            &json!({"metadata": {"labels": {"tekton.dev/pipelineTask": task}}, "status": {"podName": task}}),
        );
        let task_run = actor.create(TRACKED, owned_by(task_run, &run))?;
        let pod = owned_by(pod(&mut actor, task), &task_run);
        has_passed = run_pod(&mut actor, pod).await?;
        actor.patch(&task_run, &ending(&actor, has_passed));
        if !has_passed {
            break;
        }
    }
    actor.patch(&run, &ending(&actor, has_passed));
    Some(())
}

async fn workflow(mut actor: Actor) -> Option<()> {
    let status = |phase: &str| json!({"phase": phase, "nodes": {"link": {"name": "nightly.link", "type": "Pod", "phase": phase}}});
    let run = start(&mut actor, |now| {
        let mut run = custom_object("Workflow", "nightly", status("Running"));
        run["status"]["startedAt"] = json!(now);
        run
    })
    .await?;
    let mut pod = owned_by(pod(&mut actor, "link"), &run);
    pod["metadata"]["annotations"]["workflows.argoproj.io/node-id"] = json!("link");
    let mut ended = status(if run_pod(&mut actor, pod).await? { "Succeeded" } else { "Failed" });
    ended["finishedAt"] = json!(actor.stamp());
    actor.patch(&run, &json!({"status": ended}));
    Some(())
}

async fn openshift_build(mut actor: Actor) -> Option<()> {
    let run =
        start(&mut actor, |now| custom_object("Build", "image", json!({"phase": "Running", "startTimestamp": now})))
            .await?;
    let pod = owned_by(pod(&mut actor, "image-build"), &run);
    let has_passed = run_pod(&mut actor, pod).await?;
    let status = &actor.etcd(|etcd| etcd.get(&Path::new("Pod", TRACKED, "image-build")))?["status"];
    let (phase, reason) = match text(&status["containerStatuses"][0]["state"]["terminated"]["reason"]) {
        _ if has_passed => ("Complete", ""),
        _ if status["reason"] == "Evicted" => ("Failed", "BuildPodEvicted"),
        "OOMKilled" => ("Failed", "OutOfMemoryKilled"),
        _ => ("Failed", "GenericBuildFailed"),
    };
    actor.patch(&run, &json!({"status": {"phase": phase, "reason": reason, "completionTimestamp": actor.stamp()}}));
    Some(())
}

async fn job_set(mut actor: Actor) -> Option<()> {
    let set = start(&mut actor, |_| custom_object("JobSet", "train", json!({}))).await?;
    let job = owned_by(manifests::job("train-0", script(&mut actor)), &set);
    let job = Path::of(&*actor.create(TRACKED, job)?);
    let verdict = loop {
        sleep(Duration::from_secs(1)).await;
        // Another workload may suspend the Job for good.
        let job = actor.etcd(|etcd| etcd.get(&job)).filter(|job| job["spec"]["suspend"] != true)?;
        match (holds_since(&job, "Complete"), holds_since(&job, "Failed")) {
            (Some(_), _) => break actor.condition("Completed", "True", "AllJobsCompleted"),
            (_, Some(_)) => break actor.condition("Failed", "True", "FailedJobs"),
            _ => {}
        }
    };
    actor.patch(&set, &json!({"status": {"conditions": [verdict]}}));
    Some(())
}

/// The runner of one of the three CI systems. Each deletes its pod as soon as that has ended.
async fn runner(mut actor: Actor) -> Option<()> {
    actor.wait_up_to(25).await;
    let mut pod = pod(&mut actor, "runner");
    match actor.random.u8(..3) {
        0 => pod["metadata"]["annotations"]["job.runner.gitlab.com/url"] = json!("https://git.example/shop/-/jobs/7"),
        1 => pod["metadata"]["labels"]["jenkins"] = json!("slave"),
        _ => {
            let mut owner = custom_object(
                "EphemeralRunner",
                "runner",
                json!({"jobRepositoryName": "web/shop", "workflowRunId": 9}),
            );
            owner["spec"]["githubConfigUrl"] = json!("https://hub.example/web");
            pod = owned_by(pod, &*actor.create(TRACKED, owner)?);
        }
    }
    run_pod(&mut actor, pod).await?;
    actor.etcd(|etcd| ["Pod", "EphemeralRunner"].map(|kind| etcd.delete(&Path::new(kind, TRACKED, "runner"))));
    Some(())
}

async fn queued_job(mut actor: Actor) -> Option<()> {
    let mut job = manifests::job("queued", script(&mut actor));
    job["spec"]["suspend"] = json!(true);
    let job = start(&mut actor, |_| job).await?;
    let waiting = json!({"conditions": [actor.condition("QuotaReserved", "False", "Pending")]});
    let workload = actor.create(TRACKED, owned_by(custom_object("Workload", "job-queued", waiting), &job))?;
    actor.wait_up_to(12).await;
    let admitted = ["QuotaReserved", "Admitted"].map(|name| actor.condition(name, "True", name));
    actor.patch(&workload, &json!({"status": {"conditions": admitted}}));
    actor.patch(&job, &json!({"spec": {"suspend": false}}));
    Some(())
}

/// It runs once, and is then suspended or deleted.
async fn cron_job(mut actor: Actor) -> Option<()> {
    let cron_job = actor.create(TRACKED, manifests::cron_job("tick", "@every 30s", &[]))?;
    sleep(Duration::from_secs(30)).await;
    let job = owned_by(manifests::job("tick-1", script(&mut actor)), &cron_job);
    actor.create(TRACKED, job);
    actor.patch(&cron_job, &json!({"status": {"lastScheduleTime": actor.stamp()}}));
    actor.wait_up_to(10).await;
    if actor.random.bool() {
        actor.patch(&cron_job, &json!({"spec": {"suspend": true}}));
    } else {
        actor.etcd(|etcd| etcd.delete(&Path::of(&cron_job)));
    }
    Some(())
}
