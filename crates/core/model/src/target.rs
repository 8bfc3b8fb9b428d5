//! What an effect is aimed at.

use muster_api::store::Observation;

/// The exact object that a rule saw, and not a later object with the same name.
///
/// Kubernetes does not check Muster's lease. These preconditions are what stops a former leader's late request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are as in Kubernetes")]
pub struct Target {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: Option<String>,
}

impl Target {
    /// An object in any version. For those whose status moves all the time, such as pods and Nodes.
    pub fn of(object: &Observation) -> Self {
        let Observation { namespace, name, uid, .. } = object;
        Self { namespace: namespace.clone(), name: name.clone(), uid: uid.clone(), resource_version: None }
    }

    /// An object, only while nothing about it has changed.
    pub fn version_of(object: &Observation) -> Self {
        Self { resource_version: Some(object.resource_version.clone()), ..Self::of(object) }
    }
}
