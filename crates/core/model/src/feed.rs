//! How the watcher stores its feeds, observations and coverage gaps.

use muster_api::{
    store::{Entry, Feed, Key, Listing, Observation, observation::Presence},
    v1::CoverageGap,
};
use prost::Message;

/// The kind of a feed's entry.
pub const FEED: &str = "feed";
/// The kind of a coverage gap's entry.
pub const GAP: &str = "gap";

/// The id of the feed of a Kubernetes kind in a namespace, or in all if that is empty. Only a CRD has a `group`.
pub fn id(kind: &str, group: &str, namespace: &str) -> String {
    let part = |separator, text: &str| if text.is_empty() { String::new() } else { format!("{separator}{text}") };
    format!("{kind}{}{}", part('.', group), part('/', namespace))
}

/// The key of a feed's entry.
pub fn key(feed: &Feed) -> Key {
    Key::new(FEED, &id(&feed.kind, &feed.group, &feed.namespace))
}

/// The entry for a feed.
pub fn entry(feed: &Feed) -> Entry {
    Entry { key: Some(key(feed)), body: feed.encode_to_vec().into(), ..Entry::default() }
}

/// The entry for the observation of an object of a Kubernetes kind.
pub fn observation_entry(kind: &str, observation: &Observation) -> Entry {
    let (key, ended) = (Some(Key::new(kind, &observation.uid)), observation.presence() != Presence::Present);
    Entry { key, body: observation.encode_to_vec().into(), ended, ..Entry::default() }
}

/// The entry for a gap. It is listed under the name of its Kubernetes kind, and created at its start.
pub fn gap_entry(gap: &CoverageGap) -> Entry {
    let texts = [("reason", &gap.reason), ("message", &gap.message)].map(|(name, text)| (name, text.as_str().into()));
    let fields = texts.into_iter().chain(gap.end_time.map(|time| ("end_time", time.into())));
    let start = gap.start_time.unwrap_or_default();
    let (namespace, name) = (gap.namespace.clone(), gap.kind.clone());
    let mut listing = Listing { namespace, name, create_time: Some(start), ..Listing::default() };
    listing.add_fields(fields);
    Entry {
        key: Some(Key::new(GAP, &format!("{}@{start}", id(&gap.kind, &gap.group, &gap.namespace)))),
        body: gap.encode_to_vec().into(),
        listing: Some(listing),
        ended: gap.end_time.is_some(),
        ..Entry::default()
    }
}
