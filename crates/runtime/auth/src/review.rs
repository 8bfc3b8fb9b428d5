//! Asking Kubernetes whose a token is and what a user may do. An answer is kept briefly, and a failure never.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use moka::{Expiry, future::Cache};
use muster_api::{DOMAIN, error::Fault};
use muster_connect::kubernetes::explain;
use muster_text::clip;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tonic::Status;

use crate::{
    Right,
    caller::{Identity, User},
};

const PATIENCE: Duration = Duration::from_secs(5);
/// A refusal is kept for less, so that a right which has just been given is soon felt.
const REFUSAL_KEPT: Duration = Duration::from_secs(1);
const FAMILIAR: Duration = Duration::from_secs(3600);
const ANSWERS_KEPT: u64 = 200_000;

/// `None` is a refusal.
type Answers<K, V> = Cache<K, Option<V>>;

struct Lifetime(Duration);

impl<K, V> Expiry<K, Option<V>> for Lifetime {
    fn expire_after_create(&self, _: &K, answer: &Option<V>, _: Instant) -> Option<Duration> {
        Some(if answer.is_some() { self.0 } else { REFUSAL_KEPT })
    }

    fn expire_after_update(&self, key: &K, answer: &Option<V>, now: Instant, _: Option<Duration>) -> Option<Duration> {
        self.expire_after_create(key, answer, now)
    }
}

fn answers<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static>(kept: Duration) -> Answers<K, V> {
    Cache::builder().max_capacity(ANSWERS_KEPT).expire_after(Lifetime(kept)).build()
}

pub(crate) struct Reviewer {
    client: Client,
    /// By the digest of the token, so that the cache holds no token.
    identities: Answers<[u8; 32], Arc<Identity>>,
    /// The tokens that were good when they were last reviewed.
    familiar: Cache<[u8; 32], ()>,
    rights: Answers<(Arc<User>, Right), ()>,
    pub kept: Duration,
    failures: Arc<Notify>,
}

impl Reviewer {
    pub(crate) fn new(client: Client, kept: Duration, failures: Arc<Notify>) -> Self {
        let familiar = Cache::builder().max_capacity(ANSWERS_KEPT).time_to_live(FAMILIAR).build();
        Self { client, identities: answers(kept), familiar, rights: answers(kept), kept, failures }
    }

    /// Whether a token was good lately. Bad ones from the same address must not keep it from being reviewed again.
    pub(crate) fn knows(&self, token: &str) -> bool {
        self.familiar.contains_key(&digest(token))
    }

    pub(crate) async fn identify(&self, token: &str) -> Result<Arc<Identity>, Status> {
        let identity = self
            .identities
            .try_get_with(digest(token), self.review_token(token))
            .await
            .map_err(Arc::unwrap_or_clone)?;
        identity.ok_or_else(|| {
            Fault::Unauthenticated
                .status("Kubernetes does not accept the token; it may have expired, or be another cluster's")
        })
    }

    pub(crate) async fn allows(&self, user: &Arc<User>, right: &Right) -> Result<bool, Status> {
        let answer = self.rights.try_get_with((user.clone(), right.clone()), self.review_access(user, right)).await;
        Ok(answer.map_err(Arc::unwrap_or_clone)?.is_some())
    }

    async fn review_token(&self, token: &str) -> Result<Option<Arc<Identity>>, Status> {
        let audiences = is_for_muster(token).then(|| vec![DOMAIN.to_owned()]);
        let review = TokenReview {
            spec: TokenReviewSpec { token: Some(token.to_owned()), audiences: audiences.clone() },
            ..Default::default()
        };
        let status = self
            .ask(Api::all(self.client.clone()).create(&PostParams::default(), &review))
            .await?
            .status
            .unwrap_or_default();
        let is_good = status.authenticated == Some(true) && (audiences.is_none() || status.audiences == audiences);
        if is_good {
            self.familiar.insert(digest(token), ()).await;
        } else {
            self.familiar.invalidate(&digest(token)).await;
        }
        Ok(status.user.filter(|_| is_good).map(|user| {
            let (name, groups, extra) =
                (user.username.unwrap_or_default(), user.groups.unwrap_or_default(), user.extra.unwrap_or_default());
            Arc::new(User { name, uid: user.uid, groups, extra }.into())
        }))
    }

    async fn review_access(&self, user: &User, right: &Right) -> Result<Option<()>, Status> {
        let Right { verb, group, resource, subresource, namespace, name } = right.clone();
        let [verb, group, resource, subresource, namespace, name] =
            [verb, group, resource, subresource, namespace, name].map(Some);
        let spec = SubjectAccessReviewSpec {
            user: Some(user.name.clone()),
            uid: user.uid.clone(),
            groups: Some(user.groups.clone()),
            extra: Some(user.extra.clone()),
            resource_attributes: Some(ResourceAttributes {
                verb,
                group,
                resource,
                subresource,
                namespace,
                name,
                ..Default::default()
            }),
            ..Default::default()
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let status = self.ask(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await?.status;
        let status = status.unwrap_or_default();
        // An authorizer that failed might have allowed the call, so its silence is no refusal.
        match status.evaluation_error.filter(|error| !error.is_empty()) {
            Some(error) if !status.allowed => {
                Err(self.unavailable(&format!("one of its authorizers failed: {}", clip(error, 256))))
            }
            _ => Ok(status.allowed.then_some(())),
        }
    }

    async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Status> {
        let cause = match tokio::time::timeout(PATIENCE, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                "Muster may not review tokens and access; bind its service account to system:auth-delegator".to_owned()
            }
            Ok(Err(error)) => explain(&error),
            Err(_) => "the API server does not answer".to_owned(),
        };
        Err(self.unavailable(&cause))
    }

    /// Reports that a review failed, and returns the caller's error.
    fn unavailable(&self, cause: &str) -> Status {
        self.failures.notify_one();
        Fault::AuthUnavailable
            .status(format!("Kubernetes cannot be asked about the caller, so the call is refused: {cause}"))
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

/// Whether a token says that it is for Muster. This only picks the question; Kubernetes checks the claim.
fn is_for_muster(token: &str) -> bool {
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
    async fn an_authorizer_that_fails_is_an_outage_and_no_missing_right() {
        let statuses = Mutex::new(vec![
            json!({"allowed": false, "evaluationError": "the webhook timed out"}),
            json!({"allowed": true, "evaluationError": "the webhook timed out"}),
            json!({"allowed": false, "reason": "no rule allows it"}),
        ]);
        let server = tower::service_fn(move |_: http::Request<Body>| {
            let review = json!({"metadata": {}, "spec": {}, "status": statuses.lock().unwrap().remove(0)});
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(review.to_string().into_bytes()))))
        });
        let failures = Arc::new(Notify::new());
        let reviewer = Reviewer::new(Client::new(server, "default"), Duration::from_secs(60), failures.clone());
        let user = Arc::new(User { name: "ada".into(), uid: None, groups: Vec::new(), extra: Default::default() });
        let [get, delete] = ["get", "delete"].map(|verb| Right::new(verb, "jobs.batch", "ci", ""));

        let outage = reviewer.allows(&user, &get).await.unwrap_err();
        assert_eq!(Fault::of(&outage), Some(Fault::AuthUnavailable));
        assert!(outage.message().ends_with("the webhook timed out"), "{outage:?}");
        assert!(failures.notified().now_or_never().is_some());
        // The failure was not kept, and another authorizer's consent is enough.
        assert!(reviewer.allows(&user, &get).await.unwrap());
        assert!(!reviewer.allows(&user, &delete).await.unwrap());
    }
}
