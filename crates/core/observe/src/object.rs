//! The parts that Kubernetes objects have in common.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{Time, store::Cause, v1::ObjectReference};
use muster_text::clip;
use serde::Deserialize;

/// Longer names and reasons are clipped.
pub(crate) const NAME_BYTES: usize = 256;
/// Longer messages are clipped.
pub(crate) const MESSAGE_BYTES: usize = 2048;

#[derive(Deserialize)]
pub(crate) struct Object<Spec, Status> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub generate_name: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<u64>,
    owner_references: Vec<Reference>,
}

/// A part of an object from which no field is parsed.
#[derive(Default, Deserialize)]
pub(crate) struct Ignored {}

impl Metadata {
    /// When deletion was requested. `deletionTimestamp` is later: it is the end of the grace period.
    pub(crate) fn delete_time(&self) -> Option<Time> {
        Some(self.deletion_timestamp? - Duration::from_secs(self.deletion_grace_period_seconds.unwrap_or(0)))
    }

    /// The controlling owner, and its apiVersion.
    pub(crate) fn controller(&self) -> Option<(ObjectReference, String)> {
        let Reference { api_version, kind, name, uid, .. } =
            self.owner_references.iter().find(|owner| owner.controller)?;
        Some((ObjectReference { kind: kind.clone(), name: name.clone(), uid: uid.clone() }, api_version.clone()))
    }
}

/// A reference to another object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    /// Set only in an owner reference.
    controller: bool,
}

impl From<Reference> for ObjectReference {
    fn from(Reference { kind, name, uid, .. }: Reference) -> Self {
        Self { kind: clip(kind, NAME_BYTES), name: clip(name, NAME_BYTES), uid: clip(uid, NAME_BYTES) }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    /// Only Cluster API has this: Error, Warning or Info.
    pub severity: String,
    pub last_transition_time: Option<Time>,
    /// Only Deployments and Argo Rollouts have this.
    pub last_update_time: Option<Time>,
}

impl Condition {
    pub(crate) fn cause(&self) -> Cause {
        cause(&self.reason, &self.message, self.last_transition_time)
    }
}

/// The condition that has this type and this status.
pub(crate) fn find_condition<'a>(conditions: &'a [Condition], r#type: &str, status: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == r#type && condition.status == status)
}

pub(crate) fn cause(reason: &str, message: &str, time: Option<Time>) -> Cause {
    Cause { reason: clip(reason.to_owned(), NAME_BYTES), message: clip(message.to_owned(), MESSAGE_BYTES), time }
}

/// A [`cause`] whose message may quote what a user's program wrote.
pub(crate) fn masked_cause(reason: &str, message: &str, time: Option<Time>) -> Cause {
    cause(reason, &muster_logs::mask_message(message), time)
}

/// The earliest of the times that are set.
pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    times.into_iter().flatten().min()
}

/// Appends an item, and drops the oldest items if the list grows too long.
pub(crate) fn push_recent<T>(list: &mut Vec<T>, item: T) {
    const KEPT: usize = 16;
    list.push(item);
    list.drain(..list.len().saturating_sub(KEPT));
}

/// The group in an apiVersion. The core group, whose apiVersion is `v1`, is the empty string.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _version)| group)
}
