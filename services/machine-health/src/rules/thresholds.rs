//! The timeouts that apply to a machine, combined from all of its policies.

use std::time::Duration;

use muster_api::{
    duration,
    v1::{Machine, MachineHealthPolicy, machine_health_policy::NodeCondition},
};

use super::reason::ConditionType;

const DEFAULT_UNREADY: Duration = Duration::from_secs(300);
const DEFAULT_STARTUP: Duration = Duration::from_secs(600);
const DEFAULT_PROVISION: Duration = Duration::from_secs(3600);

/// If several policies set a timeout for the same thing, the shortest counts. `None` means no timeout.
pub(crate) struct Thresholds {
    conditions: Vec<NodeCondition>,
    /// How long a provisioned machine may wait for its Node.
    pub startup: Option<Duration>,
    /// How long provisioning may take.
    pub provision: Option<Duration>,
}

impl Thresholds {
    pub(crate) fn new(policies: &[MachineHealthPolicy]) -> Self {
        let mut conditions: Vec<_> = policies.iter().flat_map(|policy| policy.node_conditions.clone()).collect();
        conditions.retain(|condition| duration::from_proto(condition.timeout).is_some());
        if !has_ready(&conditions) {
            let timeout = Some(duration::to_proto(DEFAULT_UNREADY));
            let ready: &str = ConditionType::Ready.into();
            let default = |status: &str| NodeCondition { r#type: ready.into(), status: status.into(), timeout };
            conditions.extend(["False", "Unknown"].map(default));
        }
        let general = policies.iter().filter(|policy| !is_special_purpose(policy));
        let startup = shortest(general.map(|policy| policy.startup_timeout), DEFAULT_STARTUP);
        let provision = shortest(policies.iter().map(|policy| policy.provision_timeout), DEFAULT_PROVISION);
        Self { conditions, startup, provision }
    }

    /// How long a Node may have a condition in a status.
    pub(super) fn for_condition(&self, name: &str, status: &str) -> Option<Duration> {
        let matching = self.conditions.iter().filter(|found| found.r#type == name && found.status == status);
        matching.filter_map(|found| duration::from_proto(found.timeout)).min()
    }

    pub(super) fn for_ready(&self, status: &str) -> Option<Duration> {
        self.for_condition(ConditionType::Ready.into(), status)
    }

    /// How long a machine may take to become healthy after its host comes back from maintenance.
    pub(super) fn for_recovery(&self, machine: &Machine) -> Duration {
        let timeout = if machine.provision_time.is_none() {
            self.provision
        } else if machine.node.is_none() {
            self.startup
        } else {
            self.for_ready("False").max(self.for_ready("Unknown"))
        };
        timeout.unwrap_or(DEFAULT_STARTUP)
    }
}

/// The shortest timeout, or `default` if the list is empty. An unset timeout counts as `default`. Zero means no timeout.
fn shortest(timeouts: impl Iterator<Item = Option<prost_types::Duration>>, default: Duration) -> Option<Duration> {
    let timeouts: Vec<_> = timeouts.map(|timeout| duration::from_proto(timeout).unwrap_or(default)).collect();
    if timeouts.is_empty() { Some(default) } else { timeouts.into_iter().filter(|timeout| !timeout.is_zero()).min() }
}

fn has_ready(conditions: &[NodeCondition]) -> bool {
    conditions.iter().any(|condition| condition.r#type == ConditionType::Ready)
}

/// Whether a policy has turned off the timeout for a Node to join.
pub(super) fn ignores_startup(policy: &MachineHealthPolicy) -> bool {
    duration::from_proto(policy.startup_timeout).is_some_and(|timeout| timeout.is_zero())
}

/// Whether a MachineHealthCheck looks only for particular conditions, as OpenShift's check for `Terminating` does.
/// Such a check turns off its start-up timeout to leave other failures alone. It does not mean that they are harmless.
pub(super) fn is_special_purpose(policy: &MachineHealthPolicy) -> bool {
    !policy.managed && !has_ready(&policy.node_conditions) && ignores_startup(policy)
}
