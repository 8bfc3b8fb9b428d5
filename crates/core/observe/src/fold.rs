//! Folding a new version of an object into its observation.

use std::cmp::Ordering;

use muster_api::{
    Time,
    store::{Observation, observation::Presence},
};
use muster_text::clip;
use prost::Message;
use serde::Deserialize;

use crate::{
    object::{Metadata, NAME_BYTES, Object},
    source::{Context, Source},
};

/// The largest observation. An object whose labels and state need more counts as unreadable.
const OBSERVATION_BYTES: usize = 256 << 10;
const ANNOTATION_BYTES: usize = 2048;

/// How and when a version of an object arrived.
#[derive(Clone, Copy)]
pub struct FoldContext<'a> {
    /// The API group of the feed. Empty for a built-in kind.
    pub group: &'a str,
    /// True if the version came in a delete event.
    pub deleted: bool,
    /// True if the version came in a list, so that earlier versions may have been missed.
    pub listed: bool,
    /// The store's clock.
    pub now: Time,
    /// The annotations to keep, besides those of `muster.dev`.
    pub annotations: &'a [String],
    /// The key for hashing values that may be secret.
    pub hash_key: &'a [u8],
}

/// The result of folding one version.
#[derive(Debug)]
pub struct Folded {
    /// The updated observation.
    pub observation: Observation,
    /// False if the version changed no field that is kept.
    pub changed: bool,
    /// The resourceVersion of the folded version. The observation keeps its older one unless `changed` is true.
    pub version: String,
}

/// The error for JSON that has no usable UID, and so could be about any object.
#[derive(Debug, thiserror::Error)]
#[error("an object has no usable UID: {0}")]
pub struct Unidentified(String);

/// Finds the current observation of the object with a UID.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str) -> Option<Observation>;

/// Compares two resourceVersions of one kind. Returns `None` unless both are numbers.
pub fn version_order(version: &str, other: &str) -> Option<Ordering> {
    Some(version.parse::<u128>().ok()?.cmp(&other.parse().ok()?))
}

pub(crate) fn fold<S: Source>(
    json: &str,
    context: FoldContext<'_>,
    earlier: Lookup<'_>,
) -> Result<Folded, Unidentified> {
    let parsed = parse::<S>(json).map_err(|error| without_position(&error));
    let identity = match &parsed {
        Ok(object) => Identity::of(&object.metadata),
        Err(_) => {
            serde_json::from_str::<Identified>(json)
                .map_err(|error| Unidentified(clip(error.to_string(), 256)))?
                .metadata
        }
    };
    let Identity { uid, namespace, name, resource_version: version } = identity;
    if !(1..=128).contains(&uid.len()) || !uid.chars().all(|c| c.is_ascii_graphic()) {
        return Err(Unidentified("it is missing or malformed".to_owned()));
    }

    let earlier = earlier(&uid);
    let base = match &earlier {
        Some(earlier) if !was_rolled_back::<S>(earlier, &version, parsed.as_ref().ok(), context) => earlier.clone(),
        _ => Observation {
            uid,
            group: context.group.to_owned(),
            namespace: clip(namespace, NAME_BYTES),
            name: clip(name, NAME_BYTES),
            first_version: version.parse().unwrap_or(0),
            ..Observation::default()
        },
    };
    let mut observation = parsed
        .and_then(|object| update::<S>(&base, object, json, context))
        .unwrap_or_else(|error| Observation { unreadable: clip(error, 512), ..base });
    observation.set_presence(if context.deleted { Presence::Deleted } else { Presence::Present });

    let is_new_version = observation.resource_version != version;
    let changed = earlier.as_ref() != Some(&observation) || (is_new_version && S::is_written_to(&observation));
    if changed {
        observation.resource_version.clone_from(&version);
        observation.observe_time = Some(context.now);
    }
    Ok(Folded { observation, changed, version })
}

fn parse<S: Source>(json: &str) -> serde_json::Result<Object<S::Spec, S::Status>> {
    let mut object: Object<_, _> = serde_json::from_str(json)?;
    if S::FLAT {
        object.spec = serde_json::from_str(json)?;
    }
    Ok(object)
}

/// Drops the line and column from an error. They differ between a list and a watch, which would look like a change.
fn without_position(error: &serde_json::Error) -> String {
    error.to_string().trim_end_matches(&format!(" at line {} column {}", error.line(), error.column())).to_owned()
}

/// Whether a restore of etcd has undone versions that were folded into `earlier`. The observation must then start again.
/// `object` is `None` if the new version cannot be parsed.
fn was_rolled_back<S: Source>(
    earlier: &Observation,
    version: &str,
    object: Option<&Object<S::Spec, S::Status>>,
    context: FoldContext<'_>,
) -> bool {
    if version_order(version, &earlier.resource_version) == Some(Ordering::Less) {
        return true;
    }
    let Some(object) = object else { return false };
    let is_undeleted = earlier.delete_time.is_some() && object.metadata.delete_time().is_none();
    let is_running_again = |state| S::is_running_again(&object.status, &state);
    is_undeleted || (context.listed && S::State::decode(&earlier.state[..]).is_ok_and(is_running_again))
}

/// Returns `base`, updated from a parsed object. An error says why the object counts as unreadable.
fn update<S: Source>(
    base: &Observation,
    Object { metadata, spec, status }: Object<S::Spec, S::Status>,
    json: &str,
    fold_context: FoldContext<'_>,
) -> Result<Observation, String> {
    let create_time = metadata.creation_timestamp.ok_or("it has no creationTimestamp")?;
    let delete_time = base.delete_time.or(metadata.delete_time());
    let (owner, owner_api_version) = metadata.controller().unzip();
    let context = Context {
        annotations: &metadata.annotations,
        json,
        hash_key: fold_context.hash_key,
        labels: &metadata.labels,
        owner_kind: owner.as_ref().map_or("", |owner| &owner.kind),
        create_time,
        delete_time,
        generation: metadata.generation,
        was_deleting: base.delete_time.is_some(),
        after_gap: fold_context.listed,
        now: fold_context.now,
    };
    let state = S::reduce(spec, status, S::State::decode(&base.state[..]).unwrap_or_default(), &context);
    let is_kept = |key: &String| key.starts_with("muster.dev/") || fold_context.annotations.contains(key);
    let observation = Observation {
        generate_name: if owner.is_none() { clip(metadata.generate_name, NAME_BYTES) } else { String::new() },
        owner,
        owner_api_version: owner_api_version.unwrap_or_default(),
        labels: metadata.labels,
        annotations: (metadata.annotations.into_iter())
            .filter(|(key, _)| is_kept(key))
            .map(|(key, value)| (key, clip(value, ANNOTATION_BYTES)))
            .collect(),
        create_time: Some(create_time),
        delete_time,
        unreadable: String::new(),
        state: state.encode_to_vec().into(),
        ..base.clone()
    };
    match observation.encoded_len() {
        ..=OBSERVATION_BYTES => Ok(observation),
        size => Err(format!("its labels and state take {size} bytes, over the limit of {OBSERVATION_BYTES}")),
    }
}

/// Just enough of an object to report that the rest cannot be parsed.
#[derive(Deserialize)]
struct Identified {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    uid: String,
    namespace: String,
    name: String,
    resource_version: String,
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        let Metadata { uid, namespace, name, resource_version, .. } = metadata;
        Self {
            uid: uid.clone(),
            namespace: namespace.clone(),
            name: name.clone(),
            resource_version: resource_version.clone(),
        }
    }
}
