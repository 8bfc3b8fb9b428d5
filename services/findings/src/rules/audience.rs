//! Who may see a record. A finding is worked out again for each viewer, from only the records that the viewer may see.

/// What decides who may see one record.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Audience {
    #[prost(string, tag = "1")]
    pub namespace: String,
    /// The [selections](super::choice::Choice::selection) of routes that take the record in.
    #[prost(fixed32, repeated, tag = "2")]
    pub selections: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(crate) enum Viewer<'a> {
    /// A caller with rights across the cluster, or a route that names no namespace and no label.
    Everyone,
    /// A caller with rights in one namespace.
    Namespace(&'a str),
    /// A route that selects by namespaces or labels.
    Selection(u32),
}

impl Viewer<'_> {
    pub fn sees(self, audience: &Option<Audience>) -> bool {
        match (self, audience) {
            (Self::Everyone, _) => true,
            (_, None) => false,
            (Self::Namespace(namespace), Some(audience)) => audience.namespace == namespace,
            (Self::Selection(selection), Some(audience)) => audience.selections.contains(&selection),
        }
    }
}

/// A short hash that is the same in every release. It is never zero, which windows use for "not known".
pub(crate) fn short_hash(parts: &[&str]) -> u32 {
    let hash = uuid::Uuid::new_v5(&uuid::Uuid::nil(), parts.join("\0").as_bytes());
    hash.as_fields().0.max(1)
}
