//! What servers and clients must read alike in a record.

use crate::v1::{Condition, build};

/// Whether the condition of this type is True.
pub fn holds(conditions: &[Condition], name: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == name && condition.status == "True")
}

impl build::Phase {
    /// Whether the build has yet to end.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Unspecified | Self::Pending | Self::Running | Self::Suspended)
    }
}
