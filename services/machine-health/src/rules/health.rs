//! A machine's health. A fault makes a machine SUSPECT, and UNHEALTHY once the fault has outlasted its timeout.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Cause, NodeState},
    v1::{Machine, machine::Health},
};
use muster_model::{Proof, Update};
use muster_text::{sentence, show_duration};

use super::{
    machine::failure,
    node_link::NodeLink,
    objects::{FAILED, MachineObject, Node, ready_condition},
    reason::{ConditionType, Reason},
    thresholds::Thresholds,
};

/// A cloud provider puts this taint on a Node whose instance is stopped, and removes it once the Node is ready again.
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The conditions in which node-problem-detector and its kin report a broken Node, when they are True.
const BAD_IF_TRUE: [&str; 13] = [
    "ContainerRuntimeProblem",
    "ContainerRuntimeUnhealthy",
    "CorruptDockerOverlay2",
    "CperHardwareErrorFatal",
    "FilesystemCorruptionProblem",
    "FrequentContainerdRestart",
    "FrequentDockerRestart",
    "FrequentKubeletRestart",
    "KernelDeadlock",
    "KubeletProblem",
    "KubeletUnhealthy",
    "ReadonlyFilesystem",
    "XfsShutdown",
];
/// The same for the node monitoring agent of EKS, whose conditions are False on a broken Node.
const BAD_IF_FALSE: [&str; 5] =
    ["AcceleratedHardwareReady", "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"];

/// Whether a condition makes a Node SUSPECT with no policy. Only a policy's timeout makes such a Node UNHEALTHY.
fn is_detected_problem(condition: &str, status: &str) -> bool {
    (status == "True" && BAD_IF_TRUE.contains(&condition)) || (status == "False" && BAD_IF_FALSE.contains(&condition))
}

/// A health, with the reason for it.
pub(crate) struct HealthStatus {
    pub health: Health,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
    /// When the health will change if nothing else happens.
    pub deadline: Option<Time>,
}

impl HealthStatus {
    pub(super) fn new(health: Health, reason: impl ToString, message: impl Into<String>, since: Option<Time>) -> Self {
        Self { health, reason: reason.to_string(), message: message.into(), since, deadline: None }
    }

    pub(super) fn unhealthy(reason: impl ToString, message: String, since: Option<Time>) -> Self {
        Self::new(Health::Unhealthy, reason, message, since)
    }

    pub(super) fn unknown(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Health::Unknown, reason, message, None)
    }

    /// UNHEALTHY, if a tracked Machine's controller reports an error or a lack of hosts.
    pub(super) fn of_controller_error(source: &MachineObject) -> Option<Self> {
        let state = &source.state;
        let lacks_host = |cause: &&Cause| {
            cause.reason == Reason::InsufficientResources || cause.message.to_lowercase().contains("no available host")
        };
        let obstacle = state.obstacle.iter().filter(|_| state.provision_time.is_none());
        if let Some(cause) = state.error.iter().chain(obstacle).find(lacks_host) {
            let message = sentence("There is no host or capacity for it", &cause.message);
            return Some(Self::unhealthy(Reason::InsufficientResources, message, cause.time));
        }
        let unexplained = || Cause { reason: String::new(), ..state.obstacle.clone().unwrap_or_default() };
        let cause = state.error.clone().or_else(|| (state.phase == FAILED).then(unexplained))?;
        let is_word = !cause.reason.is_empty() && cause.reason.chars().all(|c| c.is_ascii_alphanumeric());
        let reason = if is_word { cause.reason } else { Reason::MachineFailed.to_string() };
        let message = sentence("Its controller reports that it has failed", &cause.message);
        Some(Self::unhealthy(reason, message, cause.time.or(source.create_time)))
    }

    pub(super) fn apply_to(self, mut machine: Machine) -> Update<Machine> {
        let Self { health, reason, message, since, deadline } = self;
        if machine.health() != health {
            machine.health_time = since;
            if health == Health::Unhealthy {
                machine.last_failure = Some(failure(&machine, &reason, &message, since));
            }
        }
        machine.ever_healthy |= health == Health::Healthy;
        Update { record: Machine { health: health.into(), reason, message, ..machine }, since, deadline }
    }
}

/// Applies one machine's timeouts.
pub(crate) struct HealthEvaluator {
    pub thresholds: Thresholds,
    /// The proof of every feed that the machine depends on.
    pub proof: Proof,
}

impl HealthEvaluator {
    /// The health of a machine that is not provisioned yet. The timeout starts at the time of `cause`.
    pub(super) fn provisioning(&self, reason: Reason, what: &str, cause: Cause) -> HealthStatus {
        self.with_timeout([reason, Reason::ProvisioningTimeout], what, cause, self.thresholds.provision)
    }

    /// The health of a provisioned machine. Also records the machine's Node, and when that Node was deleted.
    pub(super) fn provisioned(&self, machine: &mut Machine, link: &NodeLink) -> HealthStatus {
        machine.unready_time = None;
        machine.node_is_remote = false;
        match link {
            NodeLink::Node(node) => {
                machine.node = Some(node.reference());
                machine.node_delete_time = None;
                self.local_node(machine, node)
            }
            NodeLink::Gone(node, time) => {
                machine.node = Some(node.clone());
                machine.node_delete_time = *time;
                HealthStatus::unhealthy(Reason::NodeDeleted, format!("Its Node {} no longer exists.", node.name), *time)
            }
            NodeLink::Ambiguous(message) => HealthStatus::unknown(Reason::AmbiguousNode, message),
            NodeLink::None => {
                let cause = Cause { time: machine.provision_time, ..Cause::default() };
                let reasons = [Reason::AwaitingNode, Reason::NodeStartupTimeout];
                self.with_timeout(reasons, "It is provisioned, but no Node has joined", cause, self.thresholds.startup)
            }
        }
    }

    /// The health of a Node in this cluster.
    pub(super) fn local_node(&self, machine: &mut Machine, node: &Node) -> HealthStatus {
        if node.unreadable.is_empty() {
            self.node_conditions(machine, &node.state)
        } else {
            HealthStatus::unknown(Reason::NodeNotSeen, sentence("Its Node cannot be parsed", &node.unreadable))
        }
    }

    /// The health by a Node's worst condition. Of equally bad conditions, the first to time out counts.
    pub(super) fn node_conditions(&self, machine: &mut Machine, node: &NodeState) -> HealthStatus {
        machine.unready_time = node.unready_since;
        if node.unready_since.is_some() && node.taints.iter().any(|taint| taint.key == SHUTDOWN_TAINT) {
            let message =
                "Its cloud provider reports that it was shut down, so it is not judged until it starts again.";
            return HealthStatus::new(Health::Unknown, Reason::NodeShutDown, message, node.unready_since);
        }
        let ready = ready_condition(node);
        let ready_cause = ready.and_then(|ready| ready.cause.clone()).unwrap_or_default();
        // A Node may be left over from the host's previous machine. Its earlier faults are not this machine's.
        let earliest_start = machine.provision_time.filter(|_| machine.managed);

        let unready = node.unready_since.map(|since| {
            let status = ready.map_or("Unknown", |ready| &ready.status);
            let detail = ready.map_or_else(|| "it has never reported".to_owned(), |_| format!("Ready is {status}"));
            let mut timeout = self.thresholds.for_ready(status);
            if earliest_start > Some(since) {
                // The host is still booting, so the longer of the two timeouts applies.
                timeout = timeout.zip(self.thresholds.startup).map(|(unready, startup)| unready.max(startup));
            }
            let what = format!("The Node is not ready ({detail})");
            let cause = Cause { time: earliest_start.max(Some(since)), ..ready_cause.clone() };
            self.with_timeout([Reason::NodeNotReady, Reason::NodeNotReadyTimeout], &what, cause, timeout)
        });
        let other_conditions = node.conditions.iter().filter(|condition| condition.r#type != ConditionType::Ready);
        let other_faults = other_conditions.filter_map(|condition| {
            let timeout = self.thresholds.for_condition(&condition.r#type, &condition.status);
            if timeout.is_none() && !is_detected_problem(&condition.r#type, &condition.status) {
                return None;
            }
            let what = format!("The Node's {} is {}", condition.r#type, condition.status);
            let mut cause = condition.cause.clone().unwrap_or_default();
            cause.time = cause.time.or(machine.create_time).max(earliest_start);
            Some(self.with_timeout([Reason::NodeCondition, Reason::NodeConditionTimeout], &what, cause, timeout))
        });
        let worst = unready.into_iter().chain(other_faults).min_by_key(|fault| match fault.health {
            Health::Unhealthy => (0, fault.since),
            _ if fault.deadline.is_some() => (1, fault.deadline),
            _ => (2, None),
        });
        let healthy = || HealthStatus::new(Health::Healthy, Reason::NodeReady, "The Node is ready.", ready_cause.time);
        worst.unwrap_or_else(healthy)
    }

    /// SUSPECT for the first reason until `timeout` after the cause began. Then UNHEALTHY for the second reason.
    fn with_timeout(&self, reasons: [Reason; 2], what: &str, cause: Cause, timeout: Option<Duration>) -> HealthStatus {
        let [before, after] = reasons;
        let deadline = cause.time.zip(timeout).map(|(since, timeout)| since + timeout);
        if let Some((deadline, timeout)) = deadline.zip(timeout)
            && (self.proof.reaches(deadline) || timeout.is_zero())
        {
            let what = format!("{what}, and its timeout of {} has passed", show_duration(timeout));
            return HealthStatus::unhealthy(after, sentence(what, &cause.message), Some(deadline));
        }
        let message = sentence(what, &cause.message);
        HealthStatus { deadline, ..HealthStatus::new(Health::Suspect, before, message, cause.time) }
    }
}
