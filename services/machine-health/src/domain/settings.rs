//! The settings that the rules depend on.

use muster_model::Scope;

use crate::rules::fleet::BootstrapCriteria;

#[derive(Default)]
pub(crate) struct MachineDomain {
    pub scope: Scope,
    pub managed_namespaces: Vec<String>,
    pub bootstrap: BootstrapCriteria,
}
