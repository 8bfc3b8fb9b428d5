//! All that the machine-health does to Kubernetes. Each effect may be repeated.

mod drain;

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use muster_api::v1::HostTemplate;
use muster_domain_service::{EffectFailure, ManagedScope, conditional};
use muster_model::{
    EffectError, Target,
    marks::{CLAIM_API_VERSION, DRAINED_ANNOTATION},
};
use serde_json::{Map, Value, json};

use crate::rules::effect::Effect;

pub(crate) async fn perform(managed_scope: ManagedScope, effect: Effect) -> Result<(), EffectError> {
    managed_scope.perform(|client| send(client, effect), EffectFailure::of).await
}

async fn send(client: Client, effect: Effect) -> kube::Result<()> {
    match effect {
        Effect::Claim { host, machine, machine_uid, template } => {
            let mut spec = template.map_or_else(|| json!({}), |template| provisioning(&host.namespace, template));
            spec["consumerRef"] = json!({
                "apiVersion": CLAIM_API_VERSION, "kind": "Machine", "namespace": host.namespace, "name": machine, "uid": machine_uid,
            });
            patch_host(client, &host, spec).await
        }
        Effect::Wipe { host, has_user_data, power_off } => {
            let mut spec = json!({"image": null, "customDeploy": null});
            if power_off {
                spec["online"] = json!(false);
            }
            if has_user_data {
                spec["userData"] = Value::Null;
            }
            patch_host(client, &host, spec).await
        }
        Effect::Unclaim(host) => patch_host(client, &host, json!({"consumerRef": null})).await,
        // The API server lets this be set only while it is empty.
        Effect::SetProviderId { node, provider_id } => {
            patch_node(client, &node, json!({"spec": {"providerID": provider_id}})).await
        }
        Effect::Cordon(node) => {
            // Pods may have landed on it since an earlier drain.
            let patch =
                json!({"metadata": {"annotations": {DRAINED_ANNOTATION: null}}, "spec": {"unschedulable": true}});
            patch_node(client, &node, patch).await
        }
        Effect::Drain { node, machine_uid, is_ready } => drain::drain(client, &node, &machine_uid, is_ready).await,
        Effect::DeleteNode(node) => conditional::delete(&Api::<Node>::all(client), &node).await,
    }
}

fn provisioning(namespace: &str, HostTemplate { image, user_data_secret, .. }: HostTemplate) -> Value {
    let image = image.unwrap_or_default();
    let fields = [
        ("url", image.url),
        ("checksum", image.checksum),
        ("checksumType", image.checksum_type),
        ("format", image.format),
    ];
    let image: Map<_, _> = fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| (key.to_owned(), value.into()))
        .collect();
    let mut spec = json!({"image": image, "online": true});
    if !user_data_secret.is_empty() {
        spec["userData"] = json!({"namespace": namespace, "name": user_data_secret});
    }
    spec
}

async fn patch_host(client: Client, host: &Target, spec: Value) -> kube::Result<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("metal3.io", "v1alpha1", "BareMetalHost"));
    let hosts = Api::<DynamicObject>::namespaced_with(client, &host.namespace, &resource);
    conditional::patch(&hosts, host, json!({"spec": spec})).await
}

async fn patch_node(client: Client, node: &Target, patch: Value) -> kube::Result<()> {
    conditional::patch(&Api::<Node>::all(client), node, patch).await
}
