//! Kubernetes Events. They are no ordinary source: all Events about one object are folded into one observation.
//!
//! The core API serves every Event, also those that were written through `events.k8s.io`. A dump may have either form.

use std::time::Duration;

use muster_api::{
    Time,
    store::{EventState, Observation, observation::Presence},
    v1::{Event, ObjectReference},
};
use muster_logs::mask_message;
use muster_model::{CLUSTER_API, KARPENTER, OPENSHIFT, events};
use muster_text::clip;
use prost::Message;
use serde::Deserialize;

use crate::{
    fold::{FoldContext, Folded, Lookup, Unidentified},
    object::{NAME_BYTES, group_of},
};

const KEPT_FOR_OBJECT: usize = 20;
const MESSAGE_BYTES: usize = 1024;
/// A time that is further ahead of the store's clock is not believed. It would count as the latest for ever.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(30 * 60);

/// The API groups and kinds of the objects whose Events are kept.
const KINDS: [(&str, &str); 12] = [
    ("", "Node"),
    ("", "PersistentVolumeClaim"),
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("batch", "CronJob"),
    ("batch", "Job"),
    (CLUSTER_API, "Machine"),
    (KARPENTER, "NodeClaim"),
    (OPENSHIFT, "Machine"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Json {
    metadata: Metadata,
    #[serde(alias = "regarding")]
    involved_object: InvolvedObject,
    r#type: String,
    reason: String,
    #[serde(alias = "note")]
    message: String,
    #[serde(alias = "deprecatedSource")]
    source: Reporter,
    #[serde(alias = "reportingController")]
    reporting_component: String,
    #[serde(alias = "deprecatedCount")]
    count: i32,
    #[serde(alias = "deprecatedFirstTimestamp")]
    first_timestamp: Option<Time>,
    #[serde(alias = "deprecatedLastTimestamp")]
    last_timestamp: Option<Time>,
    event_time: Option<Time>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    resource_version: String,
    creation_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InvolvedObject {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    /// Such as `spec.containers{main}`.
    field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reporter {
    component: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: i32,
    last_observed_time: Option<Time>,
}

impl Json {
    /// Whether the Event is worth keeping. `has_others` says whether other Events about its object are kept.
    fn is_wanted(&self, has_others: bool) -> bool {
        let InvolvedObject { api_version, kind, .. } = &self.involved_object;
        let is_in = |group: &str| api_version.is_empty() || group_of(api_version) == group;
        let is_of_known_kind = KINDS.iter().any(|(group, known)| known == kind && is_in(group));
        let names_cause = match (kind.as_str(), self.reason.as_str()) {
            (_, "FailedCreate") | ("Job", "SuccessfulCreate" | "Completed") => true,
            ("Pod", "Killing") => has_others || self.message.contains(" probe"),
            ("Pod", "Evicted" | "Preempted" | "TaintManagerEviction" | "SandboxChanged" | "BackOff") => true,
            ("Pod" | "Node", "ScaleDown" | "NotTriggerScaleUp") => true,
            ("Node", "NodeNotReady" | "NodeNotSchedulable" | "RemovingNode" | "DeletingNode") => true,
            ("Node", "NodeHasDiskPressure" | "NodeHasInsufficientMemory" | "DisruptionTerminating") => true,
            ("NodeClaim", "DisruptionTerminating") => true,
            ("PersistentVolumeClaim", "FailedBinding" | "ExternalProvisioning") => true,
            // These show that earlier trouble is over. Every pod has them, so they are kept only after trouble.
            (_, "Scheduled" | "SuccessfulAttachVolume" | "Pulling" | "Pulled" | "Started") => has_others,
            (_, "ProvisioningSucceeded" | "NodeReady") => has_others,
            _ => false,
        };
        is_of_known_kind && (self.r#type == "Warning" || names_cause)
    }

    fn into_event(self, now: Time) -> Event {
        // The newer API has microseconds, but pods and other Events have whole seconds. With its fraction, an Event
        // would seem later than all that followed it in the same second.
        let believed = |time: Option<Time>| time.filter(|time| *time <= now + CLOCK_TOLERANCE).map(Time::whole_seconds);
        let series = self.series.unwrap_or_default();
        let first_time = believed(self.first_timestamp.or(self.event_time)).or(self.metadata.creation_timestamp);
        let last_time = believed(series.last_observed_time.max(self.last_timestamp)).max(first_time);

        let InvolvedObject { kind, name, uid, field_path, .. } = self.involved_object;
        let container = field_path.split(['{', '}']).nth(1).unwrap_or_default().to_owned();
        let source = if self.source.component.is_empty() { self.reporting_component } else { self.source.component };
        let message = self.message.trim_start_matches("(combined from similar events): ").trim();
        let [name, uid, container, source, reason, r#type] =
            [name, uid, container, source, self.reason, self.r#type].map(|text| clip(text, NAME_BYTES));
        Event {
            object: Some(ObjectReference { kind, name, uid }),
            message: clip(mask_message(message), MESSAGE_BYTES),
            count: series.count.max(self.count).max(1),
            container,
            r#type,
            reason,
            source,
            first_time,
            last_time,
        }
    }
}

/// Folds an Event into the observation of its object's Events.
///
/// An Event that is unwanted, cannot be parsed or has expired changes nothing. Kubernetes itself may drop any Event, so
/// dropping one here opens no coverage gap.
pub(crate) fn fold(json: &str, context: FoldContext<'_>, earlier: Lookup<'_>) -> Result<Folded, Unidentified> {
    let mut json: Json = serde_json::from_str(json).unwrap_or_default();
    let version = std::mem::take(&mut json.metadata.resource_version);
    let namespace = clip(json.metadata.namespace.clone(), NAME_BYTES);
    let id = match &json.involved_object {
        InvolvedObject { kind, name, uid, .. } if uid.is_empty() || uid == name => {
            events::observation_id(&namespace, &format!("{kind}/{name}"))
        }
        InvolvedObject { uid, .. } => events::observation_id(&namespace, uid),
    };
    let earlier = earlier(&id);
    let is_wanted = !context.deleted && json.is_wanted(earlier.is_some());
    let mut observation = earlier.unwrap_or_else(|| Observation { uid: id, namespace, ..Observation::default() });
    if !is_wanted {
        return Ok(Folded { observation, changed: false, version });
    }

    let event = json.into_event(context.now);
    let object = event.object.clone().unwrap_or_default();
    let known = EventState::decode(observation.state.clone()).unwrap_or_default().events;
    let events = events::merge(known.iter().cloned().chain([event]), KEPT_FOR_OBJECT);
    let changed = events != known;
    if changed {
        let first_time = events.iter().filter_map(|event| event.first_time).chain(observation.create_time).min();
        let state = EventState { object_uid: object.uid, object_kind: object.kind, events, ..EventState::default() };
        observation = Observation {
            name: object.name,
            create_time: first_time.or(Some(context.now)),
            observe_time: Some(context.now),
            presence: Presence::Present.into(),
            resource_version: version.clone(),
            state: state.encode_to_vec().into(),
            ..observation
        };
    }
    Ok(Folded { observation, changed, version })
}
