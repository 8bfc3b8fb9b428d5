//! The MachineSets of OpenShift and Cluster API.

use muster_api::store::MachineSetState;
use muster_text::clip;
use serde::Deserialize;

use super::machine::{CLUSTER_API_IN_CHARGE, Errors, MACHINE_APIS, is_paused};
use crate::{
    object::{Condition, NAME_BYTES},
    selector::LabelSelector,
    source::{Api, Context, Source},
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

pub(crate) struct MachineSets;

impl Source for MachineSets {
    type State = MachineSetState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = MACHINE_APIS;
    const PLURAL: &'static str = "machinesets";

    fn reduce(spec: Spec, status: Status, earlier: MachineSetState, context: &Context) -> MachineSetState {
        MachineSetState {
            replicas: spec.replicas.unwrap_or(1).max(0),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            selector: spec.selector.text(),
            first_seen_time: earlier.first_seen_time.or(Some(context.now)),
            error: status.errors.cause(earlier.error, context.now),
            paused: is_paused(&status.conditions, context),
            run_by_cluster_api: status.authoritative_api == CLUSTER_API_IN_CHARGE,
        }
    }
}
