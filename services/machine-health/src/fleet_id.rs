//! Telling fleets apart.

use muster_model::{derived_uid, kinds::Fleets};

/// Which cluster machines belong to. The default is this one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FleetId {
    pub namespace: String,
    pub name: String,
}

impl FleetId {
    /// The fleet of something in `namespace` whose `fleet` field is `name`.
    pub(crate) fn of(namespace: &str, name: &str) -> Self {
        if name.is_empty() { Self::default() } else { Self { namespace: namespace.to_owned(), name: name.to_owned() } }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.name.is_empty()
    }

    pub(crate) fn uid(&self) -> String {
        derived_uid::<Fleets>(&[&self.namespace, &self.name])
    }
}
