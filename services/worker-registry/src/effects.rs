//! All that the worker-registry does to Kubernetes. Each effect may be repeated, and none reads anything.

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use muster_api::{error::Fault, v1::WorkerPool};
use muster_connect::kubernetes::explain;
use muster_domain_service::{Mandate, Refusal, exactly};
use muster_model::{EffectError, Target, marks::LEAVING_ANNOTATION, workload::is_built_in_workload};
use serde_json::json;
use tonic::Status;

use crate::rules::effect::Effect;

pub(crate) async fn perform(mandate: Mandate, effect: Effect) -> Result<(), EffectError> {
    let judge = |error: &kube::Error| match error {
        // This is all that the API server says when a patch's test fails.
        kube::Error::Api(status) if status.code == 422 && status.message.contains("rejected our request") => {
            Refusal::Overtaken
        }
        _ => Refusal::of(error),
    };
    mandate.perform(|client| send(client, effect), judge).await
}

async fn send(client: Client, effect: Effect) -> kube::Result<()> {
    match effect {
        Effect::Scale { deployment: Target { namespace, name, uid, .. }, generation, replicas } => {
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "test", "path": "/metadata/generation", "value": generation},
                {"op": "add", "path": "/spec/replicas", "value": replicas},
            ]);
            let request = http::Request::patch(format!(
                "/apis/apps/v1/namespaces/{namespace}/deployments/{name}?fieldManager=muster"
            ));
            let request =
                request.header("content-type", "application/json-patch+json").body(patch.to_string().into_bytes());
            client.request_text(request.map_err(kube::Error::HttpError)?).await.map(drop)
        }
        Effect::Mark(pod) => {
            let annotations =
                json!({"controller.kubernetes.io/pod-deletion-cost": i32::MIN.to_string(), LEAVING_ANNOTATION: "true"});
            let patch = json!({"metadata": {"annotations": annotations}});
            exactly::patch(&Api::<Pod>::namespaced(client, &pod.namespace), &pod, patch).await
        }
        Effect::Delete(pod) => exactly::delete(&Api::<Pod>::namespaced(client, &pod.namespace), &pod).await,
    }
}

/// Refuses to take over a Deployment that an autoscaler targets.
pub(crate) async fn check_no_autoscaler(mandate: &Mandate, pool: &WorkerPool) -> Result<(), Status> {
    let autoscalers = Api::<HorizontalPodAutoscaler>::namespaced(mandate.client().await?, &pool.namespace)
        .list(&ListParams::default())
        .await;
    let autoscalers = autoscalers.map_err(|error| {
        Fault::KubernetesUnavailable.status(format!("cannot list autoscalers: {}", explain(&error)))
    })?;
    let targets_pool = |autoscaler: &&HorizontalPodAutoscaler| {
        let target = autoscaler.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|target| {
            let is_built_in = is_built_in_workload(target.api_version.as_deref().unwrap_or_default());
            is_built_in && target.kind == "Deployment" && target.name == pool.name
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
