//! What the watcher can say about an object.

use std::ops::Deref;

use muster_api::{
    Time,
    store::{observation::Presence, *},
    v1::ObjectReference,
};
use prost::Message;

/// The part of an observation that is particular to one Kubernetes kind.
pub trait ObjectState: Message + Default + Clone + PartialEq + 'static {
    /// The Kubernetes kind, which is also the kind of its entries and the name of its feeds.
    const KIND: &'static str;
    /// The API groups whose CRDs have this kind, each with feeds of its own. A built-in kind has only the empty one.
    const GROUPS: &'static [&'static str] = &[""];
}

/// The API group of OpenShift's machines.
pub const OPENSHIFT: &str = "machine.openshift.io";
/// The API group of Cluster API.
pub const CLUSTER_API: &str = "cluster.x-k8s.io";

macro_rules! object_states {
    ($($kind:literal $(in $groups:expr)? => $state:ty,)*) => {
        $(impl ObjectState for $state {
            const KIND: &'static str = $kind;
            $(const GROUPS: &'static [&'static str] = &$groups;)?
        })*
    };
}

object_states! {
    "BareMetalHost" in ["metal3.io"] => HostState,
    "ConfigMap" => ConfigMapState,
    "Deployment" => DeploymentState,
    "Event" => EventState,
    "HorizontalPodAutoscaler" => AutoscalerState,
    "Job" => JobState,
    "Machine" in [CLUSTER_API, OPENSHIFT] => MachineState,
    "MachineHealthCheck" in [CLUSTER_API, OPENSHIFT] => HealthCheckState,
    "MachineSet" in [CLUSTER_API, OPENSHIFT] => MachineSetState,
    "Node" => NodeState,
    "Pod" => PodState,
    "ReplicaSet" => ReplicaSetState,
    "StatefulSet" => StatefulSetState,
}

/// An observation with its state decoded. It dereferences to the metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed<T> {
    meta: Observation,
    /// The state.
    pub state: T,
}

impl<T> Deref for Observed<T> {
    type Target = Observation;

    fn deref(&self) -> &Observation {
        &self.meta
    }
}

impl<T: ObjectState> Observed<T> {
    /// Decodes the body of an entry.
    pub fn decode(body: &[u8]) -> Option<Self> {
        let mut meta = Observation::decode(body).ok()?;
        let state = T::decode(std::mem::take(&mut meta.state)).ok()?;
        Some(Self { meta, state })
    }

    /// A reference to the object.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference { kind: T::KIND.to_owned(), name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Whether it still exists.
    pub fn is_present(&self) -> bool {
        self.presence() == Presence::Present
    }

    /// Whether its deletion was seen to finish.
    pub fn is_deleted(&self) -> bool {
        self.presence() == Presence::Deleted
    }

    /// When its deletion began, if it has. Kubernetes keeps no time for an object that goes at once, and then this
    /// is when the watcher saw it go.
    pub fn deletion_began(&self) -> Option<Time> {
        self.delete_time.or(self.observe_time.filter(|_| self.is_deleted()))
    }
}

/// How an object went out of sight without its end being seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A complete list no longer had it.
    Vanished,
    /// It was deleted in a state that could not be parsed.
    Unreadable,
    /// Its namespace is no longer watched.
    Unwatched,
    /// It is still there, but Muster was told to leave it alone. The text finishes the sentence "it …".
    Excluded(&'static str),
}

/// All that can be known about an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen<T> {
    /// It exists, in this state.
    Present(Observed<T>),
    /// It was seen to be deleted, in this state.
    Deleted(Observed<T>),
    /// It went out of sight, and this is the last that was seen of it.
    Lost(Observed<T>, Loss),
    /// There is no observation: it has not been seen yet, or it went long ago.
    Absent,
    /// It exists, but cannot be parsed. This proves nothing.
    Unknown,
}

impl<T> Seen<T> {
    /// The last state that was seen.
    pub fn last(&self) -> Option<&Observed<T>> {
        match self {
            Self::Present(object) | Self::Deleted(object) | Self::Lost(object, _) => Some(object),
            Self::Absent | Self::Unknown => None,
        }
    }

    /// Treats the object as out of scope, if `exclusion` gives a reason.
    #[must_use]
    pub fn unless(self, exclusion: impl FnOnce(&Observed<T>) -> Option<&'static str>) -> Self {
        match (self.last().and_then(exclusion), self) {
            (Some(why), Self::Present(object) | Self::Deleted(object) | Self::Lost(object, _)) => {
                Self::Lost(object, Loss::Excluded(why))
            }
            (_, seen) => seen,
        }
    }
}

impl<T> From<Observed<T>> for Seen<T> {
    fn from(object: Observed<T>) -> Self {
        // An object that was never readable has no state and no creation time to make a record from.
        if object.create_time.is_none() {
            return Self::Unknown;
        }
        match (object.presence(), object.unreadable.is_empty()) {
            (Presence::Present, true) => Self::Present(object),
            (Presence::Present | Presence::Unspecified, _) => Self::Unknown,
            (Presence::Deleted, true) => Self::Deleted(object),
            (Presence::Deleted, false) => {
                // The state is an older one, so it must not be judged as the final one.
                let meta = Observation { presence: Presence::Vanished.into(), ..object.meta };
                Self::Lost(Observed { meta, state: object.state }, Loss::Unreadable)
            }
            (Presence::Vanished, _) => Self::Lost(object, Loss::Vanished),
            (Presence::OutOfScope, _) => Self::Lost(object, Loss::Unwatched),
        }
    }
}
