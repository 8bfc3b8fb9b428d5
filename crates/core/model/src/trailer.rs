//! Data that is stored with a record but is no part of the API.
//!
//! The trailer is appended to the record's encoded body, under field numbers that no record uses. Decoding the body as
//! a record skips it, so the API never shows it. A body with no trailer decodes to the default one.

use muster_api::{Time, store::Entry, v1::Event};
use prost::Message;

#[derive(Message)]
pub(crate) struct Trailer {
    /// No transition of the record has a later `event_time`.
    #[prost(message, optional, tag = "10000")]
    pub latest_time: Option<Time>,
    /// Whether `latest_time` accounts for the last transition. It does not if that transition had no `event_time`.
    #[prost(bool, tag = "10001")]
    pub covers_last_transition: bool,
    /// The record's encoded [`Kind::Private`](crate::Kind::Private).
    #[prost(bytes = "vec", tag = "10002")]
    pub private: Vec<u8>,
    /// The severity in the listing's [problem field](crate::PROBLEM_FIELD), or 0. The cache holds no listings.
    #[prost(int32, tag = "10003")]
    pub listed_problem: i32,
    /// The Events about the record's objects. Only `Explain` shows them.
    #[prost(message, repeated, tag = "10004")]
    pub events: Vec<Event>,
}

/// The Events that are stored in the body of a record's entry.
pub fn kept_events(body: &[u8]) -> Vec<Event> {
    Trailer::of(body).events
}

impl Trailer {
    pub(crate) fn of(body: &[u8]) -> Self {
        Self::decode(body).unwrap_or_default()
    }

    pub(crate) fn append_to(&self, entry: &mut Entry) {
        entry.body = [&entry.body[..], &self.encode_to_vec()].concat().into();
    }
}
