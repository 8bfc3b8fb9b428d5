//! The build-tracker's requests to Kubernetes. Every effect is safe to repeat.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
    core::Status as KubeStatus,
};
use muster_api::error::Fault;
use muster_connect::kubernetes::explain;
use muster_domain_service::{EffectFailure, ManagedScope, conditional};
use muster_model::EffectError;
use serde_json::Value;
use tonic::Status;

use crate::rules::{
    copy::{Copyable, Order, Served},
    effect::Effect,
};

const VALIDATION_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) async fn perform(managed_scope: ManagedScope, effect: Effect) -> Result<(), EffectError> {
    let is_create = matches!(effect, Effect::Create(_) | Effect::Copy(_));
    let classify = |error: &kube::Error| match error {
        kube::Error::Api(status) if status.code == 409 || (status.code == 404 && !is_create) => EffectFailure::Obsolete,
        _ if is_create && is_job_rejected(error) => EffectFailure::Permanent,
        _ => EffectFailure::Transient,
    };
    managed_scope.perform(|client| send(client, &effect), classify).await
}

async fn send(client: Client, effect: &Effect) -> kube::Result<()> {
    match effect {
        Effect::Create(job) => create(&client, job, "").await,
        Effect::Release(job, patch) => {
            conditional::patch(&Api::<Job>::namespaced(client, &job.namespace), job, patch.clone()).await
        }
        Effect::Remove(job) => conditional::delete(&Api::<Job>::namespaced(client, &job.namespace), job).await,
        Effect::Copy(order) => copy(client, order).await,
        Effect::ReleaseCopy(served, copy, patch) => {
            conditional::patch(&api_of(client, served, &copy.namespace), copy, patch.clone()).await
        }
        Effect::RemoveCopy(served, copy) => conditional::delete(&api_of(client, served, &copy.namespace), copy).await,
    }
}

fn api_of(client: Client, served: &Served, namespace: &str) -> Api<DynamicObject> {
    let (plural, group) = served.kind.resource();
    let kind = GroupVersionKind::gvk(group, &served.version, &served.kind.to_string());
    Api::namespaced_with(client, namespace, &ApiResource::from_gvk_with_plural(&kind, plural))
}

async fn copy(client: Client, order: &Order) -> kube::Result<()> {
    let api = api_of(client, &order.served, &order.original.namespace);
    let is_original = |found: &DynamicObject| found.metadata.uid.as_ref() == Some(&order.original.uid);
    // If the original has gone, the feed will show that.
    let Some(original) = api.get_opt(&order.original.name).await?.filter(is_original) else { return Ok(()) };
    // A Workflow's generation also moves with its status. The feed will show whether its spec did too.
    if order.served.kind == Copyable::Workflow && original.metadata.generation != Some(order.generation) {
        return Ok(());
    }
    let original = serde_json::to_value(original).map_err(kube::Error::SerdeError)?;
    let refusal = |why| kube::Error::Api(KubeStatus::failure(why, "Invalid").with_code(422).boxed());
    let copy = serde_json::from_value(order.manifest(&original).map_err(refusal)?).map_err(kube::Error::SerdeError)?;
    let as_muster = PostParams { field_manager: Some("muster".to_owned()), ..PostParams::default() };
    api.create(&as_muster, &copy).await.map(drop)
}

/// Sends raw JSON. A typed Job would silently drop misspelt fields, and strict validation should report them.
async fn create(client: &Client, job: &Value, options: &str) -> kube::Result<()> {
    let namespace = job["metadata"]["namespace"].as_str().unwrap_or_default();
    let path =
        format!("/apis/batch/v1/namespaces/{namespace}/jobs?fieldManager=muster&fieldValidation=Strict{options}");
    let request =
        http::Request::post(path).header("content-type", "application/json").body(job.to_string().into_bytes());
    client.request_text(request.map_err(kube::Error::HttpError)?).await.map(drop)
}

/// Whether the API server rejects the Job itself, so that trying again cannot help.
/// Missing rights, a full quota and a missing namespace do not count, because an administrator can fix them.
fn is_job_rejected(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let is_denied = status.code == 403 && status.message.contains("denied");
    (matches!(status.code, 400 | 413 | 422) || is_denied) && !is_admission_unready(&status.message)
}

/// Whether admission refused a request without judging it, as a policy does until its parameters have been loaded.
fn is_admission_unready(message: &str) -> bool {
    let phrases = [
        "failed to configure policy",
        "failed to configure binding",
        "not yet ready to handle request",
        "failed calling webhook",
    ];
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// Asks the API server whether it would accept a Job.
pub(crate) async fn validate(managed_scope: &ManagedScope, job: &Value) -> Result<(), Status> {
    let client = managed_scope.client().await?;
    let unavailable =
        |cause: String| Fault::KubernetesUnavailable.status(format!("the template cannot be checked: {cause}"));
    let answer = tokio::time::timeout(VALIDATION_TIMEOUT, create(&client, job, "&dryRun=All")).await;
    match answer.map_err(|_| unavailable("the API server does not answer".to_owned()))? {
        Ok(()) => Ok(()),
        Err(error) if is_job_rejected(&error) => {
            Err(Fault::InvalidTemplate.in_field("build_definition.job_template", explain(&error)))
        }
        // Quota is checked last, so the Job itself has passed.
        Err(kube::Error::Api(status)) if status.message.contains("exceeded quota") => Ok(()),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) && !is_admission_unready(&status.message) => {
            Err(Fault::NotManaged.status(format!("Muster cannot create Jobs there: {}", status.message)))
        }
        Err(error) => Err(unavailable(explain(&error))),
    }
}
