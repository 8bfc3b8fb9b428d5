//! Kueue's Workloads. Each says why the Job that owns it is not admitted.

use muster_api::store::AdmissionState;
use muster_text::clip;
use serde::Deserialize;

use crate::{
    object::{Condition, NAME_BYTES, find_condition},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    queue_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    conditions: Vec<Condition>,
}

pub(crate) struct Workloads;

impl Source for Workloads {
    type State = AdmissionState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["kueue.x-k8s.io"], versions: &["v1beta2", "v1beta1"] };
    const PLURAL: &'static str = "workloads";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, _: AdmissionState, _: &Context) -> AdmissionState {
        let find = |r#type, wanted| find_condition(&status.conditions, r#type, wanted).map(Condition::cause);
        let eviction = find("Evicted", "True");
        let awaits_checks = find("Admitted", "True").is_none() && eviction.is_none();
        let with_quota = find("QuotaReserved", "True").filter(|_| awaits_checks).map(|mut reserved| {
            reserved.message += ", but its admission checks have not passed";
            reserved
        });
        let waiting = find("QuotaReserved", "False").or(with_quota);
        AdmissionState { queue: clip(spec.queue_name, NAME_BYTES), waiting, eviction }
    }
}
