//! The trait that each watched Kubernetes kind implements.

use std::collections::BTreeMap;

use muster_api::{Time, store::Observation};
use muster_model::ObjectState;
use serde::de::DeserializeOwned;

/// A Kubernetes kind, and how its objects are reduced to a state.
pub(crate) trait Source {
    /// What rules read. Several sources may share a state, and rules then treat their objects alike.
    type State: ObjectState;
    /// The fields to parse from the object's `spec`.
    type Spec: DeserializeOwned + Default;
    /// The fields to parse from the object's `status`.
    type Status: DeserializeOwned + Default;

    const API: Api;
    /// The Kubernetes kind. The default is the kind that the state is named after.
    const KIND: &'static str = Self::State::KIND;
    /// The kind's name in URLs and RBAC rules.
    const PLURAL: &'static str;
    const NAMESPACED: bool = true;
    const NARROWING: Narrowing = Narrowing::None;
    /// True if `MUSTER_SKIP_SOURCES` can turn it off. Other records stay fresh without it.
    const OPTIONAL: bool = false;
    /// Set if the source stands for every kind in its group whose name ends like this.
    const KIND_SUFFIX: Option<&'static str> = None;
    /// True for a kind that has no `spec`. `Spec` is then parsed from the top level of the object.
    const FLAT: bool = false;

    /// Computes the state from a new version of the object. For a new object, `earlier` is the default state.
    fn reduce(spec: Self::Spec, status: Self::Status, earlier: Self::State, context: &Context) -> Self::State;

    /// Whether an object that had finished is running again. Only a restore of etcd causes that.
    fn is_running_again(_status: &Self::Status, _earlier: &Self::State) -> bool {
        false
    }

    /// Whether Muster writes to this object. Writes carry the latest resourceVersion, so every version must be stored.
    fn is_written_to(_observation: &Observation) -> bool {
        false
    }
}

/// Where the API server serves a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// In every cluster, with this apiVersion, such as `batch/v1`.
    BuiltIn(&'static str),
    /// Only in clusters that have its CRD.
    Custom {
        /// The API groups that define the kind. Each group has its own feeds.
        groups: &'static [&'static str],
        /// The versions that the source can parse. The watcher uses the first of them that the cluster serves.
        versions: &'static [&'static str],
    },
}

/// Which objects of a kind are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrowing {
    /// All objects.
    None,
    /// The objects in the namespaces that Muster manages.
    Managed,
    /// The objects that have this label, in the namespaces that Muster manages.
    ManagedAndLabelled(&'static str),
}

/// What [`Source::reduce`] may need besides the spec and status.
pub(crate) struct Context<'a> {
    /// The whole object, for a part that is seldom needed and costly to parse.
    pub json: &'a str,
    /// The key for hashing values that may be secret.
    pub hash_key: &'a [u8],
    pub annotations: &'a BTreeMap<String, String>,
    pub labels: &'a BTreeMap<String, String>,
    /// The kind of the controlling owner. Empty if there is none.
    pub owner_kind: &'a str,
    pub create_time: Time,
    pub generation: i64,
    /// When the object's deletion was requested.
    pub delete_time: Option<Time>,
    /// True if an earlier version was already being deleted.
    pub was_deleting: bool,
    /// True if versions may have been missed since the earlier state.
    pub after_gap: bool,
    /// The store's clock.
    pub now: Time,
}
