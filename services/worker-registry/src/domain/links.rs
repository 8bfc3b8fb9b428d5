//! Links: the in-memory index keys by which rules find and count workers and autoscalers.

use std::collections::BTreeMap;

use muster_api::v1::{Worker, worker::Phase};
use muster_model::{Kind, RecordUid, kinds::Workers};

use crate::rules::{health, stopping};

/// A group of a pool's workers. [`worker_links`] defines who is in each.
#[derive(Clone, Copy, Debug)]
pub(super) enum Group {
    Live,
    LiveIn(Phase),
    /// Live, with no pod yet.
    Waiting,
    Degrading,
    Obstructed,
    FailedToStart,
    CrashLooping,
    /// Dead, and waiting for a turn to be replaced.
    Dead,
    BeingReplaced,
    Leaving,
}

impl Group {
    pub(super) fn link(self, pool_uid: &RecordUid) -> String {
        let pool_uid: &str = pool_uid;
        match self {
            Self::LiveIn(phase) => format!("{pool_uid}/{}", phase.as_str_name()),
            other => format!("{pool_uid}/{other:?}"),
        }
    }
}

/// The prefix of the links that sort a pool's [`Group::FailedToStart`] newest first.
pub(super) fn newest_failures_prefix(pool_uid: &RecordUid) -> String {
    format!("{}/", Group::FailedToStart.link(pool_uid))
}

/// The link of a pool's workers that have a template and are not ready. `pod_label` names the template.
pub(super) fn unready_link(pool_uid: &RecordUid, pod_label: &str) -> String {
    format!("{}/unready/{pod_label}", &**pool_uid)
}

/// The value of the label in which a controller names a pod's template.
pub(super) fn pod_label(labels: &BTreeMap<String, String>) -> Option<&String> {
    let keys =
        ["pod-template-hash", "rollouts-pod-template-hash", "pod-template-generation", "controller-revision-hash"];
    keys.iter().find_map(|key| labels.get(*key))
}

/// The link of the autoscalers that target a Deployment.
pub(super) fn autoscaler_link(namespace: &str, deployment: &str) -> String {
    format!("{namespace}/{deployment}")
}

pub(super) fn worker_links(worker: &Worker) -> Vec<String> {
    let pool_uid = RecordUid::new(&worker.pool_uid);
    let is_live = !Workers::is_ended(worker);
    let groups = [
        (Group::Live, is_live),
        (Group::LiveIn(worker.phase()), is_live),
        (Group::Waiting, is_live && worker.pod.is_none()),
        (Group::Degrading, health::degrades_pool(worker)),
        (Group::Obstructed, health::is_obstructed(worker)),
        (Group::FailedToStart, health::has_failed_to_start(worker)),
        (Group::CrashLooping, health::is_crash_looping(worker)),
        (Group::Dead, worker.pod_lingers && worker.replace_time.is_none()),
        (Group::BeingReplaced, worker.pod_lingers && worker.replace_time.is_some()),
        (Group::Leaving, stopping::is_leaving(worker)),
    ];
    let groups = groups.into_iter().filter(|(_, is_member)| *is_member).map(|(group, _)| group.link(&pool_uid));
    // The unique claim serves as a link too. A LOST record with no pod keeps its place in its pool's queue, because a
    // pod may have come for it while the pool was out of scope.
    let unique_claim = (!Workers::is_final(worker) || worker.pod.is_some()).then(|| Workers::claim(worker));
    let place_among_failures = health::has_failed_to_start(worker).then(|| {
        let reversed_time = i64::MAX - worker.create_time.unwrap_or_default().micros().max(0);
        format!("{}{reversed_time:020}", newest_failures_prefix(&pool_uid))
    });
    let is_unready = matches!(worker.phase(), Phase::Starting | Phase::Unready) || health::has_failed_to_start(worker);
    let of_template = pod_label(&worker.labels).filter(|_| is_unready).map(|label| unready_link(&pool_uid, label));
    groups.chain(of_template).chain(unique_claim).chain(place_among_failures).collect()
}
