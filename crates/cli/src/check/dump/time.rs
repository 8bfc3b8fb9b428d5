//! Telling when a dump was taken.
//!
//! A dump does not say, so the newest time in it stands in. But many clocks wrote those times, and one that is ahead
//! would make every timeout pass. So a time is left out if the rest of the dump, or this machine's clock, speaks
//! against it.

use std::{
    cmp::Reverse,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use muster_api::Time;
use serde_json::Value;

/// Times that have passed when they are written. A deletionTimestamp, say, is in the future.
const STAMPS: [&str; 12] = [
    "completionTime",
    "creationTimestamp",
    "eventTime",
    "finishedAt",
    "lastHeartbeatTime",
    "lastTimestamp",
    "lastTransitionTime",
    "lastUpdateTime",
    "lastUpdated",
    "startTime",
    "startedAt",
    "time",
];
/// A Ready Node reports at least every five minutes, so its heartbeat is never older than this.
const HEARTBEAT_AGE: Duration = Duration::from_secs(6 * 60);
/// When a container starts or ends, its pod's conditions change within this time.
const CONDITION_DELAY: Duration = Duration::from_secs(60);
/// How many of an object's newest times of each origin are kept. The newest two may be the start and end of one run.
const KEPT_PER_ORIGIN: usize = 3;

/// What wrote a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// The API server, in an object's metadata.
    ApiServer,
    /// A container runtime.
    Container,
    /// The kubelet of a Ready Node, in that Node's heartbeat.
    Heartbeat,
    /// A kubelet or a controller, anywhere else.
    Status,
}

/// A time that was found in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    time: Time,
    origin: Origin,
    /// Stands for the Node that wrote it or, where no Node did, for the object.
    writer: u64,
}

/// The newest times of an object. Of a kind that Muster does not know, only the metadata is sure to be in the past.
pub(super) fn stamps_of(object: &Value, kind: &str, is_known_kind: bool) -> Vec<Stamp> {
    let metadata = &object["metadata"];
    let itself = writer([metadata["uid"].as_str(), metadata["name"].as_str(), Some(kind)]);
    // An item of a typed list has no kind yet, so a Node is also told by its heartbeat.
    let heartbeat = ready_heartbeat(object);
    let node = if kind.eq_ignore_ascii_case("Node") || heartbeat.is_some() {
        metadata["name"].as_str()
    } else {
        object["spec"]["nodeName"].as_str().or(object["source"]["host"].as_str())
    };
    let status_writer = node.map_or(itself, writer);

    let mut found = Vec::new();
    for (key, field) in object.as_object().into_iter().flatten() {
        if key == "metadata" || is_known_kind {
            collect(key, field, &mut |key, time| found.push((key.to_owned(), time)));
        }
    }
    let mut stamps = Vec::new();
    for (key, time) in found {
        let (origin, writer) = match key.as_str() {
            "creationTimestamp" | "time" => (Origin::ApiServer, itself),
            "startedAt" | "finishedAt" => (Origin::Container, status_writer),
            "lastHeartbeatTime" if heartbeat == Some(time) => (Origin::Heartbeat, status_writer),
            _ => (Origin::Status, status_writer),
        };
        stamps.push(Stamp { time, origin, writer });
    }
    stamps.sort_by_key(|stamp| (stamp.origin, Reverse(stamp.time)));
    stamps.dedup();
    let by_origin = stamps.chunk_by(|a, b| a.origin == b.origin);
    by_origin.flat_map(|stamps| stamps.iter().take(KEPT_PER_ORIGIN)).copied().collect()
}

fn writer(identity: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    hasher.finish()
}

fn ready_heartbeat(node: &Value) -> Option<Time> {
    let mut conditions = node["status"]["conditions"].as_array()?.iter();
    let ready = conditions.find(|condition| condition["type"] == "Ready" && condition["status"] == "True")?;
    ready["lastHeartbeatTime"].as_str()?.parse().ok()
}

/// Calls `found` with each time in `value`, which is the field `key`, and with the key of that time.
fn collect(key: &str, value: &Value, found: &mut dyn FnMut(&str, Time)) {
    match value {
        // What users write there can be any time at all.
        _ if ["spec", "data", "annotations", "labels"].contains(&key) => {}
        Value::String(text) if STAMPS.contains(&key) => text.parse().into_iter().for_each(|time| found(key, time)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| collect(key, field, found)),
        Value::Array(items) => items.iter().for_each(|item| collect("", item, found)),
        _ => {}
    }
}

/// When a dump was taken, as far as can be told.
pub(crate) struct Taken {
    pub time: Time,
    /// The newest time in the dump, if that is well ahead and was left out.
    pub disbelieved: Option<Time>,
}

/// The newest of `stamps` that nothing speaks against. `clock` is this machine's time.
pub(crate) fn taken(mut stamps: Vec<Stamp>, clock: Time) -> Taken {
    stamps.sort_by_key(|stamp| (Reverse(stamp.time), stamp.writer, stamp.origin));
    // One writer's times within one second say no more than the first of them.
    stamps.dedup_by_key(|stamp| (stamp.time.micros() / 1_000_000, stamp.writer, stamp.origin));
    let newest = stamps.first().map(|stamp| stamp.time).unwrap_or_default();

    // If most objects were created in this machine's future, it is this machine's clock that is wrong.
    let is_future = |stamp: &Stamp| stamp.time > clock + CONDITION_DELAY;
    let created = || stamps.iter().filter(|stamp| stamp.origin == Origin::ApiServer);
    if created().filter(|stamp| is_future(stamp)).count() * 2 <= created().count() {
        stamps.retain(|stamp| !is_future(stamp));
    }

    let heartbeats: Vec<_> =
        stamps.iter().filter(|stamp| stamp.origin == Origin::Heartbeat).map(|it| it.time).collect();
    let believed =
        stamps.iter().enumerate().find(|(index, stamp)| is_believed(stamp, &stamps[index + 1..], &heartbeats));
    let time = believed.map_or(newest, |(_, stamp)| stamp.time);
    Taken { time, disbelieved: Some(newest).filter(|newest| *newest > time + HEARTBEAT_AGE) }
}

/// `older` has the stamps that are no newer than `stamp`. Both it and `heartbeats` have the newest first.
fn is_believed(stamp: &Stamp, older: &[Stamp], heartbeats: &[Time]) -> bool {
    let within = |period: Duration| older.iter().take_while(move |other| stamp.time <= other.time + period);

    // A container's time needs something beside it, because a start or an exit always changes something else too.
    let is_other_source = |other: &Stamp| other.origin != Origin::Container || other.writer != stamp.writer;
    if stamp.origin == Origin::Container && !within(CONDITION_DELAY).any(is_other_source) {
        return false;
    }
    // If the time had really come, the Ready Nodes would have reported since. Half of them can outvote one writer.
    let recent = heartbeats.partition_point(|heartbeat| stamp.time <= *heartbeat + HEARTBEAT_AGE);
    let is_outvoted = !heartbeats.is_empty() && recent * 2 <= heartbeats.len();
    !is_outvoted || within(HEARTBEAT_AGE).any(|other| other.writer != stamp.writer)
}
