//! Every call that the worker-registry makes to Kubernetes. Each effect is safe to repeat.

use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use muster_api::{error::Fault, store::DeploymentState, v1::WorkerPool};
use muster_connect::kubernetes::explain;
use muster_domain_service::{EffectFailure, ManagedScope, conditional};
use muster_model::{EffectError, ObjectState, Target, marks::LEAVING_ANNOTATION, workload::is_built_in_workload};
use serde_json::json;
use tonic::Status;

use crate::rules::effect::Effect;

pub(crate) async fn perform(managed_scope: ManagedScope, effect: Effect) -> Result<(), EffectError> {
    let classify = |error: &kube::Error| match error {
        // A failed `test` in a JSON patch gets only this message. The Deployment has changed since the rule read it.
        kube::Error::Api(status) if status.code == 422 && status.message.contains("rejected our request") => {
            EffectFailure::Obsolete
        }
        _ => EffectFailure::of(error),
    };
    managed_scope.perform(|client| send(client, effect), classify).await
}

async fn send(client: Client, effect: Effect) -> kube::Result<()> {
    match effect {
        Effect::Scale { deployment: Target { namespace, name, uid, .. }, generation, replicas } => {
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "test", "path": "/metadata/generation", "value": generation},
                {"op": "add", "path": "/spec/replicas", "value": replicas},
            ]);
            let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
            let as_muster = PatchParams { field_manager: Some("muster".to_owned()), ..PatchParams::default() };
            Api::<Deployment>::namespaced(client, &namespace).patch(&name, &as_muster, &patch).await.map(drop)
        }
        Effect::Mark(pod) => {
            let annotations =
                json!({"controller.kubernetes.io/pod-deletion-cost": i32::MIN.to_string(), LEAVING_ANNOTATION: "true"});
            let patch = json!({"metadata": {"annotations": annotations}});
            conditional::patch(&Api::<Pod>::namespaced(client, &pod.namespace), &pod, patch).await
        }
        Effect::Delete(pod) => conditional::delete(&Api::<Pod>::namespaced(client, &pod.namespace), &pod).await,
    }
}

/// Refuses to take over a Deployment that an autoscaler targets.
pub(crate) async fn check_no_autoscaler(managed_scope: &ManagedScope, pool: &WorkerPool) -> Result<(), Status> {
    let autoscalers = Api::<HorizontalPodAutoscaler>::namespaced(managed_scope.client().await?, &pool.namespace)
        .list(&ListParams::default())
        .await;
    let autoscalers = autoscalers.map_err(|error| {
        Fault::KubernetesUnavailable.status(format!("cannot list autoscalers: {}", explain(&error)))
    })?;
    let targets_pool = |autoscaler: &&HorizontalPodAutoscaler| {
        let target = autoscaler.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|target| {
            let is_built_in = is_built_in_workload(target.api_version.as_deref().unwrap_or_default());
            is_built_in && target.kind == DeploymentState::KIND && target.name == pool.name
        })
    };
    match autoscalers.items.iter().find(targets_pool) {
        Some(autoscaler) => Err(Fault::WrongState.status(format!(
            "the HorizontalPodAutoscaler {} scales this pool; delete it first",
            autoscaler.name_any()
        ))),
        None => Ok(()),
    }
}
