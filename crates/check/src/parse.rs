//! Finding Kubernetes objects in YAML and JSON. A list is taken an item at a time, so it is never in memory as a tree.

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use muster_api::Time;
use muster_observe::{Api, KINDS, Narrowing, WatchedKind};
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// The same as serde_json's.
const MOST_DEPTH: usize = 128;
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

/// Go clients save objects with no kind. Each of these is told by fields that the API server always fills in.
const SHAPES: [(&str, &str, &[&str]); 8] = [
    ("v1", "Node", &["/status/nodeInfo"]),
    ("v1", "Pod", &["/spec/containers"]),
    ("v1", "Event", &["/involvedObject"]),
    ("batch/v1", "Job", &["/spec/backoffLimit", "/spec/template/spec/containers"]),
    ("apps/v1", "Deployment", &["/spec/progressDeadlineSeconds", "/spec/template/spec/containers"]),
    ("apps/v1", "StatefulSet", &["/spec/podManagementPolicy"]),
    ("apps/v1", "ReplicaSet", &["/spec/selector/matchLabels/pod-template-hash", "/spec/template/spec/containers"]),
    ("metal3.io/v1alpha1", "BareMetalHost", &["/status/provisioning/state", "/status/operationalStatus"]),
];

/// An object of a kind that Muster watches.
pub(crate) struct Object {
    pub kind: &'static WatchedKind,
    /// As in a feed: empty unless it is a CRD's.
    pub group: &'static str,
    pub file: Arc<str>,
    pub version: u64,
    pub deleted: bool,
    pub json: String,
}

#[derive(Default)]
pub(crate) struct Dump {
    pub objects: Vec<Object>,
    pub newest: Option<Time>,
    pub unreadable: Vec<String>,
    /// The kinds that broken text speaks of. What is left of them does not show what is absent.
    pub spoiled: BTreeSet<&'static str>,
    /// The folders with broken text that speaks of no kind. It may have been of any that is found beside it.
    pub doubted: BTreeSet<PathBuf>,
}

pub(crate) fn folder_of(file: &str) -> PathBuf {
    Path::new(file).parent().unwrap_or(Path::new("")).to_owned()
}

impl Dump {
    /// A file that `was_named` by the user must have objects. One in a folder may be about anything.
    pub(crate) fn add(&mut self, name: &str, text: &str, was_named: bool) {
        let (file, mut is_kubernetes, unreadable_before) = (Arc::from(name), false, self.unreadable.len());
        for document in
            on_a_deep_stack(|| documents(text)).unwrap_or_else(|problem| vec![Err(Broken { line: 1, problem, text })])
        {
            match document {
                Ok(Document(items)) => {
                    for item in items {
                        is_kubernetes |= !item.kind.is_empty();
                        self.newest = self.newest.max(item.newest);
                        self.objects.extend(item.into_object(&file));
                    }
                }
                Err(Broken { line, problem, text }) => {
                    self.note(name, format!("{name}:{line}: {problem}"), text);
                }
            }
        }
        if (was_named || text.trim().is_empty()) && !is_kubernetes && self.unreadable.len() == unreadable_before {
            self.note(
                name,
                format!("{name}: it has no Kubernetes object with a kind; save one with `kubectl get -o yaml`"),
                "",
            );
        }
    }

    /// Notes that some `text` of a file could not be read.
    pub(crate) fn note(&mut self, file: &str, problem: String, text: &str) {
        self.unreadable.push(problem);
        self.spoiled.extend(kinds_in(text));
        self.doubted.extend((!text.contains("kind")).then(|| folder_of(file)));
    }
}

/// The YAML parser recurses with large frames, and must reach [`MOST_DEPTH`] whatever stack this thread was given.
fn on_a_deep_stack<T: Send>(parse: impl FnOnce() -> T + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, parse);
        parser.map_err(|error| error.to_string())?.join().map_err(|_| "the parser failed".to_owned())
    })
}

fn kinds_in(text: &str) -> BTreeSet<&'static str> {
    let words = text.split("kind").skip(1).filter_map(|rest| {
        rest.trim_start_matches(['"', '\'', ':', ' ']).split(|c: char| !c.is_ascii_alphabetic()).next()
    });
    let known = |word: &str| Some(KINDS.iter().find(|kind| kind.kind == word.trim_end_matches("List"))?.kind);
    words.filter_map(known).collect()
}

struct Broken<'a> {
    line: usize,
    problem: String,
    text: &'a str,
}

/// Each is read by itself, so that one that is broken costs no other.
fn documents(text: &str) -> Vec<Result<Document, Broken<'_>>> {
    let (mut found, mut start, mut end, mut first_line, mut has_version) = (Vec::new(), 0, 0, 1, false);
    for (index, line) in text.split_inclusive('\n').chain(["---"]).enumerate() {
        let is_marked =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        // Outputs of kubectl that were appended to one file have no mark between them.
        let is_version = line.starts_with("apiVersion:");
        if is_marked || (is_version && has_version) {
            found.extend(yaml_or_json(&text[start..end], first_line));
            let mark = if line.trim() == "---" { line.len() } else { 3 * usize::from(is_marked) };
            (start, first_line) = (end + mark, index + 1 + usize::from(mark > 3));
        }
        has_version = is_version || (has_version && !is_marked);
        end += line.len();
    }
    found
}

/// YAML may begin with a brace too, and JSON may come after a warning from kubectl.
fn yaml_or_json(text: &str, first_line: usize) -> Vec<Result<Document, Broken<'_>>> {
    let may_be_json = text.trim_start().starts_with(['{', '[']) || text.contains("\n{");
    let as_json = if may_be_json { json(text, first_line) } else { Vec::new() };
    match as_json.iter().all(Result::is_err).then(|| yaml(text, first_line)) {
        Some(as_yaml) if as_yaml.is_ok() || as_json.is_empty() => vec![as_yaml],
        _ => as_json,
    }
}

fn yaml(text: &str, first_line: usize) -> Result<Document, Broken<'_>> {
    // `kubectl get -o yaml` has no aliases, so their default limits stay. The file's size bounds the rest.
    let budget = serde_saphyr::budget! {
        max_depth: MOST_DEPTH,
        max_events: text.len().saturating_mul(4).max(1 << 20),
        max_nodes: text.len().max(1 << 18),
        max_total_scalar_bytes: text.len().max(1 << 26),
    };
    // A snippet could show a secret.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true, budget: budget };
    if text.lines().all(|line| line.trim().is_empty() || line.trim_start().starts_with(['#', '%'])) {
        return Ok(Document(Vec::new()));
    }
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().and_then(|at| usize::try_from(at.line()).ok()).unwrap_or(1);
        Broken { line: first_line + line.saturating_sub(1), problem: without_position(&error), text }
    })
}

/// Values in a row. After a broken one it goes on at the next line that begins with a brace.
fn json(mut text: &str, mut first_line: usize) -> Vec<Result<Document, Broken<'_>>> {
    let mut found = Vec::new();
    while let Some(start) = text.find(|c: char| !c.is_whitespace()) {
        (first_line, text) = (first_line + text[..start].matches('\n').count(), &text[start..]);
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let Some(value) = values.next() else { break };
        let length = if value.is_ok() { values.byte_offset() } else { text.find("\n{").unwrap_or(text.len()) };
        let (own, rest) = text.split_at(length);
        let is_warning = own.lines().all(|line| line.starts_with("Warning:"));
        found.extend((!is_warning).then_some(value.map_err(|error: serde_json::Error| Broken {
            line: first_line + error.line().min(own.lines().count()).saturating_sub(1),
            problem: without_position(&error),
            text: own,
        })));
        (first_line, text) = (first_line + own.matches('\n').count(), rest);
    }
    found
}

fn without_position(error: &impl fmt::Display) -> String {
    let text = error.to_string();
    if text.contains("recursion limit") || text.contains("Depth") {
        return format!("it is nested more than {MOST_DEPTH} deep, which no Kubernetes object is");
    }
    muster_api::text::clip(text.split(" at line ").next().unwrap_or_default().to_owned(), 200)
}

/// What may be an object. Those of a typed list, such as a PodList, do not have their own kind.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Item {
    api_version: String,
    kind: String,
    newest: Option<Time>,
    version: u64,
    deleted: bool,
    is_refusal: bool,
    json: String,
}

impl From<Value> for Item {
    fn from(mut value: Value) -> Self {
        // As from `kubectl get -w --output-watch-events`.
        let deleted = value["type"] == "DELETED";
        if value["kind"].is_null() && value["object"].is_object() {
            value = value["object"].take();
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let has = |field: &&str| value.pointer(field).is_some();
        let shape = SHAPES.iter().find(|(.., fields)| value["kind"].is_null() && fields.iter().all(has));
        let (api_version, kind) = match shape {
            Some((version, kind, _)) => ((*version).to_owned(), (*kind).to_owned()),
            None => (text(&value["apiVersion"]), text(&value["kind"])),
        };
        let is_wanted = kind.is_empty() || KINDS.iter().any(|known| known.kind == kind);
        // Of any other kind, only what the API server writes is known to be in the past.
        let newest = newest(if is_wanted { &value } else { &value["metadata"] });
        value.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
        drop_nulls(&mut value);
        Self {
            api_version,
            version: text(&value["metadata"]["resourceVersion"]).parse().unwrap_or(0),
            is_refusal: value["reason"] == "FailedCreate",
            json: if is_wanted { value.to_string() } else { String::new() },
            kind,
            newest,
            deleted,
        }
    }
}

/// Clients in other languages write null for what the API server leaves out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn newest(value: &Value) -> Option<Time> {
    let within = |(key, field): (&String, &Value)| match field.as_str() {
        Some(text) if STAMPS.contains(&key.as_str()) => text.parse().ok(),
        // What users write there can be any time at all.
        _ if ["spec", "data", "annotations", "labels"].contains(&key.as_str()) => None,
        _ => newest(field),
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(within).max(),
        Value::Array(items) => items.iter().filter_map(newest).max(),
        _ => None,
    }
}

impl Item {
    fn into_object(self, file: &Arc<str>) -> Option<Object> {
        let kind = KINDS.iter().find(|kind| kind.kind == self.kind)?;
        let own_group = self.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let group = match kind.api {
            Api::BuiltIn(path) => {
                let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next()).unwrap_or_default();
                (group == own_group).then_some("")?
            }
            Api::Custom(_) => *kind.groups.iter().find(|group| **group == own_group)?,
        };
        let is_watched = match kind.narrowing {
            Narrowing::None => true,
            Narrowing::Fields(_) => self.is_refusal,
            Narrowing::Managed | Narrowing::ManagedAndLabelled(_) => false,
        };
        let Self { version, deleted, json, .. } = self;
        is_watched.then(|| Object { kind, group, file: file.clone(), version, deleted, json })
    }
}

/// One object, a List, or an array of objects.
struct Document(Vec<Item>);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    /// The usual message would quote the text, which may be anything.
    fn visit_str<E: Error>(self, _: &str) -> Result<Self, E> {
        Err(E::custom("it is plain text; save objects with `kubectl get -o yaml` or `-o json`"))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let (mut rest, mut items) = (Map::new(), Vec::new());
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                items = fields.next_value::<Self>()?.0;
            } else {
                rest.insert(key, fields.next_value()?);
            }
        }
        // kubectl prints a List's kind after its items, and YAML that is cut short is often still YAML.
        if !items.is_empty() && rest.contains_key("apiVersion") && !rest.contains_key("kind") {
            return Err(A::Error::custom("the List has no kind, so it seems to be cut short; save it again"));
        }
        let outer = Item::from(Value::Object(rest));
        for item in items.iter_mut().filter(|item| item.kind.is_empty()) {
            (item.kind, item.api_version) = (outer.kind.trim_end_matches("List").to_owned(), outer.api_version.clone());
        }
        items.push(outer);
        Ok(Self(items))
    }
}
