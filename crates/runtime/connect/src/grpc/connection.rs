//! What every outgoing gRPC call gets: the bearer token, and a client span if the caller is traced.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::{HeaderValue, Request, Response};
use muster_telemetry::trace;
use tonic::{
    body::Body,
    transport::{Channel, Error, channel::ResponseFuture},
};
use tower::Service;
use tracing::{Instrument, Span, instrument::Instrumented};

use crate::grpc::reload::Reloading;

/// The transport for a generated tonic client.
#[derive(Clone)]
pub struct Connection {
    pub(super) channel: Channel,
    pub(super) token: Option<Arc<Reloading<HeaderValue, 1>>>,
    pub(super) token_header: &'static str,
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = Error;
    type Future = Instrumented<ResponseFuture>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let span = client_span(request.uri().path().trim_start_matches('/'));
        trace::pass_on(&span, request.headers_mut());
        if let Some(token) = &self.token {
            request.headers_mut().insert(self.token_header, token.get());
        }
        self.channel.call(request).instrument(span)
    }
}

/// A service graph draws an edge only from a client span to its server span. Calls about leases get neither.
fn client_span(method: &str) -> Span {
    if method.ends_with("Lease") {
        return Span::none();
    }
    trace::if_traced(|| {
        tracing::info_span!(
            "call",
            otel.name = method,
            otel.kind = "client",
            rpc.system.name = "grpc",
            rpc.method = method
        )
    })
}
