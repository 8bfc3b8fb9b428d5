//! Writes to Kubernetes with preconditions, so that they change only the exact [`Target`] that a rule saw.

use std::fmt::Debug;

use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use muster_model::Target;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Applies a merge patch.
pub async fn patch<K>(api: &Api<K>, target: &Target, mut patch: Value) -> kube::Result<()>
where
    K: Clone + Debug + DeserializeOwned,
{
    patch["metadata"]["uid"] = json!(target.uid);
    if let Some(version) = &target.resource_version {
        patch["metadata"]["resourceVersion"] = json!(version);
    }
    let as_muster = PatchParams { field_manager: Some("muster".to_owned()), ..PatchParams::default() };
    api.patch(&target.name, &as_muster, &Patch::Merge(patch)).await.map(drop)
}

/// Deletes an object, and then what it owns.
pub async fn delete<K>(api: &Api<K>, target: &Target) -> kube::Result<()>
where
    K: Clone + Debug + DeserializeOwned,
{
    let only_this = Preconditions { uid: Some(target.uid.clone()), resource_version: target.resource_version.clone() };
    api.delete(&target.name, &DeleteParams::background().preconditions(only_this)).await.map(drop)
}
