//! Postgres and one state-store.

use std::ops::Deref;

use muster_sandbox::{Port, Postgres, Replica, Sandbox, Service, Wiring};
use muster_store_client::{Settings, Store};
use sqlx::{Connection, PgConnection};
use tokio::sync::OnceCell;

use super::{binary::binary, store_client::StoreClient};

pub struct Backend {
    pub replica: Replica,
    pub postgres: Postgres,
    pub wiring: Wiring,
    client: StoreClient,
}

impl Backend {
    /// Postgres running and empty, and a state-store that has not been started.
    pub async fn prepare(sandbox: Sandbox) -> Self {
        static TEMPLATE: OnceCell<Postgres> = OnceCell::const_new();
        let create = async || Postgres::create_template(&Sandbox::new().unwrap()).await.unwrap();
        let postgres = TEMPLATE.get_or_init(create).await.start_copy(&sandbox).await.unwrap();
        Self::prepare_on(sandbox, postgres)
    }

    /// The same, on a Postgres that the test has made.
    pub fn prepare_on(sandbox: Sandbox, postgres: Postgres) -> Self {
        let wiring = Wiring {
            sandbox,
            binary: binary().into(),
            database_url: postgres.url(),
            kubeconfig: None,
            interactive: false,
        };
        let replica = wiring.replica(Service::StateStore, None).unwrap();
        let store = store_at(&replica.grpc);
        Self { client: StoreClient { store }, replica, postgres, wiring }
    }

    /// A running store with these variables, which knows the cluster `default`.
    pub async fn start(variables: &[(&str, &str)]) -> Self {
        let mut backend = Self::prepare(Sandbox::new().unwrap()).await;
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

    /// Another running replica on the same database, and a client of it.
    pub async fn second(&self) -> (Replica, Store) {
        let mut replica = self.wiring.replica(Service::StateStore, None).unwrap();
        replica.program.start().unwrap();
        replica.ready().await.unwrap();
        let store = store_at(&replica.grpc);
        (replica, store)
    }

    /// Moves Postgres to a new timeline and loses nothing, as a planned switchover to a standby does.
    pub async fn switch_over(&mut self) {
        self.postgres.program.kill();
        std::fs::write(self.postgres.data().join("standby.signal"), "").unwrap();
        self.postgres.start().await.unwrap();
        sqlx::query("SELECT pg_promote()").execute(&mut self.sql().await).await.unwrap();
    }

    /// Takes a backup with `pg_dump`.
    pub async fn dump(&self) {
        self.run_tool("pg_dump", &["--format=custom", "--file=dump", &self.postgres.url()]).await;
    }

    /// Replaces the database's content with that backup.
    pub async fn load_dump(&self) {
        self.run_tool("pg_restore", &["--clean", "--single-transaction", "--dbname", &self.postgres.url(), "dump"])
            .await;
    }

    async fn run_tool(&self, name: &str, arguments: &[&str]) {
        let mut program = self.postgres.tool(name);
        program.command.args(arguments);
        program.run().await.unwrap();
    }

    pub async fn sql(&self) -> PgConnection {
        PgConnection::connect(&self.postgres.url()).await.unwrap()
    }
}

impl Deref for Backend {
    type Target = StoreClient;

    fn deref(&self) -> &StoreClient {
        &self.client
    }
}

/// A client of the store at `port`, for the cluster `default`.
pub fn store_at(port: &Port) -> Store {
    Store::new(&Settings { store: port.url().parse().unwrap(), cluster: "default".into(), ..Settings::default() })
        .unwrap()
}

impl Drop for Backend {
    /// Shows the end of Muster's logs when a test fails.
    fn drop(&mut self) {
        let logs = std::fs::read_dir(self.wiring.sandbox.logs()).into_iter().flatten().flatten();
        for log in logs.filter(|_| std::thread::panicking()) {
            let text = std::fs::read_to_string(log.path()).unwrap_or_default();
            let ours: Vec<_> =
                text.lines().filter(|line| line.contains("\"muster") || line.starts_with("error")).collect();
            eprintln!("--- {}\n{}", log.file_name().display(), ours[ours.len().saturating_sub(12)..].join("\n"));
        }
    }
}
