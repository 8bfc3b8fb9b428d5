//! Reading a cluster's change log. The newest transactions are cached, so that many watches together cost at most one
//! query.

use std::{collections::VecDeque, io, sync::Arc};

use bytes::Bytes;
use muster_api::{
    error::Fault,
    store::{LogRecord, Position},
};
use muster_store_rules::{LoggedTransaction, errors};
use prost::Message;
use sqlx::{Row, postgres::PgRow};
use tokio::sync::{Mutex, watch};

use crate::{database::Result, log_batch, pool::Pool};

/// The encoded size of the cache.
const CACHE_BYTES: usize = 1 << 20;
/// The limits of one page. They are small, because each watch that is behind holds a few pages in memory.
const READ_LIMIT: usize = 250;
const READ_BYTES: usize = 256 << 10;
/// About how much of the compressed log makes one page.
const READ_STORED_BYTES: i64 = 64 << 10;

#[derive(Default)]
struct Cache {
    /// The latest known end of the change log.
    head: Position,
    /// Consecutive transactions of the head's incarnation, each with its size.
    transactions: VecDeque<(Arc<LoggedTransaction>, usize)>,
    bytes: usize,
}

impl Cache {
    fn end(&self) -> i64 {
        self.transactions.back().map_or(0, |(logged, _)| logged.revision)
    }

    /// A page of the transactions after `position`, if the cache has the first of them.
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
            // The cache must have no gaps.
            self.transactions = VecDeque::new();
            self.bytes = 0;
        }
        let size = logged.record.encoded_len() + 64;
        self.bytes += size;
        self.transactions.push_back((logged, size));
        while self.bytes > CACHE_BYTES && self.transactions.len() > 1 {
            self.bytes -= self.transactions.pop_front().map_or(0, |(_, size)| size);
        }
    }
}

pub(crate) struct ChangeLog {
    pool: Pool,
    cluster: String,
    cache: watch::Sender<Cache>,
    /// Held while fetching the newest transactions. All watches want those at the same moment, and one query serves
    /// them all.
    fetching: Mutex<()>,
}

impl ChangeLog {
    pub(crate) fn new(pool: Pool, cluster: String, head: Position) -> Self {
        let cache = watch::Sender::new(Cache { head, ..Cache::default() });
        Self { pool, cluster, cache, fetching: Mutex::new(()) }
    }

    pub(crate) fn head(&self) -> Position {
        self.cache.borrow().head
    }

    /// Notes the end of the change log, and caches `transactions`.
    pub(crate) fn append(&self, head: Position, transactions: impl IntoIterator<Item = Arc<LoggedTransaction>>) {
        self.cache.send_if_modified(|cache| {
            let before = cache.head;
            if head.incarnation != before.incarnation {
                *cache = Cache { head, ..Cache::default() };
            }
            cache.head.revision = cache.head.revision.max(head.revision);
            transactions.into_iter().for_each(|logged| cache.push(logged));
            cache.head != before
        });
    }

    /// Notes the end of the change log.
    pub(crate) fn advance(&self, head: Position) {
        self.append(head, []);
    }

    /// Waits until the change log has grown past `position`, or the incarnation has changed.
    pub(crate) async fn wait_beyond(&self, position: Position) {
        let passed =
            |cache: &Cache| cache.head.incarnation != position.incarnation || cache.head.revision > position.revision;
        // The sender lives as long as `self`.
        self.cache.subscribe().wait_for(passed).await.ok();
    }

    /// The next transactions after `position`, with none skipped.
    pub(crate) async fn read_after(&self, position: Position) -> Result<Vec<Arc<LoggedTransaction>>> {
        let in_memory = || self.cache.borrow().after(position);
        if let Some(page) = in_memory() {
            return Ok(page);
        }
        let wants_newest = position.revision >= self.cache.borrow().end();
        let _guard = if wants_newest { Some(self.fetching.lock().await) } else { None };
        match in_memory() {
            Some(page) => Ok(page),
            None => self.fetch_after(position).await,
        }
    }

    async fn fetch_after(&self, position: Position) -> Result<Vec<Arc<LoggedTransaction>>> {
        // One statement, so that the rows and the head come from one snapshot. Release 0.1.0 stored a `record` and no `batch`.
        let select = "
            SELECT incarnation, cluster.revision AS head, log.revision, batch, record
            FROM store.clusters cluster LEFT JOIN (
                SELECT *, sum(bytes) OVER (ORDER BY revision) - bytes AS bytes_before
                FROM (SELECT *, length(coalesce(batch, record)) AS bytes FROM store.log
                      WHERE cluster = $1 AND revision > $2 ORDER BY revision LIMIT $3) following) log ON bytes_before < $4
            WHERE name = $1 ORDER BY log.revision";
        let query = sqlx::query(select).bind(&self.cluster).bind(position.revision).bind(READ_LIMIT as i64);
        let found = query.bind(READ_STORED_BYTES).fetch_all(&self.pool).await?;
        let first = found.first().ok_or_else(|| errors::unknown_cluster(&self.cluster))?;
        let head = Position { incarnation: first.try_get("incarnation")?, revision: first.try_get("head")? };
        if head.incarnation != position.incarnation || head.revision < position.revision {
            self.advance(head);
            return Err(errors::restored().into());
        }

        let page = decode_page(&found, position.revision + 1)?;
        if page.is_empty() && head.revision > position.revision {
            return Err(errors::position_expired().into());
        }
        self.append(head, page.iter().cloned());
        Ok(page)
    }
}

/// A page of consecutive transactions that begins at the revision `first`. It is empty if the rows lack that one.
fn decode_page(rows: &[PgRow], first: i64) -> Result<Vec<Arc<LoggedTransaction>>> {
    let (mut page, mut bytes, mut next) = (Vec::new(), 0, first);
    for row in rows {
        let Some(last) = row.try_get::<Option<i64>, _>("revision")? else { break };
        let unreadable = |error: io::Error| Fault::Internal.status(format!("revision {last} cannot be read: {error}"));
        let records = match row.try_get("batch")? {
            Some(batch) => log_batch::unpack(batch).map_err(unreadable)?,
            None => vec![Bytes::copy_from_slice(row.try_get("record")?)],
        };
        let revisions = last + 1 - records.len() as i64..;
        for (revision, record) in revisions.zip(records).filter(|(revision, _)| *revision >= first) {
            if revision != next || page.len() == READ_LIMIT || bytes >= READ_BYTES {
                return Ok(page);
            }
            (bytes, next) = (bytes + record.len(), next + 1);
            // Decoding from a slice copies the bodies, so that none keeps its whole batch in memory.
            let record = LogRecord::decode(&record[..]).map_err(|error| unreadable(error.into()))?;
            page.push(Arc::new(LoggedTransaction { revision, record }));
        }
    }
    Ok(page)
}
