//! The writes to Kubernetes that the rules can ask for.

use muster_model::Target;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// Sets a Deployment's replicas, if its spec is still at this generation.
    /// A resourceVersion would be too strict a precondition, since it changes with every pod of a rollout.
    Scale { deployment: Target, generation: i64, replicas: i32 },
    /// Gives a pod the lowest deletion cost, so that the next scale-down removes that pod.
    Mark(Target),
    /// Deletes a pod.
    Delete(Target),
}
