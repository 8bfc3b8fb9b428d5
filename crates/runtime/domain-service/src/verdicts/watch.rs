//! A watch whose verdicts are withheld and given back as namespaces become stale and fresh.
//!
//! No commit marks such a change, so the watch makes a [`Switch`]:
//!
//! 1. Read the records that have a verdict, as of one revision.
//! 2. Send the client the commits up to that revision.
//! 3. Send the records that look different under the new staleness.
//! 4. Watch on from that revision, with a filter that fits the new staleness.

use std::{collections::BTreeMap, time::Duration};

use async_stream::try_stream;
use futures::{Stream, TryStreamExt};
use muster_api::{
    error::Fault,
    request::WatchOptions,
    store::{Entry, Filter, Position, Query, WatchRequest, WatchResponse, watch_request::Scope},
    v1::Transition,
};
use muster_model::{Judged, to_write};
use muster_store_client::{Store, to_store_error};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tonic::{Status, Streaming};

use super::staleness::Staleness;
use crate::{
    records::{Changes, Records, split_by_commit},
    request::query,
    stored::to_record,
    token::Tokens,
};

/// How often a busy watch asks whether the staleness has changed.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The most records in one response of a switch.
const RECORDS_PER_RESPONSE: usize = 100;

/// One response of a watch.
pub struct WatchEvent<R> {
    /// What changed.
    pub changes: Changes<R>,
    /// True if the response is due to a change of staleness, and not a commit.
    pub staleness_changed: bool,
}

/// The part of a resume token that says which verdicts the client has had withheld.
#[derive(Clone, PartialEq, prost::Message)]
struct StalenessMark {
    #[prost(bool, tag = "100")]
    is_stale: bool,
    /// A digest of the namespaces that were fresh all the same. Empty if there were none.
    #[prost(bytes = "vec", tag = "101")]
    exceptions: Vec<u8>,
}

impl StalenessMark {
    fn of(staleness: &Staleness) -> Self {
        let Staleness::Except(fresh) = staleness else { return Self::default() };
        let names = fresh.iter().map(String::as_str).collect::<Vec<_>>().join(" ");
        let exceptions = if fresh.is_empty() { Vec::new() } else { Sha256::digest(names)[..8].to_vec() };
        Self { is_stale: true, exceptions }
    }

    /// The staleness that the client last knew.
    fn restore(&self, current: Staleness) -> Result<Staleness, Status> {
        let candidates = [Staleness::Nowhere, Staleness::Except(Default::default()), current];
        candidates.into_iter().find(|staleness| Self::of(staleness) == *self).ok_or_else(|| {
            Fault::PositionExpired.status("other namespaces are stale now; watch again without a resume token")
        })
    }
}

/// A change of staleness that the client is yet to be told of.
struct Switch<R> {
    to: Staleness,
    /// The point in the change log at which the client is told.
    position: Position,
    /// The records that match as of `position`, and look different.
    shown: Vec<R>,
    /// The records that no longer match.
    removed_uids: Vec<String>,
}

struct Watch<K> {
    records: Records<K>,
    store: Store,
    request: WatchOptions,
    /// The client's query, which is about the records as they are shown.
    query: Query,
    tokens: Tokens,
    /// The staleness that the client knows.
    staleness: Staleness,
}

/// Opens a watch.
pub(super) async fn open<K: Judged>(
    records: Records<K>,
    request: WatchOptions,
) -> Result<impl Stream<Item = Result<WatchEvent<K::Record>, Status>> + Send + use<K>, Status> {
    let (store, query) = (records.store_of(&request.cluster)?, query::<K>(&request.namespace, &request.filter)?);
    let tokens = Tokens::new("resume_token", &[K::NAME, store.cluster(), &request.namespace, &request.filter]);
    let after = tokens.read::<Position>(&request.resume_token)?;
    let mark = tokens.read::<StalenessMark>(&request.resume_token)?;

    let current = Staleness::of(&records.gauge, &records.lease(&request.cluster).await?, &request.namespace);
    let staleness = match mark {
        Some(mark) => mark.restore(current)?,
        None => current,
    };
    let watch = Watch { records, store, request, query, tokens, staleness };
    let responses = watch.open(watch.staleness.adapt::<K>(&watch.query), after, watch.request.changes_only).await?;
    Ok(watch.run(responses))
}

impl<K: Judged> Watch<K> {
    fn run(
        mut self,
        mut responses: Streaming<WatchResponse>,
    ) -> impl Stream<Item = Result<WatchEvent<K::Record>, Status>> + Send {
        try_stream! {
            let mut pending: Option<Switch<K::Record>> = None;
            let mut next_check = Instant::now();
            while let Some(mut response) = responses.try_next().await.map_err(to_store_error)? {
                let (is_synced, revision) = (response.synced, response.position.unwrap_or_default().revision);
                let due = pending.take_if(|switch| switch.position.revision <= revision);
                if let Some(switch) = &due {
                    // Later commits are sent again after the switch.
                    response.changes.retain(|change| change.revision <= switch.position.revision);
                    response.position = Some(switch.position);
                }
                let events = self.commits(response).await?;
                for event in events {
                    yield event;
                }

                if let Some(switch) = due {
                    responses = self.open(switch.to.adapt::<K>(&self.query), Some(switch.position), false).await?;
                    for event in self.finish(switch) {
                        yield event;
                    }
                } else if is_synced && pending.is_none() && Instant::now() >= next_check {
                    pending = self.begin_switch().await?;
                    next_check = Instant::now() + CHECK_INTERVAL;
                }
            }
        }
    }

    async fn open(
        &self,
        query: Query,
        after: Option<Position>,
        changes_only: bool,
    ) -> Result<Streaming<WatchResponse>, Status> {
        let request = WatchRequest { scope: Some(Scope::Query(query)), after, changes_only, ..WatchRequest::default() };
        self.store.watch(request).await.map_err(|status| self.records.explain_unknown_cluster(&self.store, status))
    }

    fn token(&self, position: &Position) -> String {
        self.tokens.write_both(position, &StalenessMark::of(&self.staleness))
    }

    /// A response of the store as the client sees it.
    async fn commits(&self, response: WatchResponse) -> Result<Vec<WatchEvent<K::Record>>, Status> {
        let parts = split_by_commit::<K>(&self.store, |position| self.token(position), response)?;
        let mut events = Vec::new();
        for mut changes in parts {
            changes.records.iter_mut().for_each(|record| self.staleness.apply::<K>(record));
            if changes.records.is_empty() && changes.removed_uids.is_empty() {
                changes.freshness = Some(self.records.freshness(&self.request.cluster, &self.request.namespace).await?);
            }
            events.push(WatchEvent { changes, staleness_changed: false });
        }
        Ok(events)
    }

    /// `None` if the staleness is still what the client knows.
    async fn begin_switch(&self) -> Result<Option<Switch<K::Record>>, Status> {
        let lease = self.records.lease(&self.request.cluster).await?;
        let to = Staleness::of(&self.records.gauge, &lease, &self.request.namespace);
        if to == self.staleness {
            return Ok(None);
        }
        let [before, after] = [&self.staleness, &to].map(|it| it.adapt::<K>(&self.query).filter.unwrap_or_default());
        let has_verdict = Filter::equal(K::VERDICT_FIELD, K::WITHHELD).negated();
        let concerned = Filter::all([has_verdict, Filter::any([before, after.clone()])]);
        let (entries, position) = self.snapshot(concerned).await?;

        let mut switch = Switch { to, position, shown: Vec::new(), removed_uids: Vec::new() };
        for entry in entries {
            let mut record = to_record::<K>(&self.store, position.incarnation, &entry)?;
            let namespace = K::header(&record).namespace;
            if self.staleness.covers(namespace) == switch.to.covers(namespace) {
                continue;
            }
            // A watch leaves out the listing, which is what filters read.
            let listed = to_write::<K>(None, &record, 0, Transition::default()).entry.unwrap_or_default();
            if muster_filter::matches(&after, &Entry { update_time: entry.update_time, ..listed }) {
                switch.to.apply::<K>(&mut record);
                switch.shown.push(record);
            } else {
                switch.removed_uids.push(entry.key().id.clone());
            }
        }
        Ok(Some(switch))
    }

    /// The entries that match a filter at one point in the change log, and that point.
    async fn snapshot(&self, filter: Filter) -> Result<(Vec<Entry>, Position), Status> {
        let mut responses = self.open(Query { kind: K::NAME.to_owned(), filter: Some(filter) }, None, false).await?;
        let mut entries = BTreeMap::new();
        while let Some(response) = responses.try_next().await.map_err(to_store_error)? {
            for change in response.changes {
                entries.retain(|key, _| !change.removed.contains(key));
                entries.extend(change.entries.into_iter().map(|entry| (entry.key().clone(), entry)));
            }
            if response.synced {
                return Ok((entries.into_values().collect(), response.position.unwrap_or_default()));
            }
        }
        Err(Fault::StoreNotReady.status("the store ended the watch; call again with the last token"))
    }

    /// Tells the client of a switch. Only the last response has a token of the new staleness, so a client that is cut off
    /// halfway gets the whole switch again.
    fn finish(&mut self, switch: Switch<K::Record>) -> Vec<WatchEvent<K::Record>> {
        let resume_token = self.token(&switch.position);
        let event = |records: &[K::Record], removed_uids: &[String]| WatchEvent {
            changes: Changes {
                records: records.to_vec(),
                removed_uids: removed_uids.to_vec(),
                resume_token: resume_token.clone(),
                freshness: None,
            },
            staleness_changed: true,
        };
        let shown = switch.shown.chunks(RECORDS_PER_RESPONSE).map(|records| event(records, &[]));
        let removed = switch.removed_uids.chunks(RECORDS_PER_RESPONSE).map(|uids| event(&[], uids));
        let mut events: Vec<_> = shown.chain(removed).collect();

        self.staleness = switch.to;
        if let Some(last) = events.last_mut() {
            last.changes.resume_token = self.token(&switch.position);
        }
        events
    }
}
