//! What comes before every handler: the check of `Host` and `Origin`, the limits on each client, and the headers that keep
//! a browser safe.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use axum::{
    Router,
    body::Body,
    extract::{MatchedPath, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, Uri,
    header::{CACHE_CONTROL, HOST},
    uri::Authority,
};
use http_body::Body as _;
use http_body_util::BodyExt;
use ipnet::IpNet;
use muster_api::{error::Fault, limits::PUBLIC_MESSAGE_BYTES};
use muster_auth::{Auth, Permit, Quota};
use muster_telemetry::{
    metrics::{LATENCY, Timings},
    trace,
};
use muster_text::quote;
use tokio::time::Instant;
use tonic::Status;
use tower_http::{
    compression::{CompressionLayer, CompressionLevel},
    csrf::{CsrfLayer, ProtectionError},
};
use tracing::{Instrument, Span, field::Empty};

use crate::{
    api::{ApiError, is_grpc},
    settings::Settings,
};

/// A page may load only the gateway's own files, run no inline script or style, and appear in no frame.
const SAFE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];
/// A request's body that is larger than this counts against its client's memory.
const SMALL_BODY_BYTES: u64 = 4 << 10;

static DURATIONS: LazyLock<Timings<2>> = LazyLock::new(|| {
    Timings::new("http_duration_seconds", ["part", "status"], LATENCY, "Time until the gateway's answer began")
});

/// The address of the client that a request comes from.
#[derive(Clone, Copy)]
pub(crate) struct ClientAddress(pub IpAddr);

pub(crate) struct Guard {
    /// The host names that requests may have, beside `localhost` and plain addresses. `None` allows any.
    hosts: Option<Vec<String>>,
    trusted_proxies: Vec<IpNet>,
    open_requests: Quota,
    buffered_bytes: Quota,
}

impl Guard {
    pub fn new(settings: &Settings) -> Self {
        let public_host =
            settings.public_url.iter().filter_map(|url| Some(url.parse::<Uri>().ok()?.host()?.to_owned()));
        let hosts = settings.allowed_hosts.iter().map(|host| host.trim().to_lowercase()).chain(public_host).collect();
        // With authentication, a site that points its own name at the gateway has no token to use there.
        let hosts = (settings.auth == Auth::None).then_some(hosts);
        Self::with_limit(hosts, settings.trusted_proxies.clone(), settings.port.max_open_calls)
    }

    pub fn for_loopback() -> Self {
        Self::with_limit(Some(Vec::new()), Vec::new(), 1000)
    }

    fn with_limit(hosts: Option<Vec<String>>, trusted_proxies: Vec<IpNet>, most_open: u32) -> Self {
        Self {
            hosts,
            trusted_proxies,
            open_requests: Quota::new(
                most_open.div_ceil(5),
                most_open,
                "requests open; close some, or raise MUSTER_MAX_OPEN_CALLS",
            ),
            buffered_bytes: Quota::new(8 << 20, 64 << 20, "bytes of requests on their way; send fewer at once"),
        }
    }

    /// Puts the guard before every route.
    pub fn around(self, routes: Router) -> Router {
        let refuse_other_origin = |_: ProtectionError| {
            ApiError(Fault::PermissionDenied.status("a page of another site may not send this request")).into_response()
        };
        routes
            .layer(CsrfLayer::new().with_rejection_response(refuse_other_origin))
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
            .layer(middleware::from_fn_with_state(Arc::new(self), handle))
    }

    fn admit(&self, request: &mut Request) -> Result<Vec<Permit>, Status> {
        if let Some(hosts) = &self.hosts {
            check_host(request, hosts)?;
        }
        let peer = muster_server::peer_of(request.extensions());
        let address = peer.map(|peer| client_address(peer, request.headers(), &self.trusted_proxies));
        if let Some(address) = address {
            request.extensions_mut().insert(ClientAddress(address));
        }

        let client = address.map(|address| address.to_string()).unwrap_or_default();
        let mut permits = vec![self.open_requests.take(client.clone(), 1)?];
        // The body of a gRPC call is passed on as it arrives.
        let size = request.body().size_hint().upper().unwrap_or(u64::MAX).min(PUBLIC_MESSAGE_BYTES as u64);
        if size > SMALL_BODY_BYTES && request.method() == http::Method::POST && !is_grpc(request.headers()) {
            permits.push(self.buffered_bytes.take(client, size.try_into().unwrap_or(u32::MAX))?);
        }
        Ok(permits)
    }
}

async fn handle(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let (began, part) = (Instant::now(), part_of(&request));
    let span = server_span(&request);
    let mut response = match guard.admit(&mut request) {
        Ok(permits) => next.run(request).instrument(span.clone()).await.map(|body| {
            Body::new(body.map_err(move |error| {
                let _held_until_the_body_ends = &permits;
                error
            }))
        }),
        Err(status) if part == "grpc" => status.into_http(),
        Err(status) => ApiError(status).into_response(),
    };
    span.record("http.response.status_code", response.status().as_u16());
    let class = ["1xx", "2xx", "3xx", "4xx"].get(usize::from(response.status().as_u16() / 100 - 1)).unwrap_or(&"5xx");
    DURATIONS.observe([part, class], began.elapsed());
    if part != "grpc" {
        let headers = response.headers_mut();
        for (name, value) in SAFE_HEADERS {
            headers.insert(name, HeaderValue::from_static(value));
        }
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    }
    response
}

/// The span is named after the route. The address itself may hold a sign-in code.
fn server_span(request: &Request) -> Span {
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let Some(route) = route.filter(|route| !route.starts_with("/assets/") && !route.starts_with("/grpc.")) else {
        return Span::none();
    };
    let span = tracing::info_span!(
        parent: None,
        "request",
        otel.name = route,
        otel.kind = "server",
        http.route = route,
        http.response.status_code = Empty,
        trace_id = Empty,
    );
    trace::adopt(span, trace::parent_in(request.headers()))
}

/// The part of the gateway that a request is for, as a label for metrics.
fn part_of(request: &Request) -> &'static str {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    match route {
        _ if is_grpc(request.headers()) => "grpc",
        _ if route.starts_with("/v1/") || route.starts_with("/muster.v1.") => "json",
        _ => "pages",
    }
}

/// Refuses a host name that is not the gateway's. Any site can point its own name at 127.0.0.1, and its pages could then
/// read the answers.
fn check_host(request: &Request, allowed: &[String]) -> Result<(), Status> {
    let in_header = || request.headers().get(HOST)?.to_str().ok()?.parse::<Authority>().ok();
    let Some(authority) = request.uri().authority().cloned().or_else(in_header) else {
        return Err(Fault::MalformedRequest.status("the request has no Host header"));
    };
    let host = authority.host().trim_matches(['[', ']']).to_lowercase();
    if host == "localhost" || host.parse::<IpAddr>().is_ok() || allowed.contains(&host) {
        return Ok(());
    }
    let fix = "add it to MUSTER_ALLOWED_HOSTS, or use the address itself";
    Err(Fault::PermissionDenied
        .status(format!("the host name {} is not known to be this gateway's; {fix}", quote(&host))))
}

/// The first address that is no trusted proxy's, going back from the peer through `X-Forwarded-For`.
fn client_address(peer: IpAddr, headers: &HeaderMap, trusted_proxies: &[IpNet]) -> IpAddr {
    let lists = headers.get_all("x-forwarded-for").iter().map(|value| value.to_str().unwrap_or_default());
    let mut earlier = lists.flat_map(|list| list.split(',')).rev().map_while(|text| text.trim().parse().ok());
    let mut client = peer;
    while trusted_proxies.iter().any(|network| network.contains(&client))
        && let Some(address) = earlier.next()
    {
        client = address;
    }
    client
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_proxy_may_name_another_address() {
        for (peer, forwarded, expected) in [
            ("192.0.2.1", "198.51.100.7", "192.0.2.1"),
            ("10.0.0.1", "203.0.113.9, 198.51.100.7", "198.51.100.7"),
            ("10.0.0.1", "198.51.100.7, 10.0.0.2", "198.51.100.7"),
            ("10.0.0.1", "198.51.100.7, unknown", "10.0.0.1"),
        ] {
            let headers = HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), forwarded.parse().unwrap())]);
            let found = client_address(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()]);
            assert_eq!(found.to_string(), expected, "{peer} {forwarded}");
        }
    }
}
