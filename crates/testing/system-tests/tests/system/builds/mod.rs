//! Builds against the real Job controller, with real processes killed.

mod crashes;
mod definitions;
mod managed;
mod problems;
mod reading;
mod restores;
mod retries;
mod traces;
mod tracked;

use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use muster_api::v1::*;
use muster_sandbox::{Service, manifests};
use muster_testkit::to_struct;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tonic::{Response, Status};

use crate::harness::{FOREVER, Lab, until, until_ok};

fn image(digit: char) -> String {
    format!("registry.example/app@sha256:{}", digit.to_string().repeat(64))
}

/// A Muster that manages the namespace `default`, not yet started.
async fn managing() -> Lab {
    let mut lab = Lab::prepare().await;
    for service in [Service::KubeWatcher, Service::BuildTracker] {
        lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default");
    }
    lab
}

/// A definition whose builds run until they are told to end.
fn definition(name: &str) -> BuildDefinition {
    let (job_template, inputs) = (to_struct(&manifests::job(name, FOREVER)), [("REF".into(), "a".into())].into());
    BuildDefinition { namespace: "default".into(), name: name.into(), job_template, inputs, ..Default::default() }
}

fn job_of(build: &Build) -> Value {
    let metadata =
        json!({"namespace": build.namespace, "name": build.name, "uid": build.source.clone().unwrap_or_default().uid});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata})
}

impl Lab {
    async fn define(&self, definition: BuildDefinition) -> Result<BuildDefinition, Status> {
        let request = CreateBuildDefinitionRequest { build_definition: Some(definition), ..Default::default() };
        self.tracker().create_build_definition(request).await.map(Response::into_inner)
    }

    /// Sets the fields of `change` that `path` names on the definition `name`.
    async fn redefine(&self, name: &str, path: &str, change: BuildDefinition) -> Result<BuildDefinition, Status> {
        let build_definition = Some(BuildDefinition { namespace: "default".into(), name: name.into(), ..change });
        let update_mask = Some(prost_types::FieldMask { paths: vec![path.into()] });
        let request = UpdateBuildDefinitionRequest { build_definition, update_mask, validate_only: false };
        self.tracker().update_build_definition(request).await.map(Response::into_inner)
    }

    async fn set_input(&self, name: &str, value: &str) {
        let inputs = [("REF".into(), value.into())].into();
        self.redefine(name, "inputs", BuildDefinition { inputs, ..Default::default() }).await.unwrap();
    }

    /// Waits until a definition has this reason.
    async fn definition(&self, name: &str, reason: &str) -> BuildDefinition {
        let request =
            GetBuildDefinitionRequest { namespace: "default".into(), name: name.into(), ..Default::default() };
        let get = async || self.tracker().get_build_definition(request.clone()).await.map(Response::into_inner);
        until_ok(get, |definition| definition.reason == reason).await
    }

    /// Waits until the current build of a definition is in a phase.
    async fn current(&self, name: &str, phase: &str) -> Build {
        self.build_where(&format!("series = {name} AND current = true AND phase = {phase}")).await
    }

    /// The phases of a definition's builds, oldest first.
    async fn phases(&self, name: &str) -> Vec<&'static str> {
        self.builds(&format!("series = {name}"))
            .await
            .unwrap()
            .builds
            .iter()
            .rev()
            .map(|build| build.phase().as_str_name())
            .collect()
    }

    /// Tells the pod of a running build to exit.
    async fn end(&self, build: &Build, code: &str, message: &str) {
        let pod = self.running_pods(&self.get(&job_of(build)).await.unwrap()).await.remove(0);
        let script = json!({"sandbox.muster.dev/run-for": "0s", "sandbox.muster.dev/exit-code": code, "sandbox.muster.dev/exit-message": message});
        self.patch(&pod, json!({"metadata": {"annotations": script}})).await;
    }

    /// Lets the current build of a definition run and succeed with an image.
    async fn succeed(&self, name: &str, image: &str) -> Build {
        let build = self.current(name, "RUNNING").await;
        self.end(&build, "0", image).await;
        self.build_where(&format!("uid = '{}' AND phase = SUCCEEDED AND details_pending = false", build.uid)).await
    }

    /// Waits until there is no Job.
    async fn no_jobs(&self) {
        let api = manifests::api_of(&self.cluster.client, &manifests::job("", &[]));
        until_ok(async || api.list(&ListParams::default()).await, |jobs| jobs.items.is_empty()).await;
    }
}

/// The `app` label of every pod that has ever been created.
struct PodLog {
    apps: Arc<Mutex<Vec<String>>>,
    _watch: JoinSet<()>,
}

impl PodLog {
    async fn start(lab: &Lab) -> Self {
        let api = manifests::api_of(&lab.cluster.client, &json!({"apiVersion": "v1", "kind": "Pod"}));
        let version = api.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap();
        let mut events = api.watch(&WatchParams::default().timeout(290), &version).await.unwrap().boxed();
        let (apps, mut watch) = (Arc::<Mutex<Vec<String>>>::default(), JoinSet::new());
        let seen = apps.clone();
        watch.spawn(async move {
            while let Some(event) = events.try_next().await.unwrap() {
                if let WatchEvent::Added(pod) = event {
                    seen.lock().unwrap().push(pod.metadata.labels.unwrap()["app"].clone());
                }
            }
        });
        Self { apps, _watch: watch }
    }

    /// How many pods an app has had, once Muster and this log have caught up with the cluster.
    async fn count(&self, lab: &Lab, app: &str) -> usize {
        lab.catch_up().await;
        let count = async || self.apps.lock().unwrap().iter().filter(|seen| *seen == app).count();
        until(count, |count| *count > 0).await
    }
}
