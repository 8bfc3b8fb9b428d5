//! Which policies judge a machine, what they come to, and how many machines may be unhealthy.

use std::{str::FromStr, time::Duration};

use muster_api::{
    Time, duration,
    store::HealthCheckState,
    text::quote,
    v1::{Machine, MachineHealthPolicy, machine::Health, machine_health_policy::Phase},
};
use muster_filter::Selector;
use muster_model::{Kind, OPENSHIFT, Observed, Seen, Update, set_condition, track, tracked_uid};

use super::{Reason, count, is_staying, name_each};
use crate::record::Policies;

const UNREADY: Duration = Duration::from_secs(300);
const STARTUP: Duration = Duration::from_secs(600);
const PROVISION: Duration = Duration::from_secs(3600);
const ALLOWED: &str = "RemediationAllowed";
const TOO_MANY: &str = "TooManyUnhealthy";

type Check = Observed<HealthCheckState>;

/// What one or more policies come to. Of several timeouts for one thing the shortest counts, and `None` is for ever.
pub(crate) struct Thresholds {
    conditions: Vec<(String, String, Duration)>,
    pub startup: Option<Duration>,
    pub provision: Option<Duration>,
}

impl Thresholds {
    pub(crate) fn new(policies: &[MachineHealthPolicy]) -> Self {
        let named = policies.iter().flat_map(|policy| &policy.node_conditions);
        let mut conditions: Vec<_> = named
            .filter_map(|named| {
                Some((named.r#type.clone(), named.status.clone(), duration::from_proto(named.timeout)?))
            })
            .collect();
        if !conditions.iter().any(|(name, ..)| name == "Ready") {
            conditions.extend(["False", "Unknown"].map(|status| ("Ready".to_owned(), status.to_owned(), UNREADY)));
        }
        let shortest = |field: fn(&MachineHealthPolicy) -> Option<prost_types::Duration>, default| {
            let each = policies.iter().map(|policy| duration::from_proto(field(policy)).unwrap_or(default));
            each.chain(policies.is_empty().then_some(default)).filter(|timeout| !timeout.is_zero()).min()
        };
        let startup = shortest(|policy| policy.startup_timeout, STARTUP);
        Self { conditions, startup, provision: shortest(|policy| policy.provision_timeout, PROVISION) }
    }

    /// How long a Node may have a condition in a status.
    pub(super) fn of(&self, name: &str, status: &str) -> Option<Duration> {
        self.conditions.iter().filter(|found| found.0 == name && found.1 == status).map(|found| found.2).min()
    }
}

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

/// How many of `total` machines may be other than HEALTHY. A limit that cannot be read allows none.
pub(super) fn allowance(policy: &MachineHealthPolicy, total: usize) -> usize {
    match policy.max_unhealthy.parse().unwrap_or(MaxUnhealthy::Count(0)) {
        MaxUnhealthy::Unset => (total * 40 / 100).max(1),
        MaxUnhealthy::Count(count) => count as usize,
        MaxUnhealthy::Percent(percent) => total * usize::from(percent) / 100,
    }
}

fn selects(policy: &MachineHealthPolicy, machine: &Machine) -> bool {
    policy.selector.parse::<Selector>().is_ok_and(|selector| selector.matches(&machine.labels))
}

/// Every MachineHealthCheck that selects a machine, as a policy. `checks` are those of its namespace.
pub(crate) fn checks_of(machine: &Machine, checks: &[Check]) -> Vec<MachineHealthPolicy> {
    let group = if machine.managed { OPENSHIFT } else { &machine.source_group };
    let applies = |check: &&Check| {
        check.is_present() && check.group == group && check.state.fleet == machine.fleet && !check.state.selects_nothing
    };
    let policy = |check: &Check| MachineHealthPolicy {
        uid: tracked_uid::<Policies>(&check.uid),
        name: check.name.clone(),
        ..check.state.policy.clone().unwrap_or_default()
    };
    checks.iter().filter(applies).map(policy).filter(|policy| selects(policy, machine)).collect()
}

/// The one of Muster's own policies that judges a machine which no MachineHealthCheck selects.
pub(crate) fn choose<'a>(machine: &Machine, policies: &'a [MachineHealthPolicy]) -> Option<&'a MachineHealthPolicy> {
    let covers = |policy: &&MachineHealthPolicy| policy.namespace.is_empty() || policy.namespace == machine.namespace;
    let in_force = policies.iter().filter(|policy| policy.managed && !Policies::is_ended(policy)).filter(covers);
    in_force.filter(|policy| selects(policy, machine)).min_by_key(|policy| (policy.namespace.is_empty(), &policy.name))
}

pub(crate) fn is_blocking(policy: &MachineHealthPolicy) -> bool {
    policy.reason == TOO_MANY
}

/// Notes on a machine which policies judged it, and what to do about it. `blocking` is one that allows no replacement.
pub(crate) fn advise(machine: &mut Machine, policies: &[MachineHealthPolicy], blocking: Option<&str>) {
    (machine.policies, machine.policy_uids) =
        policies.iter().map(|policy| (policy.name.clone(), policy.uid.clone())).unzip();
    let check = policies.iter().find(|policy| !policy.managed).filter(|_| !machine.managed);
    machine.advice = match (blocking, check) {
        _ if machine.health() != Health::Unhealthy || !is_staying(machine) => String::new(),
        _ if machine.reason == Reason::InsufficientResources => "Add a host, or lower its set's replicas.".to_owned(),
        (Some(policy), _) => {
            format!("Look for a shared cause first: more machines are unhealthy than {policy} allows.")
        }
        (_, Some(check)) => format!("The MachineHealthCheck {} is in charge of replacing it.", check.name),
        _ if machine.managed && policies.iter().any(|policy| policy.remediate) => {
            "Muster will replace it; its set's Remediating condition says when.".to_owned()
        }
        _ if machine.managed => "Repair it, or replace it with DeleteMachine, which wipes its host.".to_owned(),
        _ if machine.machine_set.is_empty() => "Repair it. No set would replace it.".to_owned(),
        _ => "Repair it, or delete the Machine so that its set replaces it.".to_owned(),
    };
}

/// The machines that a policy judges, leaving out those being deleted.
pub(crate) struct Census {
    pub total: usize,
    pub healthy: usize,
    /// Some of the others.
    pub others: Vec<Machine>,
}

impl Census {
    /// Why no machine may be replaced, if none may.
    pub(super) fn excess(&self, policy: &MachineHealthPolicy) -> Option<String> {
        let (unhealthy, allowed) = (self.total.saturating_sub(self.healthy), allowance(policy, self.total));
        (unhealthy > allowed).then(|| {
            let (total, names) = (self.total, name_each(&self.others, unhealthy));
            format!("{unhealthy} of {total} machines are not healthy, and {} allows {allowed}: {names}.", policy.name)
        })
    }
}

/// Brings a policy's status in line with its machines.
pub(crate) fn tally(
    mut policy: MachineHealthPolicy,
    census: &Census,
    now: Option<Time>,
) -> Update<MachineHealthPolicy> {
    let Census { total, healthy, .. } = *census;
    let (allowed, excess) = (allowance(&policy, total), census.excess(&policy));
    (policy.machine_count, policy.healthy_count, policy.allowed_unhealthy_count) =
        (count(total), count(healthy), count(allowed));
    policy.warnings = match policy.max_unhealthy.parse() {
        Ok(MaxUnhealthy::Percent(percent @ 1..)) if allowed == 0 && total > 0 => {
            vec![format!("{percent}% of {total} machines rounds down to 0, so none can ever be replaced.")]
        }
        Err(problem) => vec![format!("max_unhealthy counts as 0, because {problem}.")],
        Ok(_) => Vec::new(),
    };
    policy.set_phase(Phase::Active);
    (policy.reason, policy.message) = match &excess {
        Some(excess) => (TOO_MANY.to_owned(), excess.clone()),
        None => (ALLOWED.to_owned(), format!("{healthy} of {total} machines are healthy.")),
    };
    let cause = (policy.reason.clone(), policy.message.clone());
    set_condition(&mut policy.conditions, "RemediationAllowed", excess.is_none(), cause, now);
    Update::new(policy, None)
}

/// One of Muster's own policies that has just been created.
pub(crate) fn submitted(policy: MachineHealthPolicy, now: Time) -> MachineHealthPolicy {
    let (reason, message) = (ALLOWED.to_owned(), "It has just been created.".to_owned());
    MachineHealthPolicy { phase: Phase::Active.into(), reason, message, managed: true, edit_time: Some(now), ..policy }
}

pub(crate) fn end(policy: MachineHealthPolicy, time: Option<Time>) -> MachineHealthPolicy {
    let (reason, message) = ("Deleted".to_owned(), "It was deleted.".to_owned());
    MachineHealthPolicy { phase: Phase::Deleted.into(), reason, message, end_time: time, ..policy }
}

/// Decides the record of a MachineHealthCheck.
pub(crate) fn track_check(
    record: Option<MachineHealthPolicy>,
    check: &Seen<HealthCheckState>,
    census: &Census,
    now: Option<Time>,
) -> Option<Update<MachineHealthPolicy>> {
    let follow = |policy: MachineHealthPolicy, check: &Check| {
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
        let mut update = tally(policy, census, now);
        let invalid = check.state.selects_nothing.then(|| "Its selector is invalid, so it selects nothing.".to_owned());
        update.record.warnings.extend(invalid);
        update
    };
    let lose = |policy, reason, message| MachineHealthPolicy { phase: Phase::Lost.into(), reason, message, ..policy };
    track::<Policies, _>(record, check, follow, lose)
}
