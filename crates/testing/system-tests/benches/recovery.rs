//! How long after a leader is killed, or told to stop, the records are true again.
//!
//! Each service but the store has two replicas, with the default lease and watch round. A sample is the time from the
//! signal until a change that is made to the cluster at that moment shows in the API. The stopped replica is started
//! again only after that, so it is always the other that takes over. `MUSTER_RECOVERY_ROUNDS` sets the samples for
//! each service and signal, and an argument of `SIGKILL` or `SIGTERM` leaves out the other.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "panicking is how it fails")]

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/system/harness/mod.rs"]
mod harness;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    process::ExitCode,
    time::{Duration, Instant},
};

use futures::future::join_all;
use muster_api::v1::{
    build_tracker_client::BuildTrackerClient, machine_health_client::MachineHealthClient,
    worker_registry_client::WorkerRegistryClient, *,
};
use muster_sandbox::{
    Replica, Service,
    manifests::{job, node, workload},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tonic::{Status, transport::Endpoint};

use crate::harness::{FOREVER, Lab, until, until_ok};

const DOMAINS: [Service; 3] = [Service::WorkerRegistry, Service::BuildTracker, Service::MachineHealth];
const TARGETS: [(Signal, Duration); 2] =
    [(Signal::SIGKILL, Duration::from_secs(15)), (Signal::SIGTERM, Duration::from_secs(3))];
/// How often a leader renews its lease. A signal may come at any point between two renewals.
const RENEWAL: Duration = Duration::from_secs(3);

/// An object whose record is true, and that is about to change.
struct Subject {
    domain: Service,
    object: Value,
    /// Finds its record.
    filter: String,
}

struct Bench {
    /// In the order of `Service::ALL`, less the store. The lab's own are not used.
    pairs: Vec<RefCell<[Replica; 2]>>,
    lab: Lab,
}

impl Bench {
    async fn start() -> Self {
        let mut lab = Lab::prepare().await;
        lab.restart(Service::StateStore);
        let replica = |service| {
            let mut replica = lab.another(service);
            replica.program.command.env_remove("MUSTER_WATCH_ROUND").env_remove("MUSTER_LEASE_DURATION");
            replica.program.start().unwrap();
            replica
        };
        let pairs = Service::ALL[1..].iter().map(|service| RefCell::new([*service; 2].map(replica))).collect();
        lab.create(&workload("StatefulSet", "db", 1, &[])).await;
        let mut spare = node("spare", None);
        spare["spec"]["unschedulable"] = json!(true);
        lab.create(&spare).await;
        Self { pairs, lab }
    }

    fn pair(&self, service: Service) -> &RefCell<[Replica; 2]> {
        &self.pairs[service as usize - 1]
    }

    /// Waits until a replica holds the lease, and returns which.
    async fn leader(&self, service: Service) -> usize {
        let look = async || {
            let holder = self.lab.backend.store.lease(service.into()).await.ok()?.holder;
            let holds = |it: &mut Replica| it.program.id().is_some_and(|id| holder.contains(&format!("/{id}/")));
            self.pair(service).borrow_mut().iter_mut().position(holds)
        };
        until(look, Option::is_some).await.unwrap()
    }

    /// Waits until one replica of a domain lists a record that matches.
    async fn recorded(&self, domain: Service, replica: usize, filter: String) {
        let channel = Endpoint::from_shared(self.pair(domain).borrow()[replica].grpc.url()).unwrap().connect_lazy();
        macro_rules! count {
            ($client:ident.$method:ident($request:ident).$records:ident) => {{
                let request = $request { filter: filter.clone(), ..Default::default() };
                $client::new(channel.clone()).$method(request).await?.into_inner().$records.len()
            }};
        }
        let count = async || {
            Ok::<_, Status>(match domain {
                Service::BuildTracker => count!(BuildTrackerClient.list_builds(ListBuildsRequest).builds),
                Service::WorkerRegistry => count!(WorkerRegistryClient.list_workers(ListWorkersRequest).workers),
                _ => count!(MachineHealthClient.list_machines(ListMachinesRequest).machines),
            })
        };
        until_ok(count, |count| *count == 1).await;
    }

    /// A running Job, a ready pod or a ready Node.
    async fn subject(&self, domain: Service) -> Subject {
        let (object, field, state) = match domain {
            Service::BuildTracker => {
                let name = format!("job-{}", rand::random::<u32>());
                (self.lab.create(&job(&name, FOREVER)).await, "source.uid", "phase = RUNNING")
            }
            Service::WorkerRegistry => {
                let pool = self.lab.get(&workload("StatefulSet", "db", 1, &[])).await.unwrap();
                (self.lab.running_pods(&pool).await.remove(0), "pod.uid", "phase = READY")
            }
            _ => (self.set_node(None).await, "node.uid", "health = HEALTHY"),
        };
        let filter = format!("{field} = {}", object["metadata"]["uid"]);
        self.recorded(domain, 0, format!("{filter} AND {state}")).await;
        Subject { domain, object, filter }
    }

    async fn set_node(&self, unready_for: Option<Duration>) -> Value {
        let spare = node("spare", unready_for);
        self.lab.patch(&spare, json!({"status": spare["status"]})).await;
        self.lab.get(&spare).await.unwrap()
    }

    /// Deletes the Job or the pod, or makes the Node unready, and waits until a replica says so.
    async fn change(&self, Subject { domain, object, filter }: Subject, replica: usize) {
        let state = if domain == Service::MachineHealth {
            self.set_node(Some(Duration::ZERO)).await;
            "health = SUSPECT"
        } else {
            self.lab.delete(&object).await;
            if domain == Service::BuildTracker { "phase = CANCELLED" } else { "phase = STOPPED" }
        };
        self.recorded(domain, replica, format!("{filter} AND {state}")).await;
    }

    /// Stops the leader of `service`, and times a change in each of `domains`.
    async fn sample(&self, service: Service, signal: Signal, domains: &[Service]) -> Duration {
        let subjects = join_all(domains.iter().map(|domain| self.subject(*domain))).await;
        tokio::time::sleep(RENEWAL.mul_f64(rand::random())).await;
        let leader = self.leader(service).await;

        let start = Instant::now();
        self.pair(service).borrow_mut()[leader].program.signal(signal);
        join_all(subjects.into_iter().map(|subject| self.change(subject, 1 - leader))).await;
        // In case the old leader still saw the change.
        until(async || self.leader(service).await, |now| *now != leader).await;
        let taken = start.elapsed();

        until(async || self.pair(service).borrow_mut()[leader].program.id(), Option::is_none).await;
        self.pair(service).borrow_mut()[leader].program.start().unwrap();
        let admin = self.pair(service).borrow()[leader].admin.address();
        until(async || muster_sandbox::http_get(admin, "/readyz").await, |answer| matches!(answer, Some((200, _))))
            .await;
        taken
    }
}

/// Prints a row, and returns its p99. Percentiles are by nearest rank.
fn report(signal: Signal, name: &str, mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
    let [p50, p99, max] = [50, 99, 100].map(|percent| at(percent).as_secs_f64());
    println!("{signal} {name:<16} {:>4} samples  p50 {p50:5.2} s  p99 {p99:5.2} s  max {max:5.2} s", samples.len());
    at(99)
}

#[tokio::main]
async fn main() -> ExitCode {
    let rounds = std::env::var("MUSTER_RECOVERY_ROUNDS").map_or(Some(25), |text| text.parse::<usize>().ok());
    let rounds = rounds.filter(|rounds| *rounds > 0).expect("MUSTER_RECOVERY_ROUNDS must be a number above 0");
    let (bench, mut verdict) = (Bench::start().await, ExitCode::SUCCESS);
    let named: Vec<Signal> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    for (signal, target) in TARGETS.into_iter().filter(|(signal, _)| named.is_empty() || named.contains(signal)) {
        let mut samples = BTreeMap::<&str, Vec<Duration>>::new();
        for _ in 0..rounds {
            let watcher = bench.sample(Service::KubeWatcher, signal, &DOMAINS).await;
            samples.entry(Service::KubeWatcher.into()).or_default().push(watcher);
            // The domains do not depend on each other, so they can be sampled at once.
            let own =
                join_all(DOMAINS.iter().map(|domain| bench.sample(*domain, signal, std::slice::from_ref(domain))));
            DOMAINS
                .into_iter()
                .zip(own.await)
                .for_each(|(it, taken)| samples.entry(it.into()).or_default().push(taken));
        }
        for (service, samples) in &samples {
            report(signal, service, samples.clone());
        }
        if report(signal, "all", samples.into_values().flatten().collect()) >= target {
            println!("That misses the target of {target:?}.");
            verdict = ExitCode::FAILURE;
        }
    }
    verdict
}
