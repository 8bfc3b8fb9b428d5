//! Random faults in real processes, under churn, with clients that watch throughout.
//!
//! Two replicas of each service, as two sides, reach the stores, Postgres and the API server through relays. One task
//! kills and pauses them while another breaks what they stand on, so faults overlap.
//!
//! `MUSTER_CHAOS_SECONDS` and `MUSTER_CHAOS_SEED` make another run of it.

mod change_log;
mod checking;
mod churn;
mod client;
mod memory;
mod network;
mod object_history;
mod outages;
mod processes;
mod random;

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use muster_sandbox::{Replica, Service};
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{
    change_log::ChangeLogCopy,
    checking::Checking,
    churn::Churn,
    client::Client,
    memory::{LEAK_WINDOW, Memory},
    network::Network,
    object_history::ObjectHistory,
    outages::{Infrastructure, Outage},
    processes::{Fault, Processes},
    random::Random,
};
use crate::harness::{Lab, PATIENCE, store_at};

const DOMAINS: [Service; 3] = [Service::WorkerRegistry, Service::BuildTracker, Service::MachineHealth];
/// Short retentions, so that pruning happens too, and memory levels off early.
const SETTINGS: [(&str, &str); 5] = [
    ("MUSTER_MANAGE_NAMESPACES", "default"),
    ("MUSTER_LEASE_DURATION", "3s"),
    ("MUSTER_WATCH_ROUND", "2s"),
    ("MUSTER_EVIDENCE_RETENTION", "30s"),
    ("MUSTER_LOG_RETENTION", "10m"),
];

/// Writes have ceased if there has been none for three rounds of the watcher.
const QUIET: Duration = Duration::from_secs(6);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Side 1, with the settings of both sides made. None has been started.
fn second_replicas(lab: &mut Lab) -> Vec<Replica> {
    let store = lab.backend.wiring.replica(Service::StateStore, None).unwrap();
    let mut second_side: Vec<_> =
        [store].into_iter().chain(Service::ALL[1..].iter().map(|it| lab.another(*it))).collect();
    for (service, second) in Service::ALL.into_iter().zip(&mut second_side) {
        lab.replica(service).program.command.envs(SETTINGS);
        second.program.command.envs(SETTINGS);
    }
    second_side
}

#[track_caller]
fn assert_each_happened<T: Debug + PartialEq>(all: &[T], caused: &[T]) {
    let count = |kind| (format!("{kind:?}"), caused.iter().filter(|it| *it == kind).count());
    let counts: BTreeMap<_, _> = all.iter().map(count).collect();
    println!("{} in all: {counts:?}", caused.len());
    assert!(counts.values().all(|count| *count > 0), "a kind of fault never happened");
}

/// Prints how the records stand, and sees that the churn reached each domain in both modes.
async fn assert_all_domains_were_busy(lab: &Lab, since: Duration) {
    let select = "
        SELECT format('%ss, %s: %s', kind, CASE WHEN managed THEN 'managed' ELSE 'tracked' END,
                      string_agg(count || ' ' || phase, ', ' ORDER BY phase))
        FROM (SELECT kind, managed, phase, count(*) FROM store.records
              WHERE kind IN ('build', 'worker', 'machine') AND update_time > now() - make_interval(secs => $1)
              GROUP BY 1, 2, 3) counts
        GROUP BY kind, managed ORDER BY 1";
    let query = sqlx::query_scalar::<_, String>(select).bind(since.as_secs_f64());
    let lines = query.fetch_all(&mut lab.backend.sql().await).await.unwrap();
    println!("{}", lines.join("\n"));
    assert_eq!(lines.len(), 6, "a domain was idle in one mode");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn after_every_kind_of_fault_the_invariants_hold_and_watching_clients_have_missed_nothing() {
    let (seed, length) = (setting("MUSTER_CHAOS_SEED", 8), Duration::from_secs(setting("MUSTER_CHAOS_SECONDS", 120)));
    println!("seed {seed}, faults for {length:?}");
    let (mut random, mut lab) = (Random::new(seed), Lab::prepare().await);
    let mut second_side = second_replicas(&mut lab);
    let network = Network::install(&mut lab, &mut second_side).await;
    let urls = Service::ALL.map(|service| [lab.replica(service).grpc.url(), second_side[service as usize].grpc.url()]);
    let churn = Churn::prepare(&mut lab, &urls).await;
    let mut objects = ObjectHistory::start(&lab.cluster.client).await;
    second_side.iter_mut().for_each(|second| second.program.start().unwrap());
    lab.start_all().await;
    churn.hand_over(&lab).await;
    let clients = DOMAINS.map(|service| Client::start(service, urls[service as usize].clone()));

    let (start, mut change_log) = (Instant::now(), ChangeLogCopy::new());
    change_log.read(&lab.backend.postgres).await;
    let is_long = length >= LEAK_WINDOW * 2;
    let first_side = [&mut lab.backend.replica].into_iter().chain(&mut lab.replicas);
    let mut processes = Processes {
        programs: [
            first_side.map(|it| &mut it.program).collect(),
            second_side.iter_mut().map(|it| &mut it.program).collect(),
        ],
        store: store_at(&network.operator.port),
        spare_side_0_from: start + if is_long { length / 3 } else { length * 2 },
        memory: Memory::default(),
        leaders_hit: 0,
    };
    let mut infrastructure = Infrastructure {
        postgres: &mut lab.backend.postgres,
        cluster: &mut lab.cluster,
        network: &network,
        change_log: &mut change_log,
        churn: &churn,
        random: random.fork(),
        recoveries: Vec::new(),
        history_lost: Vec::new(),
    };
    let (process_random, end) = (random.fork(), start + length);
    let (faults, outages) = tokio::select! {
        caused = async { tokio::join!(processes.inject_faults(process_random, end), infrastructure.inject_faults(end)) } => caused,
        _ = async { tokio::join!(churn.in_cluster(random.fork()), churn.through_api(random.fork())) } => unreachable!(),
    };
    let (stopped, history_lost) = (Instant::now(), infrastructure.history_lost);
    processes.inspect();
    infrastructure.recoveries.sort_by_key(|(taken, _)| *taken);
    println!("confirmed again after outages: {:.0?}", infrastructure.recoveries);
    println!("faults stopped after {:.0?}; {} hit a leader", start.elapsed(), processes.leaders_hit);
    assert_each_happened(&Fault::all(), &faults);
    assert_each_happened(&Outage::all(), &outages);
    let mut problems = processes.memory.check(if is_long { LEAK_WINDOW } else { Duration::ZERO });

    let mut checking = Checking::new(&history_lost);
    let unsettled = loop {
        churn.collect_orphans().await;
        lab.catch_up().await;
        change_log.read(&lab.backend.postgres).await;
        checking.catch_up(&mut objects, &change_log);
        let mut unsettled = checking.unsettled(QUIET);
        unsettled.extend(clients.iter().filter_map(|client| client.check(&change_log).err()));
        if unsettled.is_empty() || stopped.elapsed() > PATIENCE {
            break unsettled;
        }
        sleep(Duration::from_millis(500)).await;
    };
    let ((versions, writes), commits, undone) =
        (checking.versions, change_log.current().commits.len(), change_log.undone());
    println!("{versions} versions of objects, {writes} by Muster; {commits} commits, and {undone} more undone");
    println!("at rest {:.0?} after the faults stopped, {QUIET:?} of that with no write", stopped.elapsed());
    clients.iter().filter_map(|client| client.check(&change_log).ok()).for_each(|figures| println!("{figures}"));
    problems.extend(unsettled.into_iter().chain(checking.checker.violations().iter().map(ToString::to_string)));
    assert!(problems.is_empty(), "with seed {seed}:\n{}", problems.join("\n"));
    assert_eq!(lab.verdict(&["audit"]).await.1["drift"], json!([]));
    assert_all_domains_were_busy(&lab, start.elapsed()).await;
}
