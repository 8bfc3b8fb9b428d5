//! What the rules can ask to have done to Kubernetes.

use muster_model::Target;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Sets a Deployment's replicas, if its spec is still at this generation. Its resourceVersion would not do, since
    /// that moves with every pod of a rollout.
    Scale { deployment: Target, generation: i64, replicas: i32 },
    /// Makes a pod the one that the next scale-down takes.
    Mark(Target),
    /// Deletes a pod.
    Delete(Target),
}
