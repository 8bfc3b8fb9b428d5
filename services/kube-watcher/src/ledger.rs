//! A feed's observations of live objects, which is what the next version of each is folded into.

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
use muster_observe::{Folded, Sighting, Unidentified, WatchedKind};
use muster_telemetry::metrics::Counters;
use prost::Message;

static UNREADABLE: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("unreadable_objects", "kind", "Times that an object was found to be unreadable"));

pub(crate) struct Ledger {
    kind: &'static WatchedKind,
    /// Encoded observations by UID.
    live: HashMap<String, Bytes>,
    /// What is wrong with each unreadable one, by UID.
    unreadable: BTreeMap<String, String>,
}

impl Ledger {
    pub(crate) fn new(kind: &'static WatchedKind) -> Self {
        Self { kind, live: HashMap::new(), unreadable: BTreeMap::new() }
    }

    pub(crate) fn kind(&self) -> &'static WatchedKind {
        self.kind
    }

    /// What a version of an object would make of its observation. It changes nothing.
    pub(crate) fn fold(&self, json: &str, sighting: Sighting<'_>) -> Result<Folded, Unidentified> {
        self.kind.fold(json, sighting, &|uid| self.get(uid))
    }

    /// Takes in a new observation, and returns the write that stores it.
    pub(crate) fn record(&mut self, observation: &Observation) -> Write {
        if !observation.unreadable.is_empty() && !self.unreadable.contains_key(&observation.uid) {
            self.count_unreadable(&observation.name, &observation.unreadable);
        }
        Write::put(self.hold(observation))
    }

    /// Takes in an observation, and returns its entry.
    pub(crate) fn hold(&mut self, observation: &Observation) -> Entry {
        let Observation { uid, namespace, name, unreadable, .. } = observation;
        let entry = observation_entry(self.kind.kind, observation);
        self.unreadable.remove(uid);
        if observation.presence() == Presence::Present {
            self.live.insert(uid.clone(), entry.body.clone());
            if !unreadable.is_empty() {
                self.unreadable.insert(
                    uid.clone(),
                    format!("{}: {unreadable}", format!("{namespace}/{name}").trim_start_matches('/')),
                );
            }
        } else {
            self.live.remove(uid);
        }
        entry
    }

    /// Ends the observation of an object whose deletion was not seen.
    pub(crate) fn end(&mut self, uid: &str, presence: Presence, now: Time) -> Option<Write> {
        Some(self.record(&Observation { presence: presence.into(), observe_time: Some(now), ..self.get(uid)? }))
    }

    /// The UIDs of the live objects that are not among `listed`, in order.
    pub(crate) fn missing_from(&self, listed: &HashSet<String>) -> Vec<String> {
        let mut missing: Vec<_> = self.live.keys().filter(|uid| !listed.contains(*uid)).cloned().collect();
        missing.sort();
        missing
    }

    pub(crate) fn count_unreadable(&self, name: &str, problem: &str) {
        UNREADABLE.inc(self.kind.kind);
        tracing::warn!(kind = self.kind.kind, name, problem, "cannot parse an object");
    }

    /// Notes on the feed what cannot be parsed.
    pub(crate) fn report_on(&self, feed: &mut Feed) {
        feed.unreadable_count = self.unreadable.len().try_into().unwrap_or(i32::MAX);
        feed.unreadable_example = self.unreadable.values().next().cloned().unwrap_or_default();
    }

    pub(crate) fn is_live(&self, uid: &str) -> bool {
        self.live.contains_key(uid)
    }

    /// The observation of a live object.
    pub(crate) fn get(&self, uid: &str) -> Option<Observation> {
        Observation::decode(self.live.get(uid)?.clone()).ok()
    }
}
