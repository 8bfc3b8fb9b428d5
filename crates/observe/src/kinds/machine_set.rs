//! The MachineSets of OpenShift and Cluster API.

use muster_api::{store::MachineSetState, text::clip};
use serde::Deserialize;

use super::machine::{Errors, VERSIONS};
use crate::{
    fold::{Api, Life, Reduce},
    object::NAME_BYTES,
    selector::LabelSelector,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    replicas: Option<i32>,
    cluster_name: String,
    selector: LabelSelector,
}

impl Reduce for MachineSetState {
    const API: Api = VERSIONS;
    const PLURAL: &'static str = "machinesets";
    type Spec = Spec;
    type Status = Errors;

    fn reduce(spec: Spec, errors: Errors, earlier: Self, life: &Life) -> Self {
        Self {
            replicas: spec.replicas.unwrap_or(1).max(0),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            selector: spec.selector.text(),
            first_seen_time: earlier.first_seen_time.or(Some(life.now)),
            error: errors.cause(earlier.error, life.now),
        }
    }
}
