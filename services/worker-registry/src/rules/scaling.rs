//! Running a managed pool. The records change first, and the Deployment follows them.

use std::{cmp::Reverse, time::Duration};

use muster_api::{
    Time,
    store::DeploymentState,
    v1::{PoolControl, Worker, WorkerPool, worker::Phase},
};
use muster_model::{Observed, Target, Update, derived_uid};
use muster_text::show_duration;

use super::{Reason, arrival, pool::Trouble, settings::Limits, stopping::ask_to_stop};
use crate::{record::Workers, rules::effect::Effect};

type Deployment = Observed<DeploymentState>;

/// The most records that one decision makes or stops. The next decision carries on.
const STEP: i32 = 200;
const ASKS_KEPT: usize = 100;
/// After this long with no replacement or reset, back-off starts from the beginning.
const CALM: Duration = Duration::from_secs(1800);

/// How long Kubernetes gets to make a pod for a record that the pool seems to have no room for.
const POD_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Situation {
    pub may_write: bool,
    pub incarnation: i64,
    /// A time in this leader's term, and so in this incarnation.
    pub leading_since: Option<Time>,
    /// The name of an autoscaler that targets the Deployment.
    pub autoscaler: Option<String>,
    /// The time through which every change to Deployments has been seen.
    pub now: Option<Time>,
    pub crash_looping: Option<Worker>,
    /// Some of the dead workers that wait to be replaced, and how many there are.
    pub dead: Vec<Worker>,
    pub dead_count: usize,
    pub being_replaced: usize,
    /// How many were chosen in a scale-down and are still draining.
    pub leaving: usize,
    /// Every live worker with its heartbeat, if the pool [`shrinks`].
    pub live: Vec<Worker>,
    /// Records with no pod, as many as the pool has workers beyond its size.
    pub spare: Vec<Worker>,
    /// If there are any, the time through which every new pod has been seen, with its owner.
    pub pods_seen: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub workers: Vec<Update<Worker>>,
    pub effect: Option<Effect>,
    pub deadline: Option<Time>,
    pub troubles: Vec<Trouble>,
}

impl Plan {
    fn trouble(&mut self, reason: &str, message: String) {
        self.troubles.push((reason.to_owned(), message));
    }

    fn wake_at(&mut self, time: Time) {
        self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
    }
}

/// 10 s after the first time, doubling up to 5 minutes.
fn back_off(times: i32) -> Duration {
    (Duration::from_secs(5) * 2_u32.pow(times.clamp(1, 6).unsigned_abs())).min(Duration::from_secs(300))
}

fn halts(pool: &WorkerPool, situation: &Situation) -> bool {
    situation.crash_looping.is_some() && Limits::of(Some(pool)).halt_on_crash_loop
}

/// Whether workers may have to be chosen to go.
pub(crate) fn shrinks(pool: &WorkerPool, situation: &Situation) -> bool {
    let recorded = pool.control.as_ref().map_or(0, |control| control.recorded);
    recorded > pool.desired || (recorded > 0 && halts(pool, situation))
}

pub(crate) fn manage(pool: &mut WorkerPool, deployment: &Deployment, situation: &Situation) -> Plan {
    let mut plan = Plan::default();
    if !situation.may_write {
        plan.trouble("NamespaceNotManaged", "Its namespace is not in MUSTER_MANAGE_NAMESPACES.".to_owned());
    } else if let Some(name) = &situation.autoscaler {
        plan.trouble(
            "AutoscalerConflict",
            format!("The HorizontalPodAutoscaler {name} scales it too, so Muster does not."),
        );
    } else if !pool.paused {
        let mut control = pool.control.take().unwrap_or_default();
        halt_or_resume(pool, &mut control, deployment, situation, &mut plan);
        if control.recorded == pool.desired && deployment.state.replicas == pool.desired && !pool.halted {
            withdraw_spare(deployment, situation, &mut plan);
        }
        let chosen = record(pool, &mut control, situation, &mut plan);
        let leaving = if pool.halted { 0 } else { i32::try_from(situation.leaving + chosen).unwrap_or(0) };
        scale(control.recorded.saturating_add(leaving), &mut control, deployment, situation, &mut plan);
        // One record is written once in a decision. The next decision comes straight after.
        if chosen == 0 {
            replace(pool, &mut control, situation, &mut plan);
        }
        pool.control = Some(control);
    }
    plan
}

fn halt_or_resume(
    pool: &mut WorkerPool,
    control: &mut PoolControl,
    deployment: &Deployment,
    situation: &Situation,
    plan: &mut Plan,
) {
    let template = &deployment.state.template_hash;
    let mut equivalents = deployment.state.rollout.iter().flat_map(|rollout| &rollout.equivalent_template_hashes);
    if pool.halted && equivalents.any(|hash| *hash == control.halted_template) {
        control.halted_template.clone_from(template);
    }
    if pool.halted && control.halted_template != *template {
        pool.halted = false;
    } else if !pool.halted && control.recorded > 0 && halts(pool, situation) {
        (pool.halted, control.halted_template) = (true, template.clone());
    }
    if pool.halted {
        plan.trouble(
            "Halted",
            "A crash loop scaled it to zero. Change the pod template, or set halted to false.".to_owned(),
        );
    }
}

/// Brings the records in line with what is desired. Returns how many workers it asked to drain.
fn record(pool: &WorkerPool, control: &mut PoolControl, situation: &Situation, plan: &mut Plan) -> usize {
    let now = control.edit_time.max(situation.now).unwrap_or_default();
    let change = (if pool.halted { 0 } else { pool.desired } - control.recorded).clamp(-STEP, STEP);
    control.recorded += change;
    for step in 0..change {
        control.created_count += 1;
        let uid = derived_uid::<Workers>(&[&pool.uid, &control.created_count.to_string()]);
        // A microsecond apart, so that they are linked in the order that they were made in.
        let created = now + Duration::from_micros(step.unsigned_abs().into());
        plan.workers.push(Update::new(arrival::waiting(pool, uid, created), Some(created)));
    }

    // Those that a rollout has added or a death has taken do not change how many must go.
    // A pod that is dead, or draining to be replaced, still takes up a replica, and is the first to give it up.
    let holds_replica = |worker: &&Worker| match &worker.stop {
        Some(stop) => stop.reason != Reason::ScaledDown.to_string() && stop.drain_time.is_none(),
        None => worker.phase() != Phase::Stopping,
    };
    let mut candidates: Vec<_> = situation.live.iter().chain(&situation.dead).filter(holds_replica).collect();
    let surplus = candidates.len().saturating_sub(control.recorded.try_into().unwrap_or(0));
    candidates.retain(|worker| !pool.halted || worker.pod.is_none());
    candidates.sort_by_key(|worker| {
        let is_busy = worker.heartbeat.as_ref().is_some_and(|heartbeat| heartbeat.busy);
        (
            worker.pod.is_some(),
            !worker.pod_lingers && worker.stop.is_none(),
            worker.phase() != Phase::Starting,
            worker.phase() == Phase::Ready,
            is_busy,
            Reverse(worker.create_time),
            &worker.name,
        )
    });
    candidates.truncate(surplus.min((-change).try_into().unwrap_or(0)));
    let stop = |worker: &&Worker| {
        ask_to_stop(
            Worker { heartbeat: worker.heartbeat.clone().filter(|_| worker.pod_lingers), ..(*worker).clone() },
            Reason::ScaledDown,
            Some(now).max(worker.create_time),
        )
    };
    plan.workers.extend(candidates.iter().map(stop));
    candidates.iter().filter(|worker| worker.pod.is_some()).count()
}

/// Ends the records that no pod will come for. A pool has those if it grew while it still had pods from an earlier,
/// larger size, since such pods have records of their own.
fn withdraw_spare(deployment: &Deployment, situation: &Situation, plan: &mut Plan) {
    for worker in &situation.spare {
        let due = worker.create_time.max(deployment.observe_time).unwrap_or_default() + POD_PATIENCE;
        if situation.pods_seen >= Some(due) {
            plan.workers.push(ask_to_stop(worker.clone(), Reason::ScaledDown, Some(due)));
        } else {
            plan.wake_at(due);
        }
    }
}

fn scale(wanted: i32, control: &mut PoolControl, deployment: &Deployment, situation: &Situation, plan: &mut Plan) {
    let (replicas, generation, now) = (deployment.state.replicas, deployment.state.generation, situation.now);
    if control.reset_time.is_some_and(|time| now >= Some(time + CALM)) {
        (control.reset_count, control.reset_time) = (0, None);
    }
    if generation > std::mem::replace(&mut control.generation, generation) {
        // The spec has moved on, to a count that Muster did not ask for.
        let asked = std::mem::take(&mut control.asked);
        let is_remembered = !asked.is_empty() && control.incarnation == situation.incarnation;
        if is_remembered && !asked.contains(&replicas) && replicas != wanted {
            (control.reset_count, control.reset_time) =
                (control.reset_count.saturating_add(1), deployment.observe_time);
        }
    }
    // What a restored database has forgotten asking for shows until the feed has caught up.
    match situation.leading_since.filter(|_| control.incarnation != situation.incarnation) {
        Some(since) if now >= Some(since) => control.incarnation = situation.incarnation,
        Some(since) => plan.wake_at(since),
        None => {}
    }
    if !control.asked.contains(&wanted) {
        control.asked.push(wanted);
        control.asked.drain(..control.asked.len().saturating_sub(ASKS_KEPT));
    }

    let mut not_before = None;
    if let Some(reset) = control.reset_time.filter(|_| control.reset_count > 1) {
        let pause = back_off(control.reset_count - 1);
        let count = control.reset_count;
        plan.trouble(
            "ReplicasContested",
            format!(
                "Something else has reset its replicas {count} times, so Muster waits {} before setting them again.",
                show_duration(pause)
            ),
        );
        not_before = Some(reset + pause).filter(|time| Some(*time) > now);
        plan.wake_at(not_before.unwrap_or(reset + CALM));
    }
    if replicas != wanted && not_before.is_none() {
        plan.effect = Some(Effect::Scale { deployment: Target::of(deployment), generation, replicas: wanted });
    }
}

/// Gives a few dead workers their turn to be replaced. If all die at once, the fault is more likely elsewhere.
fn replace(pool: &WorkerPool, control: &mut PoolControl, situation: &Situation, plan: &mut Plan) {
    let Some(now) = situation.now.filter(|_| situation.dead_count > 0) else { return };
    if control.replacement_time.is_some_and(|last| now >= last + CALM) {
        (control.replacement_rounds, control.replacement_time) = (0, None);
    }
    let most = Limits::of(Some(pool)).max_replacements;
    let is_due = control.replacement_time.is_none_or(|last| now >= last + back_off(control.replacement_rounds));
    let granted = if is_due { most.saturating_sub(situation.being_replaced).min(situation.dead.len()) } else { 0 };
    if granted > 0 {
        (control.replacement_rounds, control.replacement_time) =
            (control.replacement_rounds.saturating_add(1), Some(now));
        let grant = |worker: &Worker| Update::new(Worker { replace_time: Some(now), ..worker.clone() }, None);
        plan.workers.extend(situation.dead[..granted].iter().map(grant));
    }
    if situation.dead_count > granted {
        let (count, pause) = (situation.dead_count - granted, back_off(control.replacement_rounds));
        let message = format!(
            "{count} dead worker(s) wait to be replaced, at most {most} at a time and now {} apart.",
            show_duration(pause)
        );
        plan.trouble("ReplacementsLimited", message);
        control
            .replacement_time
            .map(|last| last + pause)
            .filter(|next| *next > now)
            .into_iter()
            .for_each(|next| plan.wake_at(next));
    }
}
