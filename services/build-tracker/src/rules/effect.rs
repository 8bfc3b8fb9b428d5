//! What the rules can ask to have done to Kubernetes.

use std::fmt;

use muster_model::Target;
use serde_json::Value;

use super::copy::{Order, Served};

#[derive(Clone, PartialEq)]
pub(crate) enum Effect {
    /// Creates a held Job from this manifest.
    Create(Value),
    /// Ends the hold on a Job with this merge patch.
    Release(Target, Value),
    /// Deletes a Job and its pods.
    Remove(Target),
    /// Reads a tracked object, and creates a held copy of it.
    Copy(Order),
    /// Ends the hold on a copy with this merge patch.
    ReleaseCopy(Served, Target, Value),
    /// Deletes a copy that has never run.
    RemoveCopy(Served, Target),
}

impl fmt::Debug for Effect {
    /// Leaves out the manifest, which can contain secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(job) => write!(f, "create {}", job["metadata"]["name"].as_str().unwrap_or_default()),
            Self::Copy(order) => write!(f, "copy {}", order.original.uid),
            Self::Release(job, _) | Self::ReleaseCopy(_, job, _) => write!(f, "release {}", job.uid),
            Self::Remove(job) | Self::RemoveCopy(_, job) => write!(f, "remove {}", job.uid),
        }
    }
}
