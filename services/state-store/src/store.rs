//! One replica's state: its connection pools, and a change log and a commit queue for each cluster in use.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use muster_api::store::Position;
use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use tokio::sync::{Notify, watch};

use crate::{change_log::ChangeLog, clusters, commit::Committer, database::Result, pool::Pool};

/// With the NOTIFY listener and the monitor's probe, a replica has at most 18 connections. PgBouncer allows 20 by
/// default.
const QUERY_CONNECTIONS: u32 = 10;
const COMMIT_CONNECTIONS: u32 = 6;
/// With twice the default, a summary of a day's builds is sorted in memory.
const QUERY_SESSION: &str =
    "SELECT set_config('work_mem', '8MB', false) WHERE pg_size_bytes(current_setting('work_mem')) < 8 << 20";
/// A commit's statements have only one good plan, and planning them each time would cost as much as a small batch.
const COMMIT_SESSION: &str = "SET plan_cache_mode = force_generic_plan";
/// How long a replica keeps pruning a cluster after that cluster's last write through the replica.
const SERVED_FOR: Duration = Duration::from_secs(600);

pub(crate) struct Store {
    /// For reads and for retention.
    pub queries: Pool,
    /// For commits, leases and heartbeats, which must never queue behind readers.
    pub commits: Pool,
    /// What the monitor last found.
    pub health: watch::Sender<Health>,
    /// Notified when this replica has committed, or has opened a cluster.
    pub news: Arc<Notify>,
    open: Mutex<HashMap<String, Arc<Cluster>>>,
    /// When each cluster's services last wrote through this replica.
    served: Mutex<HashMap<String, Instant>>,
}

/// What calls need to know about the database's condition.
#[derive(Clone, Default)]
pub(crate) struct Health {
    /// The oldest schema version that a writer must know.
    pub oldest_version: i64,
    /// Why Postgres cannot store changes, if it cannot.
    pub write_failure: Option<String>,
}

pub(crate) struct Cluster {
    pub log: Arc<ChangeLog>,
    pub committer: Committer,
}

impl Store {
    pub(crate) fn new(options: PgConnectOptions) -> Self {
        Self {
            queries: Pool::new(options.clone(), QUERY_CONNECTIONS, QUERY_SESSION),
            commits: Pool::new(options, COMMIT_CONNECTIONS, COMMIT_SESSION),
            news: Arc::default(),
            health: watch::Sender::default(),
            open: Mutex::default(),
            served: Mutex::default(),
        }
    }

    /// Opens a cluster. Fails if the database does not have it.
    pub(crate) async fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        if let Some(cluster) = self.opened(name) {
            return Ok(cluster);
        }
        let head = clusters::head(&self.queries, name).await?;
        let open = || {
            let log = Arc::new(ChangeLog::new(self.queries.clone(), name.to_owned(), head));
            let committer = Committer::start(self.commits.clone(), name.to_owned(), log.clone(), self.news.clone());
            Arc::new(Cluster { log, committer })
        };
        let cluster = self.open.lock().entry(name.to_owned()).or_insert_with(open).clone();
        self.news.notify_one();
        Ok(cluster)
    }

    /// A cluster, if this replica has already opened it.
    pub(crate) fn opened(&self, name: &str) -> Option<Arc<Cluster>> {
        self.open.lock().get(name).cloned()
    }

    /// The known end of each open cluster's change log.
    pub(crate) fn heads(&self) -> HashMap<String, Position> {
        self.open.lock().iter().map(|(name, cluster)| (name.clone(), cluster.log.head())).collect()
    }

    /// Notes that one of a cluster's services has written through this replica.
    pub(crate) fn note_served(&self, name: &str) {
        self.served.lock().insert(name.to_owned(), Instant::now());
    }

    /// Whether a cluster's services write through this replica. Reading a cluster does not count.
    pub(crate) fn serves(&self, name: &str) -> bool {
        self.served.lock().get(name).is_some_and(|time| time.elapsed() < SERVED_FOR)
    }
}
