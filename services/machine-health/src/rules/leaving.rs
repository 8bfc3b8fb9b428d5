//! A Node that is taken out of service on purpose. Its record says who took it, and it is not judged for a while.

use std::time::Duration;

use muster_api::{
    store::NodeState,
    v1::{Machine, machine::Health},
};
use muster_causes::Departure;
use muster_model::Proof;

use super::health::HealthStatus;

/// A Node that is still there and unready after this long is judged like any other.
const LONGEST_DEPARTURE: Duration = Duration::from_secs(3600);
/// A Node's taints and its readiness come in any order, so a departure may be seen this long after the outage began.
const NOTICE_DELAY: Duration = Duration::from_secs(60);
/// For how long a healthy machine's reason says that it was rebooted.
const REBOOT_SHOWN_FOR: Duration = Duration::from_secs(600);

/// Corrects the status that a Node's conditions gave its machine, and notes the departure in the record.
pub(super) fn adjust(
    status: HealthStatus,
    machine: &mut Machine,
    node: &NodeState,
    departure: Option<Departure>,
    proof: Proof,
) -> HealthStatus {
    machine.departure = departure.map(|departure| departure.to_string()).unwrap_or_default();
    let name = machine.node.as_ref().map_or("", |node| &node.name);
    let began = node.departure.as_ref().and_then(|departure| departure.time);
    let Some(departure) = departure else {
        let shown_until = node.reboot_time.map(|time| time + REBOOT_SHOWN_FOR);
        let deadline = shown_until.filter(|time| status.health == Health::Healthy && !proof.reaches(*time));
        let rebooted = HealthStatus::new(
            Health::Healthy,
            Departure::Rebooted,
            Departure::Rebooted.describe(name),
            node.reboot_time,
        );
        return if deadline.is_some() { HealthStatus { deadline, ..rebooted } } else { status };
    };
    if status.health == Health::Healthy {
        return HealthStatus::new(Health::Healthy, departure, departure.describe(name), began.max(status.since));
    }

    // A cordon does not stop a Node. And a Node that had failed before it was taken is being replaced for that.
    let Some((unready, began)) = node.unready_since.zip(began).filter(|_| departure != Departure::Cordoned) else {
        return status;
    };
    let is_announced =
        matches!(departure, Departure::Shutdown | Departure::SpotInterruption) || began <= unready + NOTICE_DELAY;
    let deadline = unready + LONGEST_DEPARTURE;
    if !is_announced || proof.reaches(deadline) || status.health == Health::Unknown {
        return status;
    }
    HealthStatus {
        deadline: Some(deadline),
        ..HealthStatus::new(Health::Unknown, departure, departure.describe(name), Some(unready))
    }
}

/// Says who took the Node of a machine that is going, at the start of `message`. A departure that is not known keeps the one noted.
pub(super) fn add_cause(message: &mut String, machine: &mut Machine, departure: Option<Departure>) {
    let Some(departure) = departure.max(machine.departure.parse().ok()) else { return };
    machine.departure = departure.to_string();
    // Deleting a Machine cordons its Node, so a cordon explains nothing here.
    if let Some(node) = machine.node.as_ref().filter(|_| departure != Departure::Cordoned) {
        *message = format!("{} {message}", departure.describe(&node.name));
    }
}
