//! Observations as rules read them: decoded, and with every way of not knowing an object's state spelled out.

use std::ops::Deref;

use muster_api::{
    Time,
    store::{observation::Presence, *},
    v1::ObjectReference,
};
use prost::Message;

/// The part of an observation that depends on the kind of object, such as `JobState`.
///
/// `muster-observe` has the table of the Kubernetes kinds that reduce to each state.
pub trait ObjectState: Message + Default + Clone + PartialEq + 'static {
    /// The kind of the entries that store this state. Unless several kinds share the state, it is the Kubernetes kind.
    const KIND: &'static str;
}

/// The group of a built-in kind's feeds and observations, whatever its real API group is.
pub const BUILT_IN: &str = "";
/// The API group of OpenShift's machines.
pub const OPENSHIFT: &str = "machine.openshift.io";
/// The API group of Cluster API.
pub const CLUSTER_API: &str = "cluster.x-k8s.io";
/// The API group of Karpenter.
pub const KARPENTER: &str = "karpenter.sh";

macro_rules! object_states {
    ($($kind:literal => $state:ty,)*) => {
        $(impl ObjectState for $state {
            const KIND: &'static str = $kind;
        })*
    };
}

object_states! {
    "BareMetalHost" => HostState,
    "CertificateSigningRequest" => CertificateRequestState,
    "ConfigMap" => ConfigMapState,
    "CronJob" => CronJobState,
    "DaemonSet" => DaemonSetState,
    "Deployment" => DeploymentState,
    "EphemeralRunner" => RunnerState,
    "Event" => EventState,
    "HorizontalPodAutoscaler" => AutoscalerState,
    "InfrastructureMachine" => InfrastructureState,
    "Job" => JobState,
    "Machine" => MachineState,
    "MachineHealthCheck" => HealthCheckState,
    "MachineSet" => MachineSetState,
    "Node" => NodeState,
    "Pod" => PodState,
    "ReplicaSet" => ReplicaSetState,
    "Rollout" => ArgoRolloutState,
    "Run" => RunState,
    "StatefulSet" => StatefulSetState,
    "Workload" => AdmissionState,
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
    /// An observation that a rule has inferred, and that is not stored.
    pub fn inferred(meta: Observation, state: T) -> Self {
        Self { meta, state }
    }

    /// Decodes the body of an entry.
    pub fn decode(body: &[u8]) -> Option<Self> {
        let mut meta = Observation::decode(body).ok()?;
        let state = T::decode(std::mem::take(&mut meta.state)).ok()?;
        Some(Self { meta, state })
    }

    /// A reference to the object.
    pub fn reference(&self) -> ObjectReference {
        let kind = if self.source_kind.is_empty() { T::KIND } else { &self.source_kind };
        ObjectReference { kind: kind.to_owned(), name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Whether the object still exists.
    pub fn is_present(&self) -> bool {
        self.presence() == Presence::Present
    }

    /// Whether the watcher saw the object's deletion finish.
    pub fn is_deleted(&self) -> bool {
        self.presence() == Presence::Deleted
    }

    /// When the object's deletion began. Kubernetes sets no time on an object that is deleted at once, so for such an
    /// object this is when the watcher saw the deletion.
    pub fn deletion_began(&self) -> Option<Time> {
        self.delete_time.or(self.observe_time.filter(|_| self.is_deleted()))
    }
}

/// Why Muster stopped seeing an object without seeing how the object ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A complete list no longer had the object.
    Vanished,
    /// The object was deleted in a state that could not be parsed.
    Unreadable,
    /// The object's namespace or kind is no longer watched.
    Unwatched,
    /// The object exists, but Muster was told to ignore it. The text completes the sentence "it …".
    Excluded(&'static str),
}

/// What Muster knows about an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen<T> {
    /// The object exists, in this state.
    Present(Observed<T>),
    /// The object was deleted, in this final state.
    Deleted(Observed<T>),
    /// Muster stopped seeing the object. This is the last state that was seen, which may not be the final state.
    Lost(Observed<T>, Loss),
    /// There is no observation. The object has not been seen yet, or was deleted long ago.
    Absent,
    /// The object exists but cannot be parsed, so rules must conclude nothing from it.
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
                // The state is from an older version. Hide the deletion, so that no rule takes the state for final.
                let meta = Observation { presence: Presence::Vanished.into(), ..object.meta };
                Self::Lost(Observed { meta, state: object.state }, Loss::Unreadable)
            }
            (Presence::Vanished, _) => Self::Lost(object, Loss::Vanished),
            (Presence::OutOfScope, _) => Self::Lost(object, Loss::Unwatched),
        }
    }
}
