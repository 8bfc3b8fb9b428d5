//! Whose a token is, according to Kubernetes.

use std::{collections::BTreeMap, sync::Arc};

/// The prefix of the `extra` keys that describe a token's binding, such as its pod, and not its user.
const BINDING_PREFIX: &str = "authentication.kubernetes.io/";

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

/// The result of a successful TokenReview.
#[derive(Debug)]
pub(crate) struct Identity {
    pub user: Arc<User>,
    pub pod: Option<Pod>,
}

impl From<User> for Identity {
    /// Moves the binding out of the user, so that all pods of a service account share one cached access review.
    fn from(mut user: User) -> Self {
        let account = user.name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        let Some(namespace) = account.map(|(namespace, _)| namespace.to_owned()) else {
            return Self { pod: None, user: Arc::new(user) };
        };
        let binding: BTreeMap<_, _> = user.extra.extract_if(.., |key, _| key.starts_with(BINDING_PREFIX)).collect();
        let bound = |key: &str| binding.get(&format!("{BINDING_PREFIX}{key}"))?.first().cloned();
        let pod = bound("pod-name").zip(bound("pod-uid")).map(|(name, uid)| Pod { namespace, name, uid });
        Self { pod, user: Arc::new(user) }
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
}
