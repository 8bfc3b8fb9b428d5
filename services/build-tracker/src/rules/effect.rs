//! What the rules can ask to have done to Kubernetes.

use std::fmt;

use muster_model::Target;
use serde_json::Value;

#[derive(Clone, PartialEq)]
pub(crate) enum Effect {
    /// Creates a held Job from this manifest.
    Create(Value),
    /// Ends the hold on a Job with this merge patch.
    Release(Target, Value),
    /// Deletes a Job and its pods.
    Remove(Target),
}

impl fmt::Debug for Effect {
    /// Leaves out the manifest, which can contain secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(job) => write!(f, "create {}", job["metadata"]["name"].as_str().unwrap_or_default()),
            Self::Release(job, _) => write!(f, "release {}", job.uid),
            Self::Remove(job) => write!(f, "remove {}", job.uid),
        }
    }
}
