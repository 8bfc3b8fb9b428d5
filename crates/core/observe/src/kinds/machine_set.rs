//! The MachineSets of OpenShift and Cluster API.

use muster_api::store::MachineSetState;
use muster_text::clip;
use serde::Deserialize;

use super::machine::{CLUSTER_API_IN_CHARGE, Errors, VERSIONS, is_paused};
use crate::{
    fold::{Api, Life, Reduce},
    object::{Condition, NAME_BYTES},
    selector::LabelSelector,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    replicas: Option<i32>,
    cluster_name: String,
    selector: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    #[serde(flatten)]
    errors: Errors,
    conditions: Vec<Condition>,
    #[serde(rename = "authoritativeAPI")]
    authoritative_api: String,
}

impl Reduce for MachineSetState {
    const API: Api = VERSIONS;
    const PLURAL: &'static str = "machinesets";
    type Spec = Spec;
    type Status = Status;

    fn reduce(spec: Spec, status: Status, earlier: Self, life: &Life) -> Self {
        Self {
            replicas: spec.replicas.unwrap_or(1).max(0),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            selector: spec.selector.text(),
            first_seen_time: earlier.first_seen_time.or(Some(life.now)),
            error: status.errors.cause(earlier.error, life.now),
            paused: is_paused(&status.conditions, life),
            run_by_cluster_api: status.authoritative_api == CLUSTER_API_IN_CHARGE,
        }
    }
}
