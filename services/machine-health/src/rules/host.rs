//! Whether a host can be claimed, and its record.

use std::time::Duration;

use muster_api::{
    Time,
    store::HostState,
    v1::{Host, Machine, MachineFailure, host::Phase},
};
use muster_filter::Selector;
use muster_model::{Kind, Scope, Seen, Update, host::Stage, marks::CLAIM_API_VERSION, track};
use muster_text::sentence;

use super::{BareMetalHost, Reason};
use crate::record::{Hosts, held_host};

/// A host that fails this often within `MEMORY`, or in a row, fails again and again.
const REPEATS: usize = 3;
const MEMORY: Duration = Duration::from_secs(86_400);
const FAILURES_KEPT: usize = 16;

/// The failures of a machine that its host may be to blame for.
const SUSPICIOUS: [Reason; 5] = [
    Reason::ProvisioningTimeout,
    Reason::NodeStartupTimeout,
    Reason::NodeNotReadyTimeout,
    Reason::NodeConditionTimeout,
    Reason::HealthCheckFailed,
];

/// Why no set may claim a host, as a reason and a sentence. `None` if one may.
fn obstacle(host: &BareMetalHost) -> Option<(&'static str, String)> {
    let state = &host.state;
    let because = |reason, message: &str| Some((reason, message.to_owned()));
    match (&state.consumer, &state.error) {
        _ if host.delete_time.is_some() => because("Deleting", "It is being deleted."),
        (Some(consumer), _) => because("Claimed", &format!("The {} {} has claimed it.", consumer.kind, consumer.name)),
        (_, Some(error)) => because("HostError", &sentence("It has an error", &error.message)),
        _ if state.externally_provisioned => because("ExternallyProvisioned", "Something else provisions it."),
        _ if state.paused => because("Paused", "It is paused."),
        _ if state.detached => because("Detached", "It is detached."),
        _ if state.marked_unhealthy => because("MarkedUnhealthy", "It is marked as unhealthy."),
        _ if Scope::is_ignored(host) => because("Ignored", "It has the annotation muster.dev/ignore."),
        _ if state.has_image => because("InUse", "It has been given an image, though it has no consumer."),
        _ if Stage::of(&state.state) != Stage::Available => {
            because("NotReady", &format!("Its state is {:?}.", state.state))
        }
        _ => None,
    }
}

pub(crate) fn is_free(host: &BareMetalHost) -> bool {
    host.is_present() && host.unreadable.is_empty() && obstacle(host).is_none()
}

pub(super) fn is_selected(host: &BareMetalHost, selector: &str) -> bool {
    selector.parse::<Selector>().is_ok_and(|selector| selector.matches(&host.labels))
}

/// The uid of the managed machine that a host's claim names, if the claim is Muster's.
pub(crate) fn claimant(host: &HostState) -> Option<&str> {
    let ours = host.consumer.as_ref().filter(|_| host.consumer_api_version == CLAIM_API_VERSION);
    ours.map(|consumer| consumer.uid.as_str())
}

/// `machines` are those that are, or lately were, on the host. `is_orphan` says that the claim names no record.
pub(crate) fn decide(
    record: Option<Host>,
    host: &Seen<HostState>,
    machines: &[Machine],
    is_orphan: bool,
    now: Option<Time>,
) -> Option<Update<Host>> {
    let lose =
        |host, reason, message| Host { phase: Phase::Lost.into(), reason, message, failing_repeatedly: false, ..host };
    track::<Hosts, _>(record, host, |record, host| follow(record, host, machines, is_orphan, now), lose)
}

fn follow(
    mut record: Host,
    host: &BareMetalHost,
    machines: &[Machine],
    is_orphan: bool,
    now: Option<Time>,
) -> Update<Host> {
    if Hosts::is_final(&record) {
        return Update::new(record, None);
    }
    let (phase, (reason, message)) = match obstacle(host) {
        _ if host.is_deleted() => (Phase::Deleted, ("Deleted", "It was deleted.".to_owned())),
        _ if is_orphan => {
            let message = "Muster has claimed it, but has no such machine, as after a restore of its database. \
                           It will not be wiped; remove its consumerRef to free it.";
            (Phase::Claimed, ("OrphanedClaim", message.to_owned()))
        }
        Some(cause) if host.state.consumer.is_some() => (Phase::Claimed, cause),
        Some(cause) => (Phase::Unavailable, cause),
        None => (Phase::Available, ("Available", "It can be claimed.".to_owned())),
    };
    remember(&mut record.failures, host, machines);
    let oldest_that_counts = record.failures.iter().rev().nth(REPEATS - 1).and_then(|failure| failure.time);
    let deadline =
        oldest_that_counts.map(|time| time + MEMORY).filter(|forgiven| now < Some(*forgiven) && host.is_present());
    let keeps_erring =
        host.is_present() && host.state.error.is_some() && host.state.error_count >= super::count(REPEATS);
    let record = Host {
        phase: phase.into(),
        reason: reason.to_owned(),
        message,
        managed: host.is_present() && machines.iter().any(|machine| held_host(machine).is_some()),
        source: Some(host.reference()),
        state: host.state.state.clone(),
        consumer: host.state.consumer.clone(),
        powered_on: host.state.powered_on,
        error: host.state.error.as_ref().map(|error| sentence(&error.reason, &error.message)).unwrap_or_default(),
        failing_repeatedly: deadline.is_some() || keeps_erring,
        end_time: host.deletion_began().filter(|_| host.is_deleted()),
        ..record
    };
    Update { since: record.end_time, record, deadline }
}

fn remember(failures: &mut Vec<MachineFailure>, host: &BareMetalHost, machines: &[Machine]) {
    let own = host.state.errors.iter().map(|error| MachineFailure {
        time: error.time,
        reason: Reason::HostError.to_string(),
        message: sentence(&error.reason, &error.message),
        ..MachineFailure::default()
    });
    let of_machines = machines.iter().filter_map(|machine| machine.last_failure.clone());
    failures.extend(own.chain(of_machines.filter(|failure| SUSPICIOUS.iter().any(|reason| failure.reason == *reason))));
    failures.sort_by(|a, b| (a.time, &a.machine_uid).cmp(&(b.time, &b.machine_uid)));
    failures.dedup_by(|a, b| (a.time, &a.machine_uid) == (b.time, &b.machine_uid));
    failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
}
