//! Requests to the gateway. The input's first line is a path with its query. Any further lines are the body of a POST.
//!
//! The gateway is that of `muster ui`, with no socket. The services behind it have no records.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{Router, body::Bytes};
use futures::{FutureExt, future::BoxFuture};
use http::{
    HeaderMap, HeaderValue, Request, Response,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, COOKIE, HOST, LOCATION, SET_COOKIE},
};
use http_body_util::{BodyExt, Full};
use muster_gateway::Transport;
use muster_model::kinds::ApiService;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::runtime::Runtime;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::area::{Area, texts};

/// HTTP requests.
pub const AREA: Area = Area {
    samples: || {
        let uid = "0af76519-16cd-43dd-8448-eb211c80319c";
        texts(&[
            "v1/builds?filter=phase=FAILED AND labels.a:*&page_size=5&page_token=AAAA&cluster=default",
            "v1/workers?watch=true&namespace=a",
            &format!("v1/builds/{uid}/log?tail_lines=5&container=main&previous=true"),
            &format!("v1/timeline?since=2026-01-01T00:00:00Z&node=a&uid={uid}&page_token=0_0_a_0"),
            "timeline?since=7d&until=1h&group=node&namespace=default&node=<xss>&show=all",
            "builds?phase=FAILED&name=<xss>&labels=team=web&series=b&since=2026-01-01T00:00:00Z",
            &format!("builds/{uid}/log?attempt=1&container=<xss>"),
            &format!("machines/{uid}?cluster=*"),
            &format!("builds/{uid}/retry?request_id=a\n"),
            "series?since=30d&infrastructure=true",
            "series/default/<xss>",
            "search?q=job/web-1-abcde",
            "?namespace=<xss>",
            "sign-in?next=/builds",
            "sign-in\ntoken=a&next=/workers",
            "muster.v1.BuildTracker/ListBuilds\n{\"pageSize\": 5, \"filter\": \"name = a\"}",
        ])
    },
    words: &[
        "&",
        "=",
        "..",
        "//",
        "%ff",
        "%00",
        "%0a",
        "-",
        "9999",
        "<xss>",
        "&since=",
        "&until=",
        "&cluster=",
        "&filter=",
    ],
    check,
};

/// No page has this tag, unless it copies it from the request without escaping it.
const INJECTED: &str = "<xss";
/// What a client must escape to send a path at all.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

fn check(input: &[u8]) -> bool {
    thread_local!(static GATEWAY: Gateway = Gateway::start());
    GATEWAY.with(|gateway| {
        let calls_before = gateway.services.calls.load(Relaxed);
        let Some(to_stranger) = gateway.ask(input, None) else { return false };
        check_answer(&to_stranger);
        assert_eq!(gateway.services.calls.load(Relaxed), calls_before, "a stranger's request reached a service");

        let answer = gateway.ask(input, Some(&gateway.cookie)).unwrap();
        check_answer(&answer);
        !answer.status().is_client_error()
    })
}

fn check_answer(answer: &Response<Bytes>) {
    let header = |name| answer.headers().get(name).map(|value| value.to_str().unwrap());
    let body = str::from_utf8(answer.body()).unwrap();
    assert!(!answer.status().is_server_error(), "{}: {body}", answer.status());
    assert!(header(CONTENT_SECURITY_POLICY).is_some());
    if let Some(location) = header(LOCATION) {
        let is_own = location.starts_with('/') && !location.starts_with("//") && !location.starts_with("/\\");
        assert!(is_own, "it leads to another site: {location}");
    }
    match header(CONTENT_TYPE).and_then(|media_type| media_type.split(';').next()) {
        Some("text/html") => assert!(!body.contains(INJECTED), "the request's text is in the page as markup"),
        Some("application/json") => assert!(serde_json::from_str::<serde_json::Value>(body).is_ok(), "{body}"),
        _ => {}
    }
}

struct Gateway {
    runtime: Runtime,
    router: Router,
    services: Arc<EmptyServices>,
    /// The cookie of the browser that has signed in.
    cookie: String,
}

impl Gateway {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let services = Arc::new(EmptyServices::default());
        let (router, entrance) = muster_gateway::for_one_browser(services.clone(), 7480, None, "/");
        let gateway = Self { runtime, router, services, cookie: String::new() };
        let welcome = gateway.ask(entrance.trim_start_matches('/').as_bytes(), None).unwrap();
        let cookie = welcome.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap().to_owned();
        Self { cookie, ..gateway }
    }

    /// `None` if HTTP cannot carry the request.
    fn ask(&self, input: &[u8], cookie: Option<&str>) -> Option<Response<Bytes>> {
        let mut parts = input.splitn(2, |byte| *byte == b'\n');
        let (path, body) = (format!("/{}", percent_encode(parts.next()?, ESCAPED)), parts.next());
        let request = if body.is_some() { Request::post(path) } else { Request::get(path) };
        let request = request.header(HOST, "localhost").header(COOKIE, cookie.unwrap_or_default());
        let request = request.body(axum::body::Body::from(body.unwrap_or_default().to_vec())).ok()?;
        self.runtime.block_on(async {
            let (head, body) = self.router.clone().oneshot(request).await.unwrap().into_parts();
            Some(Response::from_parts(head, body.collect().await.unwrap().to_bytes()))
        })
    }
}

/// Services that answer every call with one empty message.
#[derive(Default)]
struct EmptyServices {
    calls: AtomicUsize,
}

impl Transport for EmptyServices {
    fn send(&self, _: ApiService, _: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, Status>> {
        self.calls.fetch_add(1, Relaxed);
        let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from(0))]);
        // A gRPC message begins with a flag of one byte and a length of four.
        let body = Full::new(Bytes::from_static(&[0; 5])).with_trailers(std::future::ready(Some(Ok(trailers))));
        std::future::ready(Ok(Response::new(Body::new(body)))).boxed()
    }

    fn has(&self, _: ApiService) -> bool {
        true
    }
}

#[test]
fn the_properties_hold_for_damaged_requests() {
    let accepted = AREA.check_damaged(1000);
    assert!((300..950).contains(&accepted), "{accepted}");
}
