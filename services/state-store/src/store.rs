//! The store as one replica holds it: the pool, and a log and a commit queue for each cluster in use.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use muster_api::store::Position;
use sqlx::PgPool;

use crate::{clusters, commit::Committer, database::Result, log::Log};

pub(crate) struct Store {
    pub pool: PgPool,
    open: Mutex<HashMap<String, Arc<Cluster>>>,
}

pub(crate) struct Cluster {
    pub log: Arc<Log>,
    pub committer: Committer,
}

impl Store {
    pub(crate) fn new(pool: PgPool) -> Self {
        Self { pool, open: Mutex::default() }
    }

    /// A cluster that the database has.
    pub(crate) async fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        if let Some(cluster) = self.opened(name) {
            return Ok(cluster);
        }
        let head = clusters::head(&self.pool, name).await?;
        let open = || {
            let log = Arc::new(Log::new(self.pool.clone(), name.to_owned(), head));
            Arc::new(Cluster { committer: Committer::start(self.pool.clone(), name.to_owned(), log.clone()), log })
        };
        Ok(self.lock().entry(name.to_owned()).or_insert_with(open).clone())
    }

    /// A cluster that this replica has already used.
    pub(crate) fn opened(&self, name: &str) -> Option<Arc<Cluster>> {
        self.lock().get(name).cloned()
    }

    /// How far each of those clusters' logs is known to reach.
    pub(crate) fn heads(&self) -> HashMap<String, Position> {
        self.lock().iter().map(|(name, cluster)| (name.clone(), cluster.log.head())).collect()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Cluster>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
