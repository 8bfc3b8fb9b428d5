//! Which policies apply to a machine, and how many machines a policy allows to be unhealthy.
//!
//! A policy is a tracked MachineHealthCheck, or a managed policy that was created through Muster's API.

use std::str::FromStr;

use muster_api::{
    Time,
    store::HealthCheckState,
    v1::{Machine, MachineHealthPolicy, machine::Health, machine_health_policy::Phase},
};
use muster_filter::Selector;
use muster_model::{
    HasObjectUid, Kind, OPENSHIFT, Proof, Seen, Update, kinds::Policies, set_condition, track, tracked_uid,
};
use muster_text::quote;

use super::{
    machine::is_active,
    objects::HealthCheck,
    reason::PolicyReason,
    summary::{count, list_machines},
};

/// A value of `max_unhealthy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MaxUnhealthy {
    Unset,
    Count(u32),
    Percent(u8),
}

impl FromStr for MaxUnhealthy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.trim().strip_suffix('%') {
            _ if text.trim().is_empty() => Some(Self::Unset),
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        parsed.ok_or_else(|| format!("{} is neither a count such as 2 nor a whole percentage up to 100%", quote(text)))
    }
}

/// How many of `total` machines may be other than HEALTHY. A limit that cannot be parsed allows none.
fn allowed_unhealthy(policy: &MachineHealthPolicy, total: usize) -> usize {
    match policy.max_unhealthy.parse().unwrap_or(MaxUnhealthy::Count(0)) {
        MaxUnhealthy::Unset => (total * 40 / 100).max(1),
        MaxUnhealthy::Count(count) => count as usize,
        MaxUnhealthy::Percent(percent) => total * usize::from(percent) / 100,
    }
}

fn selects(policy: &MachineHealthPolicy, machine: &Machine) -> bool {
    policy.selector.parse::<Selector>().is_ok_and(|selector| selector.matches(&machine.labels))
}

/// Every MachineHealthCheck that selects a machine, as a policy. `checks` are those of the machine's namespace.
pub(crate) fn checks_of(machine: &Machine, checks: &[HealthCheck]) -> Vec<MachineHealthPolicy> {
    let group = if machine.managed { OPENSHIFT } else { &machine.source_group };
    let applies = |check: &&HealthCheck| {
        check.is_present() && check.group == group && check.state.fleet == machine.fleet && !check.state.selects_nothing
    };
    let policy = |check: &HealthCheck| MachineHealthPolicy {
        uid: tracked_uid::<Policies>(&check.object_uid()).to_string(),
        name: check.name.clone(),
        ..check.state.policy.clone().unwrap_or_default()
    };
    checks.iter().filter(applies).map(policy).filter(|policy| selects(policy, machine)).collect()
}

/// The managed policy for a machine that no MachineHealthCheck selects.
/// A policy of the machine's namespace comes before a cluster-wide policy. Then the first by name wins.
pub(crate) fn choose<'a>(machine: &Machine, policies: &'a [MachineHealthPolicy]) -> Option<&'a MachineHealthPolicy> {
    let covers = |policy: &&MachineHealthPolicy| policy.namespace.is_empty() || policy.namespace == machine.namespace;
    let live = policies.iter().filter(|policy| policy.managed && !Policies::is_ended(policy)).filter(covers);
    live.filter(|policy| selects(policy, machine)).min_by_key(|policy| (policy.namespace.is_empty(), &policy.name))
}

/// Whether a policy has too many unhealthy machines to allow a replacement.
pub(crate) fn is_blocking(policy: &MachineHealthPolicy) -> bool {
    policy.reason == PolicyReason::TooManyUnhealthy
}

/// The machines under a policy. Machines that are being deleted are not counted.
pub(crate) struct PolicyCounts {
    pub total: usize,
    pub healthy: usize,
    /// Enough of the other machines to name in a message.
    pub not_healthy: Vec<Machine>,
}

impl PolicyCounts {
    pub(super) fn of(machines: &[Machine]) -> Self {
        let active = machines.iter().filter(|machine| is_active(machine));
        let not_healthy: Vec<_> =
            active.clone().filter(|machine| machine.health() != Health::Healthy).cloned().collect();
        let total = active.count();
        Self { total, healthy: total - not_healthy.len(), not_healthy }
    }

    /// A message, if more machines are not HEALTHY than the policy allows. Then no machine may be replaced.
    pub(super) fn too_many_unhealthy(&self, policy: &MachineHealthPolicy) -> Option<String> {
        let total = self.total;
        let unhealthy = total.saturating_sub(self.healthy);
        let allowed = allowed_unhealthy(policy, total);
        (unhealthy > allowed).then(|| {
            let names = list_machines(&self.not_healthy, unhealthy);
            format!("{unhealthy} of {total} machines are not healthy, and {} allows {allowed}: {names}.", policy.name)
        })
    }
}

/// Updates an active policy's counts, warnings and condition from its machines.
pub(crate) fn update_status(
    mut policy: MachineHealthPolicy,
    counts: &PolicyCounts,
    proof: Proof,
) -> Update<MachineHealthPolicy> {
    let PolicyCounts { total, healthy, .. } = *counts;
    let allowed = allowed_unhealthy(&policy, total);
    policy.machine_count = count(total);
    policy.healthy_count = count(healthy);
    policy.allowed_unhealthy_count = count(allowed);
    policy.warnings = match policy.max_unhealthy.parse() {
        Ok(MaxUnhealthy::Percent(percent @ 1..)) if allowed == 0 && total > 0 => {
            vec![format!("{percent}% of {total} machines rounds down to 0, so none can ever be replaced.")]
        }
        Err(error) => vec![format!("max_unhealthy counts as 0, because {error}.")],
        Ok(_) => Vec::new(),
    };
    let (reason, message) = match counts.too_many_unhealthy(&policy) {
        Some(message) => (PolicyReason::TooManyUnhealthy, message),
        None => (PolicyReason::RemediationAllowed, format!("{healthy} of {total} machines are healthy.")),
    };
    policy.set_phase(Phase::Active);
    policy.reason = reason.to_string();
    policy.message.clone_from(&message);
    let is_allowed = !is_blocking(&policy);
    set_condition(
        &mut policy.conditions,
        "RemediationAllowed",
        is_allowed,
        (reason.to_string(), message),
        proof.time(),
    );
    Update::new(policy, None)
}

pub(crate) fn end(policy: MachineHealthPolicy, time: Option<Time>) -> MachineHealthPolicy {
    let (reason, message) = ("Deleted".to_owned(), "It was deleted.".to_owned());
    MachineHealthPolicy { phase: Phase::Deleted.into(), reason, message, end_time: time, ..policy }
}

/// Decides the record of a MachineHealthCheck.
pub(crate) fn decide_check(
    record: Option<MachineHealthPolicy>,
    check: &Seen<HealthCheckState>,
    counts: &PolicyCounts,
    proof: Proof,
) -> Option<Update<MachineHealthPolicy>> {
    let follow = |policy: MachineHealthPolicy, check: &HealthCheck| {
        if policy.phase() == Phase::Deleted {
            return Update::new(policy, None);
        }
        let MachineHealthPolicy { selector, node_conditions, startup_timeout, max_unhealthy, .. } =
            check.state.policy.clone().unwrap_or_default();
        let source = Some(check.reference());
        let policy =
            MachineHealthPolicy { selector, node_conditions, startup_timeout, max_unhealthy, source, ..policy };
        if check.is_deleted() {
            return Update::new(end(policy, check.deletion_began()), check.deletion_began());
        }
        let mut update = update_status(policy, counts, proof);
        let invalid = check.state.selects_nothing.then(|| "Its selector is invalid, so it selects nothing.".to_owned());
        update.record.warnings.extend(invalid);
        update
    };
    let end_as_lost =
        |policy, reason, message| MachineHealthPolicy { phase: Phase::Lost.into(), reason, message, ..policy };
    track::<Policies, _>(record, check, follow, end_as_lost)
}
