//! The two sorts of UID, as types that cannot be mixed up.
//!
//! Both are strings in the protos. Looking one sort up as the other finds nothing, which a rule would read as "gone".

use std::sync::Arc;

use muster_api::{store::Observation, v1::ObjectReference};

macro_rules! uid_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Takes the text of a field or label that is known to hold this sort of UID.
            pub fn new(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}

uid_type! {
    /// The UID that Kubernetes gave an object.
    ObjectUid
}

uid_type! {
    /// The uid that Muster gave a record.
    RecordUid
}

/// A Kubernetes object, or a reference to one.
pub trait HasObjectUid {
    /// The object's UID.
    fn object_uid(&self) -> ObjectUid;
}

impl HasObjectUid for Observation {
    fn object_uid(&self) -> ObjectUid {
        ObjectUid::new(&self.uid)
    }
}

impl HasObjectUid for ObjectReference {
    fn object_uid(&self) -> ObjectUid {
        ObjectUid::new(&self.uid)
    }
}

/// A UUID that is the same whenever `parts` are.
pub(crate) fn derive(parts: &[&str]) -> String {
    const NAMESPACE: uuid::Uuid = uuid::Uuid::from_u128(0x6d75_7374_6572_4d65_b664_7265_636f_7264);
    uuid::Uuid::new_v5(&NAMESPACE, parts.join("/").as_bytes()).to_string()
}
