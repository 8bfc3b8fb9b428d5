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

pub(super) fn links(worker: &Worker) -> Vec<String> {
    let is_live = !Workers::is_ended(worker);
    let groups = [
        (Group::Live, is_live),
        (Group::In(worker.phase()), is_live),
        (Group::Waiting, is_live && worker.pod.is_none()),
        (Group::Troubled, worker.stalled || worker.pod_lingers || rules::is_crash_looping(worker)),
        (Group::CrashLooping, rules::is_crash_looping(worker)),
        (Group::Dead, worker.pod_lingers && worker.replace_time.is_none()),
        (Group::BeingReplaced, worker.pod_lingers && worker.replace_time.is_some()),
        (Group::Leaving, rules::stopping::is_leaving(worker)),
    ];
    let groups = groups.into_iter().filter(|(_, is_member)| *is_member).map(|(group, _)| group.of(&worker.pool_uid));
    groups.chain((is_live || worker.pod.is_some()).then(|| Workers::claim(worker))).collect()
}
