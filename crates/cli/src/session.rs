//! Calls to a Muster that was found.

use std::{fmt, time::Duration};

use muster_api::{
    error::Fault,
    v1::{Freshness, ListBuildsRequest},
};
use muster_connect::grpc::{Connection, Destination};
use muster_text::describe;
use prost::Message;
use tokio::{sync::Mutex, time::timeout};
use tonic::{Code, Request, Status, Streaming, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

use crate::{
    kind::Record,
    reach::{Found, Route, Service, Target, Tunnel},
};

/// A little over what a service allows itself to begin an answer.
const PATIENCE: Duration = Duration::from_secs(35);

pub(crate) fn tune(endpoint: Endpoint) -> Endpoint {
    endpoint.http2_keep_alive_interval(Duration::from_secs(5)).keep_alive_timeout(Duration::from_secs(10))
}

/// A call that failed. It shows as the status's message alone.
#[derive(Debug)]
pub(crate) struct Refusal(pub Status);

impl Refusal {
    /// Whether the same call may work later.
    pub fn is_passing(&self) -> bool {
        matches!(self.0.code(), Code::Unavailable | Code::DeadlineExceeded)
            || matches!(self.fault(), Some(Fault::RateLimited | Fault::Overloaded | Fault::SlowReader))
    }

    pub fn fault(&self) -> Option<Fault> {
        Fault::of(&self.0)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message())
    }
}

impl std::error::Error for Refusal {}

/// The response of any List method. They differ only in their records, as their requests do not differ at all.
#[derive(Message)]
pub(crate) struct Page<R: Message + Default + fmt::Debug> {
    #[prost(message, repeated, tag = "1")]
    pub records: Vec<R>,
    #[prost(string, tag = "2")]
    pub next_page_token: String,
    #[prost(message, optional, tag = "3")]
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

    async fn link(&self, service: Service) -> Result<Link, Status> {
        let mut link = self.links[service as usize].lock().await;
        let made = match (&*link, &self.found.route) {
            (Some(link), _) => link.clone(),
            (None, Route::Installed(installed)) => Link::Tunnel(installed.tunnel(service).await?),
            (None, Route::Direct(urls)) => {
                let missing = || format!("the {}'s URL is not known; give {}", service.name(), service.flag());
                let destination = Destination {
                    url: urls[service as usize].clone().ok_or_else(|| Status::failed_precondition(missing()))?,
                    fallback: None,
                    authorities: self.target.tls_ca.clone().map(|path| ("MUSTER_TLS_CA", path)),
                    token: self.target.token_file.clone().map(|path| ("MUSTER_TOKEN_FILE", path)),
                };
                Link::Direct(
                    destination.connection(tune).map_err(|error| Status::failed_precondition(format!("{error:#}")))?,
                )
            }
        };
        Ok(link.insert(made).clone())
    }

    async fn begin<Q, A>(&self, service: Service, method: &str, message: Q) -> Result<Streaming<A>, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let path = format!("/muster.{}/{method}", service.api()).parse().map_err(|_| Status::unimplemented(method))?;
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
    async fn guard<T>(&self, service: Service, step: impl Future<Output = Result<T, Status>>) -> Result<T, Refusal> {
        let status = match timeout(PATIENCE, step).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(status)) => status,
            Err(_) => Status::unavailable(format!("there was no answer in {}s", PATIENCE.as_secs())),
        };
        let is_broken = Fault::of(&status).is_none()
            && matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled);
        if is_broken || status.code() == Code::Unavailable {
            self.links[service as usize].lock().await.take();
        }
        if !is_broken {
            return Err(Refusal(status));
        }
        let cause = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
        let cause = cause.map_or_else(|| status.message().to_owned(), ToString::to_string);
        let place = match &self.found.route {
            Route::Direct(urls) => urls[service as usize].iter().map(|url| format!("at {url}")).collect(),
            Route::Installed(_) => format!("in {}", self.found.place),
        };
        Err(Refusal(Status::unavailable(format!("cannot reach the {} {place}: {cause}", service.name()))))
    }

    pub async fn stream<Q, A>(&self, service: Service, method: &str, request: Q) -> Result<Streaming<A>, Refusal>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.guard(service, self.begin(service, method, request)).await
    }

    pub async fn next<A>(&self, service: Service, stream: &mut Streaming<A>) -> Result<A, Refusal> {
        self.guard(service, async {
            stream.message().await?.ok_or_else(|| Status::unavailable("the call was cut off"))
        })
        .await
    }

    pub async fn call<Q, A>(&self, service: Service, method: &str, request: Q) -> Result<A, Refusal>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.next(service, &mut self.stream(service, method, request).await?).await
    }

    /// The newest `limit` records that match. The token is left set if there are more.
    pub async fn list<R: Record>(&self, namespace: &str, filter: &str, limit: usize) -> Result<Page<R>, Refusal> {
        let mut all = Page::<R>::default();
        loop {
            let request = ListBuildsRequest {
                cluster: self.cluster.clone(),
                namespace: namespace.to_owned(),
                filter: filter.to_owned(),
                page_size: limit.saturating_sub(all.records.len()).min(1000).try_into().unwrap_or_default(),
                page_token: all.next_page_token,
            };
            let page: Page<R> = self.call(R::KIND.service(), R::LIST, request).await?;
            all.records.extend(page.records);
            (all.next_page_token, all.freshness) = (page.next_page_token, all.freshness.or(page.freshness));
            if all.next_page_token.is_empty() || all.records.len() >= limit {
                return Ok(all);
            }
        }
    }
}
