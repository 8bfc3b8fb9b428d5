//! A worker's phase, with its reason and time.

use muster_api::{
    Time,
    v1::{Worker, worker::Phase},
};
use muster_model::{Kind, Update, kinds::Workers};

pub(super) struct WorkerStatus {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    /// When the worker came into this phase and reason, if known.
    pub since: Option<Time>,
}

impl WorkerStatus {
    pub(super) fn new(phase: Phase, reason: impl ToString, message: impl Into<String>, since: Option<Time>) -> Self {
        Self { phase, reason: reason.to_string(), message: message.into(), since }
    }

    /// Gives a worker this status, and clears the flags that belong to other phases.
    pub(super) fn apply(self, worker: Worker) -> Update<Worker> {
        let Self { phase, reason, message, since } = self;
        let mut worker = Worker { phase: phase.into(), reason, message, ..worker };
        worker.end_time = since.filter(|_| Workers::is_ended(&worker));
        worker.stalled &= phase == Phase::Starting;
        worker.stays_unready &= phase == Phase::Unready;
        Update::new(worker, since)
    }
}
