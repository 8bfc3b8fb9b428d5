//! Random faults in real processes, under churn, with clients that watch throughout.
//!
//! Two replicas of each service, as two sides, reach the stores, Postgres and the API server through relays. One task
//! kills and pauses them while another breaks what they stand on, so faults overlap.
//!
//! `MUSTER_CHAOS_SECONDS` and `MUSTER_CHAOS_SEED` make another run of it.

mod caller;
mod change_log;
mod checking;
mod churn;
mod client;
mod deliveries;
mod full_disk;
mod heartbeats;
mod journal;
mod memory;
mod network;
mod object_history;
mod outages;
mod processes;
mod random;
mod scram;
mod sides;
mod workers;

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use muster_sandbox::{Postgres, Sandbox, Service};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use self::{
    caller::Caller,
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
    sides::Sides,
    workers::{HEARTBEAT_TIMEOUT, Workers},
};
use crate::harness::{Backend, Lab, PATIENCE, Webhook, store_at};

const DOMAINS: [Service; 3] = [Service::WorkerRegistry, Service::BuildTracker, Service::MachineHealth];

/// Writes have ceased if there has been none for three rounds of the watcher.
const QUIET: Duration = Duration::from_secs(6);
/// After a long run, a pool replaces two dead workers every five minutes. All four of its workers may be dead.
const LONGEST_REPLACEMENT: Duration = Duration::from_secs(600);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Postgres demands SCRAM passwords, and has a disk with enough room for a run of this length.
async fn prepare_backend(sandbox: Sandbox, length: Duration) -> Backend {
    let mebibytes = 256 + 16 * length.as_secs().div_ceil(60);
    let mut postgres = Postgres::create_on_small_disk(&sandbox, mebibytes << 20).await.unwrap();
    scram::demand(&mut postgres).await;
    Backend::prepare_on(sandbox, postgres)
}

/// One client of each domain service, and one that goes through the gateways.
fn start_clients(lab: &Lab, sides: &Sides) -> Vec<Client> {
    let direct = DOMAINS.map(|service| Client::start(service, service.into(), sides.urls(lab, service)));
    let gateways = sides.gateways.each_ref().map(|gateway| gateway.grpc.url());
    direct.into_iter().chain([Client::start(Service::BuildTracker, "gateway", gateways)]).collect()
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
    let (seed, length) = (setting("MUSTER_CHAOS_SEED", 8), Duration::from_secs(setting("MUSTER_CHAOS_SECONDS", 105)));
    println!("seed {seed}, faults for {length:?}");
    let (mut random, webhook) = (Random::new(seed), Webhook::start().await);
    let mut lab = Lab::prepare_with(async |sandbox| prepare_backend(sandbox, length).await).await;
    let mut sides = Sides::prepare(&mut lab, &webhook.url);
    let network = Network::install(&mut lab, &mut sides.second).await;
    let caller = Caller::new(&Service::ALL.map(|service| sides.urls(&lab, service)));
    let churn = Churn::prepare(&mut lab, caller.clone()).await;
    let mut objects = ObjectHistory::start(&lab.cluster.client).await;
    sides.start(&mut lab).await;
    churn.hand_over(&lab).await;
    let clients = start_clients(&lab, &sides);
    let (workers, mut workers_task) = (Workers::new(&lab.cluster.client, caller.clone()), JoinSet::new());
    workers_task.spawn(workers.clone().run());

    let (start, mut change_log) = (Instant::now(), ChangeLogCopy::new());
    change_log.read(&lab.backend.postgres).await;
    let is_long = length >= LEAK_WINDOW * 2;
    let [first_gateway, second_gateway] = &mut sides.gateways;
    let first_side = [&mut lab.backend.replica, &mut lab.findings, first_gateway].into_iter().chain(&mut lab.replicas);
    let mut processes = Processes {
        sides: [first_side.collect(), sides.second.iter_mut().chain([second_gateway]).collect()],
        store: store_at(&network.operator.port),
        spare_side_0_from: start + if is_long { length / 3 } else { length * 2 },
        memory: Memory::default(),
        journal: caller.journal.clone(),
        leaders_hit: 0,
    };
    let mut infrastructure = Infrastructure {
        postgres: &mut lab.backend.postgres,
        cluster: &mut lab.cluster,
        network: &network,
        change_log: &mut change_log,
        churn: &churn,
        workers: &workers,
        random: random.fork(),
        journal: caller.journal.clone(),
        recoveries: Vec::new(),
        history_lost: Vec::new(),
    };
    let end = start + length;
    let process_faults = processes.inject_faults(random.fork(), end);
    let silences = workers.silence_some(random.fork(), end - HEARTBEAT_TIMEOUT);
    let (faults, outages, ()) = tokio::select! {
        caused = async { tokio::join!(process_faults, infrastructure.inject_faults(end), silences) } => caused,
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
    let check_deliveries = |change_log: &ChangeLogCopy| {
        let events: Vec<_> = webhook.sent_to("/").into_iter().map(|delivery| delivery.body).collect();
        deliveries::check(change_log, &events)
    };
    let (mut calls, mut last_call, mut last_hold_up) = (0, stopped, stopped);
    let mut watches = Vec::new();
    let unsettled = loop {
        assert!(workers_task.try_join_next().is_none(), "the workers have stopped");
        churn.collect_orphans().await;
        lab.catch_up().await;
        change_log.read(&lab.backend.postgres).await;
        checking.catch_up(&caller.journal, &mut objects, &change_log);
        let mut unsettled = checking.unsettled(QUIET);
        unsettled.extend(workers.settle(&lab, &change_log).await);
        unsettled.extend(check_deliveries(&change_log).err().into_iter().flatten());
        // This is the slowest check, so it waits until the log has stopped growing.
        if unsettled.is_empty() {
            watches = clients.iter().map(|client| client.check(&change_log)).collect();
            unsettled.extend(watches.iter().cloned().filter_map(Result::err));
        }
        // A route gets one notice at a time, so on a starved machine a backlog of them can outlast the usual patience.
        let calls_now = webhook.sent_to("/").len();
        if calls_now > calls {
            (calls, last_call) = (calls_now, Instant::now());
        }
        let is_delivering = last_call.elapsed() < QUIET * 4 && stopped.elapsed() < PATIENCE * 3;
        let is_replacing = unsettled.iter().any(|it| it.contains("ReplacementsLimited"));
        if is_replacing && stopped.elapsed() < LONGEST_REPLACEMENT {
            last_hold_up = Instant::now();
        }
        if unsettled.is_empty() || (last_hold_up.elapsed() > PATIENCE && !is_delivering) {
            break unsettled;
        }
        sleep(Duration::from_millis(500)).await;
    };
    let ((versions, writes), commits, undone) =
        (checking.versions, change_log.current().commits.len(), change_log.undone());
    println!("{versions} versions of objects, {writes} by Muster; {commits} commits, and {undone} more undone");
    println!("at rest {:.0?} after the faults stopped, {QUIET:?} of that with no write", stopped.elapsed());
    watches.into_iter().flatten().chain(check_deliveries(&change_log).ok()).for_each(|figures| println!("{figures}"));
    workers.assert_were_heard(&change_log);
    problems.extend(unsettled.into_iter().chain(checking.checker.violations().iter().map(ToString::to_string)));
    assert!(problems.is_empty(), "with seed {seed}:\n{}", problems.join("\n"));
    assert_eq!(lab.verdict(&["audit"]).await.1["drift"], json!([]));
    assert_all_domains_were_busy(&lab, start.elapsed()).await;
}
