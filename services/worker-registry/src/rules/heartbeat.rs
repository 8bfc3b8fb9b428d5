//! Heartbeats: what a worker is told in answer, and how long it may go without sending one.

use muster_api::{
    Time, duration,
    store::Beat,
    v1::{
        Worker,
        heartbeat_worker_response::Instruction,
        worker::{Heartbeat, Phase},
    },
};
use muster_model::{Kind, kinds::Workers};
use prost::Message;

use super::{
    reason::Reason,
    situation::{Pod, WorkerSituation},
};

/// The heartbeat that the store keeps as `beat`.
pub(crate) fn decode(beat: &Beat) -> Heartbeat {
    Heartbeat { time: beat.time, ..Heartbeat::decode(&beat.body[..]).unwrap_or_default() }
}

/// The answer to a heartbeat, and its reason.
pub(crate) fn instruction(worker: Option<&Worker>) -> (Instruction, String) {
    match worker {
        // The record was pruned, or lost in a restore. In both cases the worker should register again.
        None => (Instruction::Ended, Reason::NoSuchWorker.to_string()),
        Some(worker) if Workers::is_ended(worker) => (Instruction::Ended, worker.reason.clone()),
        Some(worker) if worker.phase() == Phase::Stopping => (Instruction::Drain, worker.reason.clone()),
        Some(_) => (Instruction::Continue, String::new()),
    }
}

/// Whether a worker that sent `heartbeat` and is answered with `instruction` will take no more work.
/// Being idle is not enough: an idle worker that is told to continue may take work a moment later.
pub(crate) fn has_drained(heartbeat: &Heartbeat, instruction: Instruction) -> bool {
    !heartbeat.busy && instruction == Instruction::Drain
}

/// The wait for a worker's next heartbeat.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    pub since: Time,
    /// When the worker times out, unless a heartbeat comes.
    pub deadline: Time,
}

/// `None` if the worker owes no heartbeat: it has not registered, or a container is waiting to restart.
pub(super) fn silence(worker: &Worker, pod: &Pod, situation: &WorkerSituation) -> Option<Silence> {
    let register_time = worker.register_time?;
    let restarted = pod.state.containers.iter().filter(|container| !container.init && !container.restarts.is_empty());
    if restarted.clone().any(|container| container.waiting.is_some()) {
        return None;
    }
    let last_restart = restarted.filter_map(|container| container.running_since).max();
    let last_heartbeat = situation.heartbeat.as_ref().and_then(|heartbeat| heartbeat.time);
    let last_contact = last_heartbeat.max(Some(register_time))?;
    let since = Some(last_contact).max(situation.available_since).max(last_restart)?;

    // A worker learns of a shorter period only from the answer to a heartbeat. Until then it keeps the earlier period.
    let control = situation.pool.as_ref().and_then(|pool| pool.control.as_ref());
    let untold_change = control.filter(|control| control.period_change_time >= Some(last_contact));
    let earlier_period = untold_change.and_then(|control| duration::from_proto(control.earlier_period));
    let owed_since = since.max(last_contact + earlier_period.unwrap_or_default());
    Some(Silence { since, deadline: owed_since + situation.limits().heartbeat_timeout })
}
