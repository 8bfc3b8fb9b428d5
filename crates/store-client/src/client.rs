//! The connection, and single calls.

use std::{sync::Arc, time::Duration};

use http::Uri;
use muster_api::{
    Time,
    error::Fault,
    limits::STORE_MESSAGE_BYTES,
    store::{state_store_client::StateStoreClient, *},
    text::{describe, is_dns_name},
};
use muster_telemetry::trace;
use tonic::{
    Code, Request, Response, Status,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tracing::Span;
use uuid::Uuid;

/// Where the store is, and which cluster this process serves.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The state-store's URL
    #[arg(long, env = "MUSTER_STORE", default_value = "http://127.0.0.1:7400", value_parser = parse_url)]
    pub store: Uri,
    /// This cluster's name
    #[arg(long, env = "MUSTER_CLUSTER", default_value = "default", value_parser = parse_cluster)]
    pub cluster: String,
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.trim().parse::<Uri>().ok();
    let has_valid_port = |url: &Uri| url.port_u16().is_some() || url.authority().map(|a| a.as_str()) == url.host();
    url.filter(|url| url.scheme_str() == Some("http") && url.host().is_some_and(|host| !host.is_empty()))
        .filter(has_valid_port)
        .ok_or("expected a URL such as http://127.0.0.1:7400")
}

fn parse_cluster(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim().to_owned()).filter(|name| is_dns_name(name, 63));
    name.ok_or("expected at most 63 lower-case letters, digits, dashes and dots")
}

/// Puts the current span's trace context on a call.
#[derive(Clone)]
pub struct Traced;

impl Interceptor for Traced {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let parent = trace::traceparent(&Span::current());
        if let Some(value) = parent.parse().ok().filter(|_| !parent.is_empty()) {
            request.metadata_mut().insert(trace::HEADER, value);
        }
        Ok(request)
    }
}

/// The generated client.
pub type Rpc = StateStoreClient<InterceptedService<Channel, Traced>>;

/// One cluster's part of the store. It connects on first use, and again whenever it must.
#[derive(Clone)]
pub struct Store {
    rpc: Rpc,
    cluster: Arc<str>,
}

impl Store {
    /// A client with these settings.
    pub fn new(settings: &Settings) -> Self {
        let channel = Endpoint::from(settings.store.clone())
            .connect_timeout(Duration::from_secs(3))
            .timeout(Duration::from_secs(40))
            .http2_keep_alive_interval(Duration::from_secs(3))
            .keep_alive_timeout(Duration::from_secs(5))
            // Watches share this connection. Stalled ones may fill their own small windows, but never the shared one.
            .initial_stream_window_size(256 << 10)
            .initial_connection_window_size(i32::MAX.unsigned_abs())
            .connect_lazy();
        let rpc = StateStoreClient::with_interceptor(channel, Traced).max_decoding_message_size(STORE_MESSAGE_BYTES);
        Self { rpc, cluster: settings.cluster.as_str().into() }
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

    /// Makes one call with the generated client and the cluster's name.
    pub async fn call<T, F>(&self, call: impl FnOnce(Rpc, String) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        call(self.rpc.clone(), self.cluster.to_string()).await.map(Response::into_inner).map_err(unreachable_if_foreign)
    }

    /// Gets the entries that exist among `keys`.
    pub async fn get(&self, keys: Vec<Key>) -> Result<GetResponse, Status> {
        self.call(async |mut rpc, cluster| rpc.get(GetRequest { cluster, keys }).await).await
    }

    /// Lists one page of records.
    pub async fn list(&self, query: Query, limit: i32, after: Option<Cursor>) -> Result<ListResponse, Status> {
        self.call(async |mut rpc, cluster| rpc.list(ListRequest { cluster, query: Some(query), limit, after }).await)
            .await
    }

    /// Gets the beats of a kind: of `ids`, or of all if that is empty, and only those after `since`.
    pub async fn beats(&self, kind: &str, ids: Vec<String>, since: Option<Time>) -> Result<Vec<Beat>, Status> {
        let mut beats: Vec<Beat> = Vec::new();
        loop {
            let after_id = beats.last().map(|beat| beat.id.clone()).unwrap_or_default();
            let request = ListBeatsRequest {
                cluster: self.cluster.to_string(),
                kind: kind.to_owned(),
                ids: ids.clone(),
                since,
                after_id,
            };
            let page = self.call(|mut rpc, _| async move { rpc.list_beats(request).await }).await?;
            beats.extend(page.beats);
            if !page.more {
                return Ok(beats);
            }
        }
    }

    /// Gets the state of a lease.
    pub async fn lease(&self, lease: &str) -> Result<GetLeaseResponse, Status> {
        let lease = lease.to_owned();
        self.call(async |mut rpc, cluster| rpc.get_lease(GetLeaseRequest { cluster, lease }).await).await
    }

    /// Opens a watch. Pass the stream's errors through [`unreachable_if_foreign`].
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

/// The store gives a reason with every error, so one without came from the way there.
pub fn unreachable_if_foreign(status: Status) -> Status {
    if Fault::of(&status).is_some() {
        return status;
    }
    let cause = std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), describe);
    Fault::StoreUnavailable.status(format!("cannot reach the state-store at MUSTER_STORE: {cause}"))
}

/// Whether the same call may succeed later.
pub(crate) fn is_passing(status: &Status) -> bool {
    status.code() == Code::Unavailable
        || matches!(Fault::of(status), Some(Fault::Overloaded | Fault::DeadlineExceeded | Fault::SlowReader))
}
