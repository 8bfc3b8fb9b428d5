//! Playing one schedule.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use muster_api::store::GetHistoryRequest;
use muster_invariants::{Invariant, Outcomes, Violation};
use muster_observe::WatchedKind;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Fault, ModelStore, Part, Schedule, Step, Trap,
    cluster::ModelCluster,
    line::{Line, Network},
    process::{Replica, Settings, watched_by},
    stage::Stage,
};

/// Nothing may be written for this long. It is more than a lease and a watch round.
const QUIET: Duration = Duration::from_secs(25);
/// How long after the last fault that may take to begin. It is twice the longest back-off.
const PATIENCE: Duration = Duration::from_secs(600);
/// Far less than the default, so that only the reconcilers' word keeps the evidence that they need.
const EVIDENCE_RETENTION: Duration = Duration::from_secs(3);

/// What became of a schedule.
#[derive(Clone, Debug)]
pub struct Report {
    /// The invariants that were broken, but for the one that takes two runs to check.
    pub violations: Vec<Violation>,
    /// What to check that one with.
    pub outcomes: Outcomes,
    /// How many steps of each sort were taken.
    pub steps: BTreeMap<Step, usize>,
    /// The traps that were reached.
    pub sprung: Vec<Trap>,
    /// A hash of all that was committed, and of when.
    pub digest: u64,
    /// All that happened in words, if that was asked for.
    pub story: Vec<String>,
}

/// Everything in one run.
#[derive(Clone)]
pub(crate) struct World {
    pub stage: Arc<Stage>,
    pub network: Arc<Mutex<Network>>,
    pub store: Arc<ModelStore>,
    pub cluster: Arc<ModelCluster>,
    /// What the watcher watches.
    pub kinds: Arc<[&'static WatchedKind]>,
    replicas: Arc<[Arc<Replica>]>,
}

/// Plays a schedule on this thread. The same one always gives the same report.
pub fn run(schedule: &Schedule, tell_story: bool) -> anyhow::Result<Report> {
    let settings = Settings::get()?;
    fastrand::seed(schedule.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    Ok(runtime.block_on(async { World::new(schedule, tell_story).play(schedule, settings).await }))
}

impl World {
    fn new(schedule: &Schedule, tell_story: bool) -> Self {
        let (stage, parts) = (Arc::new(Stage::new(schedule.skew(), tell_story)), schedule.workload.parts());
        if !parts.contains(&Part::Machines) {
            stage.journal.lock().expect_no_records_of("Node");
        }
        Self {
            network: Arc::new(Mutex::new(Network { traps: schedule.traps.clone(), ..Network::default() })),
            store: ModelStore::new(stage.clone()),
            cluster: ModelCluster::new(stage.clone(), schedule.bookmarks),
            kinds: watched_by(&parts).into(),
            replicas: parts
                .iter()
                .flat_map(|part| (0..schedule.replicas).map(|number| Replica::new(*part, number)))
                .collect(),
            stage,
        }
    }

    pub(crate) fn replicas(&self, part: Part) -> Vec<Arc<Replica>> {
        self.replicas.iter().filter(|replica| replica.part == part).cloned().collect()
    }

    async fn play(self, schedule: &Schedule, settings: &'static Settings) -> Report {
        let audits = schedule.faults.iter().any(|(_, fault, _)| matches!(fault, Fault::EtcdRestore(_)));
        for replica in self.replicas.iter() {
            tokio::spawn(replica.clone().run(self.clone(), settings, audits));
        }
        tokio::spawn(self.cluster.clone().run());
        tokio::spawn(prune(self.store.clone()));

        let faults = schedule.faults.iter().map(|&(at, fault, lasts)| {
            let world = self.clone();
            tokio::spawn(async move {
                sleep(at).await;
                world.suffer(fault, lasts).await;
            })
        });
        let faults = join_all(faults);
        schedule.workload.play(&self).await;
        faults.await;

        let mut violations = self.settle().await;
        violations.extend(self.disordered_histories().await);
        let (journal, network) = (self.stage.journal.lock(), self.network.lock());
        violations.extend(journal.violations());
        let (steps, sprung) = (network.steps.clone(), network.sprung.clone());
        let (digest, story) = (self.stage.digest(), self.stage.story());
        Report { violations, outcomes: journal.outcomes(), steps, sprung, digest, story }
    }

    /// Transitions are not in the change log, so they are read from the store, over a line that has no faults.
    async fn disordered_histories(&self) -> Vec<Violation> {
        let client = self.store.client(Line::new("checker".to_owned(), self.stage.clone(), Arc::default()));
        let kinds = [muster_build_tracker::kinds(), muster_worker_registry::kinds(), muster_machine_health::kinds()];
        let mut violations = Vec::new();
        for entry in kinds.concat().into_iter().flat_map(|kind| self.store.records(kind)) {
            let key = entry.key.clone();
            let read = client.call(async |mut rpc, cluster| {
                rpc.get_history(GetHistoryRequest { cluster, key, through_revision: i64::MAX }).await
            });
            violations.extend(match read.await {
                Ok(history) => muster_invariants::disorder(entry.key(), &history.transitions),
                Err(status) => Some(Invariant::HistoryInOrder.broken(format!("{} is unread: {status}", entry.key()))),
            });
        }
        violations
    }

    /// Waits until the records match the cluster and nothing is written. Returns what is amiss if that never comes.
    async fn settle(&self) -> Vec<Violation> {
        let began = Instant::now();
        loop {
            let (now, calm_since) = (self.stage.now(), self.network.lock().troubled_until.unwrap_or(self.stage.began));
            let last_write = self.stage.journal.lock().last_write().cloned().unwrap_or_default();
            let idle = now.since(last_write.0.max(self.cluster.with(|etcd| etcd.last_write))).min(calm_since.elapsed());
            let gives_up = calm_since.max(began).elapsed() > PATIENCE;
            if idle >= QUIET || gives_up {
                let mut amiss = self.stage.journal.lock().drift();
                let restless = || Invariant::Converges.broken(format!("writes do not cease; the last: {last_write:?}"));
                amiss.extend((idle < QUIET).then(restless));
                if amiss.is_empty() || gives_up {
                    return amiss;
                }
            }
            sleep(QUIET.checked_sub(idle).filter(|left| !left.is_zero()).unwrap_or(QUIET / 2)).await;
        }
    }
}

async fn prune(store: Arc<ModelStore>) {
    loop {
        sleep(EVIDENCE_RETENTION * 2).await;
        store.prune_evidence(EVIDENCE_RETENTION);
    }
}
