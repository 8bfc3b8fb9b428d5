//! Admitting calls, and ending those whose caller loses the right to make them.

use std::{collections::HashMap, future::pending, net::IpAddr, num::NonZeroU32, sync::Arc};

use anyhow::Context;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Request, header::AUTHORIZATION};
use muster_api::error::Fault;
use muster_connect::{
    grpc::{CLIENT_ADDRESS_HEADER, GATEWAY_TOKEN_HEADER},
    kubernetes::Cluster,
};
use muster_text::quote;
use tokio::sync::Notify;
use tonic::{Status, body::Body};

use crate::{
    caller::Caller,
    identity::Identity,
    limits::{Permit, Quota, RateLimiter},
    methods::{self, Method, RecordAddress},
    request::{put_back, put_message, read_message, take_token},
    review::Reviewer,
    right::Right,
    settings::{Auth, Settings},
};

const DEFAULT_RATE: u32 = 500;
const OPEN_CALLS_ADVICE: &str = "calls open; close some, or raise MUSTER_MAX_OPEN_CALLS";

/// Finds the namespace of a record. It gives `None` if there is no such record.
pub type FindNamespace = Box<dyn Fn(RecordAddress) -> BoxFuture<'static, Result<Option<String>, Status>> + Send + Sync>;

/// Who may call a service.
pub enum AllowedCallers {
    /// Anyone whom RBAC allows.
    Public {
        /// The name of the cluster that this service runs in.
        cluster: String,
        /// Lets a get by uid be authorized in the record's own namespace.
        find_namespace: FindNamespace,
    },
    /// Only the users with these names, with no limit on their calls.
    Accounts(Vec<String>),
}

/// Authenticates, authorizes and limits every call before its handler runs.
pub struct Gate {
    /// `None` if callers are not authenticated.
    reviewer: Option<Arc<Reviewer>>,
    allowed: AllowedCallers,
    /// The user name of the gateway, which may say whose call it forwards.
    gateway: Option<String>,
    methods: HashMap<String, Method>,
    rates: Option<Arc<RateLimiter>>,
    calls: Quota,
    /// Health checks and reflection need no right. They have a separate quota, so that they cannot starve other calls.
    unprivileged_calls: Quota,
    /// The bytes of large requests that are still being received.
    buffered_bytes: Quota,
    dropped_calls: Arc<Notify>,
}

/// Held for as long as an admitted call is open. Dropping it frees the call's place in the quota.
#[derive(Default)]
pub struct Admission {
    /// `None` if the call is never checked again.
    grant: Option<Grant>,
    _permit: Option<Permit>,
}

/// What a call was admitted with.
struct Grant {
    reviewer: Arc<Reviewer>,
    token: String,
    rights: Vec<Right>,
}

impl Gate {
    /// A gate for a service that allows `max_open_calls` at once. Creating it sends no request to Kubernetes.
    pub async fn new(
        settings: &Settings,
        kubernetes: &muster_connect::kubernetes::Settings,
        allowed: AllowedCallers,
        max_open_calls: u32,
    ) -> anyhow::Result<Self> {
        let dropped_calls = Arc::new(Notify::new());
        let reviewer = match settings.auth {
            Auth::None => None,
            Auth::Kubernetes => {
                let advice = "callers are authenticated by Kubernetes; to serve anyone who can reach MUSTER_LISTEN, set MUSTER_AUTH=none";
                let cluster = Cluster::connect(kubernetes).await.context(advice)?;
                Some(Arc::new(Reviewer::new(cluster.client, settings.auth_cache, dropped_calls.clone())))
            }
        };
        let default_rate = if reviewer.is_some() { DEFAULT_RATE } else { 0 };
        let rates = NonZeroU32::new(settings.rate_limit.unwrap_or(default_rate)).map(RateLimiter::new).map(Arc::new);
        // Each stalled watch holds memory in the store, so one caller may use only a small part of the limit.
        let per_caller = max_open_calls.div_ceil(5).min((max_open_calls / 50).max(200));
        let calls = Quota::new(if reviewer.is_some() { per_caller } else { u32::MAX }, u32::MAX, OPEN_CALLS_ADVICE);
        let unprivileged_calls = Quota::new(per_caller, max_open_calls.div_ceil(10), OPEN_CALLS_ADVICE);
        let buffered_bytes = Quota::new(8 << 20, 64 << 20, "bytes of requests on their way; send fewer at once");
        let is_public = matches!(allowed, AllowedCallers::Public { .. });
        let methods = if reviewer.is_some() && is_public { methods::all()? } else { HashMap::new() };
        let gateway = settings.gateway_account.as_ref();
        let gateway = gateway.map(|(namespace, name)| format!("system:serviceaccount:{namespace}:{name}"));
        Ok(Self {
            reviewer,
            allowed,
            gateway,
            methods,
            rates,
            calls,
            unprivileged_calls,
            buffered_bytes,
            dropped_calls,
        })
    }

    /// Whether callers send tokens.
    pub fn takes_tokens(&self) -> bool {
        self.reviewer.is_some()
    }

    /// Notes that the server was too busy to pass a call to the gate.
    pub fn note_dropped_call(&self) {
        self.dropped_calls.notify_one();
    }

    /// Waits until a call was dropped through no fault of its caller: the server was too busy, or Kubernetes could not
    /// be asked. The call may have been a heartbeat, so its absence must not count against a worker.
    pub async fn dropped_call(&self) {
        self.dropped_calls.notified().await;
    }

    /// Checks a request, and returns it with its [`Caller`] attached.
    pub async fn admit(
        &self,
        mut request: Request<Body>,
        peer: Option<IpAddr>,
    ) -> Result<(Request<Body>, Admission), Status> {
        let peer = peer.map(|peer| peer.to_string()).unwrap_or_default();
        let mut caller = Caller::anonymous(self.client_address(request.headers_mut(), peer).await);
        let path = request.uri().path().to_owned();
        let Some(reviewer) = self.reviewer.as_ref().filter(|_| !path.starts_with("/grpc.health.v1.Health/")) else {
            // The prefix keeps these calls from using up the rate at which the address may present new tokens.
            let quota = if self.reviewer.is_some() { &self.unprivileged_calls } else { &self.calls };
            let name = format!("from {}", caller.address);
            let admission = Admission { grant: None, _permit: Some(self.count(quota, name.clone())?) };
            caller.rate = self.rates.clone().map(|rates| (rates, name));
            request.extensions_mut().insert(caller);
            return Ok((request, admission));
        };

        let token = take_token(request.headers_mut(), AUTHORIZATION.as_str())?;
        let identity = self.identify(reviewer, &token, &caller.address).await?;
        caller.known = Some((identity.clone(), reviewer.clone()));
        let (rights, permit) = match &self.allowed {
            // The call is never checked again, because a service's watch must outlast the token that opened it.
            AllowedCallers::Accounts(accounts) if accounts.contains(&identity.user.name) => {
                request.extensions_mut().insert(caller);
                return Ok((request, Admission::default()));
            }
            AllowedCallers::Accounts(_) => {
                let message = format!(
                    "the state-store serves only Muster's own service accounts, and {} is none of them; see MUSTER_SERVICE_ACCOUNTS",
                    identity.user.name.escape_debug()
                );
                return Err(Fault::PermissionDenied.status(message));
            }
            AllowedCallers::Public { cluster, find_namespace } => {
                // The space keeps a user's name from colliding with an address as a key of the limits.
                let name = format!("{caller} ");
                match self.methods.get(&path) {
                    Some(method) => {
                        let permit = self.count(&self.calls, name.clone())?;
                        let reserve = |bytes| self.buffered_bytes.take(name.clone(), bytes);
                        let (message, beyond) = read_message(request.body_mut(), reserve).await?;
                        let message = narrow_get(method, message, &caller, cluster, find_namespace).await?;
                        if method.is_client_streaming {
                            put_back(request.body_mut(), &message, beyond);
                        } else {
                            put_message(request.body_mut(), &message);
                        }
                        caller.rate = self.rates.clone().map(|rates| (rates, name));
                        (method.rights(&message, cluster, identity.pod.as_ref())?, permit)
                    }
                    None if path.starts_with("/grpc.reflection.") => {
                        (Vec::new(), self.count(&self.unprivileged_calls, name)?)
                    }
                    None => return Err(Fault::UnknownMethod.status("this server has no such method")),
                }
            }
        };
        for right in &rights {
            caller.require(right.clone()).await?;
        }
        caller.namespace = rights.first().map(|right| right.namespace.clone()).unwrap_or_default();
        request.extensions_mut().insert(caller);
        let grant = Grant { reviewer: reviewer.clone(), token, rights };
        Ok((request, Admission { grant: Some(grant), _permit: Some(permit) }))
    }

    /// Each unknown token costs a TokenReview. Those are limited by address, so that nobody can flood the API server.
    async fn identify(&self, reviewer: &Reviewer, token: &str, address: &String) -> Result<Arc<Identity>, Status> {
        if let Some(rates) = self.rates.as_ref().filter(|_| !reviewer.was_valid_recently(token)) {
            rates.count(address)?;
        }
        reviewer.identify(token).await
    }

    /// Where a call comes from. Only the gateway is believed when it names another address than its own.
    async fn client_address(&self, headers: &mut HeaderMap, peer: String) -> String {
        let gateway_token = take_token(headers, GATEWAY_TOKEN_HEADER);
        let named = headers.get(CLIENT_ADDRESS_HEADER).and_then(|value| value.to_str().ok()?.parse::<IpAddr>().ok());
        let Some(client) = named else { return peer };
        let is_from_gateway = match (&self.reviewer, &self.gateway, gateway_token) {
            // With no authentication, whoever reaches the port has every right anyway.
            (None, ..) => true,
            (Some(reviewer), Some(gateway), Ok(token)) => {
                self.identify(reviewer, &token, &peer).await.is_ok_and(|identity| identity.user.name == *gateway)
            }
            _ => false,
        };
        if is_from_gateway { format!("{client} through {peer}") } else { peer }
    }

    /// Counts a call against the caller's rate and against a quota of open calls.
    fn count(&self, quota: &Quota, caller: String) -> Result<Permit, Status> {
        self.rates.iter().try_for_each(|rates| rates.count(&caller))?;
        quota.take(caller, 1)
    }
}

/// Adds the record's namespace to a get by uid, if the caller has no right across the cluster.
///
/// A record that the caller may not get is NOT_FOUND, exactly as one that does not exist.
async fn narrow_get(
    method: &Method,
    message: Bytes,
    caller: &Caller,
    cluster: &str,
    find_namespace: &FindNamespace,
) -> Result<Bytes, Status> {
    let Some(address) = method.address(&message) else { return Ok(message) };
    let mut rights = method.rights(&message, cluster, None)?.into_iter();
    let Some(to_get) = rights.next() else { return Ok(message) };
    if caller.may(to_get.clone()).await? {
        return Ok(message);
    }
    for to_cluster in rights {
        caller.require(to_cluster).await?;
    }
    let missing = format!("there is no record with the uid {} that you may get", quote(&address.uid));
    match find_namespace(address).await? {
        Some(namespace) if caller.may(Right { namespace: namespace.clone(), ..to_get }).await? => {
            method.in_namespace(&message, namespace)
        }
        _ => Err(Fault::NotFound.status(missing)),
    }
}

impl Admission {
    /// Checks the token and the rights periodically, and returns the error once a check fails.
    pub async fn revoked(self) -> Status {
        let Some(Grant { reviewer, token, rights }) = &self.grant else { return pending().await };
        let check = async || {
            let known = Some((reviewer.identify(token).await?, reviewer.clone()));
            let caller = Caller { known, ..Caller::anonymous(String::new()) };
            futures::future::try_join_all(rights.iter().map(|right| caller.require(right.clone()))).await
        };
        loop {
            tokio::time::sleep(reviewer.cache_time / 3).await;
            if let Err(status) = check().await {
                return status;
            }
        }
    }
}
