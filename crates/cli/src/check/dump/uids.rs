//! Giving objects UIDs of their own again, after a tool that scrubs dumps has masked them all with one value.
//!
//! The rules tell objects apart by UID. So an object whose UID is shared gets one that is derived from its kind,
//! namespace and name, and so does every reference to it.

use std::collections::{HashMap, HashSet};

use muster_observe::SourceInfo;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Object, watched};

/// Replaces every UID that several objects have. Returns how many objects had one.
pub(crate) fn replace_masked(objects: &mut [Object]) -> usize {
    let masked = shared_uids(objects);
    let mut replaced = HashSet::new();
    if masked.is_empty() {
        return 0;
    }
    for object in objects {
        let Ok(mut value) = serde_json::from_str::<Value>(&object.json) else { continue };
        if masked.contains(&object.uid) {
            object.uid = derived_uid(object.kind, object.group, &object.namespace, &object.name);
            value["metadata"]["uid"] = object.uid.clone().into();
            replaced.insert(object.uid.clone());
        }
        References { masked: &masked, referrer: object }.rewrite("", &mut value);
        object.json = value.to_string();
    }
    replaced.len()
}

fn shared_uids(objects: &[Object]) -> HashSet<String> {
    let (mut holders, mut shared) = (HashMap::new(), HashSet::new());
    for object in objects.iter().filter(|object| !object.uid.is_empty()) {
        let identity = (object.kind.kind, object.group, &object.namespace, &object.name);
        if *holders.entry(&object.uid).or_insert(identity) != identity {
            shared.insert(object.uid.clone());
        }
    }
    shared
}

fn derived_uid(kind: &SourceInfo, group: &str, namespace: &str, name: &str) -> String {
    let namespace = if kind.namespaced { namespace } else { "" };
    Uuid::new_v5(&Uuid::NAMESPACE_URL, [group, kind.kind, namespace, name].join("/").as_bytes()).to_string()
}

/// The references of one object to others.
struct References<'a> {
    masked: &'a HashSet<String>,
    referrer: &'a Object,
}

impl References<'_> {
    /// Rewrites the references in `value`, which is the field `key` or one of its items.
    fn rewrite(&self, key: &str, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.rewrite(key, item)),
            Value::Object(fields) => {
                if let Some(uid) = self.target_of(key, fields) {
                    fields.insert("uid".to_owned(), uid.into());
                }
                fields.iter_mut().for_each(|(key, field)| self.rewrite(key, field));
            }
            Value::String(id) if key == "providerID" => {
                if let Some(unmasked) = self.provider_id(id) {
                    *id = unmasked;
                }
            }
            _ => {}
        }
    }

    /// The UID that a reference should have, if it has a masked one.
    fn target_of(&self, key: &str, reference: &Map<String, Value>) -> Option<String> {
        let text = |field: &str| reference.get(field).and_then(Value::as_str);
        text("uid").filter(|uid| self.masked.contains(*uid))?;
        let kind = watched(text("kind").or((key == "nodeRef").then_some("Node"))?)?;
        let stated_group = text("apiVersion").and_then(|version| version.split_once('/')).map(|(group, _)| group);
        let known = |wanted: &str| kind.groups.iter().copied().find(|group| *group == wanted);
        let group = stated_group.and_then(known).or(known(self.referrer.group)).or(kind.groups.first().copied())?;
        Some(derived_uid(kind, group, text("namespace").unwrap_or(&self.referrer.namespace), text("name")?))
    }

    /// OpenShift's bare-metal provider ends its IDs with the UID of the host.
    fn provider_id(&self, id: &str) -> Option<String> {
        const SCHEME: &str = "baremetalhost:///";
        let (place, uid) = id.strip_prefix(SCHEME)?.rsplit_once('/')?;
        let (namespace, name) = place.split_once('/').filter(|_| self.masked.contains(uid))?;
        let host = watched("BareMetalHost")?;
        Some(format!("{SCHEME}{place}/{}", derived_uid(host, host.groups.first()?, namespace, name)))
    }
}
