//! Verdicts, and the timeouts that turn a suspicion into one.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Cause, NodeState},
    v1::{Machine, MachineFailure, machine::Health},
};
use muster_model::Update;
use muster_text::{sentence, show_duration};

use super::{Node, Reason, link::Link, policy::Thresholds};

/// A cloud provider puts this on a Node whose instance has been stopped, and takes it off once the Node is ready again.
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub health: Health,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
    pub deadline: Option<Time>,
}

impl Verdict {
    pub(super) fn new(health: Health, reason: impl ToString, message: impl Into<String>, since: Option<Time>) -> Self {
        Self { health, reason: reason.to_string(), message: message.into(), since, deadline: None }
    }

    pub(super) fn unknown(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Health::Unknown, reason, message, None)
    }

    /// Gives a machine this verdict.
    pub(super) fn on(self, mut machine: Machine) -> Update<Machine> {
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

pub(super) fn failure(machine: &Machine, reason: &str, message: &str, time: Option<Time>) -> MachineFailure {
    let (reason, message) = (reason.to_owned(), message.to_owned());
    MachineFailure { time, reason, message, machine: machine.name.clone(), machine_uid: machine.uid.clone() }
}

/// Judges by a machine's thresholds. `now` is the time through which all that it depends on has been seen.
pub(crate) struct Judge {
    pub thresholds: Thresholds,
    pub now: Option<Time>,
}

impl Judge {
    /// A machine that is not provisioned yet, for the reason in `cause`.
    pub(super) fn provisioning(&self, reason: Reason, what: &str, cause: Cause) -> Verdict {
        self.timed([reason, Reason::ProvisioningTimeout], what, cause, self.thresholds.provision)
    }

    /// A provisioned machine. It notes on the machine what became of its Node.
    pub(super) fn linked(&self, machine: &mut Machine, link: &Link) -> Verdict {
        (machine.unready_time, machine.node_is_remote) = (None, false);
        match link {
            Link::Node(node) => {
                (machine.node, machine.node_delete_time) = (Some(node.reference()), None);
                self.local(machine, node)
            }
            Link::Gone(node, time) => {
                (machine.node, machine.node_delete_time) = (Some(node.clone()), *time);
                let message = format!("Its Node {} no longer exists.", node.name);
                Verdict::new(Health::Unhealthy, Reason::NodeDeleted, message, *time)
            }
            Link::Ambiguous(message) => Verdict::unknown(Reason::AmbiguousNode, message),
            Link::None => {
                let cause = Cause { time: machine.provision_time, ..Cause::default() };
                let reasons = [Reason::AwaitingNode, Reason::NodeStartupTimeout];
                self.timed(reasons, "It is provisioned, but no Node has joined", cause, self.thresholds.startup)
            }
        }
    }

    pub(super) fn local(&self, machine: &mut Machine, node: &Node) -> Verdict {
        if node.unreadable.is_empty() {
            self.node(machine, &node.state)
        } else {
            Verdict::unknown(Reason::NodeNotSeen, sentence("Its Node cannot be parsed", &node.unreadable))
        }
    }

    /// The worst of a Node's conditions, and of equally bad ones the first to time out.
    pub(super) fn node(&self, machine: &mut Machine, node: &NodeState) -> Verdict {
        machine.unready_time = node.unready_since;
        if node.unready_since.is_some() && node.taints.iter().any(|taint| taint.key == SHUTDOWN_TAINT) {
            let message =
                "Its cloud provider reports that it was shut down, so it is not judged until it starts again.";
            return Verdict::new(Health::Unknown, Reason::NodeShutDown, message, node.unready_since);
        }
        let ready = node.conditions.iter().find(|condition| condition.r#type == "Ready");
        let cause = ready.and_then(|ready| ready.cause.clone()).unwrap_or_default();
        // A Node that is left from the host's last life has been unready for long, through no fault of this machine.
        let born = machine.provision_time.filter(|_| machine.managed);

        let unready = node.unready_since.map(|since| {
            let status = ready.map_or("Unknown", |ready| &ready.status);
            let state = ready.map_or_else(|| "it has never reported".to_owned(), |_| format!("Ready is {status}"));
            let timeout = self.thresholds.of("Ready", status);
            let timeout =
                if born > Some(since) { timeout.zip(self.thresholds.startup).map(|(a, b)| a.max(b)) } else { timeout };
            let (what, cause) =
                (format!("The Node is not ready ({state})"), Cause { time: born.max(Some(since)), ..cause.clone() });
            self.timed([Reason::NodeNotReady, Reason::NodeNotReadyTimeout], &what, cause, timeout)
        });
        let others = node.conditions.iter().filter(|condition| condition.r#type != "Ready").filter_map(|condition| {
            let timeout = self.thresholds.of(&condition.r#type, &condition.status)?;
            let cause = condition.cause.clone().unwrap_or_default();
            let what = format!("The Node's {} is {}", condition.r#type, condition.status);
            let cause = Cause { time: cause.time.or(machine.create_time).max(born), ..cause };
            Some(self.timed([Reason::NodeCondition, Reason::NodeConditionTimeout], &what, cause, Some(timeout)))
        });
        let urgency = |verdict: &Verdict| match verdict.health {
            Health::Unhealthy => (0, verdict.since),
            _ => (if verdict.deadline.is_some() { 1 } else { 2 }, verdict.deadline),
        };
        let worst = unready.into_iter().chain(others).min_by_key(urgency);
        worst.unwrap_or_else(|| Verdict::new(Health::Healthy, Reason::NodeReady, "The Node is ready.", cause.time))
    }

    /// SUSPECT for the first reason until `timeout` after the cause began, and then UNHEALTHY for the second.
    fn timed(&self, [before, after]: [Reason; 2], what: &str, cause: Cause, timeout: Option<Duration>) -> Verdict {
        let deadline = cause.time.zip(timeout).map(|(since, timeout)| since + timeout);
        match timeout {
            Some(timeout) if deadline.is_some() && (self.now >= deadline || timeout.is_zero()) => {
                let what = format!("{what}, and its timeout of {} has passed", show_duration(timeout));
                Verdict::new(Health::Unhealthy, after, sentence(what, &cause.message), deadline)
            }
            _ => Verdict {
                deadline,
                ..Verdict::new(Health::Suspect, before, sentence(what, &cause.message), cause.time)
            },
        }
    }
}
