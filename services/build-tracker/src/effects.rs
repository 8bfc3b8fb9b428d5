//! All that the build-tracker does to Kubernetes. Each effect may be repeated, and none reads anything.

use std::{fmt, time::Duration};

use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use muster_api::{error::Fault, store::Observation};
use muster_domain_service::{Mandate, Refusal};
use muster_kube_access::explain;
use muster_model::{EffectError, marks::HELD_ANNOTATION};
use serde_json::{Value, json};
use tonic::Status;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq)]
pub(crate) enum Effect {
    /// Creates this Job, which is suspended.
    Create(Value),
    /// Lets a Job run.
    Release(Target),
    /// Deletes a Job and its pods.
    Remove(Target),
}

impl fmt::Debug for Effect {
    /// It leaves out the manifest, which can hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(job) => write!(f, "create {}", job["metadata"]["name"].as_str().unwrap_or_default()),
            Self::Release(job) => write!(f, "release {}", job.uid),
            Self::Remove(job) => write!(f, "remove {}", job.uid),
        }
    }
}

/// A Job exactly as the rule saw it. A lease does not fence Kubernetes, and this does.
#[derive(Clone, PartialEq)]
pub(crate) struct Target {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

impl Target {
    pub(crate) fn of(job: &Observation) -> Self {
        let Observation { namespace, name, uid, resource_version, .. } = job.clone();
        Self { namespace, name, uid, resource_version }
    }
}

pub(crate) async fn perform(mandate: Mandate, effect: Effect) -> Result<(), EffectError> {
    let is_create = matches!(effect, Effect::Create(_));
    let judge = |error: &kube::Error| match error {
        kube::Error::Api(status) if status.code == 409 || (status.code == 404 && !is_create) => Refusal::Overtaken,
        _ if is_create && is_for_good(error) => Refusal::Permanent,
        _ => Refusal::Passing,
    };
    mandate.perform(|client| send(client, &effect), judge).await
}

async fn send(client: Client, effect: &Effect) -> kube::Result<()> {
    match effect {
        Effect::Create(job) => create(&client, job, "").await,
        Effect::Release(Target { namespace, name, uid, resource_version }) => {
            let metadata =
                json!({"uid": uid, "resourceVersion": resource_version, "annotations": {HELD_ANNOTATION: null}});
            let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"suspend": false}}));
            let as_muster = PatchParams { field_manager: Some("muster".to_owned()), ..PatchParams::default() };
            Api::<Job>::namespaced(client, namespace).patch(name, &as_muster, &patch).await.map(drop)
        }
        Effect::Remove(Target { namespace, name, uid, resource_version }) => {
            let only_this = Preconditions { uid: Some(uid.clone()), resource_version: Some(resource_version.clone()) };
            Api::<Job>::namespaced(client, namespace)
                .delete(name, &DeleteParams::background().preconditions(only_this))
                .await
                .map(drop)
        }
    }
}

/// Sent by hand, because a typed Job would drop the misspelt fields that strict validation is there to name.
async fn create(client: &Client, job: &Value, options: &str) -> kube::Result<()> {
    let namespace = job["metadata"]["namespace"].as_str().unwrap_or_default();
    let path =
        format!("/apis/batch/v1/namespaces/{namespace}/jobs?fieldManager=muster&fieldValidation=Strict{options}");
    let request =
        http::Request::post(path).header("content-type", "application/json").body(job.to_string().into_bytes());
    client.request_text(request.map_err(kube::Error::HttpError)?).await.map(drop)
}

/// Whether it is the Job that is refused. Muster's rights, a quota or a missing namespace can all be put right.
fn is_for_good(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 400 | 413 | 422) || (status.code == 403 && status.message.contains("denied")))
}

/// Asks the API server whether it would accept a Job.
pub(crate) async fn validate(mandate: &Mandate, job: &Value) -> Result<(), Status> {
    let client = mandate.client().await?;
    let unavailable =
        |cause: String| Fault::KubernetesUnavailable.status(format!("the template cannot be checked: {cause}"));
    let answer = tokio::time::timeout(PATIENCE, create(&client, job, "&dryRun=All")).await;
    match answer.map_err(|_| unavailable("the API server does not answer".to_owned()))? {
        Ok(()) => Ok(()),
        Err(error) if is_for_good(&error) => {
            Err(Fault::InvalidTemplate.in_field("build_definition.job_template", explain(&error)))
        }
        // Quota is checked last, so the Job itself has passed.
        Err(kube::Error::Api(status)) if status.message.contains("exceeded quota") => Ok(()),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
            Err(Fault::NotManaged.status(format!("Muster cannot create Jobs there: {}", status.message)))
        }
        Err(error) => Err(unavailable(explain(&error))),
    }
}
