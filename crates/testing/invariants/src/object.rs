//! The life of a Kubernetes object, as the versions that it went through.

use std::{fmt, sync::Arc};

use muster_api::Time;
use serde_json::Value;

pub(crate) const BUILD_LABEL: &str = "muster.dev/build";
/// The kinds whose pods are workers.
pub(crate) const POOL_KINDS: [&str; 4] = ["DaemonSet", "Deployment", "Rollout", "StatefulSet"];

/// One state of an object.
pub(crate) struct Version {
    pub at: Time,
    pub json: Arc<Value>,
    pub deleted: bool,
    pub by_muster: bool,
}

#[derive(Default)]
pub(crate) struct ObjectHistory {
    /// Never empty. After a restore of etcd it goes on from the restored state.
    pub versions: Vec<Version>,
    /// True if a restore of etcd took it back, took it away or brought it back.
    pub rewound: bool,
}

pub(crate) fn text<'a>(json: &'a Value, pointer: &str) -> &'a str {
    json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(crate) fn time(json: &Value, pointer: &str) -> Option<Time> {
    text(json, pointer).parse().ok()
}

pub(crate) fn condition<'a>(json: &'a Value, name: &str) -> Option<&'a Value> {
    json["status"]["conditions"].as_array()?.iter().find(|found| found["type"] == name)
}

/// Since when a condition has been true, if it is.
pub(crate) fn holds_since(json: &Value, name: &str) -> Option<Time> {
    time(condition(json, name).filter(|found| found["status"] == "True")?, "/lastTransitionTime")
}

pub(crate) fn is_deleting(json: &Value) -> bool {
    !json["metadata"]["deletionTimestamp"].is_null()
}

/// The uid of the machine that Muster has claimed a host for.
pub(crate) fn consumer_machine(host: &Value) -> Option<&str> {
    (text(host, "/spec/consumerRef/apiVersion") == "muster.dev/v1").then(|| text(host, "/spec/consumerRef/uid"))
}

impl ObjectHistory {
    pub(crate) fn last(&self) -> &Value {
        self.versions.last().map_or(&Value::Null, |version| &version.json)
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = &Value> {
        self.versions.iter().map(|version| &*version.json)
    }

    pub(crate) fn kind(&self) -> &str {
        self.last()["kind"].as_str().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.last()["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.last()["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.last()["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    pub(crate) fn owner(&self) -> &str {
        self.last()["metadata"]["ownerReferences"][0]["uid"].as_str().unwrap_or_default()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.last()["metadata"]["labels"][key].as_str()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.last()["metadata"]["annotations"][key].as_str()
    }

    /// The UID of the object that an Event is about.
    pub(crate) fn involved_uid(&self) -> &str {
        text(self.last(), "/involvedObject/uid")
    }

    /// The uid of the build that the object says that it repeats.
    pub(crate) fn repeated_build(&self) -> Option<&str> {
        self.annotation("muster.dev/retry-of")
    }

    /// The uid of the build for which Muster would have made this Job.
    pub(crate) fn made_for(&self) -> Option<&str> {
        self.label(BUILD_LABEL).or(self.repeated_build())
    }

    pub(crate) fn is_present(&self) -> bool {
        self.versions.last().is_some_and(|version| !version.deleted)
    }

    pub(crate) fn deletion_began(&self, by: Time) -> bool {
        self.versions.iter().any(|version| version.at <= by && (version.deleted || is_deleting(&version.json)))
    }

    /// The times at which it went.
    pub(crate) fn deletion_times(&self) -> impl Iterator<Item = Time> {
        self.versions.iter().filter(|version| version.deleted).map(|version| version.at)
    }

    pub(crate) fn was_ever_ignored(&self) -> bool {
        self.states().any(|json| !json["metadata"]["annotations"]["muster.dev/ignore"].is_null())
    }
}

impl fmt::Display for ObjectHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}/{} ({})", self.kind(), self.namespace(), self.name(), self.uid())
    }
}
