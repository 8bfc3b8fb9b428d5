//! Honouring `Retry-After` for every user of a client.
//!
//! When the API server throttles a request with `Retry-After`, the client caches the response. Until the wait is over,
//! requests with the same method and path get the cached response and are not sent.
//!
//! Failing at once, instead of delaying the request, lets each caller keep its own retry policy. It also means that no
//! request is sent after the decision behind it has gone out of date.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Method, Request, Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, Either, Full, Limited};
use kube::client::{Body, DynBody};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tower::{BoxError, Service};

/// The longest wait that is honoured, so that one mistaken header cannot stop Muster for a day.
pub const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MAX_CACHED_RESPONSES: usize = 1024;
const MAX_BODY_BYTES: usize = 16 << 10;

/// How long a response's `Retry-After` asks the client to wait, up to [`LONGEST_WAIT`].
pub fn wait_in(headers: &HeaderMap) -> Option<Duration> {
    crate::web::retry_after(headers).map(|wait| wait.min(LONGEST_WAIT))
}

type Answer = Response<Either<Box<DynBody>, Full<Bytes>>>;

struct Throttled {
    status: StatusCode,
    body: Bytes,
    until: Instant,
}

impl Throttled {
    /// Rebuilds the response, with the remaining wait as its `Retry-After`.
    fn answer(&self) -> Answer {
        let left = self.until.saturating_duration_since(Instant::now());
        let whole_seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
        let mut response = Response::new(Either::Right(Full::new(self.body.clone())));
        *response.status_mut() = self.status;
        response.headers_mut().insert(RETRY_AFTER, whole_seconds.into());
        response
    }
}

/// The cached responses, by method and path.
#[derive(Clone, Default)]
struct ThrottleCache(Arc<Mutex<HashMap<(Method, String), Throttled>>>);

impl ThrottleCache {
    /// Locks the cache, and drops the responses whose wait is over.
    fn current(&self) -> MutexGuard<'_, HashMap<(Method, String), Throttled>> {
        let mut cache = self.0.lock();
        let now = Instant::now();
        cache.retain(|_, throttled| now < throttled.until);
        cache
    }
}

/// The middleware that caches and replays throttled responses.
pub(crate) struct HonourRetryAfter<S> {
    inner: S,
    cache: ThrottleCache,
}

impl<S> HonourRetryAfter<S> {
    pub(crate) fn new(inner: S) -> Self {
        Self { inner, cache: ThrottleCache::default() }
    }
}

impl<S> Service<Request<Body>> for HonourRetryAfter<S>
where
    S: Service<Request<Body>, Response = Response<Box<DynBody>>, Error = BoxError>,
    S::Future: Send + 'static,
{
    type Response = Answer;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Answer, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let key = (request.method().clone(), request.uri().path().to_owned());
        if let Some(throttled) = self.cache.current().get(&key) {
            return std::future::ready(Ok(throttled.answer())).boxed();
        }
        let sent = self.inner.call(request);
        let cache = self.cache.clone();
        async move {
            let response = sent.await?;
            let status = response.status();
            let is_overloaded = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            let Some(wait) = wait_in(response.headers()).filter(|_| is_overloaded) else {
                return Ok(response.map(Either::Left));
            };
            let until = Instant::now() + wait;
            let throttled = Throttled { status, body: short_body(response.into_body()).await, until };
            let answer = throttled.answer();
            let mut current = cache.current();
            if current.len() < MAX_CACHED_RESPONSES {
                current.insert(key, throttled);
            }
            Ok(answer)
        }
        .boxed()
    }
}

/// Reads a whole body. One that is too long or cut off counts as empty.
fn short_body(body: Box<DynBody>) -> BoxFuture<'static, Bytes> {
    let collected = Limited::new(body, MAX_BODY_BYTES).collect();
    collected.map(|body| body.map(|body| body.to_bytes()).unwrap_or_default()).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_and_has_a_limit() {
        let wait = |text: &str| wait_in(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        assert_eq!(wait("86400"), Some(LONGEST_WAIT));
        assert_eq!(wait("Fri, 01 Jan 2100 00:00:00 GMT"), Some(LONGEST_WAIT));
        assert_eq!([wait("Sat, 01 Jan 2000 00:00:00 GMT"), wait("-1"), wait("soon")], [None; 3]);
    }

    #[tokio::test]
    async fn a_refused_request_is_not_sent_again_before_its_time_and_others_are() {
        let sent = Arc::new(Mutex::new(Vec::new()));
        let requests = sent.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            requests.lock().push((request.uri().path().to_owned(), Instant::now()));
            let status = r#"{"kind": "Status", "status": "Failure", "code": 429, "message": "slow down"}"#;
            let body: Box<DynBody> = Box::new(Full::new(Bytes::from(status)).map_err(BoxError::from));
            let response = Response::builder().status(429).header(RETRY_AFTER, "2").body(body).unwrap();
            std::future::ready(Ok::<_, BoxError>(response))
        });
        let client = kube::Client::new(HonourRetryAfter::new(server), "default");
        let post = async |path| client.request_text(Request::post(path).body(Vec::new()).unwrap()).await.unwrap_err();

        post("/jobs").await;
        post("/pods").await;
        while sent.lock().len() < 3 {
            assert_eq!(crate::kubernetes::error::explain(&post("/jobs").await), "slow down");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let sent = sent.lock();
        assert_eq!(sent.iter().map(|(path, _)| path).collect::<Vec<_>>(), ["/jobs", "/pods", "/jobs"]);
        assert!(sent[2].1 - sent[0].1 >= Duration::from_secs(2));
    }
}
