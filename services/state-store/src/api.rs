//! The gRPC handlers.

use std::sync::{Arc, OnceLock};

use futures::{TryStreamExt, stream};
use muster_api::{
    error::{Fault, required},
    store::{state_store_server::StateStore, *},
};
use muster_server::{Readiness, Responses, cut_off_if_slow};
use muster_store_rules::valid;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::{
    access::{Access, Need},
    aggregate, beats, clusters,
    database::{Error, timed, unless_silent},
    leases, list, read,
    store::Store,
    watch::Watch,
};

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Api {
    /// Empty until the schema is ready.
    pub store: Arc<OnceLock<Store>>,
    pub access: Access,
    pub readiness: Readiness,
    /// Places for the watches of API clients, which must never crowd out commits and leases.
    pub client_watches: Arc<Semaphore>,
}

impl Api {
    fn store(&self) -> Result<&Store, Status> {
        let unavailable = |reason| Fault::StoreNotReady.status(format!("the store is not ready: {reason}"));
        self.readiness.get().map_err(unavailable)?;
        self.store.get().ok_or_else(|| unavailable("starting".to_owned()))
    }
}

#[tonic::async_trait]
impl StateStore for Api {
    type WatchStream = Responses<WatchResponse>;

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let CommitRequest { cluster, fence, transactions, .. } = request.get_ref();
        let kinds = transactions
            .iter()
            .flat_map(|transaction| &transaction.writes)
            .filter_map(Write::key)
            .map(|key| Need::Kind(&key.kind));
        self.access.check(
            &request,
            kinds.chain(fence.iter().map(|fence| Need::Lease(&fence.lease))).chain([Need::Cluster(cluster)]),
        )?;
        let request = request.into_inner();
        self.store()?.cluster(&request.cluster).await?.committer.commit(request).await.map(Response::new)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let (pool, GetRequest { cluster, keys }) = (&self.store()?.pool, request.into_inner());
        valid::keys(&keys)?;
        let mut connection = pool.acquire().await.map_err(Error::from)?;
        let incarnation = clusters::head(&mut *connection, &cluster).await?.incarnation;
        let entries = timed("get entries", read::get(&mut connection, &cluster, &keys)).await?;
        Ok(Response::new(GetResponse { entries, incarnation }))
    }

    async fn find(&self, request: Request<FindRequest>) -> Reply<GetResponse> {
        let (pool, FindRequest { cluster, kind, by }) = (&self.store()?.pool, request.into_inner());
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
        let entries = timed("put beats", beats::put(&store.pool, beats)).await?;
        Ok(Response::new(GetResponse { entries, incarnation }))
    }

    async fn list_beats(&self, request: Request<ListBeatsRequest>) -> Reply<ListBeatsResponse> {
        Ok(Response::new(timed("list beats", beats::list(&self.store()?.pool, request.get_ref())).await?))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let (pool, ListRequest { cluster, query, limit, after, lease }) = (&self.store()?.pool, request.into_inner());
        let (query, limit) = (required("query", query)?, valid::page_limit(limit)?);
        let list = async {
            let mut connection = pool.acquire().await?;
            let (lease, incarnation) = leases::get(&mut *connection, &cluster, &lease).await?;
            let (entries, next) = list::page(&mut connection, &cluster, &query, after.as_ref(), limit).await?;
            Ok::<_, Error>(ListResponse { entries, next, incarnation, lease: Some(lease) })
        };
        Ok(Response::new(timed("list entries", list).await?))
    }

    async fn aggregate(&self, request: Request<AggregateRequest>) -> Reply<AggregateResponse> {
        Ok(Response::new(timed("aggregate entries", aggregate::run(&self.store()?.pool, request.get_ref())).await?))
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<GetHistoryResponse> {
        Ok(Response::new(timed("get history", read::history(&self.store()?.pool, request.into_inner())).await?))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (store, WatchRequest { cluster, scope, after, changes_only }) = (self.store()?, request.into_inner());
        let log = store.cluster(&cluster).await?.log.clone();
        let watch = Watch { pool: store.pool.clone(), cluster, log, scope: required("scope", scope)? };
        let place = matches!(watch.scope, watch_request::Scope::Query(_))
            .then(|| self.client_watches.clone().try_acquire_owned());
        let full = |_| {
            Fault::Overloaded
                .status("too many watches are open; retry later, or raise the store's MUSTER_MAX_OPEN_CALLS")
        };
        let place = place.transpose().map_err(full)?;
        // A watch that is well sends at least its position every few seconds.
        let responses = stream::try_unfold(Box::pin(watch.open(after, changes_only).await?), async |mut responses| {
            Ok::<_, Error>(unless_silent(responses.try_next()).await?.map(|response| (response, responses)))
        });
        let responses = responses.map_err(move |error| {
            let _held_while_open = &place;
            Status::from(error)
        });
        Ok(Response::new(cut_off_if_slow(responses)))
    }

    async fn acquire_lease(&self, request: Request<AcquireLeaseRequest>) -> Reply<AcquireLeaseResponse> {
        let AcquireLeaseRequest { cluster, lease, .. } = request.get_ref();
        self.access.check(&request, [Need::Cluster(cluster), Need::Lease(lease)])?;
        Ok(Response::new(timed("acquire lease", leases::acquire(&self.store()?.pool, request.into_inner())).await?))
    }

    async fn renew_lease(&self, request: Request<RenewLeaseRequest>) -> Reply<RenewLeaseResponse> {
        let RenewLeaseRequest { cluster, fence, .. } = request.get_ref();
        self.access
            .check(&request, [Need::Cluster(cluster), Need::Lease(fence.as_ref().map_or("", |fence| &fence.lease))])?;
        Ok(Response::new(timed("renew lease", leases::renew(&self.store()?.pool, request.into_inner())).await?))
    }

    async fn get_lease(&self, request: Request<GetLeaseRequest>) -> Reply<GetLeaseResponse> {
        let GetLeaseRequest { cluster, lease } = request.get_ref();
        Ok(Response::new(timed("get lease", leases::get(&self.store()?.pool, cluster, lease)).await?.0))
    }

    async fn interrupt_lease(&self, request: Request<InterruptLeaseRequest>) -> Reply<InterruptLeaseResponse> {
        let InterruptLeaseRequest { cluster, lease } = request.get_ref();
        self.access.check(&request, [Need::Cluster(cluster), Need::Lease(lease)])?;
        leases::interrupt(&self.store()?.pool, cluster, lease).await?;
        Ok(Response::new(InterruptLeaseResponse {}))
    }

    async fn bind_cluster(&self, request: Request<BindClusterRequest>) -> Reply<BindClusterResponse> {
        self.access.check(&request, [Need::Cluster(&request.get_ref().cluster)])?;
        let BindClusterRequest { cluster, identity } = request.into_inner();
        clusters::bind(&self.store()?.pool, &cluster, &identity).await?;
        Ok(Response::new(BindClusterResponse {}))
    }

    async fn unbind_cluster(&self, request: Request<UnbindClusterRequest>) -> Reply<UnbindClusterResponse> {
        self.access.check(&request, [Need::Cluster(&request.get_ref().cluster), Need::Operator])?;
        let previous_identity = clusters::unbind(&self.store()?.pool, &request.get_ref().cluster).await?;
        Ok(Response::new(UnbindClusterResponse { previous_identity }))
    }

    async fn mark_restored(&self, request: Request<MarkRestoredRequest>) -> Reply<MarkRestoredResponse> {
        self.access.check(&request, [Need::Operator])?;
        let clusters = clusters::mark_restored(&self.store()?.pool).await.map_err(Error::from)?;
        Ok(Response::new(MarkRestoredResponse { clusters }))
    }

    async fn resume_effects(&self, request: Request<ResumeEffectsRequest>) -> Reply<ResumeEffectsResponse> {
        self.access.check(&request, [Need::Cluster(&request.get_ref().cluster), Need::Operator])?;
        let were_paused = clusters::resume_effects(&self.store()?.pool, &request.get_ref().cluster).await?;
        Ok(Response::new(ResumeEffectsResponse { were_paused }))
    }
}
