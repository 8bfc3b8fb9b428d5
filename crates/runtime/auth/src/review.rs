//! Asking Kubernetes whose a token is and what a user may do. Answers are cached briefly, and errors are not cached.

use std::{
    fmt::Debug,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::{
    api::{
        authentication::v1::{TokenReview, TokenReviewSpec},
        authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    },
    serde::{Serialize, de::DeserializeOwned},
};
use kube::{Api, Client, Resource, api::PostParams};
use moka::{Expiry, future::Cache};
use muster_api::{DOMAIN, error::Fault};
use muster_connect::kubernetes::explain;
use muster_text::clip;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tonic::Status;

use crate::{
    identity::{Identity, User},
    right::Right,
};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// Denials expire sooner than approvals, so that a newly granted right takes effect quickly.
const DENIAL_CACHE_TIME: Duration = Duration::from_secs(1);
const VALID_TOKEN_MEMORY: Duration = Duration::from_secs(3600);
const CACHE_CAPACITY: u64 = 200_000;

/// A cache of reviews, in which `None` is a denial.
type Answers<K, V> = Cache<K, Option<V>>;

/// Expires approvals after this duration, and denials after [`DENIAL_CACHE_TIME`].
struct Lifetime(Duration);

impl<K, V> Expiry<K, Option<V>> for Lifetime {
    fn expire_after_create(&self, _: &K, answer: &Option<V>, _: Instant) -> Option<Duration> {
        Some(if answer.is_some() { self.0 } else { DENIAL_CACHE_TIME })
    }

    fn expire_after_update(&self, key: &K, answer: &Option<V>, now: Instant, _: Option<Duration>) -> Option<Duration> {
        self.expire_after_create(key, answer, now)
    }
}

fn answers<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static>(
    cache_time: Duration,
) -> Answers<K, V> {
    Cache::builder().max_capacity(CACHE_CAPACITY).expire_after(Lifetime(cache_time)).build()
}

pub(crate) struct Reviewer {
    client: Client,
    /// Keyed by the token's digest, so that the cache holds no token.
    identities: Answers<[u8; 32], Arc<Identity>>,
    /// The digests of tokens that were valid at their last review.
    recently_valid: Cache<[u8; 32], ()>,
    rights: Answers<(Arc<User>, Right), ()>,
    /// The answers of [`Self::allowed_lately`].
    surveyed_rights: Cache<(Arc<User>, Right), bool>,
    pub cache_time: Duration,
    dropped_calls: Arc<Notify>,
}

impl Reviewer {
    pub(crate) fn new(client: Client, cache_time: Duration, dropped_calls: Arc<Notify>) -> Self {
        let recently_valid = Cache::builder().max_capacity(CACHE_CAPACITY).time_to_live(VALID_TOKEN_MEMORY).build();
        Self {
            client,
            identities: answers(cache_time),
            recently_valid,
            rights: answers(cache_time),
            surveyed_rights: Cache::builder().max_capacity(CACHE_CAPACITY).time_to_live(cache_time).build(),
            cache_time,
            dropped_calls,
        }
    }

    /// Whether a token was valid at its last review, within the past hour. Such a token is exempt from the limit by
    /// address, so bad tokens from the same address cannot lock its owner out.
    pub(crate) fn was_valid_recently(&self, token: &str) -> bool {
        self.recently_valid.contains_key(&digest(token))
    }

    pub(crate) async fn identify(&self, token: &str) -> Result<Arc<Identity>, Status> {
        let answer = self.identities.try_get_with(digest(token), self.review_token(token)).await;
        let identity = answer.map_err(Arc::unwrap_or_clone)?;
        identity.ok_or_else(|| {
            Fault::Unauthenticated
                .status("Kubernetes does not accept the token; it may have expired, or be another cluster's")
        })
    }

    pub(crate) async fn allows(&self, user: &Arc<User>, right: &Right) -> Result<bool, Status> {
        let answer = self.rights.try_get_with((user.clone(), right.clone()), self.review_access(user, right)).await;
        Ok(answer.map_err(Arc::unwrap_or_clone)?.is_some())
    }

    pub(crate) async fn allowed_lately(&self, user: &Arc<User>, right: &Right) -> Result<bool, Status> {
        let review = async { Ok(self.review_access(user, right).await?.is_some()) };
        self.surveyed_rights.try_get_with((user.clone(), right.clone()), review).await.map_err(Arc::unwrap_or_clone)
    }

    async fn review_token(&self, token: &str) -> Result<Option<Arc<Identity>>, Status> {
        let audiences = is_for_muster(token).then(|| vec![DOMAIN.to_owned()]);
        let review = TokenReview {
            spec: TokenReviewSpec { token: Some(token.to_owned()), audiences: audiences.clone() },
            ..Default::default()
        };
        let status = self.submit(&review).await?.status.unwrap_or_default();
        let is_valid = status.authenticated == Some(true) && (audiences.is_none() || status.audiences == audiences);
        if is_valid {
            self.recently_valid.insert(digest(token), ()).await;
        } else {
            self.recently_valid.invalidate(&digest(token)).await;
        }
        let Some(info) = status.user.filter(|_| is_valid) else { return Ok(None) };
        let user = User {
            name: info.username.unwrap_or_default(),
            uid: info.uid,
            groups: info.groups.unwrap_or_default(),
            extra: info.extra.unwrap_or_default(),
        };
        Ok(Some(Arc::new(user.into())))
    }

    async fn review_access(&self, user: &User, right: &Right) -> Result<Option<()>, Status> {
        let attributes = ResourceAttributes {
            verb: Some(right.verb.clone()),
            group: Some(right.group.clone()),
            resource: Some(right.resource.clone()),
            subresource: Some(right.subresource.clone()),
            namespace: Some(right.namespace.clone()),
            name: Some(right.name.clone()),
            ..Default::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(user.name.clone()),
            uid: user.uid.clone(),
            groups: Some(user.groups.clone()),
            extra: Some(user.extra.clone()),
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let status = self.submit(&review).await?.status.unwrap_or_default();
        // An authorizer that failed might have allowed the call, so this is an outage and not a denial.
        match status.evaluation_error.filter(|error| !error.is_empty()) {
            Some(error) if !status.allowed => {
                Err(self.unavailable(&format!("one of its authorizers failed: {}", clip(error, 256))))
            }
            _ => Ok(status.allowed.then_some(())),
        }
    }

    /// Sends a TokenReview or a SubjectAccessReview, and returns it with its status filled in.
    async fn submit<R>(&self, review: &R) -> Result<R, Status>
    where
        R: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        let api = Api::all(self.client.clone());
        let cause = match tokio::time::timeout(REVIEW_TIMEOUT, api.create(&PostParams::default(), review)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                "Muster may not review tokens and access; bind its service account to system:auth-delegator".to_owned()
            }
            Ok(Err(error)) => explain(&error),
            Err(_) => "the API server does not answer".to_owned(),
        };
        Err(self.unavailable(&cause))
    }

    /// Notes that a call is dropped because a review failed, and returns the error for the caller.
    fn unavailable(&self, cause: &str) -> Status {
        self.dropped_calls.notify_one();
        Fault::AuthUnavailable
            .status(format!("Kubernetes cannot be asked about the caller, so the call is refused: {cause}"))
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

/// Whether a JWT names Muster as an audience. The signature is not checked here: the result only selects the audience
/// for the TokenReview.
pub fn is_for_muster(token: &str) -> bool {
    let claims = token.split('.').nth(1).and_then(|claims| URL_SAFE_NO_PAD.decode(claims).ok());
    let claims: serde_json::Value = claims.and_then(|claims| serde_json::from_slice(&claims).ok()).unwrap_or_default();
    claims["aud"] == DOMAIN
        || claims["aud"].as_array().is_some_and(|audiences| audiences.iter().any(|audience| audience == DOMAIN))
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Mutex};

    use futures::FutureExt;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn an_authorizer_that_fails_is_an_outage_and_not_a_denial() {
        let statuses = Mutex::new(vec![
            json!({"allowed": false, "evaluationError": "the webhook timed out"}),
            json!({"allowed": true, "evaluationError": "the webhook timed out"}),
            json!({"allowed": false, "reason": "no rule allows it"}),
        ]);
        let server = tower::service_fn(move |_: http::Request<Body>| {
            let review = json!({"metadata": {}, "spec": {}, "status": statuses.lock().unwrap().remove(0)});
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(review.to_string().into_bytes()))))
        });
        let dropped_calls = Arc::new(Notify::new());
        let reviewer = Reviewer::new(Client::new(server, "default"), Duration::from_secs(60), dropped_calls.clone());
        let user = Arc::new(User { name: "ada".into(), uid: None, groups: Vec::new(), extra: Default::default() });
        let [get, delete] = ["get", "delete"].map(|verb| Right::new(verb, "jobs.batch", "ci", ""));

        let outage = reviewer.allows(&user, &get).await.unwrap_err();
        assert_eq!(Fault::of(&outage), Some(Fault::AuthUnavailable));
        assert!(outage.message().ends_with("the webhook timed out"), "{outage:?}");
        assert!(dropped_calls.notified().now_or_never().is_some());
        // The error was not cached, and approval by another authorizer is enough.
        assert!(reviewer.allows(&user, &get).await.unwrap());
        assert!(!reviewer.allows(&user, &delete).await.unwrap());
    }
}
