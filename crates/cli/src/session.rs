//! Calls to a Muster that was found.

use std::{fmt, time::Duration};

use muster_api::{
    error::Fault,
    v1::{Freshness, ListBuildsRequest},
};
use muster_connect::grpc::{Connection, Destination};
use muster_model::kinds::{AnyRecord, ApiService, Decode, KindInfo, Record};
use muster_text::describe;
use prost::Message;
use tokio::{sync::Mutex, time::timeout};
use tonic::{Code, Request, Status, Streaming, client::Grpc};
use tonic_prost::ProstCodec;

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

/// The response of any List method, with its records still encoded.
#[derive(Message)]
struct ListResponse {
    #[prost(bytes = "vec", repeated, tag = "1")]
    records: Vec<Vec<u8>>,
    #[prost(string, tag = "2")]
    next_page_token: String,
    #[prost(message, optional, tag = "3")]
    freshness: Option<Freshness>,
}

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
    links: [Mutex<Option<Link>>; 4],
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
        let (mut request, codec) = (Request::new(message), ProstCodec::<Q, A>::default());
        let broken = |error| Status::unavailable(describe(&error));
        let response = match self.link(service).await? {
            Link::Direct(connection) => {
                let mut grpc = Grpc::new(connection);
                grpc.ready().await.map_err(broken)?;
                grpc.server_streaming(request, path, codec).await
            }
            Link::Tunnel(tunnel) => {
                if let Route::Installed(installed) = &self.found.route
                    && let Some(header) = installed.authorization(&tunnel).await?
                {
                    request.metadata_mut().insert("authorization", header);
                }
                let mut grpc = Grpc::new(tunnel.channel);
                grpc.ready().await.map_err(broken)?;
                grpc.server_streaming(request, path, codec).await
            }
        };
        Ok(response?.into_inner())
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
        self.list_as(R::INFO, |bytes| R::decode(bytes), namespace, filter, limit).await
    }

    /// [`list`](Self::list), for a kind that is known only at run time.
    pub async fn list_any(
        &self,
        kind: &KindInfo,
        namespace: &str,
        filter: &str,
        limit: usize,
    ) -> Result<Page<Box<dyn AnyRecord>>, CallError> {
        self.list_as(kind, kind.decode, namespace, filter, limit).await
    }

    async fn list_as<R>(
        &self,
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
                cluster: self.cluster.clone(),
                namespace: namespace.to_owned(),
                filter: filter.to_owned(),
                page_size: limit.saturating_sub(page.records.len()).min(1000).try_into().unwrap_or_default(),
                page_token,
            };
            let response: ListResponse = self.call(kind.service, &method, request).await?;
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
