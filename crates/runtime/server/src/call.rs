//! What every call gets: a span, a deadline, a place under the limit, a check of its caller, a reason for its error, and an end at shutdown.

use std::{
    convert::Infallible,
    future::pending,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use muster_api::error::Fault;
use muster_auth::Gate;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Code, Status,
    body::Body,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};
use tower::{Layer, Service};
use tracing::{Instrument, Span};

use crate::report::Report;

/// The longest that a call may take to begin its answer, whatever the caller allows. Methods named `Wait…`
/// are exempt, and are interrupted like streams instead.
const LONGEST_ANSWER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct CallLayer {
    limit: u32,
    places: Arc<Semaphore>,
    gate: Arc<Gate>,
    shutdown: CancellationToken,
}

impl CallLayer {
    pub(crate) fn new(limit: u32, gate: Arc<Gate>, shutdown: CancellationToken) -> Self {
        Self { limit, places: Arc::new(Semaphore::new(limit as usize)), gate, shutdown }
    }
}

impl<S> Layer<S> for CallLayer {
    type Service = Calls<S>;

    fn layer(&self, inner: S) -> Calls<S> {
        Calls { inner, rules: self.clone() }
    }
}

#[derive(Clone)]
pub(crate) struct Calls<S> {
    inner: S,
    rules: CallLayer,
}

impl<S> Service<Request<Body>> for Calls<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let report = Report::begin(&request);
        let (span, started) = (report.span.clone(), report.started);
        let deadline = timeout_of(request.headers()).map(|timeout| started + timeout);
        let CallLayer { limit, places, gate, shutdown } = self.rules.clone();
        let unanswered = if request.uri().path().contains("/Wait") {
            interruption(deadline, shutdown.clone())
        } else {
            // A short call is left to finish at shutdown.
            interruption(deadline.into_iter().chain([started + LONGEST_ANSWER]).min(), CancellationToken::new())
        };
        let waiting = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, waiting);
        let place = places.try_acquire_owned().inspect_err(|_| gate.note_dropped_call());
        let answer = async move {
            let peer = peer_of(&request);
            let (request, pass) = gate.admit(request, peer).await?;
            let mut withdrawn = pass.withdrawn().boxed();
            tokio::select! {
                Ok(response) = inner.call(request) => Ok((response, withdrawn)),
                status = &mut withdrawn => Err(status),
            }
        };

        let call = async move {
            let place = place.map_err(|_| {
                Fault::Overloaded.status(format!("{limit} calls are open; retry later, or raise MUSTER_MAX_OPEN_CALLS"))
            })?;
            let (response, withdrawn) = tokio::select! {
                answer = answer => answer?,
                status = unanswered => return Err(status),
            };
            match Status::from_header_map(response.headers()) {
                Some(status) if status.code() != Code::Ok => Err(with_reason(status)),
                _ => {
                    let end = Some(interruption(deadline, shutdown).boxed());
                    Ok(response
                        .map(|body| Body::new(Bounded { body, end, withdrawn, _place: place, _span: Span::current() })))
                }
            }
        };
        let finish = move |result: Result<_, Status>| {
            report.end(result.as_ref().err());
            Ok(result.unwrap_or_else(Status::into_http))
        };
        call.map(finish).instrument(span).boxed()
    }
}

fn peer_of(request: &Request<Body>) -> Option<IpAddr> {
    let secure = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
    Some(secure.or(request.extensions().get::<TcpConnectInfo>())?.remote_addr()?.ip())
}

/// Reads `grpc-timeout`: at most eight digits and a unit.
fn timeout_of(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok().filter(|text| text.len() <= 9)?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

async fn interruption(deadline: Option<Instant>, shutdown: CancellationToken) -> Status {
    let expiry = async {
        match deadline {
            Some(deadline) => sleep_until(deadline).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = expiry => Fault::DeadlineExceeded.status("the deadline passed before the call finished"),
        () = shutdown.cancelled() => {
            Fault::ShuttingDown.status("the server is shutting down; call again, with your resume token if you have one")
        }
    }
}

/// Gives a reason to the errors that tonic makes before any handler runs.
fn with_reason(status: Status) -> Status {
    if !status.details().is_empty() {
        return status;
    }
    match status.code() {
        Code::OutOfRange => {
            let sizes = status.message().rsplit("too large: ").next().unwrap_or_default();
            Fault::MessageTooLarge.status(format!("the request is too large ({sizes}); send less at a time"))
        }
        Code::Unimplemented if status.message().is_empty() => {
            Fault::UnknownMethod.status("this server has no such method; each service has its own port")
        }
        Code::Internal => Fault::MalformedRequest.status(status.message()),
        _ => status,
    }
}

/// A response body that is interrupted, between two messages, by the deadline, by shutdown or by the loss of a right.
struct Bounded {
    body: Body,
    /// `None` once the interruption has been sent.
    end: Option<BoxFuture<'static, Status>>,
    withdrawn: BoxFuture<'static, Status>,
    _place: OwnedSemaphorePermit,
    _span: Span,
}

impl http_body::Body for Bounded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let Some(end) = &mut this.end else { return Poll::Ready(None) };
        // Asked first, since a stream that always has more to send must end too.
        let status = match this.withdrawn.poll_unpin(context) {
            Poll::Ready(status) => status,
            Poll::Pending => match Pin::new(&mut this.body).poll_frame(context) {
                Poll::Ready(frame) => return Poll::Ready(frame),
                Poll::Pending => std::task::ready!(end.poll_unpin(context)),
            },
        };
        this.end = None;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, StreamBody};
    use tower::{ServiceExt, service_fn};

    use super::*;

    async fn layer() -> CallLayer {
        let settings =
            muster_auth::Settings { auth: muster_auth::Auth::None, auth_cache: Duration::ZERO, rate_limit: None };
        let gate = Gate::new(
            &settings,
            &muster_connect::kubernetes::Settings::default(),
            muster_auth::AllowedCallers::Accounts(Vec::new()),
            1,
        )
        .await;
        CallLayer::new(1, Arc::new(gate.unwrap()), CancellationToken::new())
    }

    /// Calls a service that answers after `delay` with a stream that never ends.
    async fn call(layer: &CallLayer, delay: Duration, timeout: Option<&str>) -> Response<Body> {
        call_method("/Tracker/ListBuilds", layer, delay, timeout).await
    }

    async fn call_method(path: &str, layer: &CallLayer, delay: Duration, timeout: Option<&str>) -> Response<Body> {
        let service = service_fn(move |_| async move {
            tokio::time::sleep(delay).await;
            Ok(Response::new(Body::new(StreamBody::new(futures::stream::pending::<Result<Frame<Bytes>, Status>>()))))
        });
        let mut request = Request::post(path).body(Body::empty()).unwrap();
        request
            .headers_mut()
            .extend(timeout.map(|t| ("grpc-timeout".parse::<http::HeaderName>().unwrap(), t.parse().unwrap())));
        layer.layer(service).oneshot(request).await.unwrap()
    }

    fn fault(headers: &HeaderMap) -> Option<Fault> {
        Fault::of(&Status::from_header_map(headers)?)
    }

    async fn ending(response: Response<Body>) -> Option<Fault> {
        fault(response.into_body().collect().await.unwrap().trailers().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_exceeds_the_callers_deadline_or_else_ours() {
        let layer = layer().await;
        let (short, long) = (Duration::from_secs(2), LONGEST_ANSWER * 2);
        assert_eq!(fault(call(&layer, short, Some("1500m")).await.headers()), Some(Fault::DeadlineExceeded));
        assert_eq!(fault(call(&layer, short, Some("99999999H")).await.headers()), None);
        assert_eq!(fault(call(&layer, long, None).await.headers()), Some(Fault::DeadlineExceeded));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_may_take_as_long_as_it_likes_but_not_past_shutdown() {
        let layer = layer().await;
        let wait =
            async || fault(call_method("/Tracker/WaitBuild", &layer, LONGEST_ANSWER * 100, None).await.headers());
        assert_eq!(wait().await, None);
        layer.shutdown.cancel();
        assert_eq!(wait().await, Some(Fault::ShuttingDown));
        assert_eq!(fault(call(&layer, Duration::from_secs(1), None).await.headers()), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_ends_at_its_deadline_or_at_shutdown() {
        let layer = layer().await;
        assert_eq!(ending(call(&layer, Duration::ZERO, Some("5M")).await).await, Some(Fault::DeadlineExceeded));

        let stream = call(&layer, Duration::ZERO, None).await;
        layer.shutdown.cancel();
        assert_eq!(ending(stream).await, Some(Fault::ShuttingDown));
    }

    #[tokio::test(start_paused = true)]
    async fn an_open_stream_holds_its_place_until_it_is_dropped() {
        let layer = layer().await;
        let stream = call(&layer, Duration::ZERO, None).await;
        assert!(layer.gate.dropped_call().now_or_never().is_none());
        assert_eq!(fault(call(&layer, Duration::ZERO, None).await.headers()), Some(Fault::Overloaded));
        assert!(
            layer.gate.dropped_call().now_or_never().is_some(),
            "a heartbeat that is turned away must not be silence"
        );
        drop(stream);
        assert_eq!(fault(call(&layer, Duration::ZERO, None).await.headers()), None);
    }
}
