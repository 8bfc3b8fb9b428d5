//! What goes wrong in a run, and when.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use fastrand::Rng;
use strum::VariantArray;

use crate::{
    network::{FaultPoint, RequestFault, RequestKind},
    process::Component,
    workloads::Workload,
};

/// How far the store's clock gets from the cluster's, in seconds.
const SKEW: i64 = 10;

/// Something that goes wrong at a set time, for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Fault {
    /// SIGKILL of the replica with this number.
    Kill(Component, usize),
    /// SIGTERM.
    Stop(Component, usize),
    /// SIGSTOP.
    Pause(Component, usize),
    /// The store cannot be reached.
    StoreOutage,
    /// Its watches send nothing, and then catch up.
    StoreLag,
    /// Those that are open never send again.
    StoreSilence,
    /// It prunes its whole log.
    ChangeLogPruned,
    /// Its clock steps to this many seconds ahead of the cluster's.
    Skew(i64),
    /// Its database is backed up, and at the end put back. Ten seconds later an operator resumes effects.
    DatabaseRestore,
    /// The API server cannot be reached.
    ClusterOutage,
    /// The same, and it comes back with no watch history.
    ClusterRestart,
    /// It cannot reach etcd. Its watches send nothing and close cleanly, and its other requests hang.
    CutFromEtcd,
    /// The watcher is away, and the history that it needs expires. Then the lists that it makes are cut short.
    TruncatedLists,
    /// The watches of a kind send nothing, and then catch up.
    FeedLag(&'static str),
    /// Those that are open never send again.
    FeedSilence(&'static str),
    /// They send slowly, and end on time with events unsent.
    FeedTrickle(&'static str),
    /// etcd is backed up, and at the end put back, with its revision bumped or not.
    EtcdRestore(bool),
}

/// A workload, and all that goes wrong while it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// What users and the cluster do.
    pub workload: Workload,
    /// Decides latencies, jitter and what rivals do.
    pub seed: u64,
    /// Of each service.
    pub replicas: usize,
    /// Whether the API server ends a watch with a bookmark.
    pub bookmarks: bool,
    /// What happens to particular requests.
    pub fault_points: Vec<FaultPoint>,
    /// Each fault, with when it begins and how long it lasts.
    pub faults: Vec<(Duration, Fault, Duration)>,
}

impl Schedule {
    /// Nothing goes wrong.
    pub fn faultless(workload: Workload) -> Self {
        Self { workload, seed: 0, replicas: 1, bookmarks: true, fault_points: Vec::new(), faults: Vec::new() }
    }

    /// One to five things go wrong. `steps` says how many of each the workload takes when nothing does.
    pub fn random(workload: Workload, seed: u64, request_counts: &BTreeMap<RequestKind, usize>) -> Self {
        let mut random = Rng::with_seed(seed);
        let (replicas, bookmarks) = (1 + usize::from(random.u8(..3) == 0), random.bool());
        let mut schedule = Self { seed, replicas, bookmarks, ..Self::faultless(workload) };
        for _ in 0..random.usize(1..=5) {
            // Half are shorter than a lease, and half longer.
            let lasts =
                Duration::from_millis(if random.bool() { random.u64(50..8000) } else { random.u64(11_000..30_000) });
            if random.bool() {
                schedule.fault_points.extend(point(&mut random, request_counts, lasts));
            } else {
                let (at, fault) = (Duration::from_millis(random.u64(1000..45_000)), schedule.fault(&mut random));
                schedule.faults.push((at, fault, lasts));
            }
        }
        schedule
    }

    /// A crash before, and one after, each commit and each effect of a workload. Each effect is also beaten to its
    /// object by a rival, and sent by a leader that has been replaced.
    ///
    /// Observations and decisions are by far the most. Of those, only one in `stride` is taken.
    pub fn sweep(workload: Workload, request_counts: &BTreeMap<RequestKind, usize>, stride: NonZeroUsize) -> Vec<Self> {
        let mut schedules = Vec::new();
        for kind in
            [RequestKind::Observation, RequestKind::Decision, RequestKind::Edit, RequestKind::Mark, RequestKind::Effect]
        {
            let step = if matches!(kind, RequestKind::Observation | RequestKind::Decision) { stride.get() } else { 1 };
            for skip in (0..request_counts.get(&kind).copied().unwrap_or(0)).step_by(step) {
                let request_faults = [
                    RequestFault::CrashBefore,
                    RequestFault::CrashAfter,
                    RequestFault::Rival,
                    RequestFault::PauseBefore,
                ];
                for fault in request_faults.into_iter().take(if kind == RequestKind::Effect { 4 } else { 2 }) {
                    let (replicas, seconds) = if fault == RequestFault::PauseBefore { (2, 30) } else { (1, 1) };
                    let fault_points = vec![FaultPoint { kind, skip, fault, lasts: Duration::from_secs(seconds) }];
                    schedules.push(Self { replicas, fault_points, ..Self::faultless(workload) });
                }
            }
        }
        schedules
    }

    fn fault(&self, random: &mut Rng) -> Fault {
        let components = self.workload.components();
        let (component, replica) = (components[random.usize(..components.len())], random.usize(..self.replicas));
        let kinds = self.workload.sources();
        let kind = kinds[random.usize(..kinds.len())].kind;
        let all = [
            Fault::Kill(component, replica),
            Fault::Stop(component, replica),
            Fault::Pause(component, replica),
            Fault::StoreOutage,
            Fault::StoreLag,
            Fault::StoreSilence,
            Fault::ChangeLogPruned,
            Fault::Skew(random.i64(-SKEW..=SKEW)),
            Fault::DatabaseRestore,
            Fault::ClusterOutage,
            Fault::ClusterRestart,
            Fault::CutFromEtcd,
            Fault::TruncatedLists,
            Fault::FeedLag(kind),
            Fault::FeedLag(kind),
            Fault::FeedSilence(kind),
            Fault::FeedTrickle(kind),
            Fault::EtcdRestore(random.bool()),
        ];
        all[random.usize(..all.len())]
    }

    /// The furthest that the store's clock gets from the cluster's.
    pub(crate) fn skew(&self) -> Duration {
        let skews =
            self.faults.iter().map(|(_, fault, _)| if let Fault::Skew(by) = fault { by.unsigned_abs() } else { 0 });
        Duration::from_secs(skews.max().unwrap_or(0))
    }
}

fn point(random: &mut Rng, request_counts: &BTreeMap<RequestKind, usize>, lasts: Duration) -> Option<FaultPoint> {
    // Effects are few, and the most can go wrong with them.
    let kinds: Vec<_> = RequestKind::VARIANTS
        .iter()
        .chain(&[RequestKind::Effect; 4])
        .filter_map(|kind| request_counts.get_key_value(kind))
        .collect();
    let (kind, count) = random.choice(kinds)?;
    let request_faults: Vec<_> = RequestFault::VARIANTS
        .iter()
        .filter(|fault| **fault != RequestFault::Rival || *kind == RequestKind::Effect)
        .collect();
    Some(FaultPoint { kind: *kind, skip: random.usize(..*count), fault: *random.choice(request_faults)?, lasts })
}
