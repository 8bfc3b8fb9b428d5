//! The store as one replica holds it: its pools, and a log and a commit queue for each cluster in use.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use muster_api::store::Position;
use sqlx::postgres::PgConnectOptions;
use tokio::sync::watch;

use crate::{clusters, commit::Committer, database::Result, log::Log, pool::Pool};

/// With the listener's and a probe's, these are 18 connections. PgBouncer allows 20 by default.
const QUERY_CONNECTIONS: u32 = 10;
const COMMIT_CONNECTIONS: u32 = 6;
/// How long after a cluster's services last wrote through this replica it still counts as one of the replica's own.
const SERVED_FOR: Duration = Duration::from_secs(600);

pub(crate) struct Store {
    /// For reads and for retention.
    pub queries: Pool,
    /// For commits, leases and heartbeats, which must never wait behind a crowd of readers.
    pub commits: Pool,
    /// What the monitor last found.
    pub health: watch::Sender<Health>,
    open: Mutex<HashMap<String, Arc<Cluster>>>,
    /// When each cluster's services last wrote through this replica.
    served: Mutex<HashMap<String, Instant>>,
}

/// The state of the database, as far as calls depend on it.
#[derive(Clone, Default)]
pub(crate) struct Health {
    /// The oldest schema version that a writer must know.
    pub oldest_version: i64,
    /// Why Postgres cannot store changes, if it cannot.
    pub write_failure: Option<String>,
}

pub(crate) struct Cluster {
    pub log: Arc<Log>,
    pub committer: Committer,
}

impl Store {
    pub(crate) fn new(options: PgConnectOptions) -> Self {
        Self {
            queries: Pool::new(options.clone(), QUERY_CONNECTIONS),
            commits: Pool::new(options, COMMIT_CONNECTIONS),
            health: watch::Sender::default(),
            open: Mutex::default(),
            served: Mutex::default(),
        }
    }

    /// A cluster that the database has.
    pub(crate) async fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        if let Some(cluster) = self.opened(name) {
            return Ok(cluster);
        }
        let head = clusters::head(&self.queries, name).await?;
        let open = || {
            let log = Arc::new(Log::new(self.queries.clone(), name.to_owned(), head));
            Arc::new(Cluster { committer: Committer::start(self.commits.clone(), name.to_owned(), log.clone()), log })
        };
        Ok(lock(&self.open).entry(name.to_owned()).or_insert_with(open).clone())
    }

    /// A cluster that this replica has already used.
    pub(crate) fn opened(&self, name: &str) -> Option<Arc<Cluster>> {
        lock(&self.open).get(name).cloned()
    }

    /// How far each of those clusters' logs is known to reach.
    pub(crate) fn heads(&self) -> HashMap<String, Position> {
        lock(&self.open).iter().map(|(name, cluster)| (name.clone(), cluster.log.head())).collect()
    }

    /// Notes that one of a cluster's services has written through this replica.
    pub(crate) fn note_served(&self, name: &str) {
        lock(&self.served).insert(name.to_owned(), Instant::now());
    }

    /// Whether a cluster's services write through this replica. Reading a cluster does not count.
    pub(crate) fn serves(&self, name: &str) -> bool {
        lock(&self.served).get(name).is_some_and(|time| time.elapsed() < SERVED_FOR)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
