//! Postgres and Muster's services with their default settings, and what they use.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use muster_api::store::AcquireLeaseRequest;
use muster_sandbox::{Postgres, Replica, Sandbox, Service, Wiring};
use muster_store_client::{Settings, Store};
use nix::sys::signal::Signal;
use sqlx::{Connection, PgConnection};
use tonic::transport::{Channel, Endpoint};

use crate::{load::until, report::Figure};

pub const HEAD_REVISION: &str = "SELECT revision FROM store.clusters";

pub struct Installation {
    /// In the order of [`Service::with_findings`].
    replicas: Vec<Replica>,
    wiring: Wiring,
    pub postgres: Postgres,
    pub sql: PgConnection,
}

impl Installation {
    /// An empty database, with the store running on it.
    pub async fn start(sandbox: &Sandbox, kubeconfig: Option<PathBuf>) -> anyhow::Result<Self> {
        let (postgres, binary) = (Postgres::create(sandbox).await?, std::env::current_exe()?.with_file_name("muster"));
        let wiring =
            Wiring { sandbox: sandbox.clone(), binary, database_url: postgres.url(), kubeconfig, interactive: false };
        let mut muster =
            Self { replicas: wiring.replicas()?, wiring, sql: PgConnection::connect(&postgres.url()).await?, postgres };
        for replica in &mut muster.replicas {
            replica.program.command.env_remove("MUSTER_LEASE_DURATION");
        }
        muster.run(&[Service::StateStore]).await?;
        // That makes the cluster known to the store.
        let (lease, holder) = ("benchmark".to_owned(), "benchmark".to_owned());
        let bid = |cluster| AcquireLeaseRequest {
            cluster,
            lease,
            holder,
            duration: Some(Default::default()),
            follows: Vec::new(),
        };
        muster.store()?.call(async |mut rpc, cluster| rpc.acquire_lease(bid(cluster)).await).await?;
        Ok(muster)
    }

    pub fn replica(&mut self, service: Service) -> &mut Replica {
        &mut self.replicas[service as usize]
    }

    /// Starts some services, and waits until they are ready.
    pub async fn run(&mut self, services: &[Service]) -> anyhow::Result<()> {
        services.iter().try_for_each(|service| self.replica(*service).program.start())?;
        for service in services {
            self.replica(*service).ready().await?;
        }
        Ok(())
    }

    /// Stops them all gracefully, the store last.
    pub async fn stop(&mut self) -> anyhow::Result<()> {
        for replica in self.replicas.iter_mut().rev().filter_map(|it| it.program.id().map(|_| it)) {
            replica.program.signal(Signal::SIGTERM);
            replica.program.wait().await?;
        }
        Ok(())
    }

    /// A running gateway in front of the domain services.
    pub async fn gateway(&self) -> anyhow::Result<Replica> {
        let mut gateway = self.wiring.gateway(&self.replicas)?;
        gateway.program.start()?;
        gateway.ready().await?;
        Ok(gateway)
    }

    /// A client of the store, with a connection of its own.
    pub fn store(&self) -> anyhow::Result<Store> {
        let store = self.replicas[Service::StateStore as usize].grpc.url().parse()?;
        Store::new(&Settings { store, cluster: "default".to_owned(), ..Settings::default() })
    }

    /// A new connection to a service.
    pub fn channel(&self, service: Service) -> anyhow::Result<Channel> {
        Ok(Endpoint::from_shared(self.replicas[service as usize].grpc.url())?.connect_lazy())
    }

    /// The answer to a query for one number.
    pub async fn number(&mut self, query: &'static str) -> anyhow::Result<i64> {
        Ok(sqlx::query_scalar(query).fetch_one(&mut self.sql).await?)
    }

    /// Starts the other four services on an empty database, and waits until every pod and Node has its record.
    pub async fn first_sync(&mut self, pods: usize, nodes: usize) -> anyhow::Result<()> {
        self.run(&Service::ALL[1..]).await?;
        // Counting costs Postgres more than a little, so it begins only when there is a commit for each record.
        let count = "SELECT count(*) FROM store.entries
                     WHERE cluster = 'default' AND kind IN ('worker', 'machine') AND (ended_at IS NULL OR create_time IS NULL)";
        let all = i64::try_from(pods + nodes)?;
        until("every pod and Node has a record", Duration::from_millis(200), async || {
            Ok(self.number(HEAD_REVISION).await? >= all && self.number(count).await? >= all)
        })
        .await
    }

    /// The most memory that each running service has had resident, added up. Each counts the binary's pages anew.
    pub fn peak_memory(&mut self) -> anyhow::Result<Figure> {
        Ok(Figure(self.peaks()?.iter().map(|(_, peak)| peak.0).sum(), "MiB"))
    }

    /// The same, less all but the largest of their mapped files.
    pub fn peak_memory_shared(&mut self) -> anyhow::Result<Figure> {
        let files: Vec<_> = self.memory_of_each("RssFile:")?.iter().map(|(_, size)| size.0).collect();
        let repeated = files.iter().sum::<f64>() - files.iter().copied().fold(0.0, f64::max);
        Ok(Figure(self.peak_memory()?.0 - repeated, "MiB"))
    }

    /// The most that each has had resident.
    pub fn peaks(&mut self) -> anyhow::Result<Vec<(Service, Figure)>> {
        self.memory_of_each("VmHWM:")
    }

    fn memory_of_each(&mut self, field: &str) -> anyhow::Result<Vec<(Service, Figure)>> {
        let size = |(service, status): (_, String)| {
            let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
            Ok((service, Figure(kib.context("a process has no size")?.parse::<f64>()? / 1024.0, "MiB")))
        };
        self.read_of_each("status")?.into_iter().map(size).collect()
    }

    /// The processor time that the running services have used.
    pub fn processor_time(&mut self) -> anyhow::Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stats = self.read_of_each("stat")?;
        let ticks = stats.iter().flat_map(|(_, stat)| stat.split_whitespace().skip(13).take(2));
        Ok(TICK * ticks.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    fn read_of_each(&mut self, file: &str) -> anyhow::Result<Vec<(Service, String)>> {
        let running =
            Service::with_findings().filter_map(|service| Some((service, self.replica(service).program.id()?)));
        running.map(|(service, id)| Ok((service, std::fs::read_to_string(format!("/proc/{id}/{file}"))?))).collect()
    }

    /// The size on disk of some of the store's tables, with their indexes, for each of `count` things.
    pub async fn bytes_each(&mut self, tables: &[&str], count: usize) -> anyhow::Result<Figure> {
        let size = "SELECT sum(pg_total_relation_size('store.' || name))::float8 FROM unnest($1) name";
        let bytes: f64 = sqlx::query_scalar(size).bind(tables).fetch_one(&mut self.sql).await?;
        Ok(Figure(bytes / count as f64, "bytes"))
    }
}
