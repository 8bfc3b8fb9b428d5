//! What applies to every gRPC call: a span, a deadline, the limit on open calls, the check of its caller, a reason on
//! each error, and interruption at shutdown.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use muster_api::error::Fault;
use muster_auth::Gate;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, body::Body};
use tower::{Service, ServiceExt};
use tracing::{Instrument, Span};

use crate::{port::peer_of, report::Report};

/// The longest that a call may take to start its response, even if the caller's deadline is later. Methods named
/// `Wait…` are exempt: like streams, they end only at the caller's deadline or at shutdown.
const LONGEST_ANSWER: Duration = Duration::from_secs(30);

/// The limits and checks that apply to every call of one server.
pub(crate) struct CallPolicy {
    max_open_calls: u32,
    open_calls: Arc<Semaphore>,
    gate: Arc<Gate>,
    shutdown: CancellationToken,
}

impl CallPolicy {
    pub(crate) fn new(max_open_calls: u32, gate: Arc<Gate>, shutdown: CancellationToken) -> Self {
        Self { max_open_calls, open_calls: Arc::new(Semaphore::new(max_open_calls as usize)), gate, shutdown }
    }

    /// Runs one call through `handler`, and reports the call in traces, metrics and logs.
    pub(crate) fn apply<S>(
        self: &Arc<Self>,
        handler: S,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, Infallible>>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send + 'static,
    {
        let policy = self.clone();
        let report = Report::begin(&request);
        let span = report.span.clone();
        let call = async move {
            let result = policy.run(handler, request, report.started).await;
            report.end(result.as_ref().err());
            Ok(result.unwrap_or_else(Status::into_http))
        };
        call.instrument(span).boxed()
    }

    async fn run<S>(&self, handler: S, request: Request<Body>, started: Instant) -> Result<Response<Body>, Status>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    {
        let permit = self.open_calls.clone().try_acquire_owned().map_err(|_| {
            self.gate.note_dropped_call();
            let limit = self.max_open_calls;
            Fault::Overloaded.status(format!("{limit} calls are open; retry later, or raise MUSTER_MAX_OPEN_CALLS"))
        })?;
        let deadline = timeout_of(request.headers()).map(|timeout| started + timeout);
        let too_late = if request.uri().path().contains("/Wait") {
            interruption(deadline, self.shutdown.clone())
        } else {
            // Shutdown does not interrupt a short call, so this token is never cancelled.
            let latest = started + LONGEST_ANSWER;
            interruption(Some(deadline.unwrap_or(latest).min(latest)), CancellationToken::new())
        };
        let answer = async {
            let peer = peer_of(request.extensions());
            let (request, admission) = self.gate.admit(request, peer).await?;
            let mut revoked = admission.revoked().boxed();
            tokio::select! {
                Ok(response) = handler.oneshot(request) => Ok((response, revoked)),
                status = &mut revoked => Err(status),
            }
        };
        let (response, revoked) = tokio::select! {
            answer = answer => answer?,
            status = too_late => return Err(status),
        };
        if let Some(error) = Status::from_header_map(response.headers()).filter(|status| status.code() != Code::Ok) {
            return Err(with_reason(error));
        }
        let end = Some(interruption(deadline, self.shutdown.clone()).boxed());
        Ok(response
            .map(|body| Body::new(InterruptibleBody { body, end, revoked, _permit: permit, _span: Span::current() })))
    }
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

/// Waits for the deadline or for shutdown, and returns the error to end the call with.
async fn interruption(deadline: Option<Instant>, shutdown: CancellationToken) -> Status {
    let expiry = OptionFuture::from(deadline.map(sleep_until));
    tokio::select! {
        Some(()) = expiry => Fault::DeadlineExceeded.status("the deadline passed before the call finished"),
        () = shutdown.cancelled() => {
            Fault::ShuttingDown.status("the server is shutting down; call again, with your resume token if you have one")
        }
    }
}

/// Adds a [`Fault`] reason to the errors that tonic itself returns before any handler runs.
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

/// A response body that ends with an error, between two messages, at the deadline, at shutdown, or when the caller
/// loses a right.
struct InterruptibleBody {
    body: Body,
    /// Resolves at the deadline or at shutdown. `None` once the error has been sent.
    end: Option<BoxFuture<'static, Status>>,
    revoked: BoxFuture<'static, Status>,
    _permit: OwnedSemaphorePermit,
    _span: Span,
}

impl http_body::Body for InterruptibleBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let Some(end) = &mut this.end else { return Poll::Ready(None) };
        // Revocation is polled first, so that it also ends a stream that always has a message ready.
        let status = match this.revoked.poll_unpin(context) {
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
    use tower::service_fn;

    use super::*;

    async fn policy() -> Arc<CallPolicy> {
        let settings = muster_auth::Settings {
            auth: muster_auth::Auth::None,
            auth_cache: Duration::ZERO,
            rate_limit: None,
            gateway_account: None,
        };
        let gate = Gate::new(
            &settings,
            &muster_connect::kubernetes::Settings::default(),
            muster_auth::AllowedCallers::Accounts(Vec::new()),
            1,
        )
        .await;
        Arc::new(CallPolicy::new(1, Arc::new(gate.unwrap()), CancellationToken::new()))
    }

    /// Calls a service that answers after `delay` with a stream that never ends.
    async fn call(policy: &Arc<CallPolicy>, delay: Duration, timeout: Option<&str>) -> Response<Body> {
        call_method("/Tracker/ListBuilds", policy, delay, timeout).await
    }

    async fn call_method(
        path: &str,
        policy: &Arc<CallPolicy>,
        delay: Duration,
        timeout: Option<&str>,
    ) -> Response<Body> {
        let service = service_fn(move |_| async move {
            tokio::time::sleep(delay).await;
            Ok(Response::new(Body::new(StreamBody::new(futures::stream::pending::<Result<Frame<Bytes>, Status>>()))))
        });
        let mut request = Request::post(path).body(Body::empty()).unwrap();
        request
            .headers_mut()
            .extend(timeout.map(|t| ("grpc-timeout".parse::<http::HeaderName>().unwrap(), t.parse().unwrap())));
        policy.apply(service, request).await.unwrap()
    }

    fn fault(headers: &HeaderMap) -> Option<Fault> {
        Fault::of(&Status::from_header_map(headers)?)
    }

    async fn ending(response: Response<Body>) -> Option<Fault> {
        fault(response.into_body().collect().await.unwrap().trailers().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_exceeds_the_callers_deadline_or_else_ours() {
        let policy = policy().await;
        let (short, long) = (Duration::from_secs(2), LONGEST_ANSWER * 2);
        assert_eq!(fault(call(&policy, short, Some("1500m")).await.headers()), Some(Fault::DeadlineExceeded));
        assert_eq!(fault(call(&policy, short, Some("99999999H")).await.headers()), None);
        assert_eq!(fault(call(&policy, long, None).await.headers()), Some(Fault::DeadlineExceeded));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_may_take_as_long_as_it_likes_but_not_past_shutdown() {
        let policy = policy().await;
        let wait =
            async || fault(call_method("/Tracker/WaitBuild", &policy, LONGEST_ANSWER * 100, None).await.headers());
        assert_eq!(wait().await, None);
        policy.shutdown.cancel();
        assert_eq!(wait().await, Some(Fault::ShuttingDown));
        assert_eq!(fault(call(&policy, Duration::from_secs(1), None).await.headers()), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_ends_at_its_deadline_or_at_shutdown() {
        let policy = policy().await;
        assert_eq!(ending(call(&policy, Duration::ZERO, Some("5M")).await).await, Some(Fault::DeadlineExceeded));

        let stream = call(&policy, Duration::ZERO, None).await;
        policy.shutdown.cancel();
        assert_eq!(ending(stream).await, Some(Fault::ShuttingDown));
    }

    #[tokio::test(start_paused = true)]
    async fn an_open_stream_holds_its_place_until_it_is_dropped() {
        let policy = policy().await;
        let stream = call(&policy, Duration::ZERO, None).await;
        assert!(policy.gate.dropped_call().now_or_never().is_none());
        assert_eq!(fault(call(&policy, Duration::ZERO, None).await.headers()), Some(Fault::Overloaded));
        assert!(
            policy.gate.dropped_call().now_or_never().is_some(),
            "a heartbeat that is turned away must not be silence"
        );
        drop(stream);
        assert_eq!(fault(call(&policy, Duration::ZERO, None).await.headers()), None);
    }
}
