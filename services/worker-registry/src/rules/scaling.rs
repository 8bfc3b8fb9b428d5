//! Running a managed pool: halting it, scaling it, and replacing its dead workers.
//!
//! Three counts follow one another. Callers set `desired`. Muster then creates or stops records until
//! `control.recorded` matches `desired`. Last, Muster sets the Deployment's replicas to match `control.recorded`.

use std::{cmp::Reverse, time::Duration};

use muster_api::{
    Time,
    store::DeploymentState,
    v1::{PoolControl, Worker, WorkerPool, worker::Phase},
};
use muster_model::{Observed, Proof, Target, Update, derived_uid, kinds::Workers};
use muster_text::show_duration;

use super::{
    arrival,
    diagnosis::Sample,
    effect::Effect,
    reason::{Degradation, PoolReason, Reason},
    settings::Limits,
    stopping::ask_to_stop,
};

type Deployment = Observed<DeploymentState>;

/// The most records that one decision creates or stops. The next decision continues from there.
const MAX_STEP: i32 = 200;
/// The most counts of replicas that `control.asked` remembers.
const MAX_ASKED: usize = 100;
/// After this long with no replacement, or no reset of the replicas, that back-off starts from the beginning.
const BACK_OFF_EXPIRY: Duration = Duration::from_secs(1800);
/// How long Kubernetes has to create a pod for a surplus record, before that record is stopped.
const SURPLUS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct ScalingSituation {
    /// Whether the pool's namespace is in `MUSTER_MANAGE_NAMESPACES`.
    pub may_write: bool,
    /// The store's incarnation, which changes when the database is restored.
    pub incarnation: i64,
    /// A time in this leader's term, and so after any restore that began this incarnation.
    pub leading_since: Option<Time>,
    /// The name of an autoscaler that targets the Deployment.
    pub autoscaler: Option<String>,
    pub deployment_proof: Proof,
    pub has_crash_loop: bool,
    /// The dead workers that wait for their turn to be replaced.
    pub dead: Sample,
    /// How many dead workers have had their turn, and still have a pod.
    pub being_replaced: usize,
    /// How many workers are [leaving](super::stopping::is_leaving).
    pub leaving: usize,
    /// Every live worker, with its heartbeat. Read only if the pool [`shrinks`].
    pub live: Vec<Worker>,
    /// Records that have no pod, up to the number of workers that the pool has beyond `desired`.
    pub surplus: Vec<Worker>,
    /// The proof of pods and their owners. Read only if there are surplus records.
    pub pod_proof: Proof,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub workers: Vec<Update<Worker>>,
    pub effect: Option<Effect>,
    pub deadline: Option<Time>,
    pub degradations: Vec<Degradation>,
}

impl Plan {
    fn degrade(&mut self, reason: PoolReason, message: impl Into<String>) {
        self.degradations.push((reason.to_string(), message.into()));
    }

    fn wake_at(&mut self, time: Time) {
        self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
    }
}

pub(crate) fn manage(pool: &mut WorkerPool, deployment: &Deployment, situation: &ScalingSituation) -> Plan {
    let mut plan = Plan::default();
    if !situation.may_write {
        plan.degrade(PoolReason::NamespaceNotManaged, "Its namespace is not in MUSTER_MANAGE_NAMESPACES.");
    } else if let Some(name) = &situation.autoscaler {
        let message = format!("The HorizontalPodAutoscaler {name} scales it too, so Muster does not.");
        plan.degrade(PoolReason::AutoscalerConflict, message);
    } else if !pool.paused {
        let mut control = pool.control.take().unwrap_or_default();
        halt_or_resume(pool, &mut control, deployment, situation);
        if pool.halted {
            let message = "A crash loop scaled it to zero. Change the pod template, or set halted to false.";
            plan.degrade(PoolReason::Halted, message);
        } else if control.recorded == pool.desired && deployment.state.replicas == pool.desired {
            stop_surplus(deployment, situation, &mut plan);
        }
        let newly_leaving = resize_records(pool, &mut control, situation, &mut plan);
        // A leaving pod keeps its replica until it is marked. Otherwise Kubernetes might remove a busy pod instead.
        let leaving = if pool.halted { 0 } else { i32::try_from(situation.leaving + newly_leaving).unwrap_or(0) };
        scale(control.recorded.saturating_add(leaving), &mut control, deployment, situation, &mut plan);
        // A decision may write each record only once, and a dead worker may just have been chosen to leave.
        // Those writes bring on another decision at once, which does the replacing.
        if newly_leaving == 0 {
            replace_dead(pool, &mut control, situation, &mut plan);
        }
        pool.control = Some(control);
    }
    plan
}

/// Whether the rules may have to choose workers to stop.
pub(crate) fn shrinks(pool: &WorkerPool, situation: &ScalingSituation) -> bool {
    let recorded = pool.control.as_ref().map_or(0, |control| control.recorded);
    recorded > pool.desired || (recorded > 0 && should_halt(pool, situation))
}

fn should_halt(pool: &WorkerPool, situation: &ScalingSituation) -> bool {
    situation.has_crash_loop && Limits::of(Some(pool)).halt_on_crash_loop
}

/// Halts a pool that has a crash loop, and resumes a halted pool whose pod template has changed.
fn halt_or_resume(
    pool: &mut WorkerPool,
    control: &mut PoolControl,
    deployment: &Deployment,
    situation: &ScalingSituation,
) {
    let template = &deployment.state.template_hash;
    if pool.halted {
        // An upgrade of Kubernetes can change a template's hash although nobody changed the template.
        let mut equivalents = deployment.state.rollout.iter().flat_map(|rollout| &rollout.equivalent_template_hashes);
        if equivalents.any(|hash| *hash == control.halted_template) {
            control.halted_template.clone_from(template);
        }
        pool.halted = control.halted_template == *template;
    } else if control.recorded > 0 && should_halt(pool, situation) {
        pool.halted = true;
        control.halted_template.clone_from(template);
    }
}

/// Stops the records that no pod will come for. A pool has such records if it grew while it still had pods from an
/// earlier, larger size: those pods fill the new replicas, and have records of their own.
fn stop_surplus(deployment: &Deployment, situation: &ScalingSituation, plan: &mut Plan) {
    for worker in &situation.surplus {
        let deadline = worker.create_time.max(deployment.observe_time).unwrap_or_default() + SURPLUS_TIMEOUT;
        if situation.pod_proof.reaches(deadline) {
            plan.workers.push(ask_to_stop(worker.clone(), Reason::ScaledDown, Some(deadline)));
        } else {
            plan.wake_at(deadline);
        }
    }
}

/// Creates or stops records, to bring `control.recorded` towards the pool's size. Returns how many pods must leave.
fn resize_records(
    pool: &WorkerPool,
    control: &mut PoolControl,
    situation: &ScalingSituation,
    plan: &mut Plan,
) -> usize {
    let change_time = control.edit_time.max(situation.deployment_proof.time()).unwrap_or_default();
    let size = if pool.halted { 0 } else { pool.desired };
    let step = (size - control.recorded).clamp(-MAX_STEP, MAX_STEP);
    control.recorded += step;
    for index in 0..step {
        control.created_count += 1;
        let uid = derived_uid::<Workers>(&[&pool.uid, &control.created_count.to_string()]);
        // The records are a microsecond apart, so that pods take them in the order of their creation.
        let create_time = change_time + Duration::from_micros(index.unsigned_abs().into());
        plan.workers.push(Update::new(arrival::waiting(pool, uid, create_time), Some(create_time)));
    }

    let mut candidates: Vec<_> =
        situation.live.iter().chain(&situation.dead.workers).filter(|worker| holds_replica(worker)).collect();
    // Stop no more than the step, since a rollout's extra pods are not Muster's to remove.
    // Stop no more than the excess, since some workers may have ended by themselves.
    let excess = candidates.len().saturating_sub(control.recorded.try_into().unwrap_or(0));
    let stop_count = excess.min((-step).try_into().unwrap_or(0));
    // A halted pool is scaled to zero with no draining, so only its records that have no pod need stopping.
    candidates.retain(|worker| !pool.halted || worker.pod.is_none());
    candidates.sort_by_key(|worker| stop_order(worker));
    candidates.truncate(stop_count);
    for &worker in &candidates {
        // A live worker's heartbeat was added only for the choice, and is not stored in its record.
        let heartbeat = worker.heartbeat.clone().filter(|_| worker.pod_lingers);
        let stop_time = worker.create_time.max(Some(change_time));
        plan.workers.push(ask_to_stop(Worker { heartbeat, ..worker.clone() }, Reason::ScaledDown, stop_time));
    }
    candidates.iter().filter(|worker| worker.pod.is_some()).count()
}

/// Whether a worker takes up a replica that a scale-down could free. A dead or draining worker still does.
fn holds_replica(worker: &Worker) -> bool {
    match &worker.stop {
        Some(stop) => stop.reason != Reason::ScaledDown && stop.drain_time.is_none(),
        None => worker.phase() != Phase::Stopping,
    }
}

/// Sorts first the workers whose loss costs least. Among equals, the newest is first.
fn stop_order(worker: &Worker) -> impl Ord + use<> {
    let usefulness = match worker.phase() {
        _ if worker.pod.is_none() => 0,
        _ if worker.pod_lingers || worker.stop.is_some() => 1,
        Phase::Starting => 2,
        Phase::Ready => 4,
        _ => 3,
    };
    let is_busy = worker.heartbeat.as_ref().is_some_and(|heartbeat| heartbeat.busy);
    (usefulness, is_busy, Reverse(worker.create_time), worker.name.clone())
}

/// Sets the Deployment's replicas to `wanted`, but backs off if another controller keeps resetting them.
fn scale(
    wanted: i32,
    control: &mut PoolControl,
    deployment: &Deployment,
    situation: &ScalingSituation,
    plan: &mut Plan,
) {
    let proof = situation.deployment_proof;
    count_resets(wanted, control, deployment, situation);
    // After a restore, `asked` may lack counts of replicas that Muster set itself.
    // So no other controller is blamed until the Deployment feed has caught up.
    match situation.leading_since.filter(|_| control.incarnation != situation.incarnation) {
        Some(since) if proof.reaches(since) => control.incarnation = situation.incarnation,
        Some(since) => plan.wake_at(since),
        None => {}
    }
    if !control.asked.contains(&wanted) {
        control.asked.push(wanted);
        control.asked.drain(..control.asked.len().saturating_sub(MAX_ASKED));
    }

    let count = control.reset_count;
    if let Some(reset_time) = control.reset_time.filter(|_| count > 1) {
        let pause = back_off(count - 1);
        let message = format!(
            "Something else has reset its replicas {count} times, so Muster waits {} before setting them again.",
            show_duration(pause)
        );
        plan.degrade(PoolReason::ReplicasContested, message);
        if !proof.reaches(reset_time + pause) {
            return plan.wake_at(reset_time + pause);
        }
        plan.wake_at(reset_time + BACK_OFF_EXPIRY);
    }
    let DeploymentState { replicas, generation, .. } = deployment.state;
    if replicas != wanted {
        plan.effect = Some(Effect::Scale { deployment: Target::of(deployment), generation, replicas: wanted });
    }
}

/// Counts a *reset*: a new generation of the Deployment with a count of replicas that Muster did not ask for.
fn count_resets(wanted: i32, control: &mut PoolControl, deployment: &Deployment, situation: &ScalingSituation) {
    if control.reset_time.is_some_and(|time| situation.deployment_proof.reaches(time + BACK_OFF_EXPIRY)) {
        control.reset_count = 0;
        control.reset_time = None;
    }
    let DeploymentState { replicas, generation, .. } = deployment.state;
    if generation > control.generation {
        let asked = std::mem::take(&mut control.asked);
        let is_asked_complete = !asked.is_empty() && control.incarnation == situation.incarnation;
        if is_asked_complete && !asked.contains(&replicas) && replicas != wanted {
            control.reset_count = control.reset_count.saturating_add(1);
            control.reset_time = deployment.observe_time;
        }
    }
    control.generation = generation;
}

/// Lets a few dead workers be replaced in each round, with a growing pause between rounds.
/// When many workers die at once, the fault is probably not in their pods, and deleting every pod would not help.
fn replace_dead(pool: &WorkerPool, control: &mut PoolControl, situation: &ScalingSituation, plan: &mut Plan) {
    let ScalingSituation { dead, deployment_proof: proof, being_replaced, .. } = situation;
    if dead.count == 0 || proof.time().is_none() {
        return;
    }
    if control.replacement_time.is_some_and(|last| proof.reaches(last + BACK_OFF_EXPIRY)) {
        control.replacement_rounds = 0;
        control.replacement_time = None;
    }
    let limit = Limits::of(Some(pool)).max_replacements;
    let is_due = control.replacement_time.is_none_or(|last| proof.reaches(last + back_off(control.replacement_rounds)));
    let granted = if is_due { limit.saturating_sub(*being_replaced).min(dead.workers.len()) } else { 0 };
    if granted > 0 {
        control.replacement_rounds = control.replacement_rounds.saturating_add(1);
        control.replacement_time = proof.time();
        let grant = |worker: &Worker| Update::new(Worker { replace_time: proof.time(), ..worker.clone() }, None);
        plan.workers.extend(dead.workers[..granted].iter().map(grant));
    }
    if dead.count > granted {
        let pause = back_off(control.replacement_rounds);
        let message = format!(
            "{} dead worker(s) wait to be replaced, at most {limit} at a time and now {} apart.",
            dead.count - granted,
            show_duration(pause)
        );
        plan.degrade(PoolReason::ReplacementsLimited, message);
        if let Some(next_round) = control.replacement_time.map(|last| last + pause).filter(|next| !proof.reaches(*next))
        {
            plan.wake_at(next_round);
        }
    }
}

/// The pause after so many attempts: 10 s after the first, doubling up to 5 minutes.
fn back_off(attempts: i32) -> Duration {
    let doublings = attempts.clamp(1, 6).unsigned_abs() - 1;
    (Duration::from_secs(10) * 2_u32.pow(doublings)).min(Duration::from_secs(300))
}
