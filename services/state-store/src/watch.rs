//! Watches: a snapshot, followed by the change log.
//!
//! A snapshot is read page by page, with no Postgres transaction held open, so a slow client blocks nothing. It leaves
//! out entries written after it began, because the change log supplies exactly those. The watch is *synced* once it has
//! replayed the change log up to the moment when the snapshot ended.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{Stream, StreamExt, stream::BoxStream};
use muster_api::store::{Entry, Position, Query, WatchResponse, watch_request::Scope, watch_response::Change};
use muster_store_rules::errors;
use tokio::time::{Instant, timeout_at};

use crate::{
    change_log::ChangeLog,
    clusters,
    database::Result,
    list,
    pool::Pool,
    read::{self, Scan},
};

/// An idle watch is sent its position this often. That keeps its resume token valid, and shows that the store is alive.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(5);
/// A reconciler is sent a new position this soon, even if nothing in its scope has changed. After a conflict it waits for
/// the head of the change log. Sending every position at once would be a message to each reconciler for every commit.
const POSITION_DELAY: Duration = Duration::from_millis(25);

/// The size of a snapshot's page for an API client. It is small, because a stalled client keeps a few pages in memory.
const CLIENT_PAGE: usize = 100;

pub(crate) struct Watch {
    pub pool: Pool,
    pub cluster: String,
    pub log: Arc<ChangeLog>,
    pub scope: Scope,
}

impl Watch {
    /// Checks the starting position before streaming, so that an expired position fails the call itself.
    pub(crate) async fn open(
        self,
        after: Option<Position>,
        changes_only: bool,
    ) -> Result<impl Stream<Item = Result<WatchResponse>>> {
        let head = self.head().await?;
        if let Some(after) = after {
            if after.incarnation != head.incarnation || !(0..=head.revision).contains(&after.revision) {
                return Err(errors::restored().into());
            }
            if after.revision < head.revision {
                self.log.read_after(after).await?;
            }
        }
        Ok(self.stream(after.unwrap_or(head), after.is_none() && !changes_only))
    }

    async fn head(&self) -> Result<Position> {
        let head = clusters::head(&self.pool, &self.cluster).await?;
        self.log.advance(head);
        Ok(head)
    }

    fn stream(self, mut position: Position, with_snapshot: bool) -> impl Stream<Item = Result<WatchResponse>> {
        try_stream! {
            let mut synced_at = position.revision;
            if with_snapshot {
                let mut pages = self.snapshot();
                while let Some(page) = pages.next().await {
                    let mut entries = page?;
                    entries.retain(|entry| entry.revision <= position.revision);
                    let changes = vec![Change { entries, ..Change::default() }];
                    yield WatchResponse { changes, position: Some(position), synced: false };
                }
                let head = self.head().await?;
                (head.incarnation == position.incarnation).then_some(()).ok_or_else(errors::restored)?;
                synced_at = head.revision;
            }

            let mut changes = Vec::new();
            let mut has_sent_synced = false;
            let mut bookmark_at = Instant::now() + BOOKMARK_INTERVAL;
            loop {
                let synced = position.revision >= synced_at;
                if !changes.is_empty() || (synced && !has_sent_synced) || Instant::now() >= bookmark_at {
                    yield WatchResponse { changes: std::mem::take(&mut changes), position: Some(position), synced };
                    has_sent_synced = synced;
                    bookmark_at = Instant::now() + BOOKMARK_INTERVAL;
                } else if matches!(self.scope, Scope::WorkingSet(_)) {
                    bookmark_at = bookmark_at.min(Instant::now() + POSITION_DELAY);
                }
                if timeout_at(bookmark_at, self.log.wait_beyond(position)).await.is_ok() {
                    // Stop exactly where the watch becomes synced, since that is the first position that a client can
                    // resume from.
                    let last = if synced { i64::MAX } else { synced_at };
                    let page = self.log.read_after(position).await?;
                    for logged in page.iter().take_while(|logged| logged.revision <= last) {
                        position.revision = logged.revision;
                        changes.extend(logged.in_scope(&self.scope));
                    }
                    if !synced && !changes.is_empty() {
                        yield WatchResponse { changes: std::mem::take(&mut changes), position: Some(position), synced };
                    }
                }
            }
        }
    }

    fn snapshot(&self) -> BoxStream<'_, Result<Vec<Entry>>> {
        match &self.scope {
            Scope::Query(query) => self.matching(query).boxed(),
            Scope::WorkingSet(set) => self.working_set(&set.kinds).boxed(),
        }
    }

    fn matching<'a>(&'a self, query: &'a Query) -> impl Stream<Item = Result<Vec<Entry>>> {
        try_stream! {
            let mut after = None;
            loop {
                let mut connection = self.pool.acquire().await?;
                let (page, next) = list::page(&mut connection, &self.cluster, query, after.as_ref(), CLIENT_PAGE).await?;
                // A slow client must not hold a connection.
                drop(connection);
                yield page;
                after = next;
                if after.is_none() {
                    break;
                }
            }
        }
    }

    /// The live entries and tombstones of these kinds, and the ended records about them. Ended records are found
    /// through their subjects, so the cost follows the size of the cluster and not of its history.
    fn working_set<'a>(&'a self, kinds: &'a [String]) -> impl Stream<Item = Result<Vec<Entry>>> {
        try_stream! {
            for kind in kinds {
                for await page in self.scan(kind, Scan::Working) {
                    let page = page?;
                    let ids: Vec<_> = page.iter().map(|entry| entry.key().id.clone()).collect();
                    yield page;
                    // Find the few kinds with such records in one query, because a new leader is waiting for this
                    // snapshot.
                    let found = read::kinds_ended_about(&self.pool, &self.cluster, &ids).await?;
                    for record_kind in kinds.iter().filter(|kind| found.contains(kind)) {
                        for await records in self.scan(record_kind, Scan::EndedAbout(&ids)) {
                            let mut records = records?;
                            records.retain(|record| record.subject.as_ref().is_some_and(|subject| subject.kind == *kind));
                            yield records;
                        }
                    }
                }
            }
        }
    }

    fn scan<'a>(&'a self, kind: &'a str, which: Scan<'a>) -> impl Stream<Item = Result<Vec<Entry>>> {
        try_stream! {
            let mut after = String::new();
            loop {
                let (page, more) = read::scan(&self.pool, &self.cluster, kind, which, &after).await?;
                let Some(last) = page.last() else { break };
                after.clone_from(&last.key().id);
                yield page;
                if !more {
                    break;
                }
            }
        }
    }
}
