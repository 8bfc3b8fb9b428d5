//! What servers and clients must read alike in a record.

use crate::v1::{Build, Condition, build, retry};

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

impl Build {
    /// The phase of the build's retry. It is unspecified if there is none.
    pub fn retry_phase(&self) -> retry::Phase {
        self.retry.as_ref().map(|retry| retry.phase()).unwrap_or_default()
    }

    /// The uid of the build that a wait moves on to, because this one failed and has been run again.
    pub fn successor_uid(&self) -> Option<&str> {
        let retry = self.retry.as_ref().filter(|retry| retry.phase() == retry::Phase::Started)?;
        (self.phase() != build::Phase::Succeeded).then_some(&retry.build_uid)
    }

    /// Whether Muster is about to run the build again.
    pub fn is_retry_open(&self) -> bool {
        matches!(self.retry_phase(), retry::Phase::Waiting | retry::Phase::Starting)
    }
}
