//! Postgres and one state-store.

use std::time::Duration;

use muster_api::{
    duration,
    store::{AcquireLeaseRequest, Fence, Guard, Transaction, Write, commit_response::Outcome},
};
use muster_sandbox::{Port, Postgres, Replica, Service, Wiring, Yard};
use muster_store_client::{Settings, Store, transaction};
use sqlx::{Connection, PgConnection};

use super::{BINARY, until_ok};

pub struct Backend {
    pub replica: Replica,
    pub postgres: Postgres,
    pub wiring: Wiring,
    /// A client for the cluster `default`.
    pub store: Store,
}

impl Backend {
    /// Postgres running and empty, and a state-store that has not been started.
    pub async fn prepare(yard: Yard) -> Self {
        let postgres = Postgres::create(&yard).await.unwrap();
        let wiring =
            Wiring { yard, binary: BINARY.into(), database_url: postgres.url(), kubeconfig: None, interactive: false };
        let replica = wiring.replica(Service::StateStore, None).unwrap();
        Self { store: store_at(&replica.grpc), replica, postgres, wiring }
    }

    /// A running store with these variables, which knows the cluster `default`.
    pub async fn start(variables: &[(&str, &str)]) -> Self {
        let mut backend = Self::prepare(Yard::new().unwrap()).await;
        backend.replica.program.command.envs(variables.iter().copied());
        backend.restart().await;
        backend
    }

    /// Kills the store, starts it, and waits until the client can reach it.
    pub async fn restart(&mut self) {
        self.replica.program.start().unwrap();
        self.replica.ready().await.unwrap();
        self.reachable().await;
    }

    pub async fn reachable(&self) {
        until_ok(
            async || {
                self.store
                    .call(async |mut rpc, cluster| rpc.acquire_lease(bid(cluster, "setup", "test", 1, &[])).await)
                    .await
            },
            |_| true,
        )
        .await;
    }

    /// Another running replica on the same database, and a client of it.
    pub async fn second(&self) -> (Replica, Store) {
        let mut replica = self.wiring.replica(Service::StateStore, None).unwrap();
        replica.program.start().unwrap();
        replica.ready().await.unwrap();
        let store = store_at(&replica.grpc);
        (replica, store)
    }

    pub async fn sql(&self) -> PgConnection {
        PgConnection::connect(&self.postgres.url()).await.unwrap()
    }

    pub async fn incarnation(&self) -> i64 {
        until_ok(async || self.store.get(Vec::new()).await, |_| true).await.incarnation
    }

    /// Commits with no lease.
    pub async fn send(&self, transactions: Vec<Transaction>) -> Vec<Outcome> {
        self.store.commit(self.incarnation().await, None, transactions).await.unwrap().outcomes
    }

    /// Commits one transaction with no lease.
    pub async fn commit(&self, guards: Vec<Guard>, writes: Vec<Write>) -> Outcome {
        self.send(vec![transaction(guards, writes)]).await.remove(0)
    }

    /// Commits writes that must succeed, and returns their revision.
    pub async fn write(&self, writes: impl IntoIterator<Item = Write>) -> i64 {
        let outcome = self.commit(Vec::new(), writes.into_iter().collect()).await;
        assert_ne!(outcome.revision, 0, "{outcome:?}");
        outcome.revision
    }

    /// Bids once for the lease `lease`.
    pub async fn acquire(&self, holder: &str, seconds: u64, follows: &[&str]) -> Option<Fence> {
        let call = async |mut rpc: muster_store_client::Rpc, cluster| {
            rpc.acquire_lease(bid(cluster, "lease", holder, seconds, follows)).await
        };
        self.store.call(call).await.unwrap().fence
    }
}

fn bid(cluster: String, lease: &str, holder: &str, seconds: u64, follows: &[&str]) -> AcquireLeaseRequest {
    let (duration, follows) =
        (Some(duration::to_proto(Duration::from_secs(seconds))), follows.iter().map(ToString::to_string).collect());
    AcquireLeaseRequest { cluster, lease: lease.into(), holder: holder.into(), duration, follows }
}

/// A client of the store at `port`, for the cluster `default`.
pub fn store_at(port: &Port) -> Store {
    Store::new(&Settings { store: port.url().parse().unwrap(), cluster: "default".into(), ..Settings::default() })
        .unwrap()
}

impl Drop for Backend {
    /// Shows the end of Muster's logs when a test fails.
    fn drop(&mut self) {
        let logs = std::fs::read_dir(self.wiring.yard.logs()).into_iter().flatten().flatten();
        for log in logs.filter(|_| std::thread::panicking()) {
            let text = std::fs::read_to_string(log.path()).unwrap_or_default();
            let ours: Vec<_> =
                text.lines().filter(|line| line.contains("\"muster") || line.starts_with("error")).collect();
            eprintln!("--- {}\n{}", log.file_name().display(), ours[ours.len().saturating_sub(12)..].join("\n"));
        }
    }
}
