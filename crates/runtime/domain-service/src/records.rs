//! List, Get, Watch and Explain, for any kind of record.

use std::{marker::PhantomData, ops::Deref, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use muster_api::{
    Time,
    error::Fault,
    request::{ListOptions, Lookup, WatchOptions},
    store::{
        Entry, Filter, GetHistoryRequest, GetLeaseResponse, Position, Query, WatchRequest, WatchResponse,
        filter::test::Operator, watch_request::Scope,
    },
    v1::{CoverageGap, Explanation, Freshness},
};
use muster_auth::Caller;
use muster_causes::CauseRule;
use muster_model::{Kind, feed::GAP, kept_events, kinds::ApiService};
use muster_store_client::{Store, to_store_error};
use muster_text::path;
use tonic::Status;

use crate::{
    edit::Edit,
    freshness::Gauge,
    request::{check_name, in_namespace, lookup_query, not_found, page_size, query},
    stored::{decode, newest, to_record},
    token::Tokens,
};

const GAPS_SHOWN: i32 = 100;

/// One page of a list.
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Page<R> {
    pub records: Vec<R>,
    pub next_page_token: String,
    pub freshness: Freshness,
}

/// One response of a watch.
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Changes<R> {
    pub records: Vec<R>,
    pub removed_uids: Vec<String>,
    pub resume_token: String,
    pub freshness: Option<Freshness>,
}

/// The part of a service's read API that is the same for all its kinds.
#[derive(Clone)]
pub struct Reader {
    pub(crate) store: Store,
    pub(crate) gauge: Gauge,
    /// Where the pages are. Empty if that is not known.
    pub(crate) public_url: Arc<str>,
}

/// The read API of one kind of record.
pub struct Records<K> {
    reader: Reader,
    kind: PhantomData<K>,
}

impl<K> Clone for Records<K> {
    fn clone(&self) -> Self {
        Self { reader: self.reader.clone(), kind: PhantomData }
    }
}

impl<K> Deref for Records<K> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl<K: Kind> Records<K> {
    /// Lists one page, newest first.
    pub async fn list(&self, request: impl Into<ListOptions>) -> Result<Page<K::Record>, Status> {
        let request = request.into();
        self.list_matching(&request, query::<K>(&request.namespace, &request.filter)?).await
    }

    /// Lists one page, with `query` in place of the request's own filter.
    pub(crate) async fn list_matching(&self, request: &ListOptions, query: Query) -> Result<Page<K::Record>, Status> {
        let store = self.store_of(&request.cluster)?;
        let tokens = Tokens::new("page_token", &[K::NAME, store.cluster(), &request.namespace, &request.filter]);
        let (limit, after) = (page_size(request.page_size)?, tokens.read(&request.page_token)?);

        let page = store.list_with_lease(self.gauge.lease, query, limit, after).await;
        let page = page.map_err(|status| self.explain_unknown_cluster(&store, status))?;
        let freshness = self.gauge.read(&page.lease.unwrap_or_default(), &request.namespace);
        let records = page.entries.iter().map(|entry| to_record::<K>(&store, page.incarnation, entry));
        let next_page_token = page.next.map(|next| tokens.write(&next)).unwrap_or_default();
        Ok(Page { records: records.collect::<Result<_, _>>()?, next_page_token, freshness })
    }

    /// Every record of this cluster that matches a filter.
    pub async fn all(&self, filter: Filter) -> Result<Vec<K::Record>, Status> {
        Ok(self.newest("", "", filter, usize::MAX).await?.0)
    }

    /// The newest `limit` records that match a filter, as they are stored, and whether there are more.
    pub async fn newest(
        &self,
        cluster: &str,
        namespace: &str,
        filter: Filter,
        limit: usize,
    ) -> Result<(Vec<K::Record>, bool), Status> {
        let filter = in_namespace(namespace, filter, K::listed_across_namespaces())?;
        let found = newest(&self.store_of(cluster)?, K::NAME, filter, limit).await?;
        Ok((found.entries.iter().map(decode).collect::<Result<_, _>>()?, found.next.is_some()))
    }

    /// Gets the record with a uid, or the newest with a name.
    pub async fn get(&self, request: impl Into<Lookup>) -> Result<K::Record, Status> {
        Ok(self.find(&request.into()).await?.0)
    }

    /// Gets a record with its history, and the gaps in its life.
    pub async fn explain(&self, request: impl Into<Lookup>) -> Result<(K::Record, Explanation), Status> {
        let request = request.into();
        // A malformed request is refused before the store is asked anything.
        lookup_query::<K>(&request)?;
        let freshness = self.freshness(&request.cluster, &request.namespace).await?;
        let (record, entry) = self.find(&request).await?;
        let store = self.store_of(&request.cluster)?;
        let events = kept_events(&entry.body);
        let (key, through_revision) = (entry.key, entry.revision);
        let history = async |mut rpc: muster_store_client::Rpc, cluster| {
            rpc.get_history(GetHistoryRequest { cluster, key, through_revision }).await
        };
        let history = store.call(history).await?;

        let header = K::header(&record);
        let name = path(header.namespace, header.name);
        let end = header.observe_time.filter(|_| K::is_ended(&record));
        let explanation = Explanation {
            summary: format!("The {} {name} is {} ({}). {}", K::NAME, header.phase, header.reason, header.message),
            spans: K::spans(&record, &history.transitions, freshness.read_time.unwrap_or_default()),
            transitions: history.transitions,
            earlier_transition_count: history.earlier_count,
            coverage_gaps: self.gaps(&store, header.namespace, header.create_time, end).await?,
            freshness: Some(freshness),
            events,
            ..Explanation::default()
        };
        Ok((record, explanation))
    }

    /// Opens a watch.
    pub async fn watch(
        &self,
        request: impl Into<WatchOptions>,
    ) -> Result<impl Stream<Item = Result<Changes<K::Record>, Status>> + Send + 'static, Status> {
        let request = request.into();
        let (store, query) = (self.store_of(&request.cluster)?, query::<K>(&request.namespace, &request.filter)?);
        let tokens = Tokens::new("resume_token", &[K::NAME, store.cluster(), &request.namespace, &request.filter]);
        let watch = WatchRequest {
            scope: Some(Scope::Query(query)),
            after: tokens.read(&request.resume_token)?,
            changes_only: request.changes_only,
            ..WatchRequest::default()
        };
        let responses = store.watch(watch).await.map_err(|status| self.explain_unknown_cluster(&store, status))?;
        let split = move |response| {
            split_by_commit::<K>(&store, |position| tokens.write(position), response)
                .map(|parts| stream::iter(parts).map(Ok))
        };
        let parts = responses.map_err(to_store_error).map(move |response| response.and_then(&split)).try_flatten();
        let this = self.clone();
        Ok(parts.and_then(move |mut part: Changes<K::Record>| {
            let (this, WatchOptions { cluster, namespace, .. }) = (this.clone(), request.clone());
            async move {
                if part.records.is_empty() && part.removed_uids.is_empty() {
                    part.freshness = Some(this.freshness(&cluster, &namespace).await?);
                }
                Ok(part)
            }
        }))
    }

    async fn find(&self, request: &Lookup) -> Result<(K::Record, Entry), Status> {
        let store = self.store_of(&request.cluster)?;
        let found = store
            .list(lookup_query::<K>(request)?, 1, None)
            .await
            .map_err(|status| self.explain_unknown_cluster(&store, status))?;
        let entry = found.entries.into_iter().next().ok_or_else(|| not_found::<K>(request))?;
        Ok((to_record::<K>(&store, found.incarnation, &entry)?, entry))
    }
}

impl Reader {
    /// The read API of one of the service's kinds.
    pub fn records<K: Kind>(&self) -> Records<K> {
        Records { reader: self.clone(), kind: PhantomData }
    }

    /// How fresh the records in `namespace` are.
    pub async fn freshness(&self, cluster: &str, namespace: &str) -> Result<Freshness, Status> {
        Ok(self.gauge.read(&self.lease(cluster).await?, namespace))
    }

    /// How fresh the records of another service are. `None` if that service has never run.
    pub async fn freshness_of(&self, service: ApiService) -> Result<Option<Freshness>, Status> {
        let lease = self.store.lease(service.name()).await?;
        Ok(Gauge::of_other(service.name(), &lease, self.gauge.stale_after).map(|gauge| gauge.read(&lease, "")))
    }

    /// Where the pages are. Empty if that is not known.
    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// The reconciler's lease, whose report says how far each feed is confirmed.
    pub(crate) async fn lease(&self, cluster: &str) -> Result<GetLeaseResponse, Status> {
        let store = self.store_of(cluster)?;
        store.lease(self.gauge.lease).await.map_err(|status| self.explain_unknown_cluster(&store, status))
    }

    /// The store of this service's own cluster.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The store's clock.
    pub async fn now(&self) -> Result<Time, Status> {
        Ok(self.lease("").await?.now.unwrap_or_default())
    }

    /// Begins a change to records of this cluster, on behalf of whoever made `request`.
    pub async fn edit<T>(&self, request: &tonic::Request<T>) -> Result<Edit, Status> {
        Ok(Edit::new(self.store.clone(), Caller::of(request)?, self.now().await?))
    }

    pub(crate) fn store_of(&self, cluster: &str) -> Result<Store, Status> {
        check_name("cluster", cluster, 63)?;
        Ok(if cluster.is_empty() { self.store.clone() } else { self.store.for_cluster(cluster) })
    }

    /// The store learns of this service's own cluster a moment after both start. Until then, callers are told to retry.
    pub(crate) fn explain_unknown_cluster(&self, store: &Store, status: Status) -> Status {
        if Fault::of(&status) == Some(Fault::UnknownCluster) && store.cluster() == self.store.cluster() {
            Fault::StoreNotReady.status("Muster is still starting; retry")
        } else {
            status
        }
    }

    /// The gaps in `namespace`, or in any if that is empty, that overlap a period. Oldest first.
    pub(crate) async fn gaps(
        &self,
        store: &Store,
        namespace: &str,
        start: Option<Time>,
        end: Option<Time>,
    ) -> Result<Vec<CoverageGap>, Status> {
        let tests = [
            Some(Filter::any(self.gauge.kinds.iter().map(|kind| Filter::equal("name", *kind)))),
            (!namespace.is_empty()).then(|| Filter::any(["", namespace].map(|name| Filter::equal("namespace", name)))),
            start.map(|start| Filter::field("end_time", Operator::Less, start).negated()),
            end.map(|end| Filter::field("create_time", Operator::Less, end)),
        ];
        let query = Query { kind: GAP.to_owned(), filter: Some(Filter::all(tests.into_iter().flatten())) };
        store.list(query, GAPS_SHOWN, None).await?.entries.iter().rev().map(decode).collect()
    }
}

/// Adds to an explanation what the table of causes advises.
pub fn advise(explanation: &mut Explanation, cause: Option<&CauseRule>) {
    explanation.advice = cause.map_or("", |cause| cause.advice).to_owned();
    explanation.retryable = cause.map(|cause| cause.retryable);
}

/// Makes one response for each commit, so that a client can resume after any of them.
pub(crate) fn split_by_commit<K: Kind>(
    store: &Store,
    write_token: impl Fn(&Position) -> String,
    response: WatchResponse,
) -> Result<Vec<Changes<K::Record>>, Status> {
    let position = response.position.unwrap_or_default();
    let token =
        |revision| if response.synced { write_token(&Position { revision, ..position }) } else { String::new() };
    let mut parts = Vec::new();
    for change in &response.changes {
        let records = change.entries.iter().map(|entry| to_record::<K>(store, position.incarnation, entry));
        parts.push(Changes {
            records: records.collect::<Result<_, _>>()?,
            removed_uids: change.removed.iter().map(|key| key.id.clone()).collect(),
            resume_token: token(change.revision),
            freshness: None,
        });
    }
    parts.retain(|part| !part.records.is_empty() || !part.removed_uids.is_empty());
    if parts.is_empty() && response.synced {
        let resume_token = token(position.revision);
        parts.push(Changes { records: Vec::new(), removed_uids: Vec::new(), resume_token, freshness: None });
    }
    Ok(parts)
}
