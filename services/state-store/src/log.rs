//! Reading a cluster's change log. Its latest part is kept in memory, so that many watchers cost one query or none.

use std::{collections::VecDeque, sync::Arc};

use muster_api::{
    error::Fault,
    store::{LogRecord, Position},
};
use muster_store_rules::{LoggedTransaction, errors};
use prost::Message;
use sqlx::Row;
use tokio::sync::{Mutex, watch};

use crate::{database::Result, pool::Pool};

/// The encoded size of what is kept in memory.
const RECENT_BYTES: usize = 1 << 20;
/// Each watcher that is behind holds a few pages, decoded and encoded.
const READ_LIMIT: usize = 250;
const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Recent {
    /// The furthest that the log is known to reach.
    head: Position,
    /// Consecutive transactions of the head's incarnation, each with its size.
    transactions: VecDeque<(Arc<LoggedTransaction>, usize)>,
    bytes: usize,
}

impl Recent {
    fn end(&self) -> i64 {
        self.transactions.back().map_or(0, |(logged, _)| logged.revision)
    }

    fn after(&self, position: Position) -> Option<Vec<Arc<LoggedTransaction>>> {
        let (first, _) = self.transactions.front().filter(|_| self.head.incarnation == position.incarnation)?;
        let start = usize::try_from(position.revision + 1 - first.revision).ok()?;
        let mut bytes = 0;
        let page = self.transactions.iter().skip(start).take(READ_LIMIT).take_while(|(_, size)| {
            let fits = bytes < READ_BYTES;
            bytes += size;
            fits
        });
        Some(page.map(|(logged, _)| logged.clone()).collect::<Vec<_>>()).filter(|page| !page.is_empty())
    }

    fn push(&mut self, logged: Arc<LoggedTransaction>) {
        if logged.revision <= self.end() {
            return;
        }
        if logged.revision != self.end() + 1 {
            (self.transactions, self.bytes) = (VecDeque::new(), 0);
        }
        let size = logged.record.encoded_len() + 64;
        self.bytes += size;
        self.transactions.push_back((logged, size));
        while self.bytes > RECENT_BYTES && self.transactions.len() > 1 {
            self.bytes -= self.transactions.pop_front().map_or(0, |(_, size)| size);
        }
    }
}

pub(crate) struct Log {
    pool: Pool,
    cluster: String,
    recent: watch::Sender<Recent>,
    /// Held while fetching the newest transactions, which every watcher wants at the same moment.
    fetching: Mutex<()>,
}

impl Log {
    pub(crate) fn new(pool: Pool, cluster: String, head: Position) -> Self {
        let recent = watch::Sender::new(Recent { head, ..Recent::default() });
        Self { pool, cluster, recent, fetching: Mutex::new(()) }
    }

    pub(crate) fn head(&self) -> Position {
        self.recent.borrow().head
    }

    /// Notes how far the log reaches, with any of its transactions that are at hand.
    pub(crate) fn append<T: Into<Arc<LoggedTransaction>>>(
        &self,
        head: Position,
        transactions: impl IntoIterator<Item = T>,
    ) {
        self.recent.send_if_modified(|recent| {
            let before = recent.head;
            if head.incarnation != before.incarnation {
                *recent = Recent { head, ..Recent::default() };
            }
            recent.head.revision = recent.head.revision.max(head.revision);
            transactions.into_iter().for_each(|logged| recent.push(logged.into()));
            recent.head != before
        });
    }

    /// Notes how far the log reaches.
    pub(crate) fn advance(&self, head: Position) {
        self.append::<LoggedTransaction>(head, []);
    }

    /// Waits until the log may have something after `position`.
    pub(crate) async fn passes(&self, position: Position) {
        let passed = |recent: &Recent| {
            recent.head.incarnation != position.incarnation || recent.head.revision > position.revision
        };
        // The sender lives as long as `self`.
        self.recent.subscribe().wait_for(passed).await.ok();
    }

    /// The next transactions after `position`, with none skipped.
    pub(crate) async fn read_after(&self, position: Position) -> Result<Vec<Arc<LoggedTransaction>>> {
        let in_memory = || self.recent.borrow().after(position);
        if let Some(page) = in_memory() {
            return Ok(page);
        }
        let wants_newest = position.revision >= self.recent.borrow().end();
        let _turn = if wants_newest { Some(self.fetching.lock().await) } else { None };
        match in_memory() {
            Some(page) => Ok(page),
            None => self.fetch_after(position).await,
        }
    }

    async fn fetch_after(&self, position: Position) -> Result<Vec<Arc<LoggedTransaction>>> {
        // One statement, so that the rows and the head come from one snapshot.
        let select = "
            SELECT incarnation, cluster.revision AS head, log.revision, coalesce(record, '') AS record
            FROM store.clusters cluster LEFT JOIN (
                SELECT *, sum(length(record)) OVER (ORDER BY revision) - length(record) AS bytes_before FROM store.log
                WHERE cluster = $1 AND revision > $2 ORDER BY revision LIMIT $3) log ON bytes_before < $4
            WHERE name = $1 ORDER BY log.revision";
        let query = sqlx::query(select).bind(&self.cluster).bind(position.revision).bind(READ_LIMIT as i64);
        let found = query.bind(READ_BYTES as i64).fetch_all(&self.pool).await?;
        let first = found.first().ok_or_else(|| errors::unknown_cluster(&self.cluster))?;
        let head = Position { incarnation: first.try_get("incarnation")?, revision: first.try_get("head")? };
        if head.incarnation != position.incarnation || head.revision < position.revision {
            self.advance(head);
            return Err(errors::restored().into());
        }

        let mut page = Vec::new();
        for (revision, row) in (position.revision + 1..=head.revision).zip(&found) {
            if row.try_get::<Option<i64>, _>("revision")? != Some(revision) {
                return Err(errors::position_expired().into());
            }
            let record = LogRecord::decode(row.try_get::<&[u8], _>("record")?)
                .map_err(|error| Fault::Internal.status(format!("revision {revision} cannot be read: {error}")))?;
            page.push(Arc::new(LoggedTransaction { revision, record }));
        }
        self.append(head, page.iter().cloned());
        Ok(page)
    }
}
