//! The entries in which the watcher stores its feeds, observations and coverage gaps.

use muster_api::{
    store::{Entry, Feed, Key, Listing, Observation, observation::Presence},
    v1::CoverageGap,
};
use prost::Message;

/// The kind of a feed's entry.
pub const FEED: &str = "feed";
/// The kind of a coverage gap's entry.
pub const GAP: &str = "gap";

/// The Kubernetes kind that a feed watches.
pub fn kubernetes_kind(feed: &Feed) -> &str {
    if feed.source_kind.is_empty() { &feed.kind } else { &feed.source_kind }
}

/// Whether a feed watches `namespace`. An empty `namespace` means any.
pub fn covers(feed: &Feed, namespace: &str) -> bool {
    namespace.is_empty() || feed.namespace.is_empty() || feed.namespace == namespace
}

/// A feed's id, as `KIND.GROUP/NAMESPACE`. A built-in kind has no group, and a feed of all namespaces has no namespace.
pub(crate) fn id(kind: &str, group: &str, namespace: &str) -> String {
    let part = |separator, text: &str| if text.is_empty() { String::new() } else { format!("{separator}{text}") };
    format!("{kind}{}{}", part('.', group), part('/', namespace))
}

/// The key of a feed's entry.
pub fn key(feed: &Feed) -> Key {
    Key::new(FEED, &id(kubernetes_kind(feed), &feed.group, &feed.namespace))
}

/// The entry for a feed.
pub fn entry(feed: &Feed) -> Entry {
    Entry { key: Some(key(feed)), body: feed.encode_to_vec().into(), ..Entry::default() }
}

/// The entry for an observation. `kind` is the [`KIND`](crate::ObjectState::KIND) of the observation's state.
pub fn observation_entry(kind: &str, observation: &Observation) -> Entry {
    let key = Some(Key::new(kind, &observation.uid));
    let ended = observation.presence() != Presence::Present;
    Entry { key, body: observation.encode_to_vec().into(), ended, ..Entry::default() }
}

/// The entry for a gap. In lists, its name is the Kubernetes kind and its `create_time` is the gap's start.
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
