//! Folding one version of an object into its observation.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{Observation, observation::Presence},
};
use muster_model::ObjectState;
use muster_text::clip;
use prost::Message;
use serde::{Deserialize, de::DeserializeOwned};

use crate::object::{Metadata, Object};

/// An object whose labels make it larger than this counts as unreadable.
const OBSERVATION_BYTES: usize = 256 << 10;
const ANNOTATION_BYTES: usize = 2048;

/// How one Kubernetes kind is reduced.
pub(crate) trait Reduce: ObjectState {
    const API: Api;
    const PLURAL: &'static str;
    const NAMESPACED: bool = true;
    const NARROWING: Narrowing = Narrowing::None;
    /// True for a kind that has no spec, whose `Spec` is read from the top level instead.
    const FLAT: bool = false;
    type Spec: DeserializeOwned + Default;
    type Status: DeserializeOwned + Default;

    /// The new state. `earlier` is the default for an object that is seen for the first time.
    fn reduce(spec: Self::Spec, status: Self::Status, earlier: Self, life: &Life) -> Self;

    /// Whether an object that had ended for good is going again, which only a restore of etcd can bring about.
    fn is_revived(_status: &Self::Status, _earlier: &Self) -> bool {
        false
    }

    /// Whether Muster writes to this object. Its writes carry the resourceVersion, so then every version counts.
    fn is_written_to(_observation: &Observation) -> bool {
        false
    }
}

/// Where a kind is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// At this path, such as `/apis/batch/v1`.
    BuiltIn(&'static str),
    /// By a CRD, if the cluster has it. These versions can be read, and the first that is served is watched.
    Custom(&'static [&'static str]),
}

/// Which objects of a kind are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrowing {
    /// All of them.
    None,
    /// The Events that have this reason.
    Reason(&'static str),
    /// Those in the namespaces that Muster manages.
    Managed,
    /// Those that have this label, and only in the namespaces that Muster manages.
    ManagedAndLabelled(&'static str),
}

/// What a reducer may need to know beyond the spec and status.
pub(crate) struct Life<'a> {
    pub annotations: &'a BTreeMap<String, String>,
    pub create_time: Time,
    pub generation: i64,
    /// When deletion was asked for, if it was.
    pub delete_time: Option<Time>,
    /// True if an earlier version was already being deleted.
    pub was_deleting: bool,
    /// True if versions may have been missed since the earlier one.
    pub after_gap: bool,
    /// The store's clock.
    pub now: Time,
}

/// The circumstances in which a version of an object was seen.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    /// The API group of its feed, for a kind that comes from a CRD.
    pub group: &'a str,
    /// True for a delete event.
    pub deleted: bool,
    /// True in a list, which may have skipped versions.
    pub listed: bool,
    /// The store's clock.
    pub now: Time,
    /// Annotations to keep, beside those of `muster.dev`.
    pub annotations: &'a [String],
}

/// An observation with a version folded in.
#[derive(Debug)]
pub struct Folded {
    /// The observation.
    pub observation: Observation,
    /// False if the version differs in nothing that is kept.
    pub changed: bool,
    /// The version's own resourceVersion.
    pub version: String,
}

/// Something that cannot even be told apart from other objects.
#[derive(Debug, thiserror::Error)]
#[error("an object has no usable UID: {0}")]
pub struct Unidentified(String);

type Earlier<'a> = &'a dyn Fn(&str) -> Option<Observation>;

/// A Kubernetes kind that Muster can watch.
pub struct WatchedKind {
    /// The kind, such as `Job`.
    pub kind: &'static str,
    /// Where it is served.
    pub api: Api,
    /// As in [`ObjectState::GROUPS`].
    pub groups: &'static [&'static str],
    /// Its name in paths.
    pub plural: &'static str,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Which of its objects are watched.
    pub narrowing: Narrowing,
    fold: fn(&str, Sighting<'_>, Earlier<'_>) -> Result<Folded, Unidentified>,
}

impl WatchedKind {
    pub(crate) const fn of<T: Reduce>() -> Self {
        Self {
            kind: T::KIND,
            api: T::API,
            groups: T::GROUPS,
            plural: T::PLURAL,
            namespaced: T::NAMESPACED,
            narrowing: T::NARROWING,
            fold: fold::<T>,
        }
    }

    /// Folds the JSON of an object into the observation that `earlier` gives for its UID.
    /// An object that cannot be parsed keeps its earlier state and is marked unreadable.
    pub fn fold(&self, json: &str, sighting: Sighting<'_>, earlier: Earlier<'_>) -> Result<Folded, Unidentified> {
        (self.fold)(json, sighting, earlier)
    }
}

fn fold<T: Reduce>(json: &str, sighting: Sighting<'_>, earlier: Earlier<'_>) -> Result<Folded, Unidentified> {
    let parsed = serde_json::from_str::<Object<T::Spec, T::Status>>(json)
        .and_then(|object| Ok(if T::FLAT { Object { spec: serde_json::from_str(json)?, ..object } } else { object }))
        .map_err(|error| without_position(&error));
    let identity = match &parsed {
        Ok(object) => Identity::of(&object.metadata),
        Err(_) => {
            serde_json::from_str::<Identified>(json)
                .map_err(|error| Unidentified(clip(error.to_string(), 256)))?
                .metadata
        }
    };
    if !(1..=128).contains(&identity.uid.len()) || !identity.uid.chars().all(|c| c.is_ascii_graphic()) {
        return Err(Unidentified("it is missing or malformed".to_owned()));
    }

    let earlier = earlier(&identity.uid);
    let is_undone = |earlier: &Observation| {
        let version = |text: &str| text.parse::<u128>().ok();
        let is_older = version(&identity.resource_version)
            .zip(version(&earlier.resource_version))
            .is_some_and(|(now, then)| now < then);
        let is_undeleted = earlier.delete_time.is_some()
            && parsed.as_ref().is_ok_and(|object| object.metadata.delete_time().is_none());
        let is_revived = |object: &Object<_, _>| {
            T::decode(&earlier.state[..]).is_ok_and(|state| T::is_revived(&object.status, &state))
        };
        is_older || is_undeleted || (sighting.listed && parsed.as_ref().is_ok_and(is_revived))
    };
    // What was folded from versions that a restore of etcd has taken back no longer holds.
    let base = earlier.clone().filter(|earlier| !is_undone(earlier)).unwrap_or_else(|| Observation {
        uid: identity.uid,
        group: sighting.group.to_owned(),
        namespace: clip(identity.namespace, 256),
        name: clip(identity.name, 256),
        first_version: identity.resource_version.parse().unwrap_or(0),
        ..Observation::default()
    });
    let mut observation = parsed
        .and_then(|object| read::<T>(object, &base, sighting))
        .unwrap_or_else(|problem| Observation { unreadable: clip(problem, 512), ..base });
    observation.set_presence(if sighting.deleted { Presence::Deleted } else { Presence::Present });

    let is_new_version = observation.resource_version != identity.resource_version;
    let changed = earlier.as_ref() != Some(&observation) || (is_new_version && T::is_written_to(&observation));
    if changed {
        observation.resource_version.clone_from(&identity.resource_version);
        observation.observe_time = Some(sighting.now);
    }
    Ok(Folded { observation, changed, version: identity.resource_version })
}

/// A list and a watch lay the same object out differently, and that must not look like a change.
fn without_position(error: &serde_json::Error) -> String {
    error.to_string().trim_end_matches(&format!(" at line {} column {}", error.line(), error.column())).to_owned()
}

fn read<T: Reduce>(
    object: Object<T::Spec, T::Status>,
    base: &Observation,
    sighting: Sighting<'_>,
) -> Result<Observation, String> {
    let Object { metadata, spec, status } = object;
    let life = Life {
        annotations: &metadata.annotations,
        create_time: metadata.creation_timestamp.ok_or("it has no creationTimestamp")?,
        delete_time: base.delete_time.or(metadata.delete_time()),
        generation: metadata.generation,
        was_deleting: base.delete_time.is_some(),
        after_gap: sighting.listed,
        now: sighting.now,
    };
    let state = T::reduce(spec, status, T::decode(&base.state[..]).unwrap_or_default(), &life);
    let (create_time, delete_time) = (Some(life.create_time), life.delete_time);
    let wanted = |key: &String| key.starts_with("muster.dev/") || sighting.annotations.contains(key);
    let (owner, owner_api_version) = metadata.controller().unzip();
    let observation = Observation {
        owner,
        owner_api_version: owner_api_version.unwrap_or_default(),
        labels: metadata.labels,
        annotations: (metadata.annotations.into_iter())
            .filter(|(key, _)| wanted(key))
            .map(|(key, value)| (key, clip(value, ANNOTATION_BYTES)))
            .collect(),
        create_time,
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

/// The least that is needed to report an object that cannot be parsed.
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

#[cfg(test)]
mod tests {
    use muster_api::store::PodState;
    use serde_json::{Value, json};

    use super::*;

    fn pod(version: u32) -> Value {
        json!({
            "metadata": {
                "uid": "u", "name": "p", "resourceVersion": version.to_string(),
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "annotations": {"muster.dev/ignore": "no", "ci/link": "kept", "last-applied": "hunter2"},
                "managedFields": [{"manager": "hunter2"}],
            },
            "spec": {"nodeName": "n", "containers": [{"name": "c", "args": ["hunter2"], "env": [{"value": "hunter2"}]}]},
        })
    }

    fn see(object: &Value, earlier: Option<&Folded>) -> Result<Folded, Unidentified> {
        let sighting = Sighting {
            group: "",
            deleted: false,
            listed: false,
            now: Time::default(),
            annotations: &["ci/link".into()],
        };
        fold::<PodState>(&object.to_string(), sighting, &|_| earlier.map(|folded| folded.observation.clone()))
    }

    #[test]
    fn only_what_the_rules_need_is_kept() {
        let observation = see(&pod(1), None).unwrap().observation;
        assert_eq!(observation.annotations.keys().collect::<Vec<_>>(), ["ci/link", "muster.dev/ignore"]);
        assert!(!String::from_utf8_lossy(&observation.encode_to_vec()).contains("hunter2"));
    }

    #[test]
    fn a_version_that_differs_in_nothing_kept_is_no_change() {
        let first = see(&pod(1), None).unwrap();
        let second = see(&pod(2), Some(&first)).unwrap();
        assert_eq!((first.changed, second.changed, second.version.as_str()), (true, false, "2"));
        assert_eq!(second.observation, first.observation);
    }

    #[test]
    fn a_version_older_than_the_observation_starts_it_afresh() {
        let mut failed = pod(9);
        failed["status"] = json!({"phase": "Failed"});
        let failed = see(&failed, None).unwrap();
        let has_failed = |version| {
            PodState::decode(see(&pod(version), Some(&failed)).unwrap().observation.state).unwrap().failed.is_some()
        };
        assert_eq!((has_failed(10), has_failed(8)), (true, false));
    }

    #[test]
    fn an_object_that_cannot_be_parsed_keeps_its_state_until_it_can() {
        let first = see(&pod(1), None).unwrap();
        let mut huge = pod(2);
        huge["metadata"]["labels"] = (0..10_000).map(|n| (format!("label-{n}"), "x".repeat(40))).collect();
        let mut garbled = pod(2);
        garbled["status"] = json!({"conditions": "none"});

        for (object, problem) in [(huge, "over the limit"), (garbled, "expected a sequence")] {
            let broken = see(&object, Some(&first)).unwrap();
            assert!(broken.observation.unreadable.contains(problem), "{}", broken.observation.unreadable);
            let mut in_a_watch = object.clone();
            in_a_watch["kind"] = json!("Pod");
            assert!(!see(&in_a_watch, Some(&broken)).unwrap().changed);
            assert_eq!(broken.observation.state, first.observation.state);
            assert_eq!(see(&pod(3), Some(&broken)).unwrap().observation.unreadable, "");
        }
    }

    #[test]
    fn an_object_with_no_uid_is_not_identified() {
        for object in [json!({"metadata": {"name": "p"}}), json!({"metadata": {"uid": 7}}), json!([]), json!(null)] {
            assert!(see(&object, None).is_err(), "{object}");
        }
    }
}
