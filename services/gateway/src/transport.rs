//! Getting a gRPC request to the service that has its method.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use muster_api::error::Fault;
use muster_connect::grpc::{Connection, Destination, GATEWAY_TOKEN_HEADER};
use muster_model::kinds::ApiService;
use tonic::{Status, body::Body, transport::Endpoint};
use tower::ServiceExt;

use crate::settings::{ServiceSettings, ServiceUrl};

/// How much of one response may wait unread in the gateway.
const STREAM_WINDOW: u32 = 256 << 10;
/// The largest that HTTP/2 allows. All clients share a connection, and those that stop reading must not fill its window.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

/// A way to reach the domain services.
pub trait Transport: Send + Sync {
    /// Sends a gRPC request. An error means that no service answered.
    fn send(&self, service: ApiService, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, Status>>;

    /// Whether the install has a service.
    fn has(&self, service: ApiService) -> bool;
}

/// A connection to each service's URL.
pub(crate) struct Direct(Vec<(ApiService, Connection)>);

impl Direct {
    pub fn new(settings: &ServiceSettings) -> anyhow::Result<Self> {
        let urls = [
            (ApiService::Workers, &settings.workers_url),
            (ApiService::Builds, &settings.builds_url),
            (ApiService::Machines, &settings.machines_url),
            (ApiService::Findings, &settings.findings_url()),
        ];
        let mut connections = Vec::new();
        for (service, ServiceUrl(url)) in urls {
            let Some(url) = url.clone() else { continue };
            let destination = Destination {
                url,
                fallback: None,
                authorities: settings.tls_ca.clone().map(|path| ("MUSTER_TLS_CA", path)),
                token: settings.token_file.clone().map(|path| ("MUSTER_TOKEN_FILE", path)),
            };
            connections.push((service, destination.connection_with_token_in(GATEWAY_TOKEN_HEADER, configure)?));
        }
        anyhow::ensure!(!connections.is_empty(), "every service's URL is none; give MUSTER_BUILDS_URL or another");
        Ok(Self(connections))
    }

    fn connection(&self, service: ApiService) -> Option<&Connection> {
        self.0.iter().find(|(known, _)| *known == service).map(|(_, connection)| connection)
    }
}

fn configure(endpoint: Endpoint) -> Endpoint {
    endpoint
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .http2_keep_alive_interval(Duration::from_secs(5))
        .keep_alive_timeout(Duration::from_secs(10))
}

impl Transport for Direct {
    fn send(&self, service: ApiService, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, Status>> {
        let exchange = async move {
            let absent = || Fault::UnknownMethod.status(format!("this install has no {}", service.name()));
            let connection = self.connection(service).ok_or_else(absent)?.clone();
            let response = connection.oneshot(request).await.map_err(|error| no_answer(service, &error))?;
            Ok(response.map(Body::new))
        };
        exchange.boxed()
    }

    fn has(&self, service: ApiService) -> bool {
        self.connection(service).is_some()
    }
}

/// The error for a service that did not answer. Only the innermost cause says something, such as "Connection refused".
pub(crate) fn no_answer(service: ApiService, error: &(dyn std::error::Error + 'static)) -> Status {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let fault = if cause.is::<tonic::TimeoutExpired>() { Fault::DeadlineExceeded } else { Fault::ServiceUnavailable };
    fault.status(format!("the {} does not answer: {cause}", service.name()))
}
