//! The lifecycle of a pool, which follows its workload.

use muster_api::{
    duration,
    v1::{PoolSettings, WorkerPool, worker_pool::Phase},
};
use muster_model::{
    Kind, Observed, Seen, TrackingReason, Update,
    kinds::{PoolPrivate, Pools},
    set_condition, track,
};

use super::{
    diagnosis::{self, PoolSituation},
    reason::{Degradation, PoolReason},
    rollout::{self, Workload},
    settings,
};

/// Whether a pool is LOST only because Muster was told not to track its workload.
pub(crate) fn is_out_of_scope(pool: &WorkerPool) -> bool {
    pool.phase() == Phase::Lost && pool.reason == TrackingReason::OutOfScope
}

/// Decides the record of a workload. `manage` runs a managed pool, and returns whatever hinders that.
pub(crate) fn decide<T: Workload>(
    pool: Option<WorkerPool>,
    private: &mut PoolPrivate,
    seen: &Seen<T>,
    situation: &PoolSituation,
    manage: impl FnOnce(&mut WorkerPool, &Observed<T>) -> Vec<Degradation>,
) -> Option<Update<WorkerPool>> {
    let follow = |mut pool: WorkerPool, workload: &Observed<T>| {
        if Pools::is_final(&pool) {
            return Update::new(pool, None);
        }
        pool.workload = Some(workload.reference());
        pool.replicas = workload.state.replicas();
        let setting_errors = apply_settings(&mut pool, workload);
        if let Some(deleted) = workload.deletion_began() {
            let kind = T::KIND;
            let pool = end(pool, Phase::Deleted, format!("{kind}Deleted"), format!("The {kind} was deleted."));
            return Update::new(pool, Some(deleted));
        }

        let mut degradations = Vec::new();
        if !pool.managed {
            pool = WorkerPool { desired: pool.replicas, paused: false, halted: false, ..pool };
        } else if matches!(seen, Seen::Present(_)) {
            degradations = manage(&mut pool, workload);
        }
        report(pool, private, workload, situation, degradations, &setting_errors)
    };
    track::<Pools, T>(pool, seen, follow, |pool, reason, message| end(pool, Phase::Lost, reason, message))
}

fn end(pool: WorkerPool, phase: Phase, reason: String, message: String) -> WorkerPool {
    WorkerPool { phase: phase.into(), reason, message, phase_counts: [].into(), conditions: Vec::new(), ..pool }
}

/// Works out the pool's effective settings, and returns the errors in the workload's annotations.
fn apply_settings<T>(pool: &mut WorkerPool, workload: &Observed<T>) -> Vec<String> {
    let (effective, errors) = settings::effective(pool.settings.unwrap_or_default(), &workload.annotations);
    let earlier = pool.effective_settings.replace(effective).unwrap_or_default();
    // Workers keep the longer period until their next heartbeat, and must not time out meanwhile.
    let period = |settings: PoolSettings| duration::from_proto(settings.heartbeat_period);
    if period(earlier) > period(effective) {
        let control = pool.control.get_or_insert_default();
        control.period_change_time = control.edit_time.max(workload.observe_time);
        control.earlier_period = earlier.heartbeat_period;
    }
    errors
}

/// Fills in an active pool's counts and conditions. `degradations` are those that managing the pool found.
fn report<T: Workload>(
    mut pool: WorkerPool,
    private: &mut PoolPrivate,
    workload: &Observed<T>,
    situation: &PoolSituation,
    degradations: Vec<Degradation>,
    setting_errors: &[String],
) -> Update<WorkerPool> {
    let counts = situation.phase_counts.iter().filter(|(_, count)| **count > 0);
    pool.phase_counts = counts.map(|(phase, count)| (phase.as_str_name().to_owned(), *count)).collect();
    let change_time = situation.pod_proof.time().max(workload.observe_time);

    let diagnosis = diagnosis::diagnose(&pool, private, workload.state.rollout(), situation, degradations);
    let (reason, message) = diagnosis.summary(pool.paused);
    let conditions = &mut pool.conditions;
    set_condition(conditions, "Degraded", diagnosis.is_degraded(), (reason.clone(), message.clone()), change_time);

    let is_valid = setting_errors.is_empty();
    let validity = if is_valid { PoolReason::AsExpected } else { PoolReason::InvalidAnnotation };
    set_condition(conditions, "SettingsValid", is_valid, (validity.to_string(), setting_errors.join(" ")), change_time);

    let progress = rollout::progress(&workload.state);
    let explanation = (progress.reason.to_string(), progress.message);
    set_condition(conditions, "Updated", progress.is_updated, explanation, workload.observe_time);

    let record = WorkerPool { phase: Phase::Active.into(), reason, message, ..pool };
    Update { record, since: None, deadline: diagnosis.deadline }
}
