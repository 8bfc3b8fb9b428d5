//! The labels and annotations that mean something to Muster.

/// An annotation that keeps Muster away from an object.
pub const IGNORE_ANNOTATION: &str = "muster.dev/ignore";
/// The label on a Job that Muster made. Its value is the build's uid.
pub const BUILD_LABEL: &str = "muster.dev/build";
/// The annotation on a Job that Muster has made and not yet let run.
pub const HELD_ANNOTATION: &str = "muster.dev/held";
/// The label that lets Muster see a ConfigMap.
pub const BUILD_INPUT_LABEL: &str = "muster.dev/build-input";
/// The annotation on a drained pod that Muster has asked Kubernetes to take in a scale-down.
pub const LEAVING_ANNOTATION: &str = "muster.dev/leaving";
/// The annotation on a host or a Node that makes its machine the first to go in a scale-down.
pub const DELETE_MACHINE_ANNOTATION: &str = "muster.dev/delete-machine";
/// The annotation on a Node that Muster has drained. Its value is the machine's uid.
pub const DRAINED_ANNOTATION: &str = "muster.dev/drained";
/// The `apiVersion` in Muster's claims on hosts.
pub const CLAIM_API_VERSION: &str = "muster.dev/v1";
/// An annotation whose value `false` keeps Muster from storing the logs of a pod, or of all the pods of a workload.
pub const CAPTURE_LOGS_ANNOTATION: &str = "muster.dev/capture-logs";
/// An annotation whose value says how often Muster runs a build again that the cluster broke.
pub const RETRY_ANNOTATION: &str = "muster.dev/retry-infrastructure";
/// The annotation on Muster's copy of a Job or a run. Its value is the uid of the build that the copy repeats.
pub const RETRY_OF_ANNOTATION: &str = "muster.dev/retry-of";
