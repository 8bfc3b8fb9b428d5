//! A pool: its workload, its counts, and whether it is degraded.

use muster_api::{
    Time, duration,
    store::Cause,
    v1::{PoolSettings, Worker, WorkerPool, worker, worker_pool::Phase},
};
use muster_model::{Kind, ObjectState, Observed, Seen, Update, set_condition, track};

use super::settings;
use crate::record::Pools;

/// A reason for being degraded, and a sentence.
pub(crate) type Trouble = (String, String);

/// What a pool knows of its workers.
pub(crate) struct Census {
    /// The live ones, by phase.
    pub counts: Vec<(worker::Phase, usize)>,
    /// How many of those have no pod.
    pub waiting: usize,
    /// A few of those that are stalled, crash-looping or dead, and how many there are.
    pub troubled: Vec<Worker>,
    pub troubled_count: usize,
    /// The latest time that a pod could not be created.
    pub refusal: Option<Cause>,
    pub now: Option<Time>,
}

/// `manage` runs a managed pool, and returns what is wrong with doing so.
pub(crate) fn decide<T: ObjectState>(
    pool: Option<WorkerPool>,
    workload: &Seen<T>,
    census: &Census,
    replicas: fn(&T) -> i32,
    manage: impl FnOnce(&mut WorkerPool, &Observed<T>) -> Vec<Trouble>,
) -> Option<Update<WorkerPool>> {
    let end = |pool, phase: Phase, reason, message| WorkerPool {
        phase: phase.into(),
        reason,
        message,
        phase_counts: Default::default(),
        conditions: Vec::new(),
        ..pool
    };
    let follow = |mut pool: WorkerPool, seen: &Observed<T>| {
        if Pools::is_final(&pool) {
            return Update::new(pool, None);
        }
        (pool.workload, pool.replicas) = (Some(seen.reference()), replicas(&seen.state));
        let (effective, problems) = settings::effective(pool.settings.unwrap_or_default(), &seen.annotations);
        let period = |settings: PoolSettings| duration::from_proto(settings.heartbeat_period);
        if let Some(before) =
            pool.effective_settings.replace(effective).filter(|before| period(*before) > period(effective))
        {
            let control = pool.control.get_or_insert_default();
            (control.period_change_time, control.earlier_period) =
                (control.edit_time.max(seen.observe_time), before.heartbeat_period);
        }
        if let Some(deleted) = seen.deletion_began() {
            let pool =
                end(pool, Phase::Deleted, format!("{}Deleted", T::KIND), format!("The {} was deleted.", T::KIND));
            return Update::new(pool, Some(deleted));
        }

        let mut troubles = Vec::new();
        if !pool.managed {
            (pool.desired, pool.paused, pool.halted) = (pool.replicas, false, false);
        } else if matches!(workload, Seen::Present(_)) {
            troubles = manage(&mut pool, seen);
        }
        report(pool, census, troubles, &problems, census.now.max(seen.observe_time))
    };
    track::<Pools, T>(pool, workload, follow, |pool, reason, message| end(pool, Phase::Lost, reason, message))
}

fn report(
    mut pool: WorkerPool,
    census: &Census,
    mut troubles: Vec<Trouble>,
    problems: &[String],
    now: Option<Time>,
) -> Update<WorkerPool> {
    let small = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let counts = census.counts.iter().filter(|(_, count)| *count > 0);
    pool.phase_counts = counts.clone().map(|(phase, count)| (phase.as_str_name().to_owned(), small(*count))).collect();

    troubles.extend(census.troubled.iter().map(|worker| {
        (
            if worker.stalled { "Stalled" } else { &worker.reason }.to_owned(),
            format!("{}: {}", worker.name, worker.message),
        )
    }));
    if census.troubled_count > census.troubled.len() {
        troubles.push((String::new(), format!("And {} more.", census.troubled_count - census.troubled.len())));
    }
    let pods = counts.map(|(_, count)| count).sum::<usize>().saturating_sub(census.waiting);
    let refusal = census.refusal.clone().filter(|_| small(pods) < pool.replicas);
    troubles.extend(refusal.map(|refusal| (refusal.reason, refusal.message)));

    let (reason, message) = match troubles.first() {
        Some((reason, _)) => {
            (reason.clone(), troubles.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join(" "))
        }
        None if pool.paused => {
            ("Paused".to_owned(), "Muster writes nothing to this pool while it is paused.".to_owned())
        }
        None => ("AsExpected".to_owned(), "No worker is in trouble.".to_owned()),
    };
    set_condition(&mut pool.conditions, "Degraded", !troubles.is_empty(), (reason.clone(), message.clone()), now);
    let validity = if problems.is_empty() { "AsExpected" } else { "InvalidAnnotation" }.to_owned();
    set_condition(&mut pool.conditions, "SettingsValid", problems.is_empty(), (validity, problems.join(" ")), now);
    Update::new(WorkerPool { phase: Phase::Active.into(), reason, message, ..pool }, None)
}
