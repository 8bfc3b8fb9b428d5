//! Describing kube's errors without leaking credentials.

use muster_text::describe;

/// Describes an error in words that are safe to log and store.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        // Authentication errors can contain the environment and output of a credential plugin.
        kube::Error::Auth(_) => {
            "the credentials in the kubeconfig could not be obtained; try them with kubectl".to_owned()
        }
        kube::Error::Service(inner) if inner.is::<kube::client::AuthError>() => {
            "the credentials in the kubeconfig could not be renewed; try them with kubectl".to_owned()
        }
        other => describe(other),
    }
}
