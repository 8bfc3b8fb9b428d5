//! The names by which rules find and count workers.

use muster_api::v1::{Worker, worker::Phase};
use muster_model::Kind;

use crate::{record::Workers, rules};

/// The groups of a pool's workers that the pool counts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Group {
    Live,
    In(Phase),
    /// Live, with no pod yet.
    Waiting,
    Troubled,
    HeldUp,
    /// Ended, because the pod failed before it was ready.
    FailedToStart,
    CrashLooping,
    /// Dead, and waiting for their turn to be replaced.
    Dead,
    BeingReplaced,
    /// Chosen in a scale-down, and not yet ready to be taken.
    Leaving,
}

impl Group {
    pub(super) fn of(self, pool_uid: &str) -> String {
        match self {
            Self::In(phase) => format!("{pool_uid}/{}", phase.as_str_name()),
            other => format!("{pool_uid}/{other:?}"),
        }
    }
}

/// How the links of a pool's [`Group::FailedToStart`] begin that sort newest first.
pub(super) fn newest_failures_of(pool_uid: &str) -> String {
    format!("{}/", Group::FailedToStart.of(pool_uid))
}

pub(super) fn links(worker: &Worker) -> Vec<String> {
    let is_live = !Workers::is_ended(worker);
    let groups = [
        (Group::Live, is_live),
        (Group::In(worker.phase()), is_live),
        (Group::Waiting, is_live && worker.pod.is_none()),
        (Group::Troubled, rules::is_troubled(worker)),
        (Group::HeldUp, rules::is_held_up(worker)),
        (Group::FailedToStart, rules::has_failed_to_start(worker)),
        (Group::CrashLooping, rules::is_crash_looping(worker)),
        (Group::Dead, worker.pod_lingers && worker.replace_time.is_none()),
        (Group::BeingReplaced, worker.pod_lingers && worker.replace_time.is_some()),
        (Group::Leaving, rules::stopping::is_leaving(worker)),
    ];
    let groups = groups.into_iter().filter(|(_, is_member)| *is_member).map(|(group, _)| group.of(&worker.pool_uid));
    // A LOST record with no pod keeps its place in the queue, for a pod that came while its pool was out of scope.
    let claim = (!Workers::is_final(worker) || worker.pod.is_some()).then(|| Workers::claim(worker));
    let place_among_failures = rules::has_failed_to_start(worker).then(|| {
        let age = i64::MAX - worker.create_time.unwrap_or_default().micros().max(0);
        format!("{}{age:020}", newest_failures_of(&worker.pool_uid))
    });
    groups.chain(claim).chain(place_among_failures).collect()
}
