//! Who is calling, and what they may do.

use std::{collections::BTreeMap, fmt, sync::Arc};

use muster_api::error::Fault;
use muster_text::clip;
use tonic::Status;

use crate::review::Reviewer;

/// The keys under which Kubernetes says what a token is bound to, as opposed to whose it is.
const BINDING: &str = "authentication.kubernetes.io/";

/// A user as Kubernetes knows them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// The pod that a token is bound to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the pod's")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What a token stands for.
#[derive(Debug)]
pub(crate) struct Identity {
    pub user: Arc<User>,
    pub pod: Option<Pod>,
}

impl From<User> for Identity {
    /// The binding is set apart, so that all the pods of one account share their reviews of access.
    fn from(mut user: User) -> Self {
        let namespace =
            user.name.strip_prefix("system:serviceaccount:").and_then(|rest| Some(rest.split_once(':')?.0.to_owned()));
        let binding: BTreeMap<_, _> =
            user.extra.extract_if(.., |key, _| namespace.is_some() && key.starts_with(BINDING)).collect();
        let bound = |key: &str| binding.get(&format!("{BINDING}{key}"))?.first().cloned();
        let pod = || Some(Pod { namespace: namespace?, name: bound("pod-name")?, uid: bound("pod-uid")? });
        Self { pod: pod(), user: Arc::new(user) }
    }
}

/// One thing that RBAC can allow. An empty namespace means all of them, and an empty name every object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are those of a SubjectAccessReview")]
pub struct Right {
    pub verb: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

impl Right {
    /// The right that `kubectl auth can-i` would be asked for: `resource` is as in `deployments.apps/scale`.
    pub fn new(verb: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let [verb, group, resource, subresource, namespace, name] =
            [verb, group, resource, subresource, namespace, name].map(|text| clip(text.to_owned(), 256));
        Self { verb, group, resource, subresource, namespace, name }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |before: &str, text: &str| {
            if text.is_empty() { String::new() } else { format!("{before}{}", text.escape_debug()) }
        };
        let Self { verb, group, resource, subresource, namespace, name } = self;
        write!(f, "{verb} {resource}{}{}{}", part(".", group), part("/", subresource), part(" named ", name))?;
        if namespace.is_empty() { f.write_str(" across the cluster") } else { f.write_str(&part(" in ", namespace)) }
    }
}

/// Whoever made a call that the gate let through.
#[derive(Clone)]
pub struct Caller {
    /// `None` if callers are not authenticated.
    pub(crate) known: Option<(Arc<Identity>, Arc<Reviewer>)>,
    pub(crate) address: String,
    /// The namespace for which the call was authorized. Empty for all.
    pub(crate) namespace: String,
}

impl Caller {
    /// A caller at an address who is not authenticated, and may do anything.
    pub fn anonymous(address: String) -> Self {
        Self { known: None, address, namespace: String::new() }
    }

    /// The caller of a request.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Fault::Internal.status("a call has bypassed authentication"))
    }

    /// Their user name, if callers are authenticated.
    pub fn user(&self) -> Option<&str> {
        self.known.as_ref().map(|(identity, _)| identity.user.name.as_str())
    }

    /// The pod that their token is bound to.
    pub fn pod(&self) -> Option<&Pod> {
        self.known.as_ref()?.0.pod.as_ref()
    }

    /// The namespace for which the call was authorized. Empty for all.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Refuses the call unless they have a right.
    pub async fn require(&self, right: Right) -> Result<(), Status> {
        let Some((identity, reviewer)) = &self.known else { return Ok(()) };
        if reviewer.allows(&identity.user, &right).await? {
            return Ok(());
        }
        let fix = match (right.group.as_str(), right.namespace.as_str()) {
            (muster_api::DOMAIN, "") => "name a namespace in the request, or have a ClusterRoleBinding give that right",
            (muster_api::DOMAIN, _) => "have a RoleBinding give that right",
            _ => "Muster would do that on their behalf, so they need that right themselves",
        };
        Err(Fault::PermissionDenied.status(format!("{} may not {right}; {fix}", identity.user.name.escape_debug())))
    }
}

/// As it goes into history.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.user(), self.pod()) {
            (Some(user), Some(pod)) => write!(f, "{user} in the pod {}", pod.name),
            (Some(user), None) => f.write_str(user),
            (None, _) => write!(f, "anonymous from {}", self.address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_accounts_token_is_bound_to_a_pod() {
        let extra = [
            ("authentication.kubernetes.io/pod-name", "p"),
            ("authentication.kubernetes.io/pod-uid", "u"),
            ("scopes", "narrow"),
        ];
        let extra: BTreeMap<_, _> =
            extra.into_iter().map(|(key, value)| (key.to_owned(), vec![value.to_owned()])).collect();
        let identity = |name: &str| Identity::from(User { name: name.into(), extra: extra.clone(), ..User::default() });

        let account = identity("system:serviceaccount:ci:worker");
        assert_eq!(account.pod, Some(Pod { namespace: "ci".into(), name: "p".into(), uid: "u".into() }));
        assert_eq!(account.user.extra.keys().collect::<Vec<_>>(), ["scopes"]);
        assert_eq!((identity("alice").pod, identity("alice").user.extra.len()), (None, 3));
    }

    #[test]
    fn a_right_is_said_as_kubectl_would() {
        assert_eq!(
            Right::new("update", "deployments.apps/scale", "ci", "a\n").to_string(),
            r"update deployments.apps/scale named a\n in ci"
        );
        assert_eq!(
            Right::new("list", "builds.muster.dev", "", "").to_string(),
            "list builds.muster.dev across the cluster"
        );
    }
}
