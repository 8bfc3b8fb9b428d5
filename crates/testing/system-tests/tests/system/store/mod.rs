//! The state-store's contract, with kinds that no service knows. What does not need Postgres itself runs on the
//! simulation's model of the store too, so that the two cannot differ.

mod commits;
mod differences;
mod leases;
mod lists;
mod migrations;
mod plans;
mod retention;
mod segments;
mod servers;
mod subject;
mod watches;

use muster_api::{
    Time,
    store::{Entry, Guard, Key, Listing, Query, Write},
};

use self::subject::{Implementation, StoreUnderTest, on_both_stores};
use crate::harness::{Backend, StoreClient};

fn key(id: &str) -> Key {
    Key::new("thing", id)
}

fn guard(id: &str, revision: i64) -> Vec<Guard> {
    vec![Guard { key: Some(key(id)), revision, quiet_since: None }]
}

/// A record whose body, and whose field `colour`, is `colour`.
fn thing(id: &str, colour: &str) -> Entry {
    let mut listing = Listing { name: id.into(), create_time: Some(Time::default()), ..Listing::default() };
    listing.add_fields([("colour", colour.into())]);
    Entry { key: Some(key(id)), body: colour.to_owned().into(), listing: Some(listing), ..Entry::default() }
}

fn put(id: &str, colour: &str) -> Write {
    Write::put(thing(id, colour))
}

fn all_things() -> Query {
    Query { kind: "thing".into(), filter: None }
}

fn ids(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.key().id.as_str()).collect()
}

async fn body(backend: &StoreClient, key: Key) -> Option<String> {
    let entry = backend.store.get(vec![key]).await.unwrap().entries.pop()?;
    Some(String::from_utf8(entry.body.to_vec()).unwrap())
}
