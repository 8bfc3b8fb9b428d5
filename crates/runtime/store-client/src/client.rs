//! The connection to the store, and a method for each common call.

use std::{path::PathBuf, sync::Arc};

use http::Uri;
use muster_api::{
    Time,
    error::Fault,
    format::{SCHEMA_VERSION, SCHEMA_VERSION_HEADER},
    limits::STORE_MESSAGE_BYTES,
    store::{state_store_client::StateStoreClient, *},
};
use muster_connect::grpc::{Destination, parse_url};
use muster_telemetry::trace;
use muster_text::{describe, parse_cluster};
use tonic::{Code, Response, Status, body::Body};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};
use tracing::Span;
use uuid::Uuid;

use crate::redial::ReconnectingChannel;

/// Where the store is, and which cluster this process serves.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The state-store's URL
    #[arg(long, env = "MUSTER_STORE", default_value = "http://127.0.0.1:7400", value_parser = parse_url)]
    pub store: Uri,
    /// Where to ask why the state-store is not ready, if nothing answers at its URL
    #[arg(long, env = "MUSTER_STORE_FALLBACK", value_parser = parse_url)]
    pub store_fallback: Option<Uri>,
    /// The certificate authorities to trust for the state-store, in PEM [default: the system's]
    #[arg(long, env = "MUSTER_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// A file with the token to show to the state-store. It is read again when it changes
    #[arg(long, env = "MUSTER_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// This cluster's name
    #[arg(long, env = "MUSTER_CLUSTER", default_value = "default", value_parser = parse_cluster)]
    pub cluster: String,
}

/// The generated client.
pub type Rpc = StateStoreClient<BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>>;

/// A client for one cluster's entries. It connects on first use, and reconnects by itself.
#[derive(Clone)]
pub struct Store {
    rpc: Rpc,
    cluster: Arc<str>,
}

impl Store {
    /// A client with these settings.
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let destination = Destination {
            url: settings.store.clone(),
            fallback: settings.store_fallback.clone(),
            authorities: settings.tls_ca.clone().map(|path| ("MUSTER_TLS_CA", path)),
            token: settings.token_file.clone().map(|path| ("MUSTER_TOKEN_FILE", path)),
        };
        let connection = ReconnectingChannel::new(destination)?;
        Ok(Self::over(tower::service_fn(move |request| connection.clone().call(request)), &settings.cluster))
    }

    /// A client over any transport, such as the simulation's in-memory store.
    pub fn over<S>(service: S, cluster: &str) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Status, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        let add_schema_version = |mut request: http::Request<Body>| {
            request.headers_mut().insert(SCHEMA_VERSION_HEADER, SCHEMA_VERSION.into());
            request
        };
        let rpc = StateStoreClient::new(BoxCloneSyncService::new(service.map_request(add_schema_version)));
        Self { rpc: rpc.max_decoding_message_size(STORE_MESSAGE_BYTES), cluster: cluster.into() }
    }

    /// The cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The same store, for another cluster.
    #[must_use]
    pub fn for_cluster(&self, cluster: &str) -> Self {
        Self { rpc: self.rpc.clone(), cluster: cluster.into() }
    }

    /// Makes a call that has no method here. `call` is given the generated client and the cluster's name.
    pub async fn call<T, F>(&self, call: impl FnOnce(Rpc, String) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        call(self.rpc.clone(), self.cluster.to_string()).await.map(Response::into_inner).map_err(to_store_error)
    }

    /// Gets the entries that exist among `keys`.
    pub async fn get(&self, keys: Vec<Key>) -> Result<GetResponse, Status> {
        self.call(async |mut rpc, cluster| rpc.get(GetRequest { cluster, keys }).await).await
    }

    /// Lists one page of records.
    pub async fn list(&self, query: Query, limit: i32, after: Option<Cursor>) -> Result<ListResponse, Status> {
        self.list_with_lease("", query, limit, after).await
    }

    /// Gets the state of a lease, and then lists one page of records.
    pub async fn list_with_lease(
        &self,
        lease: &str,
        query: Query,
        limit: i32,
        after: Option<Cursor>,
    ) -> Result<ListResponse, Status> {
        let (query, lease) = (Some(query), lease.to_owned());
        self.call(async |mut rpc, cluster| rpc.list(ListRequest { cluster, query, limit, after, lease }).await).await
    }

    /// Stores heartbeats for entries of a kind, and returns those entries.
    pub async fn put_beats(&self, kind: &str, signs: Vec<put_beats_request::Sign>) -> Result<Vec<Entry>, Status> {
        let request = PutBeatsRequest { cluster: self.cluster.to_string(), kind: kind.to_owned(), signs };
        Ok(self.call(|mut rpc, _| async move { rpc.put_beats(request).await }).await?.entries)
    }

    /// Gets the latest heartbeats of the entries with these `ids`, or of the whole kind if `ids` is empty. With
    /// `since`, older heartbeats are left out.
    pub async fn beats(&self, kind: &str, ids: Vec<String>, since: Option<Time>) -> Result<Vec<Beat>, Status> {
        let mut beats: Vec<Beat> = Vec::new();
        loop {
            let after_id = beats.last().map(|beat| beat.id.clone()).unwrap_or_default();
            let (kind, ids) = (kind.to_owned(), ids.clone());
            let request = |cluster| ListBeatsRequest { cluster, kind, ids, since, after_id };
            let page = self.call(async |mut rpc, cluster| rpc.list_beats(request(cluster)).await).await?;
            beats.extend(page.beats);
            if !page.more {
                return Ok(beats);
            }
        }
    }

    /// Binds the cluster's name to `identity`. Fails if the name is bound to another identity.
    pub async fn bind(&self, identity: String) -> Result<(), Status> {
        self.call(async |mut rpc, cluster| rpc.bind_cluster(BindClusterRequest { cluster, identity }).await).await?;
        Ok(())
    }

    /// Gets the state of a lease.
    pub async fn lease(&self, lease: &str) -> Result<GetLeaseResponse, Status> {
        let lease = lease.to_owned();
        self.call(async |mut rpc, cluster| rpc.get_lease(GetLeaseRequest { cluster, lease }).await).await
    }

    /// Opens a watch. Pass the stream's errors through [`to_store_error`].
    pub async fn watch(&self, request: WatchRequest) -> Result<tonic::Streaming<WatchResponse>, Status> {
        self.call(async |mut rpc, cluster| rpc.watch(WatchRequest { cluster, ..request }).await).await
    }

    /// Sends a commit once. After an UNAVAILABLE its outcome is unknown, and the same transactions may be sent again.
    pub async fn commit(
        &self,
        incarnation: i64,
        fence: Option<Fence>,
        transactions: Vec<Transaction>,
    ) -> Result<CommitResponse, Status> {
        self.call(async |mut rpc, cluster| {
            rpc.commit(CommitRequest { cluster, incarnation, fence, transactions }).await
        })
        .await
    }
}

/// A transaction with a new id, in the trace of the current span.
pub fn transaction(guards: Vec<Guard>, writes: Vec<Write>) -> Transaction {
    let id = Uuid::now_v7().as_bytes().to_vec().into();
    Transaction { id, guards, writes, traceparent: trace::traceparent(&Span::current()) }
}

/// Turns an error from the transport, or about this service's own token, into `StoreUnavailable`.
///
/// The store gives a [`Fault`] reason with every error, so an error without one did not come from the store.
pub fn to_store_error(status: Status) -> Status {
    match Fault::of(&status) {
        // Passed on unchanged, this would tell the service's own caller that the caller's token is bad.
        Some(Fault::Unauthenticated | Fault::PermissionDenied | Fault::AuthUnavailable) => {
            return Fault::StoreUnavailable
                .status(format!("the state-store did not accept MUSTER_TOKEN_FILE: {}", status.message()));
        }
        Some(_) => return status,
        None => {}
    }
    let cause = std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), describe);
    Fault::StoreUnavailable.status(format!("cannot reach the state-store at MUSTER_STORE: {cause}"))
}

/// Whether the same call may succeed later.
pub(crate) fn is_transient(status: &Status) -> bool {
    status.code() == Code::Unavailable
        || matches!(Fault::of(status), Some(Fault::Overloaded | Fault::DeadlineExceeded | Fault::SlowReader))
}
