//! What servers and clients must read alike in a record.

use crate::v1::{Condition, build};

/// The condition of this type, if it is True.
pub fn true_condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == name && condition.status == "True")
}

/// Whether the condition of this type is True.
pub fn holds(conditions: &[Condition], name: &str) -> bool {
    true_condition(conditions, name).is_some()
}

impl build::Phase {
    /// Whether the build has yet to end.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Unspecified | Self::Pending | Self::Running | Self::Suspended)
    }
}
