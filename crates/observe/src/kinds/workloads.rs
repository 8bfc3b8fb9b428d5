//! The owners of workers' pods.

use muster_api::{
    store::{DeploymentState, ReplicaSetState, StatefulSetState},
    text::hex,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::{
    fold::{Api, Life, Reduce},
    object::Unread,
};

#[derive(Default, Deserialize)]
pub(crate) struct Scale {
    replicas: Option<i32>,
    /// Never parsed, only hashed.
    template: Option<Box<RawValue>>,
}

impl Reduce for DeploymentState {
    const API: Api = Api::BuiltIn("/apis/apps/v1");
    const PLURAL: &'static str = "deployments";
    type Spec = Scale;
    type Status = Unread;

    fn reduce(spec: Scale, _: Unread, _: Self, life: &Life) -> Self {
        let template_hash = hex(&Sha256::digest(spec.template.as_deref().map_or("", RawValue::get))[..8]);
        Self { replicas: spec.replicas.unwrap_or(1), generation: life.generation, template_hash, rollout: None }
    }
}

impl Reduce for StatefulSetState {
    const API: Api = Api::BuiltIn("/apis/apps/v1");
    const PLURAL: &'static str = "statefulsets";
    type Spec = Scale;
    type Status = Unread;

    fn reduce(spec: Scale, _: Unread, _: Self, _: &Life) -> Self {
        Self { replicas: spec.replicas.unwrap_or(1), rollout: None }
    }
}

impl Reduce for ReplicaSetState {
    const API: Api = Api::BuiltIn("/apis/apps/v1");
    const PLURAL: &'static str = "replicasets";
    type Spec = Unread;
    type Status = Unread;

    fn reduce(_: Unread, _: Unread, _: Self, _: &Life) -> Self {
        Self {}
    }
}
