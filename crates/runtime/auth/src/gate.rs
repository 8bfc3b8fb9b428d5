//! Letting a call in, and putting it out again if its caller loses the right to it.

use std::{collections::HashMap, future::pending, net::IpAddr, num::NonZeroU32, sync::Arc};

use anyhow::Context;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use http::{HeaderMap, Request, header::AUTHORIZATION};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use muster_api::{error::Fault, limits::PUBLIC_MESSAGE_BYTES};
use muster_connect::kubernetes::Cluster;
use tokio::sync::Notify;
use tonic::{Status, body::Body};

use crate::{
    Auth, Caller, Right, Settings,
    limits::{Rates, Share, Shares},
    methods::{self, Method},
    review::Reviewer,
};

const DEFAULT_RATE: u32 = 500;
const TOKEN_BYTES: usize = 16 << 10;
/// A flag for compression, and the length of the message.
const FRAME_HEAD: usize = 5;
/// A request is read before its rights are known, so the memory for those over this size is rationed.
const SMALL_REQUEST: u32 = 4 << 10;
const CALLS: &str = "calls open; close some, or raise MUSTER_MAX_OPEN_CALLS";

/// Whom a service is for.
pub enum AllowedCallers {
    /// Whoever RBAC allows, in the cluster of this name.
    Public {
        #[allow(missing_docs, reason = "see above")]
        cluster: String,
    },
    /// Only the users with these names, with no limit on their calls.
    Accounts(Vec<String>),
}

/// What stands before every handler.
pub struct Gate {
    /// `None` if callers are not authenticated.
    reviewer: Option<Arc<Reviewer>>,
    clientele: AllowedCallers,
    methods: HashMap<String, Method>,
    rates: Option<Rates>,
    calls: Shares,
    /// Health and reflection need no right, so they must not be able to crowd out the rest.
    free_calls: Shares,
    arriving: Shares,
    failures: Arc<Notify>,
}

/// The permission for one call. Dropping it says that the call is over.
#[derive(Default)]
pub struct Admission {
    granted: Option<(Arc<Reviewer>, String, Vec<Right>)>,
    _share: Option<Share>,
}

impl Gate {
    /// A gate for a service that has `max_open_calls` open at most. It sends no request.
    pub async fn new(
        settings: &Settings,
        kubernetes: &muster_connect::kubernetes::Settings,
        clientele: AllowedCallers,
        max_open_calls: u32,
    ) -> anyhow::Result<Self> {
        let failures = Arc::new(Notify::new());
        let reviewer = match settings.auth {
            Auth::None => None,
            Auth::Kubernetes => {
                let advice = "callers are authenticated by Kubernetes; to serve anyone who can reach MUSTER_LISTEN, set MUSTER_AUTH=none";
                Some(Arc::new(Reviewer::new(
                    Cluster::connect(kubernetes).await.context(advice)?.client,
                    settings.auth_cache,
                    failures.clone(),
                )))
            }
        };
        let rate = settings.rate_limit.or(reviewer.as_ref().map(|_| DEFAULT_RATE)).and_then(NonZeroU32::new);
        // Each stalled watch holds some memory in the store, so one caller's share stays small.
        let share = max_open_calls.div_ceil(5).min((max_open_calls / 50).max(200));
        let calls = Shares::new(if reviewer.is_some() { share } else { u32::MAX }, u32::MAX, CALLS);
        let free_calls = Shares::new(share, max_open_calls.div_ceil(10), CALLS);
        let arriving = Shares::new(8 << 20, 64 << 20, "bytes of requests on their way; send fewer at once");
        let is_public = matches!(clientele, AllowedCallers::Public { .. });
        let methods = if reviewer.is_some() && is_public { methods::all()? } else { HashMap::new() };
        Ok(Self { reviewer, clientele, methods, rates: rate.map(Rates::new), calls, free_calls, arriving, failures })
    }

    /// Whether callers send tokens.
    pub fn takes_tokens(&self) -> bool {
        self.reviewer.is_some()
    }

    /// Notes that a caller was refused before it reached the gate, through no fault of its own.
    pub fn note_dropped_call(&self) {
        self.failures.notify_one();
    }

    /// Waits until a caller has been refused because Kubernetes could not be asked, or has been turned away.
    pub async fn dropped_call(&self) {
        self.failures.notified().await;
    }

    /// Returns the request with its [`Caller`] added, unless it is refused.
    pub async fn admit(
        &self,
        mut request: Request<Body>,
        peer: Option<IpAddr>,
    ) -> Result<(Request<Body>, Admission), Status> {
        let address = peer.map(|peer| peer.to_canonical().to_string()).unwrap_or_default();
        let mut caller = Caller::anonymous(address);
        let path = request.uri().path().to_owned();
        let Some(reviewer) = self.reviewer.as_ref().filter(|_| !path.starts_with("/grpc.health.v1.Health/")) else {
            // Under a key of its own, so that health checks do not use up what the address may ask about new tokens.
            let shares = if self.reviewer.is_some() { &self.free_calls } else { &self.calls };
            let pass =
                Admission { granted: None, _share: Some(self.count(shares, format!("from {}", caller.address))?) };
            request.extensions_mut().insert(caller);
            return Ok((request, pass));
        };

        let token = take_token(request.headers_mut())?;
        if let Some(rates) = &self.rates
            && !reviewer.knows(&token)
        {
            // Made-up tokens must not become a way to flood the API server.
            rates.count(&caller.address)?;
        }
        let identity = reviewer.identify(&token).await?;
        caller.known = Some((identity.clone(), reviewer.clone()));
        let (rights, share) = match &self.clientele {
            // Not checked again: a service's watch must outlast the token that it was opened with.
            AllowedCallers::Accounts(accounts) if accounts.contains(&identity.user.name) => {
                request.extensions_mut().insert(caller);
                return Ok((request, Admission::default()));
            }
            AllowedCallers::Accounts(_) => {
                let problem = format!(
                    "the state-store serves only Muster's own service accounts, and {} is none of them; see MUSTER_SERVICE_ACCOUNTS",
                    identity.user.name.escape_debug()
                );
                return Err(Fault::PermissionDenied.status(problem));
            }
            AllowedCallers::Public { cluster } => {
                let name = format!("{caller} ");
                match self.methods.get(&path) {
                    Some(method) => {
                        let share = self.count(&self.calls, name.clone())?;
                        let message =
                            read_message(request.body_mut(), |bytes| self.arriving.take(name.clone(), bytes)).await?;
                        (method.rights(&message, cluster, identity.pod.as_ref())?, share)
                    }
                    None if path.starts_with("/grpc.reflection.") => (Vec::new(), self.count(&self.free_calls, name)?),
                    None => return Err(Fault::UnknownMethod.status("this server has no such method")),
                }
            }
        };
        for right in &rights {
            caller.require(right.clone()).await?;
        }
        caller.namespace = rights.first().map(|right| right.namespace.clone()).unwrap_or_default();
        request.extensions_mut().insert(caller);
        Ok((request, Admission { granted: Some((reviewer.clone(), token, rights)), _share: Some(share) }))
    }

    fn count(&self, shares: &Shares, caller: String) -> Result<Share, Status> {
        self.rates.iter().try_for_each(|rates| rates.count(&caller))?;
        shares.take(caller, 1)
    }
}

impl Admission {
    /// Checks the token and the rights again and again, and returns why they no longer do.
    pub async fn withdrawn(self) -> Status {
        let Some((reviewer, token, rights)) = &self.granted else { return pending().await };
        let check = async || {
            let known = Some((reviewer.identify(token).await?, reviewer.clone()));
            let caller = Caller { known, address: String::new(), namespace: String::new() };
            futures::future::try_join_all(rights.iter().map(|right| caller.require(right.clone()))).await
        };
        loop {
            tokio::time::sleep(reviewer.kept / 3).await;
            if let Err(status) = check().await {
                return status;
            }
        }
    }
}

/// Takes the token out of the headers, so that nothing further in can log it.
fn take_token(headers: &mut HeaderMap) -> Result<String, Status> {
    let header = headers.remove(AUTHORIZATION).filter(|header| header.len() <= TOKEN_BYTES);
    let parts = header.as_ref().and_then(|header| header.to_str().ok()?.trim().split_once(' '));
    let token =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim().to_owned());
    token.ok_or_else(|| {
        Fault::Unauthenticated
            .status("send the header `authorization: Bearer TOKEN`; `kubectl create token ACCOUNT` makes a token")
    })
}

/// Reads the one message of a request, and leaves exactly that for the handler.
async fn read_message(body: &mut Body, reserve: impl Fn(u32) -> Result<Share, Status>) -> Result<Bytes, Status> {
    let mut room = None;
    let (mut bytes, malformed) = (BytesMut::new(), |problem| Fault::MalformedRequest.status(problem));
    let length = loop {
        if let Some(&[compressed, a, b, c, d]) = bytes.first_chunk() {
            let announced = u32::from_be_bytes([a, b, c, d]);
            let length = announced as usize;
            if compressed != 0 {
                return Err(malformed("the request is compressed; send it plain"));
            }
            if length > PUBLIC_MESSAGE_BYTES {
                let sizes = format!("found {length} bytes, the limit is: {PUBLIC_MESSAGE_BYTES} bytes");
                return Err(
                    Fault::MessageTooLarge.status(format!("the request is too large ({sizes}); send less at a time"))
                );
            }
            if bytes.len() >= FRAME_HEAD + length {
                break length;
            }
            if room.is_none() && announced > SMALL_REQUEST {
                room = Some(reserve(announced)?);
            }
        }
        let frame = body.frame().await.ok_or_else(|| malformed("the request ends before its message does"))??;
        bytes.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
    };
    let framed = bytes.freeze().slice(..FRAME_HEAD + length);
    // The handler still reads to the end, so that the stream is not reset under a client that has yet to close it.
    let rest = std::mem::take(body).into_data_stream().filter_map(|data| std::future::ready(data.err().map(Err)));
    *body = Body::new(StreamBody::new(stream::iter([Ok(Frame::data(framed.clone()))]).chain(rest)));
    Ok(framed.slice(FRAME_HEAD..))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_large_request_that_stalls_holds_its_callers_room_and_a_small_one_needs_none() {
        let room = Shares::new(1 << 20, u32::MAX, "bytes");
        let stalled = |length: u32| {
            let head = Frame::data(Bytes::from([&[0][..], &length.to_be_bytes()].concat()));
            let mut body = Body::new(StreamBody::new(stream::iter([Ok::<_, Status>(head)]).chain(stream::pending())));
            let room = room.clone();
            async move { read_message(&mut body, |bytes| room.take("me".into(), bytes)).await }.boxed()
        };
        let mut first = stalled(1 << 20);
        assert!((&mut first).now_or_never().is_none() && stalled(SMALL_REQUEST).now_or_never().is_none());
        assert_eq!(
            Fault::of(&stalled(SMALL_REQUEST + 1).now_or_never().unwrap().unwrap_err()),
            Some(Fault::Overloaded)
        );
        drop(first);
        assert!(stalled(1 << 20).now_or_never().is_none());
    }
}
