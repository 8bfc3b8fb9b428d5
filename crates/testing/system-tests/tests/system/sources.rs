//! The optional sources on a real API server. Their engines' controllers cannot be run here, so the tests write what
//! those would.

use jiff::Timestamp;
use muster_api::{
    store::{Feed, Key},
    v1::*,
};
use muster_sandbox::{
    Service, Tool,
    manifests::{self, await_crd, crd, owned_by, stamp},
    pipelines::{self, TEKTON},
};
use prost::Message;
use serde_json::{Value, json};

use crate::harness::{Crds, FOREVER, Lab, binary, on_both_crds, until_ok, upstream};

const ACTIONS: &str = "actions.github.com/v1alpha1";
const ARGO: &str = "argoproj.io/v1alpha1";
const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2";
const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const OPENSHIFT: &str = "build.openshift.io/v1";

/// Each kind, and the folder of its real CRD. A kind with no folder always gets a minimal CRD.
/// OpenShift serves Builds from an aggregated API, so they have no real one.
const KINDS: [(&str, &str, &str); 8] = [
    (TEKTON, "PipelineRun", "tekton"),
    (TEKTON, "TaskRun", "tekton"),
    (ARGO, "Workflow", "argo-workflows"),
    (ARGO, "Rollout", "argo-rollouts"),
    (JOB_SET, "JobSet", "jobset"),
    (KUEUE, "Workload", "kueue"),
    (OPENSHIFT, "Build", ""),
    (ACTIONS, "EphemeralRunner", ""),
];

fn object(api_version: &str, kind: &str, name: &str, spec: Value, status: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec, "status": status})
}

fn conditions(condition: &str, status: &str, reason: &str, message: &str) -> Value {
    let time = stamp(Timestamp::now());
    json!({"conditions": [{"type": condition, "status": status, "reason": reason, "message": message, "lastTransitionTime": time}]})
}

impl Lab {
    async fn install_sources(&self, crds: Crds) {
        let mut installed = Vec::new();
        for (api_version, kind, folder) in KINDS {
            if crds == Crds::Minimal || folder.is_empty() {
                let mut minimal = crd(api_version, kind);
                if kind == "Workflow" {
                    minimal["spec"]["versions"][0]["subresources"] = json!({});
                }
                self.create(&minimal).await;
            } else if !installed.contains(&folder) {
                self.install_real_crds(folder).await;
                installed.push(folder);
            }
            await_crd(&self.cluster.client, api_version, kind).await.unwrap();
        }
    }

    /// Waits until the watcher follows every CRD, so that it can resume their feeds.
    async fn await_feeds(&self) {
        for (api_version, kind, _) in KINDS {
            let key = Key::new("feed", &format!("{kind}.{}", api_version.split('/').next().unwrap()));
            let feed = async || {
                let found = self.backend.store.get(vec![key.clone()]).await;
                found.map(|mut found| Feed::decode(found.entries.remove(0).body).unwrap())
            };
            until_ok(feed, |feed| !feed.version.is_empty() && !feed.checkpoint.is_empty()).await;
        }
    }
}

on_both_crds!(runs_that_come_and_go_while_muster_is_dead_keep_their_causes);

async fn runs_that_come_and_go_while_muster_is_dead_keep_their_causes(crds: Crds) {
    let mut lab = Lab::prepare().await;
    lab.set(Service::BuildTracker, "MUSTER_RETRY_NAMESPACES", "default");
    lab.start_all().await;
    lab.install_sources(crds).await;
    lab.await_feeds().await;
    lab.kill(Service::KubeWatcher);
    lab.kill(Service::BuildTracker);

    let client = &lab.cluster.client;
    let out_of_memory = [("run-for", "0s"), ("exit-code", "137"), ("exit-reason", "OOMKilled")];
    let tasks = [("fetch", &[("run-for", "0s")][..]), ("link", &out_of_memory), ("deploy", &[])];
    let mut objects = pipelines::run(client, "release", &tasks).await.unwrap();

    let began = stamp(Timestamp::now());
    let workflow = lab
        .create(&object(ARGO, "Workflow", "nightly", json!({}), json!({"phase": "Running", "startedAt": began})))
        .await;
    let pod = pipelines::run_pod(client, "nightly-1", &workflow, &out_of_memory).await.unwrap();
    let nodes = json!({"nightly-1": {"name": "nightly.link", "type": "Pod", "phase": "Failed"}});
    // A Workflow has no status subresource. The second patch is what `argo retry` and a success then leave.
    let later = stamp(Timestamp::now() + std::time::Duration::from_secs(1));
    for status in
        [json!({"phase": "Failed", "nodes": nodes}), json!({"phase": "Succeeded", "startedAt": later, "nodes": null})]
    {
        let patch = kube::api::Patch::Merge(json!({"status": status}));
        manifests::api_of(client, &workflow).patch("nightly", &Default::default(), &patch).await.unwrap();
    }
    objects.extend([workflow, pod]);

    let image = lab.create(&object(OPENSHIFT, "Build", "image-1", json!({}), json!({"phase": "Running"}))).await;
    let pod = pipelines::run_pod(client, "image-1-build", &image, &out_of_memory).await.unwrap();
    lab.patch(&image, json!({"status": {"phase": "Failed", "reason": "GenericBuildFailed"}})).await;
    objects.extend([image, pod]);

    let set = lab.create(&object(JOB_SET, "JobSet", "train", json!({}), Value::Null)).await;
    let job = lab.create(&owned_by(manifests::job("train-0", &out_of_memory), &set)).await;
    lab.when_set(&job, "/status/conditions/1").await;
    lab.patch(&set, json!({"status": conditions("Failed", "True", "FailedJobs", "(first failed job: train-0)")})).await;
    objects.extend([set, job]);
    for object in objects.iter().rev() {
        lab.delete(object).await;
    }

    lab.restart(Service::KubeWatcher);
    lab.restart(Service::BuildTracker);
    for (name, step) in [("release-1", "link"), ("nightly", "link"), ("image-1", ""), ("train", "train-0")] {
        let run = lab.build(name, "FAILED").await;
        assert_eq!((run.failure_reason.as_str(), run.failed_step.as_str()), ("OOMKilled", step), "{run:#?}");
    }
    assert_eq!(lab.build("nightly", "SUCCEEDED").await.retry_of, lab.build("nightly", "FAILED").await.uid);
    assert_eq!(lab.build("train-0", "FAILED").await.run_uid, lab.build("train", "FAILED").await.uid);
    assert_eq!(lab.builds("").await.unwrap().builds.len(), 6);
    let summary = lab.tracker().summarize_builds(SummarizeBuildsRequest::default()).await.unwrap().into_inner();
    assert_eq!(summary.groups[0].count, 5);
    let problems = lab.problems().await;
    assert!(
        problems.iter().any(|it| it["name"] == "default/train")
            && problems.iter().all(|it| it["name"] != "default/train-0"),
        "{problems:#?}"
    );

    runners_are_tracked_through_a_kill(&mut lab).await;
    queues_pools_and_schedules_are_tracked(&lab).await;
    failed_runs_are_copied_and_released(&lab).await;
}

async fn failed_runs_are_copied_and_released(lab: &Lab) {
    let tasks = [("test", &[("run-for", "0s"), ("exit-code", "1")][..])];
    let pipeline_run = pipelines::run(&lab.cluster.client, "check", &tasks).await.unwrap().remove(0);
    let workflow = lab.create(&object(ARGO, "Workflow", "weekly", json!({"entrypoint": "main"}), json!({}))).await;
    let failed = json!({"status": {"phase": "Failed", "startedAt": stamp(Timestamp::now())}});
    let workflows = manifests::api_of(&lab.cluster.client, &workflow);
    workflows.patch("weekly", &Default::default(), &kube::api::Patch::Merge(failed)).await.unwrap();

    for mut run in [pipeline_run, workflow] {
        let uid = lab.build(run["metadata"]["name"].as_str().unwrap(), "FAILED").await.uid;
        let request = RetryBuildRequest { uid: uid.clone(), ..Default::default() };
        let again = lab.tracker().retry_build(request).await.unwrap().into_inner();
        run["metadata"]["name"] = json!(again.name);
        let copy = lab.get(&run).await.unwrap();
        let spec = &copy["spec"];
        assert!(again.retry_of == uid && spec["status"].is_null() && spec["suspend"].is_null(), "{copy}");
        assert_eq!((&spec["entrypoint"], &copy["status"]), (&run["spec"]["entrypoint"], &Value::Null));
    }
}

async fn runners_are_tracked_through_a_kill(lab: &mut Lab) {
    let runner = |name: &str, script| {
        let mut pod = manifests::pod_template(name, "Never", script);
        (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = (json!("v1"), json!("Pod"), json!(name));
        pod
    };
    let mut gitlab = runner("gitlab", FOREVER);
    gitlab["metadata"]["annotations"]["job.runner.gitlab.com/url"] = json!("https://git.example/web/shop/-/jobs/7");
    let mut jenkins = runner("jenkins", &[("run-for", "0s"), ("exit-code", "137"), ("exit-reason", "OOMKilled")]);
    jenkins["metadata"]["labels"]["jenkins"] = json!("slave");
    jenkins["metadata"]["annotations"]["buildUrl"] = json!("https://ci.example/job/web/12/");
    let spec = json!({"githubConfigUrl": "https://hub.example/web"});
    let status = json!({"jobRepositoryName": "web/shop", "workflowRunId": 99, "jobDisplayName": "test"});

    lab.kill(Service::KubeWatcher);
    lab.kill(Service::BuildTracker);
    let owner = lab.create(&object(ACTIONS, "EphemeralRunner", "github", spec, status)).await;
    let github = owned_by(runner("github", &[("run-for", "0s")]), &owner);
    for (pod, last_state) in [(gitlab, "running"), (jenkins, "terminated"), (github, "terminated")] {
        let pod = lab.create(&pod).await;
        lab.when_set(&pod, &format!("/status/containerStatuses/0/state/{last_state}")).await;
        lab.delete(&pod).await;
    }
    lab.delete(&owner).await;
    lab.restart(Service::KubeWatcher);
    lab.restart(Service::BuildTracker);

    assert_eq!(lab.build("gitlab", "FINISHED").await.url, "https://git.example/web/shop/-/jobs/7");
    assert_eq!(lab.build("github", "FINISHED").await.url, "https://hub.example/web/shop/actions/runs/99");
    let jenkins = lab.build("jenkins", "FAILED").await;
    assert_eq!((&*jenkins.failure_reason, &*jenkins.url), ("OOMKilled", "https://ci.example/job/web/12/"));
}

async fn queues_pools_and_schedules_are_tracked(lab: &Lab) {
    let mut held = manifests::job("held", FOREVER);
    held["spec"]["suspend"] = json!(true);
    let spec =
        json!({"queueName": "team", "podSets": [{"name": "main", "count": 1, "template": held["spec"]["template"]}]});
    let workload = object(
        KUEUE,
        "Workload",
        "job-held",
        spec,
        conditions("QuotaReserved", "False", "Pending", "no quota for cpu"),
    );
    lab.create(&owned_by(workload, &lab.create(&held).await)).await;
    lab.build_where("message = 'The Job is suspended until Kueue admits it from the queue team: no quota for cpu.'")
        .await;

    let rollout = lab.create(&object(ARGO, "Rollout", "web", json!({"replicas": 1}), Value::Null)).await;
    lab.create(&owned_by(manifests::workload("ReplicaSet", "web-1", 1, &[]), &rollout)).await;
    lab.workers_where("pool = web AND workload.kind = Rollout AND phase = READY", 1).await;

    let mut agent = manifests::workload("DaemonSet", "agent", 0, &[]);
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    // No controller takes the taint not-ready off the sandbox's Nodes.
    agent["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    lab.create(&agent).await;
    lab.workers_where("pool = agent AND workload.kind = DaemonSet AND phase = READY", 2).await;

    lab.create(&manifests::cron_job("tick", "@every 2s", &[("run-for", "0s")])).await;
    let request = GetScheduleRequest { namespace: "default".into(), name: "tick".into(), ..Default::default() };
    let schedule = async || lab.tracker().get_schedule(request.clone()).await.map(tonic::Response::into_inner);
    let schedule = until_ok(schedule, |schedule| schedule.last_success_time.is_some()).await;
    assert_eq!((schedule.reason.as_str(), schedule.next_run_time > schedule.last_run_time), ("OnTime", true));
}

#[tokio::test]
#[ignore = "needs MUSTER_UPSTREAM_DIR"]
async fn the_argo_command_retries_a_workflow_as_a_new_build_and_stops_that_one() {
    let mut lab = Lab::prepare().await;
    lab.install_real_crds("argo-workflows").await;
    await_crd(&lab.cluster.client, ARGO, "Workflow").await.unwrap();
    lab.start_all().await;
    let argo = async |verb: &str| {
        let mut command = tokio::process::Command::new(Tool::Argo.path().await.unwrap());
        command.args([verb, "nightly", "--namespace=default"]).env_clear().env("KUBECONFIG", &lab.cluster.kubeconfig);
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    };

    let (began, ended) = (stamp(Timestamp::now() - std::time::Duration::from_secs(5)), stamp(Timestamp::now()));
    let spec = json!({"entrypoint": "main", "templates": [{"name": "main", "container": {"image": "builder"}}]});
    let node = json!({"id": "nightly", "name": "nightly", "templateName": "main", "type": "Pod", "phase": "Failed"});
    let status = json!({"phase": "Failed", "startedAt": began, "finishedAt": ended, "nodes": {"nightly": node}});
    let workflow = lab.create(&object(ARGO, "Workflow", "nightly", spec, status)).await;
    let first = lab.build("nightly", "FAILED").await;

    argo("retry").await;
    let second = lab.build_where(&format!("retry_of = '{}'", first.uid)).await;
    assert_eq!(second.end_time, None, "{second:?}");

    // `argo stop` only asks. The controller then writes this verdict.
    argo("stop").await;
    let strategy = lab.when_set(&workflow, "/spec/shutdown").await["spec"]["shutdown"].take();
    let message = format!("Stopped with strategy '{}'", strategy.as_str().unwrap());
    let verdict = json!({"status": {"phase": "Failed", "message": message, "finishedAt": stamp(Timestamp::now())}});
    let api = manifests::api_of(&lab.cluster.client, &workflow);
    api.patch("nightly", &Default::default(), &kube::api::Patch::Merge(verdict)).await.unwrap();
    assert_eq!(lab.build("nightly", "CANCELLED").await.uid, second.uid);
    assert_eq!(lab.build("nightly", "FAILED").await.end_time, first.end_time);
}

#[test]
#[ignore = "needs MUSTER_UPSTREAM_DIR"]
fn captured_objects_give_the_right_records() {
    let folders = ["tekton", "argo-workflows", "argo-rollouts"].map(|folder| upstream("captured").join(folder));
    let output = std::process::Command::new(binary()).arg("check").args(folders).arg("--output=json").output().unwrap();
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    let lines = |kind: &str, fields: &[&str]| -> Vec<String> {
        let line = |record: &Value| {
            fields
                .iter()
                .filter_map(|field| record[field].as_str().filter(|text| !text.is_empty()))
                .collect::<Vec<_>>()
                .join(" ")
        };
        found[kind].as_array().unwrap().iter().map(line).collect()
    };
    assert_eq!(
        lines("builds", &["name", "phase", "failureReason", "failedStep"]),
        [
            "exit-handlers-n7s4n FAILED NonZeroExit exit-handlers-n7s4n",
            "fail-two-nested-dag-suspend FAILED NonZeroExit dag1-step5-tofail",
            "retry-workflow-with-failed-exit-handler FAILED NonZeroExit onExit",
            "subdag-iterate-jrfch SUCCEEDED",
            "dag-disable-fail-fast-r6xdc FAILED NonZeroExit C",
            "demo-pipeline-run-6 FAILED NoEvidence",
            "hello SUCCEEDED",
        ]
    );
    // A pool that is not degraded is judged only together with its pods.
    assert_eq!(
        lines("workerPools", &["name", "reason"]),
        [
            "rollout-background-analysis RolloutAborted",
            "rollout-invalid InvalidSpec",
            "canary-demo ProgressDeadlineExceeded"
        ]
    );
}
