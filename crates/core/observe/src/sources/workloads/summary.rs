//! Reducing a pod template to its settings. A value that may be secret is kept only as a keyed hash.

use muster_api::store::{TemplateSummary, template_summary::Setting};
use muster_text::clip;
use serde_json::{Map, Value};

use crate::{nulls::drop_nulls, object::NAME_BYTES};

/// The most settings in a summary. Further ones count as one.
const MOST_SETTINGS: usize = 400;
/// The annotation that `kubectl rollout restart` sets.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The labels that controllers add to the template of a ReplicaSet.
const HASH_LABELS: [&str; 2] = ["pod-template-hash", "rollouts-pod-template-hash"];
use crate::keyed_hash::keyed_hash;

pub(super) const IMAGE: &str = "image";
pub(super) const RESTART: &str = "restart";
const OTHER: &str = "other settings";

/// `None` if `template` has no containers.
pub(super) fn summarize(template: &str, key: &[u8]) -> Option<TemplateSummary> {
    let mut template: Value = serde_json::from_str(template).ok()?;
    template.pointer("/spec/containers/0")?;
    drop_nulls(&mut template);
    template.sort_all_objects();

    let mut settings = Settings { key, container: String::new(), all: Vec::new() };
    for list in ["/spec/containers", "/spec/initContainers"] {
        items(take(&mut template, list)).for_each(|container| settings.add_container(container));
    }
    settings.container.clear();
    for volume in items(take(&mut template, "/spec/volumes")) {
        settings.add_hashed("volume", text(&volume["name"]), describe_volume(&volume), &volume);
    }
    for (name, value) in fields(take(&mut template, "/metadata/annotations")) {
        let (field, name) = if name == RESTARTED_AT { (RESTART, "") } else { ("annotation", name.as_str()) };
        settings.add_hashed(field, name, String::new(), &value);
    }
    if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.retain(|name, _| !HASH_LABELS.contains(&name.as_str()));
    }

    let excess = settings.all.split_off(settings.all.len().min(MOST_SETTINGS));
    settings.add_hashed(OTHER, "", String::new(), &Value::from([template, format!("{excess:?}").into()]));
    Some(TemplateSummary { key_id: (keyed_hash(key, b"") >> 32) as u32, settings: settings.all })
}

struct Settings<'a> {
    key: &'a [u8],
    /// The container whose settings are being added.
    container: String,
    all: Vec<Setting>,
}

impl Settings<'_> {
    fn add(&mut self, field: &str, name: &str, shown: String, hash: u64) {
        let [container, field, name] = [&self.container, field, name].map(|text| clip(text.to_owned(), NAME_BYTES / 2));
        self.all.push(Setting { container, field, name, shown: clip(shown, NAME_BYTES), hash });
    }

    fn add_hashed(&mut self, field: &str, name: &str, shown: String, value: &Value) {
        self.add(field, name, shown, keyed_hash(self.key, value.to_string().as_bytes()));
    }

    /// Takes each known part out of the container. What is left counts as one setting.
    fn add_container(&mut self, mut container: Value) {
        self.container = text(&container["name"]).to_owned();
        let image = take(&mut container, "/image");
        self.add_hashed(IMAGE, "", text(&image).to_owned(), &image);
        for (field, pointer) in [("command", "/command"), ("arguments", "/args")] {
            let words = take(&mut container, pointer);
            if !words.is_null() {
                self.add_hashed(field, "", String::new(), &words);
            }
        }
        for (field, pointer) in [("limit", "/resources/limits"), ("request", "/resources/requests")] {
            for (resource, amount) in fields(take(&mut container, pointer)) {
                self.add(field, &resource, plain(&amount), 0);
            }
        }
        for name in ["startup", "readiness", "liveness"] {
            let probe = take(&mut container, &format!("/{name}Probe"));
            if !probe.is_null() {
                self.add_hashed("probe", name, describe_probe(&probe), &probe);
            }
        }
        for mount in items(take(&mut container, "/volumeMounts")) {
            self.add_hashed("mount", text(&mount["mountPath"]), format!("the volume {}", text(&mount["name"])), &mount);
        }
        for source in items(take(&mut container, "/envFrom")) {
            let name = [&source["secretRef"]["name"], &source["configMapRef"]["name"]].map(text).concat();
            self.add_hashed("variable source", &name, String::new(), &source);
        }
        for variable in items(take(&mut container, "/env")) {
            self.add_hashed("variable", text(&variable["name"]), String::new(), &variable);
        }
        // An empty `resources` is the same as none.
        if let Some(fields) = container.as_object_mut() {
            fields.retain(|_, value| value.as_object().is_none_or(|inner| !inner.is_empty()));
        }
        self.add_hashed(OTHER, "", String::new(), &container);
    }
}

/// A probe's target and timing. Its command, its headers and the query in its path are left out.
fn describe_probe(probe: &Value) -> String {
    let port = |kind: &str| plain(&probe[kind]["port"]);
    let target = match probe {
        _ if probe["httpGet"].is_object() => {
            let path = text(&probe["httpGet"]["path"]).split('?').next().unwrap_or_default();
            format!("GET {path} on port {}", port("httpGet"))
        }
        _ if probe["tcpSocket"].is_object() => format!("TCP on port {}", port("tcpSocket")),
        _ if probe["grpc"].is_object() => format!("gRPC on port {}", port("grpc")),
        _ => "a command".to_owned(),
    };
    let defaults = [("initialDelaySeconds", 0), ("periodSeconds", 10), ("timeoutSeconds", 1), ("failureThreshold", 3)];
    let is_set = |(name, default): &(&str, i64)| probe[name].as_i64().is_some_and(|value| value != *default);
    let timing: Vec<_> =
        defaults.into_iter().filter(is_set).map(|(name, _)| format!("{name} {}", probe[name])).collect();
    if timing.is_empty() { target } else { format!("{target} ({})", timing.join(", ")) }
}

fn describe_volume(volume: &Value) -> String {
    let sources = [
        ("Secret", "/secret/secretName"),
        ("ConfigMap", "/configMap/name"),
        ("claim", "/persistentVolumeClaim/claimName"),
    ];
    let named =
        sources.iter().find_map(|(kind, pointer)| Some(format!("the {kind} {}", volume.pointer(pointer)?.as_str()?)));
    named.unwrap_or_default()
}

/// Removes the field at a JSON pointer, and returns it. That is null if there is no such field.
fn take(object: &mut Value, pointer: &str) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
    object.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|fields| fields.remove(key)).unwrap_or_default()
}

fn items(list: Value) -> impl Iterator<Item = Value> {
    serde_json::from_value::<Vec<Value>>(list).unwrap_or_default().into_iter()
}

fn fields(object: Value) -> Map<String, Value> {
    serde_json::from_value(object).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A text or a number, with no quotes.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
