//! OpenShift can keep a Machine or a MachineSet twice: in its own API, and in Cluster API. One copy is in charge, and the
//! other is a paused mirror of it. A mirror gets no record, and is not counted.

use muster_api::store::{MachineSetState, MachineState};
use muster_model::{CLUSTER_API, OPENSHIFT, ObjectState, Observed};

use super::provider_id;

// The namespaces in which OpenShift keeps each API's copy.
const OPENSHIFT_NAMESPACE: &str = "openshift-machine-api";
const CLUSTER_API_NAMESPACE: &str = "openshift-cluster-api";

/// A kind that OpenShift mirrors.
pub(crate) trait Mirrored: ObjectState {
    fn is_paused(&self) -> bool;
    fn is_run_by_cluster_api(&self) -> bool;
    fn provider_id(&self) -> &str;
}

impl Mirrored for MachineState {
    fn is_paused(&self) -> bool {
        self.paused
    }

    fn is_run_by_cluster_api(&self) -> bool {
        self.run_by_cluster_api
    }

    fn provider_id(&self) -> &str {
        &self.provider_id
    }
}

impl Mirrored for MachineSetState {
    fn is_paused(&self) -> bool {
        self.paused
    }

    fn is_run_by_cluster_api(&self) -> bool {
        self.run_by_cluster_api
    }

    fn provider_id(&self) -> &str {
        ""
    }
}

/// Whether `object` is the mirror of `namesake`, an object of the same name that may have been deleted.
pub(crate) fn is_mirror_of<T: Mirrored>(object: &Observed<T>, namesake: &Observed<T>) -> bool {
    let (openshift, cluster_api) = match (object.group.as_str(), namesake.group.as_str()) {
        (OPENSHIFT, CLUSTER_API) => (object, namesake),
        (CLUSTER_API, OPENSHIFT) => (namesake, object),
        _ => return false,
    };
    let (own_id, other_id) = (object.state.provider_id(), namesake.state.provider_id());
    let are_in_mirror_namespaces =
        openshift.namespace == OPENSHIFT_NAMESPACE && cluster_api.namespace == CLUSTER_API_NAMESPACE;
    let are_copies =
        provider_id::same(own_id, other_id) || (are_in_mirror_namespaces && !provider_id::disagree(own_id, other_id));

    let only_openshift_is_paused = openshift.state.is_paused() && !cluster_api.state.is_paused();
    let cluster_api_is_in_charge = openshift.state.is_run_by_cluster_api() || only_openshift_is_paused;
    let mirror_group = if cluster_api_is_in_charge { OPENSHIFT } else { CLUSTER_API };

    // A mirror takes over if it is unpaused after the other copy is gone.
    let has_taken_over =
        !namesake.is_present() && object.is_present() && !object.state.is_paused() && object.delete_time.is_none();
    are_copies && object.group == mirror_group && !has_taken_over
}
