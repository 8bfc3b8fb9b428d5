//! The MachineHealthChecks of OpenShift and of both versions of Cluster API. Each is reduced to a health policy.

use std::time::Duration;

use muster_api::{
    duration,
    store::HealthCheckState,
    v1::{MachineHealthPolicy, machine_health_policy::NodeCondition},
};
use muster_text::{clip, parse_duration};
use serde::Deserialize;
use serde_json::Value;

use super::machine::{Conditions, MACHINE_APIS, is_paused};
use crate::{
    object::NAME_BYTES,
    selector::LabelSelector,
    source::{Api, Context, Source},
};

/// In v1beta1 the thresholds are fields of the spec. In v1beta2 they are under `checks` and `remediation`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    cluster_name: String,
    selector: LabelSelector,
    #[serde(flatten)]
    v1beta1_checks: Checks,
    #[serde(flatten)]
    v1beta1_limit: Limit,
    checks: Option<Checks>,
    remediation: Remediation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Checks {
    #[serde(alias = "unhealthyNodeConditions")]
    unhealthy_conditions: Vec<Check>,
    #[serde(alias = "nodeStartupTimeoutSeconds")]
    node_startup_timeout: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Check {
    r#type: String,
    status: String,
    #[serde(alias = "timeoutSeconds")]
    timeout: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remediation {
    trigger_if: Option<Limit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    #[serde(alias = "unhealthyLessThanOrEqualTo")]
    max_unhealthy: Value,
    /// Such as `[3-5]`.
    #[serde(alias = "unhealthyInRange")]
    unhealthy_range: Option<String>,
}

/// Reads a number of seconds, or a Go duration such as `5m0s`.
fn timeout(value: &Value) -> Option<prost_types::Duration> {
    let seconds = value.as_u64().or((value == "0").then_some(0)).map(Duration::from_secs);
    seconds.or_else(|| parse_duration(value.as_str()?).ok()).map(duration::to_proto)
}

pub(crate) struct HealthChecks;

impl Source for HealthChecks {
    type State = HealthCheckState;
    type Spec = Spec;
    type Status = Conditions;
    const API: Api = MACHINE_APIS;
    const PLURAL: &'static str = "machinehealthchecks";

    fn reduce(spec: Spec, status: Conditions, _: HealthCheckState, context: &Context) -> HealthCheckState {
        let checks = spec.checks.unwrap_or(spec.v1beta1_checks);
        let limit = spec.remediation.trigger_if.unwrap_or(spec.v1beta1_limit);
        let top_of_range = limit.unhealthy_range.and_then(|range| Some(range.split_once('-')?.1.replace(']', "")));
        let max_unhealthy = top_of_range.unwrap_or_else(|| match limit.max_unhealthy {
            Value::String(text) => text,
            Value::Number(count) => count.to_string(),
            _ => "100%".to_owned(),
        });
        let condition = |Check { r#type, status, timeout: time }| {
            Some(NodeCondition { r#type, status, timeout: Some(timeout(&time)?) })
        };
        let selector = spec.selector.text();
        let policy = MachineHealthPolicy {
            selector: selector.clone().unwrap_or_default(),
            node_conditions: checks.unhealthy_conditions.into_iter().filter_map(condition).take(100).collect(),
            startup_timeout: timeout(&checks.node_startup_timeout),
            max_unhealthy: clip(max_unhealthy, NAME_BYTES),
            ..MachineHealthPolicy::default()
        };
        HealthCheckState {
            policy: Some(policy),
            fleet: clip(spec.cluster_name, NAME_BYTES),
            selects_nothing: selector.is_none(),
            paused: is_paused(&status.conditions, context),
        }
    }
}
