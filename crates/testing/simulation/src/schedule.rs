//! What goes wrong in a run, and when.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use strum::VariantArray;

use crate::{
    Part, Workload,
    line::{Mishap, Step, Trap},
    process::watched_by,
};

/// How far the store's clock gets from the cluster's, in seconds.
const SKEW: i64 = 10;

/// Something that goes wrong at a set time, for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Fault {
    /// SIGKILL of the replica with this number.
    Kill(Part, usize),
    /// SIGTERM.
    Stop(Part, usize),
    /// SIGSTOP.
    Pause(Part, usize),
    /// The store cannot be reached.
    StoreOutage,
    /// Its watches send nothing, and then catch up.
    StoreLag,
    /// Those that are open never send again.
    StoreSilence,
    /// It prunes its whole log.
    LogPruned,
    /// Its clock steps to this many seconds ahead of the cluster's.
    Skew(i64),
    /// Its database is backed up, and at the end put back. Ten seconds later an operator resumes effects.
    DatabaseRestore,
    /// The API server cannot be reached.
    ClusterOutage,
    /// The same, and it comes back with no watch history.
    ClusterRestart,
    /// The watcher is away, and the history that it needs expires. Then the lists that it makes are cut short.
    HalfLists,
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
    pub traps: Vec<Trap>,
    /// Each fault, with when it begins and how long it lasts.
    pub faults: Vec<(Duration, Fault, Duration)>,
}

impl Schedule {
    /// Nothing goes wrong.
    pub fn faultless(workload: Workload) -> Self {
        Self { workload, seed: 0, replicas: 1, bookmarks: true, traps: Vec::new(), faults: Vec::new() }
    }

    /// One to five things go wrong. `steps` says how many of each the workload takes when nothing does.
    pub fn random(workload: Workload, seed: u64, steps: &BTreeMap<Step, usize>) -> Self {
        let mut random = Rng::with_seed(seed);
        let (replicas, bookmarks) = (1 + usize::from(random.u8(..3) == 0), random.bool());
        let mut schedule = Self { seed, replicas, bookmarks, ..Self::faultless(workload) };
        for _ in 0..random.usize(1..=5) {
            // Half are shorter than a lease, and half longer.
            let lasts =
                Duration::from_millis(if random.bool() { random.u64(50..8000) } else { random.u64(11_000..30_000) });
            if random.bool() {
                schedule.traps.extend(trap(&mut random, steps, lasts));
            } else {
                let (at, fault) = (Duration::from_millis(random.u64(1000..45_000)), schedule.fault(&mut random));
                schedule.faults.push((at, fault, lasts));
            }
        }
        schedule
    }

    /// A crash before, and one after, each commit and each effect of a workload. Each effect is also beaten to its
    /// object by a rival, and sent by a leader that has been replaced.
    pub fn sweep(workload: Workload, steps: &BTreeMap<Step, usize>) -> Vec<Self> {
        let mut schedules = Vec::new();
        for step in [Step::Observation, Step::Decision, Step::Edit, Step::Mark, Step::Effect] {
            for skip in 0..steps.get(&step).copied().unwrap_or(0) {
                let mishaps = [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::Rival, Mishap::PauseBefore];
                for mishap in mishaps.into_iter().take(if step == Step::Effect { 4 } else { 2 }) {
                    let (replicas, seconds) = if mishap == Mishap::PauseBefore { (2, 30) } else { (1, 1) };
                    let traps = vec![Trap { step, skip, mishap, lasts: Duration::from_secs(seconds) }];
                    schedules.push(Self { replicas, traps, ..Self::faultless(workload) });
                }
            }
        }
        schedules
    }

    fn fault(&self, random: &mut Rng) -> Fault {
        let parts = self.workload.parts();
        let (part, replica) = (parts[random.usize(..parts.len())], random.usize(..self.replicas));
        let kinds = watched_by(&parts);
        let kind = kinds[random.usize(..kinds.len())].kind;
        let all = [
            Fault::Kill(part, replica),
            Fault::Stop(part, replica),
            Fault::Pause(part, replica),
            Fault::StoreOutage,
            Fault::StoreLag,
            Fault::StoreSilence,
            Fault::LogPruned,
            Fault::Skew(random.i64(-SKEW..=SKEW)),
            Fault::DatabaseRestore,
            Fault::ClusterOutage,
            Fault::ClusterRestart,
            Fault::HalfLists,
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

fn trap(random: &mut Rng, steps: &BTreeMap<Step, usize>, lasts: Duration) -> Option<Trap> {
    // Effects are few, and the most can go wrong with them.
    let sorts: Vec<_> =
        Step::VARIANTS.iter().chain(&[Step::Effect; 4]).filter_map(|step| steps.get_key_value(step)).collect();
    let (step, count) = random.choice(sorts)?;
    let mishaps: Vec<_> =
        Mishap::VARIANTS.iter().filter(|mishap| **mishap != Mishap::Rival || *step == Step::Effect).collect();
    Some(Trap { step: *step, skip: random.usize(..*count), mishap: *random.choice(mishaps)?, lasts })
}
