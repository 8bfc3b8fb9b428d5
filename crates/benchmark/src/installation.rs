//! Postgres and Muster's services with their default settings, and what they use.

use std::{net::SocketAddr, path::PathBuf, rc::Rc, time::Duration};

use muster_api::store::AcquireLeaseRequest;
use muster_sandbox::{Postgres, Replica, Sandbox, Service, Wiring};
use muster_store_client::{Settings, Store};
use nix::sys::signal::Signal;
use sqlx::{Connection, PgConnection};
use tonic::transport::{Channel, Endpoint};

use crate::{load::until, memory, report::Figure};

pub const HEAD_REVISION: &str = "SELECT revision FROM store.clusters";

pub struct Installation {
    /// In the order of [`Service::with_findings`].
    replicas: Vec<Replica>,
    gateway: Option<Replica>,
    wiring: Wiring,
    cluster: String,
    pub postgres: Rc<Postgres>,
    pub sql: PgConnection,
}

/// The `muster` that is measured.
pub fn binary() -> std::io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("muster"))
}

impl Installation {
    /// An empty database, with the store running on it.
    pub async fn start(sandbox: &Sandbox, kubeconfig: Option<PathBuf>) -> anyhow::Result<Self> {
        Self::start_on(sandbox, Rc::new(Postgres::create(sandbox).await?), "default", kubeconfig).await
    }

    /// The store of a cluster, running on a database that others may share.
    pub async fn start_on(
        sandbox: &Sandbox,
        postgres: Rc<Postgres>,
        cluster: &str,
        kubeconfig: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let (binary, database_url) = (binary()?, postgres.url());
        let sql = PgConnection::connect(&database_url).await?;
        let wiring = Wiring { sandbox: sandbox.clone(), binary, database_url, kubeconfig, interactive: false };
        let mut muster =
            Self { replicas: wiring.replicas()?, gateway: None, wiring, cluster: cluster.to_owned(), postgres, sql };
        for replica in &mut muster.replicas {
            replica.program.command.env_remove("MUSTER_LEASE_DURATION").env("MUSTER_CLUSTER", cluster);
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

    /// Starts a gateway in front of the domain services, and returns its address.
    pub async fn run_gateway(&mut self) -> anyhow::Result<SocketAddr> {
        let gateway = self.gateway.insert(self.wiring.gateway(&self.replicas)?);
        gateway.program.start()?;
        gateway.ready().await?;
        Ok(gateway.grpc.address())
    }

    /// Restarts the store so that it prunes no record.
    pub async fn keep_everything(&mut self) -> anyhow::Result<()> {
        self.replica(Service::StateStore).program.command.env("MUSTER_RETENTION", "3650d");
        self.run(&[Service::StateStore]).await
    }

    /// Waits until the store has packed every hour of builds, as it would have done when the hour passed.
    pub async fn until_packed(&mut self) -> anyhow::Result<()> {
        let loose = "SELECT count(*) FROM store.segments WHERE body IS NULL";
        until("all hours are packed", Duration::from_secs(1), async || Ok(self.number(loose).await? == 0)).await
    }

    /// A client of the store, with a connection of its own.
    pub fn store(&self) -> anyhow::Result<Store> {
        let store = self.replicas[Service::StateStore as usize].grpc.url().parse()?;
        Store::new(&Settings { store, cluster: self.cluster.clone(), ..Settings::default() })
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
        self.until_synced(pods, nodes).await
    }

    /// Waits until every pod and Node has its record.
    pub async fn until_synced(&mut self, pods: usize, nodes: usize) -> anyhow::Result<()> {
        // Counting costs Postgres more than a little, so it begins only when there is a commit for each record.
        let count = "SELECT CASE WHEN revision >= $2 THEN (
                         SELECT count(*) FROM store.entries WHERE cluster = $1 AND kind IN ('worker', 'machine')
                            AND (ended_at IS NULL OR create_time IS NULL)) >= $2 ELSE false END
                     FROM store.clusters WHERE name = $1";
        let all = i64::try_from(pods + nodes)?;
        until("every pod and Node has a record", Duration::from_millis(100), async || {
            Ok(sqlx::query_scalar(count).bind(&self.cluster).bind(all).fetch_one(&mut self.sql).await?)
        })
        .await
    }

    /// The name and the process id of each running service.
    pub fn processes(&mut self) -> Vec<(&'static str, u32)> {
        let names = Service::with_findings().map(<&str>::from).chain(["gateway"]);
        let replicas = self.replicas.iter_mut().chain(&mut self.gateway);
        names.zip(replicas).filter_map(|(name, replica)| Some((name, replica.program.id()?))).collect()
    }

    /// The most memory that each running service has had resident, added up. Each counts the binary's pages anew.
    pub fn peak_memory(&mut self) -> anyhow::Result<Figure> {
        Ok(Figure(self.peaks()?.iter().map(|(_, peak)| peak.0).sum(), "MiB"))
    }

    /// The most that each has had resident.
    pub fn peaks(&mut self) -> anyhow::Result<Vec<(&'static str, Figure)>> {
        self.processes().into_iter().map(|(name, id)| Ok((name, memory::peak_resident(id)?))).collect()
    }

    /// The processor time that the running services have used.
    pub fn processor_time(&mut self) -> anyhow::Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stats = self.processes().into_iter().map(|(_, id)| std::fs::read_to_string(format!("/proc/{id}/stat")));
        let stats = stats.collect::<Result<Vec<_>, _>>()?;
        let ticks = stats.iter().flat_map(|stat| stat.split_whitespace().skip(13).take(2));
        Ok(TICK * ticks.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    /// The size on disk of some of the store's tables, with their indexes, for each of `count` things.
    pub async fn bytes_each(&mut self, tables: &[&str], count: usize) -> anyhow::Result<Figure> {
        let size = "SELECT sum(pg_total_relation_size('store.' || name))::float8 FROM unnest($1) name";
        let bytes: f64 = sqlx::query_scalar(size).bind(tables).fetch_one(&mut self.sql).await?;
        Ok(Figure(bytes / count as f64, "bytes"))
    }
}
