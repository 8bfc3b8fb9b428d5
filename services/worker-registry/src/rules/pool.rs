//! A pool: its workload, its counts, and whether it is degraded.

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::{Cause, RolloutState},
    v1::{PoolSettings, Worker, WorkerPool, worker, worker_pool::Phase},
};
use muster_model::{Kind, Observed, Seen, Update, set_condition, track};

use super::{
    rollout::{self, Progress, Workload},
    settings,
};
use crate::record::Pools;

/// This many pods that fail before they are ready show that their replacements fail too.
pub(crate) const REPEATED_FAILURES: usize = 3;
/// Such failures are over once a replacement has lasted this long, even if it is not ready yet.
const FAILURES_OVER_AFTER: Duration = Duration::from_secs(120);

/// A reason for being degraded, and a sentence.
pub(crate) type Trouble = (String, String);

/// A few of some workers, and how many there are in all.
pub(crate) struct Sample {
    pub workers: Vec<Worker>,
    pub count: usize,
}

impl Sample {
    /// The cause of each, and then how many were left out.
    fn sentences(&self) -> Vec<String> {
        let left_out = self.count.saturating_sub(self.workers.len());
        let rest = (left_out > 0).then(|| format!("And {left_out} more."));
        self.workers.iter().map(cause_of).chain(rest).collect()
    }
}

fn cause_of(worker: &Worker) -> String {
    format!("{}: {}", worker.name, worker.message)
}

/// What a pool knows of its workers.
pub(crate) struct Census {
    /// The live ones, by phase.
    pub counts: Vec<(worker::Phase, usize)>,
    /// How many of those have no pod.
    pub waiting: usize,
    /// Those that degrade the pool.
    pub troubled: Sample,
    /// Those that have an obstacle, and have not had it for long enough to degrade the pool.
    pub held_up: Sample,
    /// The newest few whose pods failed before they were ready, newest first.
    pub failed_to_start: Vec<Worker>,
    /// The latest time that a pod could not be created.
    pub refusal: Option<Cause>,
    pub now: Option<Time>,
}

impl Census {
    fn count_in(&self, wanted: worker::Phase) -> i32 {
        small(self.counts.iter().filter(|(phase, _)| *phase == wanted).map(|(_, count)| count).sum())
    }

    /// How many live workers have a pod.
    fn pod_count(&self) -> i32 {
        small(self.counts.iter().map(|(_, count)| count).sum::<usize>().saturating_sub(self.waiting))
    }
}

fn small(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

/// Whether a pool is LOST only because Muster was told to leave its workload alone.
pub(crate) fn is_out_of_scope(pool: &WorkerPool) -> bool {
    pool.phase() == Phase::Lost && pool.reason == "OutOfScope"
}

/// `manage` runs a managed pool, and returns what is wrong with doing so.
pub(crate) fn decide<T: Workload>(
    pool: Option<WorkerPool>,
    workload: &Seen<T>,
    census: &Census,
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
        (pool.workload, pool.replicas) = (Some(seen.reference()), seen.state.replicas());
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
        report(pool, seen, census, troubles, &problems)
    };
    track::<Pools, T>(pool, workload, follow, |pool, reason, message| end(pool, Phase::Lost, reason, message))
}

/// Fills in an active pool's counts and conditions. `troubles` are those of managing it.
fn report<T: Workload>(
    mut pool: WorkerPool,
    workload: &Observed<T>,
    census: &Census,
    troubles: Vec<Trouble>,
    setting_problems: &[String],
) -> Update<WorkerPool> {
    let counts = census.counts.iter().filter(|(_, count)| *count > 0);
    pool.phase_counts = counts.map(|(phase, count)| (phase.as_str_name().to_owned(), small(*count))).collect();

    let rollout = workload.state.rollout();
    let mut diagnosis = Diagnosis::default();
    diagnosis.add_troubles(troubles);
    if let Some(first) = census.troubled.workers.first() {
        let reason = if first.stalled { "Stalled" } else { &first.reason };
        diagnosis.add_troubles([(reason.to_owned(), census.troubled.sentences().join(" "))]);
    }
    let deadline = diagnose_failed_starts(&mut pool, census, rollout, &mut diagnosis);
    // An Event has the latest words, but only the workload's status says that a refusal still holds during a rollout.
    let event = census.refusal.clone().filter(|_| census.pod_count() < pool.replicas);
    let refusal = event.map(|event| (event.reason, event.message)).or_else(|| rollout::refusal(rollout?));
    diagnosis.add_troubles(refusal);
    diagnosis.add_troubles(rollout.and_then(rollout::missed_deadline));
    diagnosis.sentences.extend(census.held_up.sentences());

    let is_degraded = diagnosis.reason.is_some();
    let (reason, message) = diagnosis.conclude(pool.paused);
    let now = census.now.max(workload.observe_time);
    set_condition(&mut pool.conditions, "Degraded", is_degraded, (reason.clone(), message.clone()), now);
    let are_settings_valid = setting_problems.is_empty();
    let validity = if are_settings_valid { "AsExpected" } else { "InvalidAnnotation" }.to_owned();
    set_condition(
        &mut pool.conditions,
        "SettingsValid",
        are_settings_valid,
        (validity, setting_problems.join(" ")),
        now,
    );
    let Progress { is_updated, reason: progress_reason, message: progress_message } =
        rollout::progress(&workload.state);
    let progress = (progress_reason.to_owned(), progress_message);
    set_condition(&mut pool.conditions, "Updated", is_updated, progress, workload.observe_time);
    Update { deadline, ..Update::new(WorkerPool { phase: Phase::Active.into(), reason, message, ..pool }, None) }
}

/// What is wrong with a pool.
#[derive(Default)]
struct Diagnosis {
    /// That of the first trouble. With none, the pool is not degraded.
    reason: Option<String>,
    /// The troubles, and whatever else is amiss.
    sentences: Vec<String>,
}

impl Diagnosis {
    fn add_troubles(&mut self, troubles: impl IntoIterator<Item = Trouble>) {
        for (reason, sentence) in troubles {
            self.reason.get_or_insert(reason);
            self.sentences.push(sentence);
        }
    }

    /// The pool's reason and message.
    fn conclude(self, is_paused: bool) -> (String, String) {
        let amiss = self.sentences.join(" ");
        let (reason, message) = match self.reason.as_deref() {
            Some(reason) => (reason, amiss),
            None if is_paused => ("Paused", format!("Muster writes nothing to this pool while it is paused. {amiss}")),
            None if amiss.is_empty() => ("AsExpected", "No worker is in trouble.".to_owned()),
            None => ("AsExpected", format!("{amiss} That may yet pass, so the pool is not degraded.")),
        };
        (reason.to_owned(), message.trim_end().to_owned())
    }
}

/// Looks at the pods that failed before they were ready. Their workers have ended and Kubernetes keeps making new ones,
/// so no live worker shows the fault. Returns when the diagnosis would change with no further event.
fn diagnose_failed_starts(
    pool: &mut WorkerPool,
    census: &Census,
    rollout: Option<&RolloutState>,
    diagnosis: &mut Diagnosis,
) -> Option<Time> {
    // Failed pods can stay for weeks, and must not be blamed for a later shortage.
    let recovered = pool.control.as_ref().and_then(|control| control.recover_time);
    let failures: Vec<_> = census.failed_to_start.iter().filter(|worker| worker.create_time > recovered).collect();
    let newest = failures.first()?;
    // During a rollout the ready workers may all be old ones.
    let has_old_pods = rollout.is_some_and(|rollout| rollout.outdated_count > rollout.partition);
    if census.count_in(worker::Phase::Ready) >= pool.replicas && !has_old_pods {
        pool.control.get_or_insert_default().recover_time = newest.create_time;
        return None;
    }

    let enough_failures = usize::try_from(pool.replicas).unwrap_or(0).clamp(2, REPEATED_FAILURES);
    let over_at = newest.create_time.map(|created| created + FAILURES_OVER_AFTER);
    let keeps_failing = failures.len() >= enough_failures && over_at > census.now;
    let is_unreplaced = census.pod_count() < pool.replicas;
    if keeps_failing || is_unreplaced {
        diagnosis.add_troubles([(newest.reason.clone(), cause_of(newest))]);
    } else {
        diagnosis.sentences.push(cause_of(newest));
    }
    over_at.filter(|_| keeps_failing)
}
