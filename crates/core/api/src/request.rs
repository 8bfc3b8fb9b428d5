//! The fields that the requests and responses of many methods share.
//!
//! `build.rs` converts every public request that has all the fields of one of these structs into that struct.

#![allow(missing_docs, reason = "the protos describe the fields")]

/// What every List request has.
#[derive(Clone, Default)]
pub struct ListOptions {
    pub cluster: String,
    pub namespace: String,
    pub filter: String,
    pub page_size: i32,
    pub page_token: String,
}

/// What every request about one record has.
#[derive(Clone, Default)]
pub struct Lookup {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What every Watch request has.
#[derive(Clone, Default)]
pub struct WatchOptions {
    pub cluster: String,
    pub namespace: String,
    pub filter: String,
    pub resume_token: String,
    pub changes_only: bool,
}

/// The response of any List method, with its records still encoded.
#[derive(prost::Message)]
pub struct AnyListResponse {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub records: Vec<Vec<u8>>,
    #[prost(string, tag = "2")]
    pub next_page_token: String,
    #[prost(message, optional, tag = "3")]
    pub freshness: Option<crate::v1::Freshness>,
}

include!(concat!(env!("OUT_DIR"), "/request_conversions.rs"));
