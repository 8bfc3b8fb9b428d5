//! The store's gRPC handlers, as one process reaches them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use muster_api::{
    Time,
    error::{Fault, required},
    store::{
        state_store_server::{StateStore, StateStoreServer},
        *,
    },
};
use muster_model::signal::{SIGNAL, SIGNAL_FEED};
use muster_store_client::Store;
use muster_store_rules::{OPERATOR_SAID_RESTORED, valid};
use parking_lot::Mutex;
use tonic::{Request, Response, Status};
use tower::ServiceExt;

use super::{
    database::{CLUSTER, Database, cursor, served},
    model::ModelStore,
    watch,
};
use crate::{
    network::{Link, Peer, RequestKind},
    recorder::Recorder,
};

type Reply<T> = Result<Response<T>, Status>;

struct Handlers {
    pub store: Arc<ModelStore>,
    pub link: Arc<Link>,
    /// The name under which the process bids for its lease.
    pub holder: Mutex<String>,
}

impl ModelStore {
    /// One that is on its own, and a client of it for the cluster `default`.
    pub fn standalone() -> (Arc<Self>, Store) {
        let recorder = Arc::new(Recorder::new(Duration::ZERO, false));
        let store = Self::new(recorder.clone());
        (store.clone(), store.client(Link::new("client".to_owned(), recorder, Arc::default())))
    }

    pub(crate) fn client(self: &Arc<Self>, link: Arc<Link>) -> Store {
        let handlers = Handlers { store: self.clone(), link, holder: Mutex::default() };
        let server = StateStoreServer::new(handlers).max_decoding_message_size(muster_api::limits::STORE_MESSAGE_BYTES);
        Store::over(ServiceExt::<http::Request<tonic::body::Body>>::map_err(server, |never| match never {}), CLUSTER)
    }
}

impl Handlers {
    async fn serve<T: Send + 'static>(
        &self,
        kind: Option<RequestKind>,
        work: impl FnOnce(Arc<ModelStore>) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        let store = self.store.clone();
        let answer = self.link.send(Peer::Store, kind, |_| work(store)).await;
        answer.map_err(|_| Status::unavailable("connection reset"))?.map(Response::new)
    }

    async fn on<T: Send + 'static>(
        &self,
        cluster: String,
        work: impl FnOnce(&mut Database, Time) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        self.serve(None, move |store| store.with(&cluster, work)).await
    }
}

fn found<'a>(database: &Database, entries: impl IntoIterator<Item = &'a Entry>) -> GetResponse {
    GetResponse { entries: entries.into_iter().map(served).collect(), incarnation: database.head.incarnation }
}

/// The findings service sends itself a pulse, outside its lease.
fn is_pulse(write: &Write) -> bool {
    write.key().is_some_and(|key| key.kind == SIGNAL && key.id == "pulse")
}

fn is_about_time(write: &Write) -> bool {
    is_pulse(write) || write.key().is_some_and(|key| key.kind == SIGNAL_FEED)
}

/// Told from what is written, since the fence is one of the things under test.
fn kind_of(request: &CommitRequest, is_watcher: bool) -> RequestKind {
    let mut writes = request.transactions.iter().flat_map(|transaction| &transaction.writes);
    let by_caller = |write: &Write| write.transition.as_ref().is_some_and(|transition| !transition.caller.is_empty());
    match is_watcher {
        true if writes.all(|write| write.key().is_some_and(|key| key.kind == "feed")) => RequestKind::Confirmation,
        true => RequestKind::Observation,
        false if writes.clone().all(is_about_time) => RequestKind::Confirmation,
        false if writes.any(by_caller) => RequestKind::Edit,
        false => RequestKind::Decision,
    }
}

#[tonic::async_trait]
impl StateStore for Handlers {
    type WatchStream = watch::Responses;

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let request = request.into_inner();
        valid::commit(&request)?;
        let kind = kind_of(&request, self.link.name.starts_with(muster_kube_watcher::LEASE));
        let only_pulses = request.transactions.iter().flat_map(|transaction| &transaction.writes).all(is_pulse);
        let holder = Some(self.holder.lock().clone()).filter(|_| kind != RequestKind::Edit && !only_pulses);
        self.serve(Some(kind), move |store| store.commit(request, holder.as_deref())).await
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let GetRequest { cluster, keys } = request.into_inner();
        valid::keys(&keys)?;
        self.on(cluster, move |database, _| {
            Ok(found(database, keys.iter().filter_map(|key| database.entries.get(key))))
        })
        .await
    }

    async fn find(&self, request: Request<FindRequest>) -> Reply<GetResponse> {
        let FindRequest { cluster, kind, by } = request.into_inner();
        self.on(cluster, move |database, _| match required("by", by)? {
            find_request::By::ClaimPrefix(prefix) => {
                let matches_prefix =
                    |entry: &&Entry| !entry.ended && !entry.claim.is_empty() && entry.claim.starts_with(&prefix);
                Ok(found(database, database.of_kind(&kind).filter(matches_prefix).min_by_key(|entry| &entry.claim)))
            }
            find_request::By::EndedAbout(id) => {
                let is_about = |entry: &&Entry| entry.ended && entry.subject.as_ref().is_some_and(|it| it.id == id);
                Ok(found(database, database.of_kind(&kind).filter(is_about)))
            }
        })
        .await
    }

    async fn put_beats(&self, request: Request<PutBeatsRequest>) -> Reply<GetResponse> {
        let PutBeatsRequest { cluster, kind, signs } = request.into_inner();
        valid::signs(&signs)?;
        self.on(cluster, move |database, now| {
            let keys: BTreeSet<_> = signs.iter().map(|sign| Key::new(&kind, &sign.id)).collect();
            for put_beats_request::Sign { id, body, namespace, subject_id } in signs {
                let accepts_beat = |entry: &Entry| {
                    !entry.ended
                        && (namespace.is_empty() || entry.listing.as_ref().is_some_and(|it| it.namespace == namespace))
                        && (subject_id.is_empty() || entry.subject.as_ref().is_some_and(|it| it.id == subject_id))
                };
                let key = Key::new(&kind, &id);
                if database.entries.get(&key).is_some_and(accepts_beat) {
                    database.beats.insert(key, Beat { id, time: Some(now), body });
                }
            }
            Ok(found(database, keys.iter().filter_map(|key| database.entries.get(key))))
        })
        .await
    }

    async fn list_beats(&self, request: Request<ListBeatsRequest>) -> Reply<ListBeatsResponse> {
        let ListBeatsRequest { cluster, kind, ids, since, after_id } = request.into_inner();
        self.on(cluster, move |database, _| {
            let beats = database.beats.iter().filter(|(key, beat)| {
                key.kind == kind && key.id > after_id && (ids.is_empty() || ids.contains(&key.id)) && beat.time > since
            });
            Ok(ListBeatsResponse { beats: beats.map(|(_, beat)| beat.clone()).collect(), more: false })
        })
        .await
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let ListRequest { cluster, query, limit, after, lease } = request.into_inner();
        let (query, limit) = (required("query", query)?, valid::page_limit(limit)?);
        self.on(cluster, move |database, now| {
            let all = database.matching(&query, after);
            let next = (all.len() > limit).then(|| cursor(all[limit - 1]));
            let GetResponse { entries, incarnation } = found(database, all.into_iter().take(limit));
            Ok(ListResponse { entries, next, incarnation, lease: Some(database.lease(&lease, now)) })
        })
        .await
    }

    async fn aggregate(&self, _: Request<AggregateRequest>) -> Reply<AggregateResponse> {
        Err(Fault::UnknownMethod.status("the model does not aggregate"))
    }

    async fn list_moments(&self, _: Request<ListMomentsRequest>) -> Reply<ListMomentsResponse> {
        Err(Fault::UnknownMethod.status("the model has no timeline"))
    }

    async fn list_scopes(&self, _: Request<ListScopesRequest>) -> Reply<ListScopesResponse> {
        Err(Fault::UnknownMethod.status("the model does not list its scopes"))
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<GetHistoryResponse> {
        let GetHistoryRequest { cluster, key, through_revision } = request.into_inner();
        self.on(cluster, move |database, _| {
            let all = key.and_then(|key| database.history.get(&key)).into_iter().flatten();
            let mut transitions: Vec<_> =
                all.filter(|(revision, _)| *revision <= through_revision).map(|(_, kind)| kind.clone()).collect();
            let earlier = transitions.drain(..transitions.len().saturating_sub(500)).count();
            Ok(GetHistoryResponse { transitions, earlier_count: earlier.try_into().unwrap_or(i32::MAX) })
        })
        .await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (link, request) = (self.link.clone(), request.into_inner());
        self.serve(None, |store| watch::open(store, link, request)).await
    }

    async fn acquire_lease(&self, request: Request<AcquireLeaseRequest>) -> Reply<AcquireLeaseResponse> {
        let bid = request.into_inner();
        self.holder.lock().clone_from(&bid.holder);
        self.serve(None, |store| {
            store.register(&bid.cluster);
            store.with(&bid.cluster.clone(), |database, now| database.acquire(bid, now))
        })
        .await
    }

    async fn renew_lease(&self, request: Request<RenewLeaseRequest>) -> Reply<RenewLeaseResponse> {
        let request = request.into_inner();
        self.on(request.cluster.clone(), |database, now| database.renew(request, now)).await
    }

    async fn get_lease(&self, request: Request<GetLeaseRequest>) -> Reply<GetLeaseResponse> {
        let GetLeaseRequest { cluster, lease } = request.into_inner();
        self.on(cluster, move |database, now| Ok(database.lease(&lease, now))).await
    }

    async fn interrupt_lease(&self, request: Request<InterruptLeaseRequest>) -> Reply<InterruptLeaseResponse> {
        let InterruptLeaseRequest { cluster, lease } = request.into_inner();
        self.on(cluster, move |database, now| {
            database.leases.entry(lease).and_modify(|lease| lease.unbroken_since = now);
            Ok(InterruptLeaseResponse {})
        })
        .await
    }

    async fn bind_cluster(&self, request: Request<BindClusterRequest>) -> Reply<BindClusterResponse> {
        let BindClusterRequest { cluster, identity } = request.into_inner();
        self.serve(None, move |store| {
            store.register(&cluster);
            store.with(&cluster, |database, _| {
                if !["", identity.as_str()].contains(&database.identity.as_str()) {
                    return Err(Fault::ClusterMismatch.status("the name belongs to another cluster"));
                }
                database.identity = identity;
                Ok(BindClusterResponse {})
            })
        })
        .await
    }

    async fn unbind_cluster(&self, request: Request<UnbindClusterRequest>) -> Reply<UnbindClusterResponse> {
        let unbind = |database: &mut Database, _| {
            Ok(UnbindClusterResponse { previous_identity: std::mem::take(&mut database.identity) })
        };
        self.on(request.into_inner().cluster, unbind).await
    }

    async fn mark_restored(&self, _: Request<MarkRestoredRequest>) -> Reply<MarkRestoredResponse> {
        self.serve(None, |store| {
            Ok(MarkRestoredResponse { clusters: store.start_incarnations(Some(OPERATOR_SAID_RESTORED)) })
        })
        .await
    }

    async fn pause_effects(&self, request: Request<PauseEffectsRequest>) -> Reply<PauseEffectsResponse> {
        let request = request.into_inner();
        self.serve(None, |store| store.pause_effects(request).map(|()| PauseEffectsResponse {})).await
    }

    async fn resume_effects(&self, request: Request<ResumeEffectsRequest>) -> Reply<ResumeEffectsResponse> {
        let cluster = request.into_inner().cluster;
        self.serve(None, move |store| Ok(ResumeEffectsResponse { were_paused: store.resume_effects(&cluster)? })).await
    }
}
