//! A feed's observations of the objects that still exist. Each new version of an object is folded into its observation.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::LazyLock,
};

use bytes::Bytes;
use muster_api::{
    Time,
    store::{Entry, Feed, Observation, Write, observation::Presence},
};
use muster_model::feed::observation_entry;
use muster_observe::{FoldContext, Folded, SourceInfo, Unidentified};
use muster_telemetry::metrics::Counters;
use muster_text::path;
use prost::Message;

static UNREADABLE: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("unreadable_objects", "kind", "Times that an object was found to be unreadable"));

/// What an observation takes in memory beyond its encoded size.
const OVERHEAD_BYTES: usize = 256;

pub(crate) struct LiveObjects {
    source: &'static SourceInfo,
    /// Encoded observations by UID.
    live: HashMap<String, Bytes>,
    /// The memory that `live` takes.
    bytes: usize,
    /// The name and parse error of each unreadable object, by UID.
    unreadable: BTreeMap<String, String>,
}

impl LiveObjects {
    pub(crate) fn new(source: &'static SourceInfo) -> Self {
        Self { source, live: HashMap::new(), bytes: 0, unreadable: BTreeMap::new() }
    }

    pub(crate) fn source(&self) -> &'static SourceInfo {
        self.source
    }

    /// Folds a version of an object into a copy of its observation. Call [`Self::update`] to keep the result.
    pub(crate) fn fold(&self, json: &str, fold_context: FoldContext<'_>) -> Result<Folded, Unidentified> {
        self.source.fold(json, fold_context, &|uid| self.get(uid))
    }

    /// Keeps a changed observation, and returns the write that stores it.
    pub(crate) fn update(&mut self, observation: &Observation) -> Write {
        if !observation.unreadable.is_empty() && !self.unreadable.contains_key(&observation.uid) {
            self.count_unreadable(&observation.name, &observation.unreadable);
        }
        Write::put(self.insert(observation))
    }

    /// Keeps an observation, or forgets its object if that is gone. Returns the entry for the observation.
    pub(crate) fn insert(&mut self, observation: &Observation) -> Entry {
        let Observation { uid, namespace, name, unreadable, .. } = observation;
        let entry = observation_entry(self.source.stored_kind, observation);
        self.remove(uid);
        if observation.presence() == Presence::Present {
            self.bytes += entry.body.len() + OVERHEAD_BYTES;
            self.live.insert(uid.clone(), entry.body.clone());
            if !unreadable.is_empty() {
                self.unreadable.insert(uid.clone(), format!("{}: {unreadable}", path(namespace, name)));
            }
        }
        entry
    }

    /// Forgets an object.
    pub(crate) fn remove(&mut self, uid: &str) {
        self.unreadable.remove(uid);
        self.bytes -= self.live.remove(uid).map_or(0, |body| body.len() + OVERHEAD_BYTES);
    }

    /// About how much memory the observations take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The encoded observations, in no set order.
    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Bytes> {
        self.live.values()
    }

    /// When each observation last changed, and its UID. The oldest comes first.
    pub(crate) fn by_age(&self) -> Vec<(Time, String)> {
        let observations = self.bodies().filter_map(|body| Observation::decode(body.clone()).ok());
        let mut ages: Vec<_> = observations.map(|it| (it.observe_time.unwrap_or_default(), it.uid)).collect();
        ages.sort();
        ages
    }

    /// Ends the observation of an object whose deletion was not seen.
    pub(crate) fn end(&mut self, uid: &str, presence: Presence, now: Time) -> Option<Write> {
        Some(self.update(&Observation { presence: presence.into(), observe_time: Some(now), ..self.get(uid)? }))
    }

    /// The UIDs of the live objects that are not among `listed`, in order.
    pub(crate) fn missing_from(&self, listed: &HashSet<String>) -> Vec<String> {
        let mut missing: Vec<_> = self.live.keys().filter(|uid| !listed.contains(*uid)).cloned().collect();
        missing.sort();
        missing
    }

    pub(crate) fn count_unreadable(&self, name: &str, error: &str) {
        UNREADABLE.inc(self.source.kind);
        tracing::warn!(kind = self.source.kind, name, problem = error, "cannot parse an object");
    }

    /// Writes the count of unreadable objects, and one example, to the feed.
    pub(crate) fn report_on(&self, feed: &mut Feed) {
        feed.unreadable_count = self.unreadable.len().try_into().unwrap_or(i32::MAX);
        feed.unreadable_example = self.unreadable.values().next().cloned().unwrap_or_default();
    }

    pub(crate) fn is_live(&self, uid: &str) -> bool {
        self.live.contains_key(uid)
    }

    /// The encoded observation of a live object.
    pub(crate) fn body(&self, uid: &str) -> Option<Bytes> {
        self.live.get(uid).cloned()
    }

    /// The observation of a live object.
    pub(crate) fn get(&self, uid: &str) -> Option<Observation> {
        Observation::decode(self.body(uid)?).ok()
    }
}
