//! Telling which Kubernetes objects a document has. A list is taken an item at a time, so it is never in memory as a tree.

use std::{fmt, sync::Arc};

use muster_observe::{Narrowing, drop_nulls, find_source};
use muster_text::clip;
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{
    Form, Object, folder_of,
    time::{Stamp, stamps_of},
    watched,
};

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

/// What may be an object. Those of a typed list, such as a PodList, do not have their own kind.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub(super) struct Item {
    api_version: String,
    pub kind: String,
    /// True for a list itself, as opposed to its items.
    pub is_list: bool,
    pub stamps: Vec<Stamp>,
    form: Form,
    uid: String,
    namespace: String,
    name: String,
    version: u64,
    deleted: bool,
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
        let is_wanted = kind.is_empty() || watched(&kind).is_some();
        let stamps = stamps_of(&value, &kind, is_wanted);
        value.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
        drop_nulls(&mut value);
        Self {
            api_version,
            version: text(&value["metadata"]["resourceVersion"]).parse().unwrap_or(0),
            uid: text(&value["metadata"]["uid"]),
            namespace: text(&value["metadata"]["namespace"]),
            name: text(&value["metadata"]["name"]),
            json: if is_wanted { value.to_string() } else { String::new() },
            kind,
            is_list: false,
            stamps,
            form: Form::Bare,
            deleted,
        }
    }
}

impl Item {
    /// Its kind as the report names it if it is passed over.
    pub(super) fn kind_name(&self) -> String {
        let name = match self.api_version.rsplit_once('/') {
            Some((group, _)) => format!("{}.{group}", self.kind),
            None => self.kind.clone(),
        };
        clip(name, 128)
    }

    /// `None` if Muster does not judge it.
    pub(super) fn into_object(self, file: &Arc<str>) -> Option<Object> {
        let (kind, group) = find_source(&self.api_version, &self.kind)?;
        let is_watched = kind.narrowing == Narrowing::None;
        let Self { uid, namespace, name, version, deleted, json, .. } = self;
        // A must-gather has a folder for each kind, with a file for each object.
        let is_in_folder_of_kind = folder_of(file).ends_with(kind.plural);
        let form = if is_in_folder_of_kind { self.form.max(Form::List) } else { self.form };
        is_watched.then(|| Object {
            kind,
            group,
            uid,
            namespace,
            name,
            file: file.clone(),
            form,
            version,
            deleted,
            json,
        })
    }
}

/// One object, a List, or an array of objects.
pub(super) struct Document(pub Vec<Item>);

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
            self.0.push(Item { form: Form::List, ..item });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let (mut rest, mut items, mut is_list) = (Map::new(), Vec::new(), false);
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                items = fields.next_value::<Self>()?.0;
                is_list = true;
            } else {
                rest.insert(key, fields.next_value()?);
            }
        }
        // kubectl prints a List's kind after its items, and YAML that is cut short is often still YAML.
        if !items.is_empty() && rest.contains_key("apiVersion") && !rest.contains_key("kind") {
            return Err(A::Error::custom("the List has no kind, so it seems to be cut short; save it again"));
        }
        let rest = Value::Object(rest);
        let has_more_pages = rest["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty());
        let outer = Item { is_list, ..Item::from(rest) };
        let form = match outer.kind.as_str() {
            _ if has_more_pages => Form::Bare,
            "" | "List" => Form::List,
            _ => Form::WholeList,
        };
        items.iter_mut().for_each(|item| item.form = form);
        for item in items.iter_mut().filter(|item| item.kind.is_empty()) {
            (item.kind, item.api_version) = (outer.kind.trim_end_matches("List").to_owned(), outer.api_version.clone());
        }
        items.push(outer);
        Ok(Self(items))
    }
}
