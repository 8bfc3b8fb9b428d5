//! Jobs that succeed, fail, are suspended, deleted and made again; and definitions whose inputs change under them.

use muster_api::v1::{build_tracker_client::BuildTrackerClient, *};
use muster_invariants::Request;
use muster_model::marks::BUILD_INPUT_LABEL;
use muster_sandbox::manifests;
use prost_reflect::{DynamicMessage, ReflectMessage};
use serde_json::{Value, json};

use super::actor::{Actor, call_with_retries, mask, seconds};
use crate::{
    cluster::{Path, harm},
    process::Component,
    recorder::{MANAGED, TRACKED},
};

fn job(actor: &mut Actor, name: &str) -> Value {
    let (run_for, fails) = (format!("{}s", actor.random.u8(1..12)), actor.random.u8(..3) == 0);
    let image = format!("registry.example/{name}@sha256:{:064x}", actor.random.u64(..));
    let ending = if fails { ("exit-code", "3") } else { ("exit-message", image.as_str()) };
    let mut job = manifests::job(name, &[("run-for", &run_for), ending]);
    job["spec"]["backoffLimit"] = json!(actor.random.u8(..2));
    job
}

/// Makes a Job fail in one of the less common ways, or leaves it alone.
fn doom(actor: &mut Actor, job: &mut Value, choice: u8) {
    let script: manifests::Script<'_> = match choice {
        // Only Events explain these two.
        6 => &[("mount-error", r#"secret "key" not found"#)],
        7 => &[("run-for", "3s"), ("exit-code", "137"), ("probe-error", "connection refused")],
        8 => &[("run-for", "3s"), ("exit-code", "137"), ("exit-reason", "OOMKilled")],
        9..=11 => &[("run-for", "15s")],
        _ => return,
    };
    let spec = &mut job["spec"];
    spec["template"]["metadata"]["annotations"] = manifests::annotations(script).into();
    if matches!(choice, 6 | 9 | 10) {
        spec["activeDeadlineSeconds"] = json!(8);
    }
    if choice == 10 {
        spec["template"]["spec"]["containers"][0]["image"] = json!("registry.example/app:v1-typo");
    }
    if choice == 11 {
        let node = format!("spot{}", actor.random.u32(..));
        (spec["template"]["spec"]["nodeName"], spec["backoffLimit"]) = (json!(node), json!(0));
        actor.add_node(&node, false);
        let cluster = actor.world.cluster.clone();
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_millis(5250)).await;
            cluster.with(|etcd| etcd.remove(&Path::new("Node", "", &node)));
        });
    }
}

pub(super) async fn tracked(mut actor: Actor) {
    for turn in 0..9 {
        let (name, choice) = (format!("job{}", actor.random.u8(..3)), actor.random.u8(..16));
        let existing = actor.pick("Job", TRACKED).filter(|_| turn > 1);
        match (choice, existing) {
            (0, Some(path)) => actor.etcd(|etcd| etcd.delete(&path)),
            (1, Some(path)) => actor.etcd(|etcd| {
                etcd.update(&path, |job| job["metadata"]["finalizers"] = json!(["foregroundDeletion"]));
                etcd.delete(&path);
            }),
            (2, Some(path)) => {
                actor.etcd(|etcd| {
                    etcd.update(&path, |job| job["spec"]["suspend"] = json!(job["spec"]["suspend"] != true))
                });
            }
            (3, Some(_)) => {
                actor.pick("Pod", TRACKED).into_iter().for_each(|pod| actor.etcd(|etcd| harm::delete(etcd, &pod)))
            }
            (4, Some(_)) => actor.pick("Pod", TRACKED).iter().for_each(|pod| actor.etcd(|etcd| harm::evict(etcd, pod))),
            (5, Some(_)) => {
                actor.pick("Pod", TRACKED).iter().for_each(|pod| actor.etcd(|etcd| harm::preempt(etcd, pod)))
            }
            _ => {
                let mut job = job(&mut actor, &name);
                doom(&mut actor, &mut job, choice);
                if actor.random.bool() {
                    job["spec"]["ttlSecondsAfterFinished"] = json!(actor.random.u8(..4));
                }
                // As `kubectl replace --force` does.
                actor.etcd(|etcd| etcd.remove(&Path::new("Job", TRACKED, &name)));
                actor.create(TRACKED, job);
            }
        }
        actor.wait_up_to(7).await;
    }
}

fn write_config_map(actor: &mut Actor) {
    let (path, content) = (Path::new("ConfigMap", MANAGED, "inputs"), actor.random.u8(..3));
    let metadata = json!({"name": path.name, "labels": {BUILD_INPUT_LABEL: "true"}});
    actor.create(MANAGED, json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    actor.etcd(|etcd| {
        let written = json!([{"time": etcd.stamp()}]);
        etcd.update(&path, |map| {
            (map["data"], map["metadata"]["managedFields"]) = (json!({"v": content.to_string()}), written)
        })
    });
}

fn definition(actor: &mut Actor, name: &str) -> BuildDefinition {
    let template = DynamicMessage::deserialize(prost_types::Struct::default().descriptor(), job(actor, name));
    BuildDefinition {
        namespace: MANAGED.to_owned(),
        name: name.to_owned(),
        job_template: template.ok().and_then(|template| template.transcode_to().ok()),
        inputs: [("REF".to_owned(), actor.random.u8(..3).to_string())].into(),
        input_config_map: if name == "app1" { "inputs" } else { "" }.to_owned(),
        failed_job_retention: seconds(5),
        ..BuildDefinition::default()
    }
}

pub(super) async fn managed(mut actor: Actor) {
    let mut api = BuildTrackerClient::new(actor.api_channel(Component::Builds));
    write_config_map(&mut actor);
    for turn in 0..9 {
        let name = format!("app{}", if turn < 2 { turn } else { actor.random.u8(..2) });
        let (build_definition, request_id) = (Some(definition(&mut actor, &name)), actor.request_id());
        let build = actor.records::<Build>("build").into_iter().rfind(|build| build.managed && build.series == name);
        let is_there = |it: &BuildDefinition| it.name == name && it.phase() != build_definition::Phase::Deleted;
        let exists = actor.records("build_definition").iter().any(is_there);
        match (actor.random.u8(..8), build.map(|build| build.uid)) {
            _ if !exists => {
                let request = CreateBuildDefinitionRequest { build_definition, request_id, validate_only: false };
                call_with_retries(async || api.create_build_definition(request.clone()).await).await;
            }
            (0, Some(uid)) => {
                actor.journal(Request::CancelBuild(uid.clone()));
                let request = CancelBuildRequest { uid, request_id, ..Default::default() };
                call_with_retries(async || api.cancel_build(request.clone()).await).await;
            }
            (1 | 2, Some(uid)) => {
                actor.journal(Request::RetryBuild(uid.clone()));
                let request = RetryBuildRequest { uid, request_id, ..Default::default() };
                call_with_retries(async || api.retry_build(request.clone()).await).await;
            }
            (3, _) => {
                actor.journal(Request::DeleteDefinition(name.clone()));
                let request = DeleteBuildDefinitionRequest {
                    namespace: MANAGED.into(),
                    name,
                    allow_missing: true,
                    ..Default::default()
                };
                call_with_retries(async || api.delete_build_definition(request.clone()).await).await;
            }
            (4, _) => write_config_map(&mut actor),
            (5, _) => actor.pick("Job", MANAGED).into_iter().for_each(|job| actor.etcd(|etcd| etcd.delete(&job))),
            _ => {
                actor.journal(Request::UpdateDefinition(name));
                let request = UpdateBuildDefinitionRequest {
                    build_definition,
                    update_mask: mask(&["inputs"]),
                    validate_only: false,
                };
                call_with_retries(async || api.update_build_definition(request.clone()).await).await;
            }
        }
        actor.wait_up_to(7).await;
    }
}
