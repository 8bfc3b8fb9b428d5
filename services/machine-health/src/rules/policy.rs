//! Which policies judge a machine, what they come to, and how many machines may be unhealthy.

use std::{str::FromStr, time::Duration};

use muster_api::{
    Time, duration,
    store::HealthCheckState,
    v1::{Machine, MachineHealthPolicy, machine_health_policy::Phase},
};
use muster_filter::Selector;
use muster_model::{HasObjectUid, Kind, OPENSHIFT, Observed, Seen, Update, set_condition, track, tracked_uid};
use muster_text::quote;

use super::{count, name_each};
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
        let general = policies.iter().filter(|policy| !is_special_purpose(policy));
        let startup = shortest(general.map(|policy| policy.startup_timeout), STARTUP);
        Self {
            conditions,
            startup,
            provision: shortest(policies.iter().map(|policy| policy.provision_timeout), PROVISION),
        }
    }

    /// How long a machine whose host has just been started again may take to become healthy.
    pub(super) fn to_recover(&self, machine: &Machine) -> Duration {
        let timeout = if machine.provision_time.is_none() {
            self.provision
        } else if machine.node.is_none() {
            self.startup
        } else {
            self.of("Ready", "False").max(self.of("Ready", "Unknown"))
        };
        timeout.unwrap_or(STARTUP)
    }

    /// How long a Node may have a condition in a status.
    pub(super) fn of(&self, name: &str, status: &str) -> Option<Duration> {
        self.conditions.iter().filter(|found| found.0 == name && found.1 == status).map(|found| found.2).min()
    }
}

/// The shortest of some timeouts, of which an unset one is `default` and zero is for ever. With none it is `default`.
fn shortest(timeouts: impl Iterator<Item = Option<prost_types::Duration>>, default: Duration) -> Option<Duration> {
    let timeouts: Vec<_> = timeouts.map(|timeout| duration::from_proto(timeout).unwrap_or(default)).collect();
    if timeouts.is_empty() { Some(default) } else { timeouts.into_iter().filter(|timeout| !timeout.is_zero()).min() }
}

/// Whether a policy has turned off the timeout for a Node to join.
pub(super) fn ignores_startup(policy: &MachineHealthPolicy) -> bool {
    duration::from_proto(policy.startup_timeout).is_some_and(|timeout| timeout.is_zero())
}

/// Whether a MachineHealthCheck looks only for particular conditions, as OpenShift's check for `Terminating` does.
/// Such a check turns its start-up timeout off to keep out of other failures, and not to say that they are fine.
pub(super) fn is_special_purpose(policy: &MachineHealthPolicy) -> bool {
    let names_ready = policy.node_conditions.iter().any(|condition| condition.r#type == "Ready");
    !policy.managed && !names_ready && ignores_startup(policy)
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
        uid: tracked_uid::<Policies>(&check.object_uid()).to_string(),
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
