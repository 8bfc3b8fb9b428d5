//! Muster's wire and stored formats: the generated messages and stubs, and the errors they travel with.
//!
//! Every other crate may depend on this one. It may depend on `muster-text`.

pub mod duration;
mod entry;
pub mod error;
mod fields;
pub mod format;
pub mod json;
pub mod limits;
mod owner;
mod record;
pub mod request;
mod time;

pub use fields::{SHORT_KEYS, field_key};
pub use generated::{store::v1 as store, v1};
pub use record::{holds, true_condition};
pub use time::Time;

/// The audience of tokens that are meant for Muster, its RBAC group, and the domain of its errors.
pub const DOMAIN: &str = "muster.dev";

/// The encoded descriptors of both APIs, with their comments.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[allow(missing_docs, clippy::all, reason = "generated code")]
mod generated {
    /// The public API.
    pub mod v1 {
        tonic::include_proto!("muster.v1");
    }

    pub mod store {
        /// The internal API, and the formats that the store keeps.
        pub mod v1 {
            tonic::include_proto!("muster.store.v1");
        }
    }
}
