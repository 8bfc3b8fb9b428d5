//! The caller of an RPC, as handlers see it.

use std::{fmt, sync::Arc};

use muster_api::error::Fault;
use tonic::Status;

use crate::{
    identity::{Identity, Pod},
    limits::RateLimiter,
    review::Reviewer,
    right::Right,
};

/// The caller of a request that the gate admitted.
#[derive(Clone)]
pub struct Caller {
    /// `None` if callers are not authenticated.
    pub(crate) known: Option<(Arc<Identity>, Arc<Reviewer>)>,
    pub(crate) address: String,
    /// The namespace for which the call was authorized. Empty for all.
    pub(crate) namespace: String,
    /// The limit on the rate of calls, if there is one, and the caller's name in it.
    pub(crate) rate: Option<(Arc<RateLimiter>, String)>,
}

impl Caller {
    /// A caller at an address who is not authenticated, and may do anything.
    pub fn anonymous(address: String) -> Self {
        Self { known: None, address, namespace: String::new(), rate: None }
    }

    /// Counts a further message of a stream as one more call, and fails if the caller is over its rate.
    pub fn count_message(&self) -> Result<(), Status> {
        self.rate.iter().try_for_each(|(rates, name)| rates.count(name))
    }

    /// The caller that the gate attached to `request`.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Fault::Internal.status("a call has bypassed authentication"))
    }

    /// The user name, if callers are authenticated.
    pub fn user(&self) -> Option<&str> {
        self.known.as_ref().map(|(identity, _)| identity.user.name.as_str())
    }

    /// The pod that the caller's token is bound to.
    pub fn pod(&self) -> Option<&Pod> {
        self.known.as_ref()?.0.pod.as_ref()
    }

    /// The namespace for which the call was authorized. Empty for all.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Whether the caller has a right. An error means that this could not be found out.
    pub async fn may(&self, right: Right) -> Result<bool, Status> {
        match self.require(right).await {
            Ok(()) => Ok(true),
            Err(status) if Fault::of(&status) == Some(Fault::PermissionDenied) => Ok(false),
            Err(status) => Err(status),
        }
    }

    /// Like [`may`](Self::may), but a denial is remembered for as long as an approval. Use this to ask about many rights
    /// at once, most of which the caller lacks.
    pub async fn was_allowed(&self, right: Right) -> Result<bool, Status> {
        let Some((identity, reviewer)) = &self.known else { return Ok(true) };
        reviewer.allowed_lately(&identity.user, &right).await
    }

    /// Fails with PERMISSION_DENIED unless the caller has `right`.
    pub async fn require(&self, right: Right) -> Result<(), Status> {
        let Some((identity, reviewer)) = &self.known else { return Ok(()) };
        if reviewer.allows(&identity.user, &right).await? {
            return Ok(());
        }
        let fix = match (right.group.as_str(), right.namespace.as_str()) {
            (muster_api::DOMAIN, "") => "name a namespace in the request, or have a ClusterRoleBinding give that right",
            (muster_api::DOMAIN, _) => "have a RoleBinding give that right",
            _ if right.subresource == "log" => "Muster shows a log only to those who could get it from Kubernetes",
            _ => "Muster would do that on their behalf, so they need that right themselves",
        };
        Err(Fault::PermissionDenied.status(format!("{} may not {right}; {fix}", identity.user.name.escape_debug())))
    }
}

/// The form in which a record's history names the caller.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.user(), self.pod()) {
            (Some(user), Some(pod)) => write!(f, "{user} in the pod {}", pod.name),
            (Some(user), None) => f.write_str(user),
            (None, _) => write!(f, "anonymous from {}", self.address),
        }
    }
}
