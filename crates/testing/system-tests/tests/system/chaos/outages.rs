//! Faults in what Muster stands on, one at a time.

use std::time::Duration;

use muster_api::Time;
use muster_sandbox::{ControlPlane, Postgres};
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    change_log::{ChangeLogCopy, connect},
    churn::Churn,
    full_disk,
    journal::Journal,
    network::{Link, Network},
    random::Random,
    scram,
    workers::{HEARTBEAT_TIMEOUT, Workers},
};
use crate::harness::{Relay, binary, store_at, until, until_ok};

/// Well above the longest timeout on a silent connection.
const RECOVERY: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    PostgresCrash,
    Failover,
    Restore,
    FullDiskRefusesCommits,
    FullDiskStopsPostgres,
    ApiServerRestart,
    LateWorkers,
    Hang(Link),
}

impl Outage {
    pub fn all() -> Vec<Self> {
        let hangs = [Link::Store, Link::Postgres, Link::ApiServer].map(Self::Hang);
        let full_disks = [Self::FullDiskRefusesCommits, Self::FullDiskStopsPostgres];
        let others = [Self::PostgresCrash, Self::Failover, Self::Restore, Self::ApiServerRestart, Self::LateWorkers];
        others.into_iter().chain(full_disks).chain(hangs).collect()
    }
}

pub struct Infrastructure<'a> {
    pub postgres: &'a mut Postgres,
    pub cluster: &'a mut ControlPlane,
    pub network: &'a Network,
    pub change_log: &'a mut ChangeLogCopy,
    pub churn: &'a Churn,
    pub workers: &'a Workers,
    pub random: Random,
    pub journal: Journal,
    /// How long after an outage every feed was confirmed again, while processes were still being harmed.
    pub recoveries: Vec<(Duration, Outage)>,
    /// When the API server was killed, and with it its watch history.
    pub history_lost: Vec<Time>,
}

impl Infrastructure<'_> {
    /// Returns the outages that it caused. All are then over, and effects are not paused.
    pub async fn inject_faults(&mut self, end: Instant) -> Vec<Outage> {
        let mut caused = Vec::new();
        for outage in self.random.shuffled_rounds(Outage::all(), end) {
            // The first round must fit into the shortest run.
            let [shortest, longest] = if caused.len() < Outage::all().len() { [1, 4] } else { [2, 10] };
            self.random.wait(Duration::from_secs(shortest)..Duration::from_secs(longest)).await;
            let began = Instant::now();
            match outage {
                Outage::PostgresCrash => self.crash().await,
                Outage::Failover => self.fail_over().await,
                Outage::Restore => self.restore().await,
                Outage::FullDiskRefusesCommits => {
                    let store = store_at(&self.network.operator.port);
                    full_disk::refuse_commits(self.postgres, &store, &mut self.random).await;
                }
                Outage::FullDiskStopsPostgres => full_disk::stop_postgres(self.postgres, &mut self.random).await,
                Outage::ApiServerRestart => self.restart_api_server().await,
                Outage::LateWorkers => self.cut_off_until_workers_are_late().await,
                Outage::Hang(link) => while !self.network.hang(link, &mut self.random).await {},
            }
            self.journal.note_fault(began);
            self.change_log.read(self.postgres).await;
            caused.push(outage);
            // The first round has no time for this. Later it shows that Muster gets over an outage with no help.
            if caused.len() > Outage::all().len() && !self.random.one_in(3) {
                timeout_at(end, self.await_recovery(outage)).await.ok();
            }
        }
        self.network.close_forgotten();
        caused
    }

    async fn await_recovery(&mut self, outage: Outage) {
        let start = Instant::now();
        timeout(RECOVERY, self.churn.until_recorded())
            .await
            .unwrap_or_else(|_| panic!("Muster is stuck after {outage:?}"));
        self.recoveries.push((start.elapsed(), outage));
    }

    async fn crash(&mut self) {
        self.postgres.program.kill();
        self.random.wait_up_to(3).await;
        self.postgres.start().await.unwrap();
    }

    /// Postgres is away for most of a heartbeat timeout, and the workers stay away for half a timeout more. Only a Muster
    /// that counts its own outage times them out. Workers that came back at once would be heard before it could.
    async fn cut_off_until_workers_are_late(&mut self) {
        self.network.point(Link::Postgres, &[]);
        sleep(HEARTBEAT_TIMEOUT * 4 / 5).await;
        self.workers.hold_until(Instant::now() + HEARTBEAT_TIMEOUT / 2);
        self.network.point(Link::Postgres, &[self.postgres.address()]);
        sleep(HEARTBEAT_TIMEOUT / 2).await;
    }

    /// To an asynchronous standby, which may have fallen behind.
    async fn fail_over(&mut self) {
        let replication = Relay::start(&[self.postgres.address()]).await;
        let standby = self.postgres.standby(&replication.port).await.unwrap();
        let mut sql = connect(self.postgres).await;
        let streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'";
        until_ok(async || sqlx::query_scalar::<_, i64>(streaming).fetch_one(&mut sql).await, |count| *count == 1).await;
        if !self.random.one_in(3) {
            replication.hang();
        }
        self.random.wait_up_to(3).await;

        self.close_era().await;
        *self.postgres = standby;
        drop(replication);
        let mut sql = connect(self.postgres).await;
        assert!(sqlx::query_scalar::<_, bool>("SELECT pg_promote()").fetch_one(&mut sql).await.unwrap());
        self.open_era().await;
        self.resume_later().await;
    }

    /// The manual stops the stores for this. Here they are only cut off, so they must also forget what they knew.
    async fn restore(&mut self) {
        let url = self.postgres.url();
        self.run("pg_dump", &["--format=custom", "--compress=0", "--file=dump", &url]).await;
        self.random.wait(Duration::from_secs(2)..Duration::from_secs(6)).await;

        self.network.point(Link::Store, &[]);
        self.close_era().await;
        self.run("pg_restore", &["--clean", "--single-transaction", "--dbname", &url, "dump"]).await;
        self.open_era().await;
        if self.random.one_in(3) {
            self.tell_store("restored").await;
        }
        self.network.point(Link::Store, &self.network.stores);
        self.resume_later().await;
    }

    /// Cuts the stores off, so that the archive gets every commit that is about to be undone.
    async fn close_era(&mut self) {
        self.network.point(Link::Postgres, &[]);
        let mut sql = connect(self.postgres).await;
        let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'muster'";
        until_ok(async || sqlx::query_scalar::<_, i64>(sessions).fetch_one(&mut sql).await, |count| *count == 0).await;
        self.change_log.read(self.postgres).await;
    }

    /// Lets the stores back, and waits until one has noticed that the database is another.
    async fn open_era(&mut self) {
        scram::assert_is_demanded(self.postgres).await;
        self.change_log.begin_era(self.postgres).await;
        self.network.point(Link::Postgres, &[self.postgres.address()]);
        let (mut sql, noticed) = (connect(self.postgres).await, "SELECT server = store.server() FROM store.clusters");
        until_ok(async || sqlx::query_scalar::<_, bool>(noticed).fetch_one(&mut sql).await, |is_noticed| *is_noticed)
            .await;
    }

    async fn resume_later(&mut self) {
        self.random.wait(Duration::from_secs(1)..Duration::from_secs(5)).await;
        self.tell_store("resume").await;
    }

    async fn run(&self, tool: &str, arguments: &[&str]) {
        let mut program = self.postgres.tool(tool);
        program.command.args(arguments);
        program.run().await.unwrap();
    }

    async fn tell_store(&self, verb: &str) {
        let mut command = Command::new(binary());
        command.env_clear().args(["store", verb, "--store", &self.network.operator.port.url()]);
        until(async || command.output().await.unwrap(), |output| output.status.success()).await;
    }

    async fn restart_api_server(&mut self) {
        let client = self.cluster.client.clone();
        let [_, api_server, _] = self.cluster.programs();
        api_server.kill();
        self.history_lost.push(jiff::Timestamp::now().into());
        api_server.start().unwrap();
        let probe = async || client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap()).await.is_ok();
        api_server.wait_until(probe).await.unwrap();
    }
}
