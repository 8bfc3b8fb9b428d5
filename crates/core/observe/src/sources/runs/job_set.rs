//! JobSets. Their steps are the Jobs that they own.

use muster_api::store::{RunState, run_state::Outcome};
use serde::Deserialize;

use super::settle;
use crate::{
    object::{Condition, find_condition},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    conditions: Vec<Condition>,
}

pub(crate) struct JobSets;

impl Source for JobSets {
    type State = RunState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["jobset.x-k8s.io"], versions: &["v1alpha2"] };
    const KIND: &'static str = "JobSet";
    const PLURAL: &'static str = "jobsets";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, earlier: RunState, context: &Context) -> RunState {
        let holds = |r#type| find_condition(&status.conditions, r#type, "True").map(Condition::cause);
        let endings = [(Outcome::Succeeded, "Completed"), (Outcome::Failed, "Failed")];
        let (outcome, verdict) = endings.into_iter().find_map(|(outcome, name)| Some((outcome, holds(name)?))).unzip();
        let reported = RunState {
            outcome: outcome.unwrap_or_default().into(),
            verdict,
            suspended: spec.suspend.then(|| holds("Suspended").unwrap_or_default()),
            ..RunState::default()
        };
        settle(reported, earlier, context)
    }
}
