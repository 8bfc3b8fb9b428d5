//! Watches: a snapshot, then the log.

use std::{future::pending, sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{StreamExt, stream::BoxStream};
use muster_api::{
    error::Fault,
    store::{WatchRequest, WatchResponse, watch_request::Scope, watch_response::Change},
};
use muster_store_rules::errors;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tonic::Status;

use super::{database::served, model::ModelStore};
use crate::network::{Link, is_in_future};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(5);
/// Small, so that a snapshot takes several messages and can be cut between them.
const SNAPSHOT_PAGE: usize = 8;

pub(super) type Responses = BoxStream<'static, Result<WatchResponse, Status>>;

pub(super) fn open(store: Arc<ModelStore>, link: Arc<Link>, request: WatchRequest) -> Result<Responses, Status> {
    let WatchRequest { cluster, scope, after, changes_only } = request;
    let scope = scope.ok_or_else(|| Fault::InvalidField.in_field("scope", "is required"))?;
    let (mut position, snapshot) = store.with(&cluster, |database, _| {
        let position = after.unwrap_or(database.head);
        if position.incarnation != database.head.incarnation || position.revision < 0 {
            return Err(errors::restored());
        }
        database.log_after(position.revision)?;
        let snapshot = match &scope {
            _ if after.is_some() || changes_only => Vec::new(),
            Scope::Query(query) => database.matching(query, None),
            Scope::WorkingSet(set) => database.working_set(&set.kinds),
        };
        Ok((position, snapshot.into_iter().map(served).collect::<Vec<_>>()))
    })?;
    let opened = {
        let watch_faults = store.watch_faults.lock();
        (watch_faults.cuts, watch_faults.silences)
    };
    let responses = try_stream! {
        for page in snapshot.chunks(SNAPSHOT_PAGE) {
            sleep(Duration::from_millis(1)).await;
            until_sendable(&store, &link, opened).await?;
            let changes = vec![Change { entries: page.to_vec(), ..Change::default() }];
            yield WatchResponse { changes, position: Some(position), synced: false };
        }
        let (mut bookmark_at, mut synced) = (Instant::now(), snapshot.is_empty());
        drop(snapshot);
        loop {
            until_sendable(&store, &link, opened).await?;
            let changed = store.changed.notified();
            let (head, mut changes) = store.with(&cluster, |database, _| {
                (database.head.incarnation == position.incarnation).then_some(()).ok_or_else(errors::restored)?;
                let logged = database.log_after(position.revision)?.iter();
                Ok((database.head, logged.filter_map(|logged| logged.in_scope(&scope)).collect::<Vec<_>>()))
            })?;
            let has_moved = std::mem::replace(&mut position, head) != head && matches!(scope, Scope::WorkingSet(_));
            if !std::mem::replace(&mut synced, true) && !changes.is_empty() {
                yield WatchResponse { changes: std::mem::take(&mut changes), position: Some(position), synced: false };
            }
            if has_moved || !changes.is_empty() || !is_in_future(&bookmark_at) {
                bookmark_at = Instant::now() + BOOKMARK_INTERVAL;
                yield WatchResponse { changes, position: Some(position), synced };
            }
            timeout_at(bookmark_at, changed).await.ok();
        }
    };
    Ok(responses.boxed())
}

/// Waits until a watch that was opened after so many cuts and silences can send.
async fn until_sendable(store: &ModelStore, link: &Link, (cuts, silences): (u32, u32)) -> Result<(), Status> {
    let lag = store.watch_faults.lock().lag.filter(is_in_future);
    if let Some(until) = lag {
        sleep_until(until).await;
    }
    link.until_running().await;
    if store.watch_faults.lock().silences != silences {
        pending::<()>().await;
    }
    if store.watch_faults.lock().cuts == cuts { Ok(()) } else { Err(Status::unavailable("connection reset")) }
}
