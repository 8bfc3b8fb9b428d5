//! The gRPC handlers.

use std::sync::{Arc, OnceLock};

use futures::{TryStreamExt, stream};
use muster_api::{
    error::{Fault, required},
    format::SCHEMA_VERSION_HEADER,
    store::{state_store_server::StateStore, *},
};
use muster_server::{Readiness, Responses, cut_off_if_slow};
use muster_store_rules::valid;
use tokio::sync::{Semaphore, TryAcquireError};
use tonic::{Request, Response, Status};

use crate::{
    access::{Access, Need},
    aggregate, beats, clusters,
    database::{Error, timed, with_timeout},
    leases, list, pause, read,
    store::Store,
    timeline,
    watch::Watch,
};

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Api {
    /// Empty until the schema is ready.
    pub store: Arc<OnceLock<Store>>,
    pub access: Access,
    pub readiness: Readiness,
    /// Limits the watches of API clients, so that they leave open calls for commits and leases.
    pub client_watches: Arc<Semaphore>,
}

impl Api {
    fn store(&self) -> Result<&Store, Status> {
        self.readiness.routable().map_err(not_ready)?;
        self.store.get().ok_or_else(|| not_ready("starting".to_owned()))
    }

    /// The store, for a call that writes entries or holds a lease.
    ///
    /// A service with an older schema version is refused, because it would drop the fields that it does not know when
    /// it rewrites an entry.
    fn store_for_writer<T>(&self, request: &Request<T>) -> Result<&Store, Status> {
        let store = self.store()?;
        let header = request.metadata().get(SCHEMA_VERSION_HEADER);
        let known = header.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(1);
        let needed = store.health.borrow().oldest_version;
        if known < needed {
            // Callers retry after this fault, and so reach an upgraded replica of their service.
            return Err(Fault::StoreNotReady.status(format!(
                "the database needs a Muster that knows schema version {needed}, and this service knows only {known}; \
                 upgrade it"
            )));
        }
        Ok(store)
    }

    /// Adds to a lease's state the reason why Postgres cannot store changes, if there is one.
    fn with_health(&self, lease: GetLeaseResponse) -> GetLeaseResponse {
        let write_failure = self.store.get().and_then(|store| store.health.borrow().write_failure.clone());
        GetLeaseResponse { write_failure: write_failure.unwrap_or_default(), ..lease }
    }
}

fn not_ready(reason: String) -> Status {
    Fault::StoreNotReady.status(format!("the store is not ready: {reason}"))
}

fn too_many(_: TryAcquireError) -> Status {
    Fault::Overloaded.status("too many watches are open; retry later, or raise the store's MUSTER_MAX_OPEN_CALLS")
}

#[tonic::async_trait]
impl StateStore for Api {
    type WatchStream = Responses<WatchResponse>;

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let CommitRequest { cluster, fence, transactions, .. } = request.get_ref();
        let keys = transactions.iter().flat_map(|transaction| &transaction.writes).filter_map(Write::key);
        let kinds = keys.map(|key| Need::Kind(&key.kind));
        let lease = fence.as_ref().map(|fence| Need::Lease(&fence.lease));
        self.access.check(&request, kinds.chain(lease).chain([Need::Cluster(cluster)]))?;
        let store = self.store_for_writer(&request)?;
        let open = store.cluster(cluster).await?;
        store.note_served(cluster);
        open.committer.commit(request.into_inner()).await.map(Response::new)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let pool = &self.store()?.queries;
        let GetRequest { cluster, keys } = request.into_inner();
        valid::keys(&keys)?;
        let mut connection = pool.acquire().await.map_err(Error::from)?;
        let incarnation = clusters::head(&mut *connection, &cluster).await?.incarnation;
        let entries = timed("get entries", read::get(&mut connection, &cluster, &keys)).await?;
        Ok(Response::new(GetResponse { entries, incarnation }))
    }

    async fn find(&self, request: Request<FindRequest>) -> Reply<GetResponse> {
        let pool = &self.store()?.queries;
        let FindRequest { cluster, kind, by } = request.into_inner();
        let incarnation = clusters::head(pool, &cluster).await?.incarnation;
        let entries = match required("by", by)? {
            find_request::By::ClaimPrefix(prefix) => {
                timed("find claimant", read::claimant(pool, &cluster, &kind, &prefix)).await?
            }
            find_request::By::EndedAbout(id) => {
                timed("find ended", read::scan(pool, &cluster, &kind, read::Scan::EndedAbout(&[id]), "")).await?.0
            }
        };
        Ok(Response::new(GetResponse { entries, incarnation }))
    }

    async fn put_beats(&self, request: Request<PutBeatsRequest>) -> Reply<GetResponse> {
        let beats = request.get_ref();
        self.access.check(&request, [Need::Cluster(&beats.cluster), Need::Kind(&beats.kind)])?;
        let store = self.store()?;
        let incarnation = store.cluster(&beats.cluster).await?.log.head().incarnation;
        let entries = timed("put beats", beats::put(&store.commits, beats)).await?;
        Ok(Response::new(GetResponse { entries, incarnation }))
    }

    async fn list_beats(&self, request: Request<ListBeatsRequest>) -> Reply<ListBeatsResponse> {
        Ok(Response::new(timed("list beats", beats::list(&self.store()?.queries, request.get_ref())).await?))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let pool = &self.store()?.queries;
        let ListRequest { cluster, query, limit, after, lease } = request.into_inner();
        let (query, limit) = (required("query", query)?, valid::page_limit(limit)?);
        let list = async {
            let mut connection = pool.acquire().await?;
            let (lease, incarnation) = leases::get(&mut *connection, &cluster, &lease).await?;
            let (entries, next) = list::page(&mut connection, &cluster, &query, after.as_ref(), limit).await?;
            Ok::<_, Error>(ListResponse { entries, next, incarnation, lease: Some(self.with_health(lease)) })
        };
        Ok(Response::new(timed("list entries", list).await?))
    }

    async fn aggregate(&self, request: Request<AggregateRequest>) -> Reply<AggregateResponse> {
        Ok(Response::new(timed("aggregate entries", aggregate::run(&self.store()?.queries, request.get_ref())).await?))
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<GetHistoryResponse> {
        Ok(Response::new(timed("get history", read::history(&self.store()?.queries, request.into_inner())).await?))
    }

    async fn list_moments(&self, request: Request<ListMomentsRequest>) -> Reply<ListMomentsResponse> {
        let mut connection = self.store()?.queries.acquire().await.map_err(Error::from)?;
        Ok(Response::new(timed("list moments", timeline::page(&mut connection, request.into_inner())).await?))
    }

    async fn list_scopes(&self, request: Request<ListScopesRequest>) -> Reply<ListScopesResponse> {
        let pool = &self.store()?.queries;
        let list = async {
            let mut clusters: Vec<_> = clusters::heads(pool).await?.into_iter().map(|(name, _)| name).collect();
            clusters.sort();
            let namespaces = timeline::namespaces(&mut *pool.acquire().await?, &request.get_ref().cluster).await?;
            Ok::<_, Error>(ListScopesResponse { clusters, namespaces })
        };
        Ok(Response::new(timed("list scopes", list).await?))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let store = self.store()?;
        let WatchRequest { cluster, scope, after, changes_only } = request.into_inner();
        let log = store.cluster(&cluster).await?.log.clone();
        let watch = Watch { pool: store.queries.clone(), cluster, log, scope: required("scope", scope)? };
        let permit = match watch.scope {
            watch_request::Scope::Query(_) => Some(self.client_watches.clone().try_acquire_owned().map_err(too_many)?),
            watch_request::Scope::WorkingSet(_) => None,
        };
        // A healthy watch yields every few seconds, so a long wait means a dead connection to Postgres.
        let responses = stream::try_unfold(Box::pin(watch.open(after, changes_only).await?), async |mut responses| {
            Ok::<_, Error>(with_timeout(responses.try_next()).await?.map(|response| (response, responses)))
        });
        // A replica that has lost Postgres learns of no more commits. End its watches, so that their clients move to
        // another.
        let readiness = self.readiness.clone();
        let responses = responses.and_then(move |response| {
            let answer = readiness.routable().map(|()| response);
            std::future::ready(answer.map_err(|reason| not_ready(reason).into()))
        });
        let responses = responses.map_err(move |error| {
            let _held_while_open = &permit;
            Status::from(error)
        });
        Ok(Response::new(cut_off_if_slow(responses)))
    }

    async fn acquire_lease(&self, request: Request<AcquireLeaseRequest>) -> Reply<AcquireLeaseResponse> {
        let AcquireLeaseRequest { cluster, lease, .. } = request.get_ref();
        self.access.check(&request, [Need::Cluster(cluster), Need::Lease(lease)])?;
        let (store, cluster) = (self.store_for_writer(&request)?, cluster.clone());
        let answer = timed("acquire lease", leases::acquire(&store.commits, request.into_inner())).await?;
        store.note_served(&cluster);
        Ok(Response::new(answer))
    }

    async fn renew_lease(&self, request: Request<RenewLeaseRequest>) -> Reply<RenewLeaseResponse> {
        let RenewLeaseRequest { cluster, fence, duration, .. } = request.get_ref();
        self.access.check(&request, Need::fenced(cluster, fence.as_ref()))?;
        // An outdated leader may still release its lease, so that an upgraded replica takes over at once.
        let is_giving_up = valid::lease_length(*duration)?.is_zero();
        let store = if is_giving_up { self.store()? } else { self.store_for_writer(&request)? };
        let cluster = cluster.clone();
        let answer = timed("renew lease", leases::renew(&store.commits, request.into_inner())).await?;
        store.note_served(&cluster);
        Ok(Response::new(answer))
    }

    async fn get_lease(&self, request: Request<GetLeaseRequest>) -> Reply<GetLeaseResponse> {
        let GetLeaseRequest { cluster, lease } = request.get_ref();
        let (state, _) = timed("get lease", leases::get(&self.store()?.queries, cluster, lease)).await?;
        Ok(Response::new(self.with_health(state)))
    }

    async fn interrupt_lease(&self, request: Request<InterruptLeaseRequest>) -> Reply<InterruptLeaseResponse> {
        let InterruptLeaseRequest { cluster, lease } = request.get_ref();
        self.access.check(&request, [Need::Cluster(cluster), Need::Lease(lease)])?;
        leases::interrupt(&self.store()?.commits, cluster, lease).await?;
        Ok(Response::new(InterruptLeaseResponse {}))
    }

    async fn bind_cluster(&self, request: Request<BindClusterRequest>) -> Reply<BindClusterResponse> {
        self.access.check(&request, [Need::Cluster(&request.get_ref().cluster)])?;
        let BindClusterRequest { cluster, identity } = request.into_inner();
        clusters::bind(&self.store()?.commits, &cluster, &identity).await?;
        Ok(Response::new(BindClusterResponse {}))
    }

    async fn unbind_cluster(&self, request: Request<UnbindClusterRequest>) -> Reply<UnbindClusterResponse> {
        self.access.check(&request, [Need::Cluster(&request.get_ref().cluster), Need::Operator])?;
        let previous_identity = clusters::unbind(&self.store()?.commits, &request.get_ref().cluster).await?;
        Ok(Response::new(UnbindClusterResponse { previous_identity }))
    }

    async fn mark_restored(&self, request: Request<MarkRestoredRequest>) -> Reply<MarkRestoredResponse> {
        self.access.check(&request, [Need::Operator])?;
        let clusters = pause::mark_restored(&self.store()?.commits).await.map_err(Error::from)?;
        Ok(Response::new(MarkRestoredResponse { clusters }))
    }

    async fn pause_effects(&self, request: Request<PauseEffectsRequest>) -> Reply<PauseEffectsResponse> {
        let PauseEffectsRequest { cluster, fence, .. } = request.get_ref();
        self.access.check(&request, Need::fenced(cluster, fence.as_ref()))?;
        timed("pause effects", pause::pause(&self.store()?.commits, request.into_inner())).await?;
        Ok(Response::new(PauseEffectsResponse {}))
    }

    async fn resume_effects(&self, request: Request<ResumeEffectsRequest>) -> Reply<ResumeEffectsResponse> {
        self.access.check(&request, [Need::Cluster(&request.get_ref().cluster), Need::Operator])?;
        let were_paused = pause::resume(&self.store()?.commits, &request.get_ref().cluster).await?;
        Ok(Response::new(ResumeEffectsResponse { were_paused }))
    }
}
