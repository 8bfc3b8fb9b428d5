//! Playing one schedule.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use muster_api::store::GetHistoryRequest;
use muster_invariants::{Event, Invariant, Outcomes, Violation};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cluster::ModelCluster,
    network::{FaultPoint, Link, Network, RequestKind},
    process::{Component, Replica},
    recorder::Recorder,
    schedule::{Fault, Schedule},
    store::ModelStore,
    world::{Settings, World},
};

/// Nothing may be written for this long. It is more than a lease and a watch round.
const QUIET: Duration = Duration::from_secs(25);
/// How long after the last fault that may take to begin. It is twice the longest back-off.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(600);
/// A workload that waits for ever would fill memory, since virtual time never waits.
const WORKLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// Far less than the default, so that only the reconcilers' word keeps the evidence that they need.
const TOMBSTONE_RETENTION: Duration = Duration::from_secs(3);

/// What became of a schedule.
#[derive(Clone, Debug)]
pub struct Report {
    /// The invariants that were broken, but for the one that takes two runs to check.
    pub violations: Vec<Violation>,
    /// What to check that one with.
    pub outcomes: Outcomes,
    /// How many steps of each sort were taken.
    pub request_counts: BTreeMap<RequestKind, usize>,
    /// The traps that were reached.
    pub reached: Vec<FaultPoint>,
    /// A hash of all that was committed, and of when.
    pub digest: u64,
    /// All that happened in words, if that was asked for.
    pub trace: Vec<String>,
}

/// Plays a schedule on this thread. The same one always gives the same report.
pub fn run(schedule: &Schedule, keep_trace: bool) -> anyhow::Result<Report> {
    let settings = Settings::get()?;
    fastrand::seed(schedule.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    Ok(runtime.block_on(async { World::new(schedule, keep_trace).play(schedule, settings).await }))
}

impl World {
    fn new(schedule: &Schedule, keep_trace: bool) -> Self {
        let (recorder, components) =
            (Arc::new(Recorder::new(schedule.skew(), keep_trace)), schedule.workload.components());
        if !components.contains(&Component::Machines) {
            recorder.checker.lock().expect_no_records_of("Node");
        }
        Self {
            network: Arc::new(Mutex::new(Network {
                fault_points: schedule.fault_points.clone(),
                ..Network::default()
            })),
            store: ModelStore::new(recorder.clone()),
            cluster: ModelCluster::new(recorder.clone(), schedule.bookmarks, schedule.workload.machine_api()),
            webhook: Arc::default(),
            kinds: schedule.workload.sources().into(),
            replicas: components
                .iter()
                .flat_map(|component| (0..schedule.replicas).map(|number| Replica::new(*component, number)))
                .collect(),
            recorder,
        }
    }

    async fn play(self, schedule: &Schedule, settings: &'static Settings) -> Report {
        let audits = schedule.faults.iter().any(|(_, fault, _)| matches!(fault, Fault::EtcdRestore(_)));
        for replica in self.replicas.iter() {
            tokio::spawn(self.clone().run_replica(replica.clone(), settings, audits));
        }
        tokio::spawn(self.cluster.clone().run());
        tokio::spawn(prune(self.store.clone()));

        let faults = schedule.faults.iter().map(|&(at, fault, lasts)| {
            let world = self.clone();
            tokio::spawn(async move {
                sleep(at).await;
                world.inject(fault, lasts).await;
            })
        });
        let faults = join_all(faults);
        let has_ended = timeout(WORKLOAD_TIMEOUT, schedule.workload.play(&self)).await.is_ok();
        faults.await;

        let mut violations = self.settle().await;
        violations.extend((!has_ended).then(|| Invariant::Converges.broken("the workload never ends".to_owned())));
        violations.extend(self.check_histories().await);
        let (mut checker, network) = (self.recorder.checker.lock(), self.network.lock());
        for (began, lasts) in &network.faults {
            checker.note(self.recorder.now() - began.elapsed(), Event::Fault(*lasts));
        }
        violations.extend(checker.violations());
        let (request_counts, reached) = (network.request_counts.clone(), network.reached.clone());
        let (digest, trace) = (self.recorder.digest(), self.recorder.trace());
        Report { violations, outcomes: checker.outcomes(), request_counts, reached, digest, trace }
    }

    /// Transitions are not in the change log, so they are read from the store, over a line that has no faults.
    async fn check_histories(&self) -> Vec<Violation> {
        let client = self.store.client(Link::new("checker".to_owned(), self.recorder.clone(), Arc::default()));
        let kinds = [
            muster_build_tracker::kinds(),
            muster_worker_registry::kinds(),
            muster_machine_health::kinds(),
            muster_findings::kinds(),
        ];
        let mut violations = Vec::new();
        for entry in kinds.concat().into_iter().flat_map(|kind| self.store.records(kind)) {
            let key = entry.key.clone();
            let read = client.call(async |mut rpc, cluster| {
                rpc.get_history(GetHistoryRequest { cluster, key, through_revision: i64::MAX }).await
            });
            violations.extend(match read.await {
                Ok(history) => muster_invariants::check_history_order(entry.key(), &history.transitions),
                Err(status) => Some(Invariant::HistoryInOrder.broken(format!("{} is unread: {status}", entry.key()))),
            });
        }
        violations
    }

    /// Waits until the records match the cluster and nothing is written. Returns what is amiss if that never comes.
    async fn settle(&self) -> Vec<Violation> {
        let began = Instant::now();
        loop {
            let (now, faults_end) =
                (self.recorder.now(), self.network.lock().faults_end().unwrap_or(self.recorder.began));
            let last_write = self.recorder.checker.lock().last_write().cloned().unwrap_or_default();
            let idle = now.since(last_write.0.max(self.cluster.with(|etcd| etcd.last_write))).min(faults_end.elapsed());
            let gives_up = faults_end.max(began).elapsed() > SETTLE_TIMEOUT;
            if idle >= QUIET || gives_up {
                let mut violations = self.recorder.checker.lock().drift();
                if !self.replicas(Component::Findings).is_empty() {
                    let was_restored = self.recorder.checker.lock().era() > 0;
                    violations.extend(self.webhook.check(&self.store, was_restored));
                }
                let still_writing =
                    || Invariant::Converges.broken(format!("writes do not cease; the last: {last_write:?}"));
                violations.extend((idle < QUIET).then(still_writing));
                if violations.is_empty() || gives_up {
                    return violations;
                }
            }
            sleep(QUIET.checked_sub(idle).filter(|left| !left.is_zero()).unwrap_or(QUIET / 2)).await;
        }
    }
}

async fn prune(store: Arc<ModelStore>) {
    loop {
        sleep(TOMBSTONE_RETENTION * 2).await;
        store.prune_tombstones(TOMBSTONE_RETENTION);
    }
}
