//! Calls to a Muster that was found.

use std::{fmt, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use muster_api::{
    error::Fault,
    request::AnyListResponse,
    v1::{Access, Freshness, GetAccessRequest, ListBuildsRequest},
};
use muster_connect::grpc::{Connection, Destination};
use muster_gateway::Transport;
use muster_model::kinds::{AnyRecord, ApiService, Decode, KindInfo, Record};
use prost::Message;
use tokio::{sync::Mutex, time::timeout};
use tonic::{Code, Request, Status, Streaming, body::Body, client::Grpc, metadata::MetadataMap};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use crate::reach::{Found, Route, Target, Tunnel, url_flag, with_keep_alive};

/// A little longer than the time in which a service must begin its answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(35);

/// A call that failed. It shows as the status's message alone.
#[derive(Debug)]
pub(crate) struct CallError(pub Status);

impl CallError {
    /// Whether the same call may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self.0.code(), Code::Unavailable | Code::DeadlineExceeded)
            || matches!(self.fault(), Some(Fault::RateLimited | Fault::Overloaded | Fault::SlowReader))
    }

    pub fn fault(&self) -> Option<Fault> {
        Fault::of(&self.0)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message())
    }
}

impl std::error::Error for CallError {}

/// Records, newest first.
pub(crate) struct Page<R> {
    pub records: Vec<R>,
    /// True if more records match than were asked for.
    pub has_more: bool,
    pub freshness: Option<Freshness>,
}

#[derive(Clone)]
enum Link {
    Direct(Connection),
    Tunnel(Tunnel),
}

pub(crate) struct Session {
    pub found: Found,
    /// Empty for Muster's own.
    pub cluster: String,
    target: Target,
    links: [Mutex<Option<Link>>; 5],
}

impl Session {
    pub async fn open(target: &Target) -> anyhow::Result<Self> {
        let cluster = target.cluster.clone().unwrap_or_default();
        Ok(Self { found: target.find().await?, cluster, target: target.clone(), links: Default::default() })
    }

    async fn link(&self, service: ApiService) -> Result<Link, Status> {
        let mut link = self.links[service as usize].lock().await;
        let made = match (&*link, &self.found.route) {
            (Some(link), _) => link.clone(),
            (None, Route::Installed(installed)) => Link::Tunnel(installed.tunnel(service).await?),
            (None, Route::Direct(urls)) => {
                let missing = || format!("the {}'s URL is not known; give {}", service.name(), url_flag(service));
                let destination = Destination {
                    url: urls[service as usize].clone().ok_or_else(|| Status::failed_precondition(missing()))?,
                    fallback: None,
                    authorities: self.target.tls_ca.clone().map(|path| ("MUSTER_TLS_CA", path)),
                    token: self.target.token_file.clone().map(|path| ("MUSTER_TOKEN_FILE", path)),
                };
                Link::Direct(
                    destination
                        .connection(with_keep_alive)
                        .map_err(|error| Status::failed_precondition(format!("{error:#}")))?,
                )
            }
        };
        Ok(link.insert(made).clone())
    }

    async fn begin<Q, A>(&self, service: ApiService, method: &str, message: Q) -> Result<Streaming<A>, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let path = format!("/{}/{method}", service.grpc_name()).parse().map_err(|_| Status::unimplemented(method))?;
        let mut grpc = Grpc::new(tower::service_fn(|request| self.exchange(service, request)));
        Ok(grpc.server_streaming(Request::new(message), path, ProstCodec::<Q, A>::default()).await?.into_inner())
    }

    /// Sends one gRPC request, with the user's token.
    async fn exchange(
        &self,
        service: ApiService,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let response = match self.link(service).await? {
            Link::Direct(connection) => connection.oneshot(request).await.map(|response| response.map(Body::new)),
            Link::Tunnel(tunnel) => {
                if let Route::Installed(installed) = &self.found.route
                    && let Some(header) = installed.authorization(&tunnel).await?
                {
                    let mut token = MetadataMap::new();
                    token.insert("authorization", header);
                    request.headers_mut().extend(token.into_headers());
                }
                tunnel.channel.oneshot(request).await
            }
        };
        response.map_err(|error| Status::from_error(error.into()))
    }

    /// Bounds a step of a call. If the connection is at fault, the next call makes a new one.
    async fn guard<T>(
        &self,
        service: ApiService,
        step: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, CallError> {
        let status = match timeout(ANSWER_TIMEOUT, step).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(status)) => status,
            Err(_) => Status::unavailable(format!("there was no answer in {}s", ANSWER_TIMEOUT.as_secs())),
        };
        let is_broken = Fault::of(&status).is_none()
            && matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled);
        if is_broken || status.code() == Code::Unavailable {
            self.links[service as usize].lock().await.take();
        }
        if !is_broken {
            return Err(CallError(status));
        }
        let cause = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
        let cause = cause.map_or_else(|| status.message().to_owned(), ToString::to_string);
        let place = match &self.found.route {
            Route::Direct(urls) => urls[service as usize].iter().map(|url| format!("at {url}")).collect(),
            Route::Installed(_) => format!("in {}", self.found.place),
        };
        Err(CallError(Status::unavailable(format!("cannot reach the {} {place}: {cause}", service.name()))))
    }

    pub async fn stream<Q, A>(&self, service: ApiService, method: &str, request: Q) -> Result<Streaming<A>, CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.guard(service, self.begin(service, method, request)).await
    }

    pub async fn next<A>(&self, service: ApiService, stream: &mut Streaming<A>) -> Result<A, CallError> {
        self.guard(service, async {
            stream.message().await?.ok_or_else(|| Status::unavailable("the call was cut off"))
        })
        .await
    }

    pub async fn call<Q, A>(&self, service: ApiService, method: &str, request: Q) -> Result<A, CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.next(service, &mut self.stream(service, method, request).await?).await
    }

    /// The newest `limit` records that match.
    pub async fn list<R: Record>(&self, namespace: &str, filter: &str, limit: usize) -> Result<Page<R>, CallError> {
        self.list_as(&self.cluster, R::INFO, |bytes| R::decode(bytes), namespace, filter, limit).await
    }

    /// [`list`](Self::list), for a kind that is known only at run time.
    pub async fn list_any(
        &self,
        kind: &KindInfo,
        namespace: &str,
        filter: &str,
        limit: usize,
    ) -> Result<Page<Box<dyn AnyRecord>>, CallError> {
        self.list_as(&self.cluster, kind, kind.decode, namespace, filter, limit).await
    }

    /// [`list_any`](Self::list_any), in every cluster that the caller may read.
    pub async fn list_everywhere(
        &self,
        kind: &KindInfo,
        namespace: &str,
        filter: &str,
        limit: usize,
    ) -> Result<Page<Box<dyn AnyRecord>>, CallError> {
        let mut all = Page { records: Vec::new(), has_more: false, freshness: None };
        for cluster in self.access(kind.service, namespace).await?.clusters {
            let page = self.list_as(&cluster, kind, kind.decode, namespace, filter, limit).await?;
            all.records.extend(page.records);
            all.has_more |= page.has_more;
            all.freshness = muster_gateway::least_fresh([&all.freshness, &page.freshness], Vec::new());
        }
        all.records.sort_by_key(|record| std::cmp::Reverse(record.header().create_time));
        all.has_more |= all.records.len() > limit;
        all.records.truncate(limit);
        Ok(all)
    }

    /// What a service says of the caller's access to a namespace, or to all if that is empty.
    pub async fn access(&self, service: ApiService, namespace: &str) -> Result<Access, CallError> {
        self.call(
            service,
            "GetAccess",
            GetAccessRequest { cluster: self.cluster.clone(), namespace: namespace.to_owned() },
        )
        .await
    }

    async fn list_as<R>(
        &self,
        cluster: &str,
        kind: &KindInfo,
        decode: Decode<R>,
        namespace: &str,
        filter: &str,
        limit: usize,
    ) -> Result<Page<R>, CallError> {
        let method = format!("List{}", kind.message_plural());
        let mut page = Page { records: Vec::new(), has_more: false, freshness: None };
        let mut page_token = String::new();
        loop {
            // The requests of all List methods have the same fields.
            let request = ListBuildsRequest {
                cluster: cluster.to_owned(),
                namespace: namespace.to_owned(),
                filter: filter.to_owned(),
                page_size: limit.saturating_sub(page.records.len()).min(1000).try_into().unwrap_or_default(),
                page_token,
            };
            let response: AnyListResponse = self.call(kind.service, &method, request).await?;
            for record in &response.records {
                page.records.push(decode(record).map_err(|error| CallError(Status::internal(error.to_string())))?);
            }
            page_token = response.next_page_token;
            page.has_more = !page_token.is_empty();
            page.freshness = page.freshness.or(response.freshness);
            if !page.has_more || page.records.len() >= limit {
                return Ok(page);
            }
        }
    }
}

impl Transport for Session {
    fn send(
        &self,
        service: ApiService,
        request: http::Request<Body>,
    ) -> BoxFuture<'_, Result<http::Response<Body>, Status>> {
        async move { self.guard(service, self.exchange(service, request)).await.map_err(|CallError(status)| status) }
            .boxed()
    }

    fn has(&self, service: ApiService) -> bool {
        match &self.found.route {
            Route::Direct(urls) => urls[service as usize].is_some(),
            Route::Installed(_) => true,
        }
    }
}
