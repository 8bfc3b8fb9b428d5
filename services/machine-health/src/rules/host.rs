//! A host's record: whether the host is free, and whether it fails repeatedly.

use std::time::Duration;

use muster_api::{
    store::HostState,
    v1::{Host, Machine, MachineFailure, host::Phase},
};
use muster_filter::Selector;
use muster_model::{
    Kind, Proof, RecordUid, Scope, Seen, Update,
    host::Stage,
    kinds::{Hosts, held_host},
    marks::CLAIM_API_VERSION,
    track,
};
use muster_text::sentence;

use super::{objects::BareMetalHost, reason::Reason, summary::count};

/// A host fails repeatedly if it has this many failures within `FAILURE_WINDOW`, or this many errors in a row.
const REPEATS: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(86_400);
const FAILURES_KEPT: usize = 16;

/// The failures of a machine that its host may have caused.
const HOST_RELATED: [Reason; 5] = [
    Reason::ProvisioningTimeout,
    Reason::NodeStartupTimeout,
    Reason::NodeNotReadyTimeout,
    Reason::NodeConditionTimeout,
    Reason::HealthCheckFailed,
];

/// Why no set may claim a host, as a reason and a message. `None` if the host is free.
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

/// The managed machine that holds a host's lease. `None` if the host has no consumer, or a consumer that is not Muster's.
pub(crate) fn lease_holder(host: &HostState) -> Option<RecordUid> {
    let consumer = host.consumer.as_ref().filter(|_| host.consumer_api_version == CLAIM_API_VERSION)?;
    Some(RecordUid::new(&consumer.uid))
}

pub(crate) fn is_leased_to(host: &HostState, machine: &Machine) -> bool {
    lease_holder(host).is_some_and(|holder| *holder == *machine.uid)
}

/// `machines` are on the host, or were recently. `is_orphan` says that no machine accounts for the host's lease.
pub(crate) fn decide(
    record: Option<Host>,
    host: &Seen<HostState>,
    machines: &[Machine],
    is_orphan: bool,
    proof: Proof,
) -> Option<Update<Host>> {
    let end_as_lost =
        |host, reason, message| Host { phase: Phase::Lost.into(), reason, message, failing_repeatedly: false, ..host };
    track::<Hosts, _>(record, host, |record, host| follow(record, host, machines, is_orphan, proof), end_as_lost)
}

fn follow(mut record: Host, host: &BareMetalHost, machines: &[Machine], is_orphan: bool, proof: Proof) -> Update<Host> {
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
        Some(obstacle) if host.state.consumer.is_some() => (Phase::Claimed, obstacle),
        Some(obstacle) => (Phase::Unavailable, obstacle),
        None => (Phase::Available, ("Available", "It can be claimed.".to_owned())),
    };
    record_failures(&mut record.failures, host, machines);
    // The host stops failing repeatedly when the oldest of its last `REPEATS` failures leaves the window.
    let oldest = record.failures.iter().nth_back(REPEATS - 1).and_then(|failure| failure.time);
    let deadline = oldest.map(|time| time + FAILURE_WINDOW).filter(|end| host.is_present() && !proof.reaches(*end));
    let has_errors_in_a_row =
        host.is_present() && host.state.error.is_some() && host.state.error_count >= count(REPEATS);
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
        failing_repeatedly: deadline.is_some() || has_errors_in_a_row,
        end_time: host.deletion_began().filter(|_| host.is_deleted()),
        ..record
    };
    Update { since: record.end_time, record, deadline }
}

/// Adds the host's own errors and its machines' failures, and keeps the newest.
fn record_failures(failures: &mut Vec<MachineFailure>, host: &BareMetalHost, machines: &[Machine]) {
    failures.extend(host.state.errors.iter().map(|error| MachineFailure {
        time: error.time,
        reason: Reason::HostError.to_string(),
        message: sentence(&error.reason, &error.message),
        ..MachineFailure::default()
    }));
    let of_machines = machines.iter().filter_map(|machine| machine.last_failure.clone());
    failures.extend(of_machines.filter(|failure| Reason::is_among(&failure.reason, &HOST_RELATED)));
    failures.sort_by(|a, b| (a.time, &a.machine_uid).cmp(&(b.time, &b.machine_uid)));
    failures.dedup_by(|a, b| (a.time, &a.machine_uid) == (b.time, &b.machine_uid));
    failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
}
