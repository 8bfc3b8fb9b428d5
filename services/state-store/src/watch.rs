//! Watches: a snapshot, then the log.
//!
//! A snapshot holds no Postgres transaction open, so a slow client costs nothing. It is read page by page and
//! leaves out whatever was written after it began. The log then supplies exactly that, and the watch is in sync once
//! it has reached the point where the snapshot ended.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{Stream, StreamExt, stream::BoxStream};
use muster_api::store::{Entry, Position, Query, WatchResponse, watch_request::Scope, watch_response::Change};
use muster_store_rules::errors;
use tokio::time::{Instant, timeout_at};

use crate::{
    clusters,
    database::Result,
    list,
    log::Log,
    pool::Pool,
    read::{self, Scan},
};

/// A quiet watch still gets its position this often, which keeps it resumable and shows that the store is there.
const BOOKMARK: Duration = Duration::from_secs(5);

/// A client that stops reading holds a few pages of its snapshot in memory, so those are small.
const CLIENT_PAGE: usize = 100;

pub(crate) struct Watch {
    pub pool: Pool,
    pub cluster: String,
    pub log: Arc<Log>,
    pub scope: Scope,
}

impl Watch {
    /// Checks that the watch can start, so that a position that is too old fails the call itself.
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

            let (mut changes, mut announced, mut bookmark_at) = (Vec::new(), false, Instant::now() + BOOKMARK);
            loop {
                let synced = position.revision >= synced_at;
                // A reconciler waits for the revision of its own commits, in scope or not.
                let eager = matches!(self.scope, Scope::WorkingSet(_));
                if eager || !changes.is_empty() || (synced && !announced) || Instant::now() >= bookmark_at {
                    yield WatchResponse { changes: std::mem::take(&mut changes), position: Some(position), synced };
                    (announced, bookmark_at) = (synced, Instant::now() + BOOKMARK);
                }
                if timeout_at(bookmark_at, self.log.passes(position)).await.is_ok() {
                    // Stop at the point of sync: no position before it can be resumed from.
                    let last = if synced { i64::MAX } else { synced_at };
                    for logged in self.log.read_after(position).await?.iter().take_while(|logged| logged.revision <= last) {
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
                let (page, next) = list::page(&mut *self.pool.acquire().await?, &self.cluster, query, after.as_ref(), CLIENT_PAGE).await?;
                yield page;
                after = next;
                if after.is_none() {
                    break;
                }
            }
        }
    }

    /// Ended records are reached through their subjects, so the cost follows the cluster and not its history.
    fn working_set<'a>(&'a self, kinds: &'a [String]) -> impl Stream<Item = Result<Vec<Entry>>> {
        try_stream! {
            for kind in kinds {
                for await page in self.scan(kind, Scan::Working) {
                    let page = page?;
                    let ids: Vec<_> = page.iter().map(|entry| entry.key().id.clone()).collect();
                    yield page;
                    // Few kinds have any, and every new leader waits for this.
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
