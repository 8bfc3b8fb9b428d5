//! A cluster, a watcher and a store in memory, around a real engine.

use std::{collections::BTreeMap, sync::Arc};

use muster_api::{
    Time,
    store::{
        Beat, CommitRequest, Entry, Feed, Guard, Key, Observation, Position, Transaction, WatchResponse, Write,
        commit_response::Outcome, observation::Presence, watch_response::Change,
    },
    v1::Transition,
};
use muster_model::{BUILT_IN, Domain, EffectError, Kind, feed, to_write};
use muster_observe::{FoldContext, SOURCES, SourceInfo, find_source};
use muster_reconcile::Engine;
use muster_store_rules::{StoredState, check_transactions, plan};
use prost::Message;
use tokio::time::Instant;

use crate::{Object, at};

/// A domain and all that it has been shown. Every step ends with the rules run until they want nothing more.
pub struct World<D: Domain> {
    domain: Arc<D>,
    /// `None` while the reconciler is down.
    engine: Option<Engine<D>>,
    entries: BTreeMap<Key, Entry>,
    history: Vec<(Key, Transition)>,
    revision: i64,
    now: Time,
    /// When the reconciler last started.
    started: Time,
    beats: BTreeMap<String, Beat>,
    /// How often a rule has run.
    pub decisions: usize,
    /// Whether the cluster has the CRDs that Muster watches.
    pub has_crds: bool,
    /// The store's incarnation. Another one is a restored database.
    pub incarnation: i64,
    /// Annotations that the watcher keeps.
    pub annotations: Vec<String>,
    /// The effects that have been asked for, oldest first.
    pub effects: Vec<D::Effect>,
    /// What effects fail with. With `None` they succeed.
    pub effect_error: Option<EffectError>,
}

impl<D: Domain> World<D> {
    /// An empty cluster at 13:00:00, with the reconciler running.
    pub fn new(domain: D) -> Self {
        let (entries, history, annotations, effects) = Default::default();
        let now = at("13:00:00").unwrap();
        let mut world = Self {
            domain: Arc::new(domain),
            engine: None,
            entries,
            history,
            revision: 0,
            now,
            started: now,
            beats: BTreeMap::new(),
            decisions: 0,
            has_crds: true,
            incarnation: 1,
            annotations,
            effects,
            effect_error: None,
        };
        world.start();
        world
    }

    /// Sets the store's clock. It confirms no feed.
    pub fn clock(&mut self, time: &str) -> &mut Self {
        self.now = at(time).unwrap();
        self
    }

    /// The same, for a time that is computed.
    pub fn set_time(&mut self, time: Time) -> &mut Self {
        self.now = time;
        self
    }

    /// How many entries are stored.
    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// The watch shows this version of an object.
    pub fn see(&mut self, object: &Object) -> &mut Self {
        self.fold(object, false, false)
    }

    /// A list shows this version of an object.
    pub fn list(&mut self, object: &Object) -> &mut Self {
        self.fold(object, true, false)
    }

    /// The watch shows that an object was deleted in this state.
    pub fn delete(&mut self, object: &Object) -> &mut Self {
        self.fold(object, false, true)
    }

    /// A complete list no longer has an object.
    pub fn vanish(&mut self, object: &Object) -> &mut Self {
        let observation = self.observation(source_of(object).0.stored_kind, object.uid()).unwrap();
        self.observe(
            source_of(object).0.stored_kind,
            &Observation { presence: Presence::Vanished.into(), observe_time: Some(self.now), ..observation },
        )
    }

    /// Retention removes the last state of an object that is gone.
    pub fn prune(&mut self, object: &Object) -> &mut Self {
        self.commit([Write::delete(Key::new(source_of(object).0.stored_kind, object.uid()))])
    }

    /// Every feed is confirmed through a time.
    pub fn confirm(&mut self, time: &str) -> &mut Self {
        SOURCES.iter().fold(self, |world, kind| world.confirm_kind(kind.kind, time))
    }

    /// One kind's feed is confirmed through a time.
    pub fn confirm_kind(&mut self, kind: &str, time: &str) -> &mut Self {
        let version = if self.has_crds { "v1" } else { "" };
        let source = SOURCES.iter().find(|source| source.kind == kind).unwrap();
        let write = |group: &&str| {
            let feed = Feed { version: version.into(), confirmed_through: at(time), ..source.feed(group, "") };
            Write::put(feed::entry(&feed))
        };
        let writes: Vec<_> = source.groups.iter().map(write).collect();
        self.clock(time).commit(writes)
    }

    /// The watcher learns that it may not read a kind.
    pub fn forbid(&mut self, kind: &str) -> &mut Self {
        let source = SOURCES.iter().find(|source| source.kind == kind).unwrap();
        let feed = Feed { forbidden: true, ..source.feed(source.groups[0], "") };
        self.commit([Write::put(feed::entry(&feed))])
    }

    /// The encoded entries, for checking that some text is stored nowhere.
    pub fn stored_text(&self) -> String {
        self.entries.values().map(|entry| String::from_utf8_lossy(&entry.body)).collect()
    }

    /// A kind's feed has been blind since `start`, and is confirmed through `end` by a fresh list.
    pub fn close_gap(&mut self, kind: &str, start: &str, end: &str) -> &mut Self {
        let source = SOURCES.iter().find(|source| source.kind == kind).unwrap();
        let (last_gap_start_time, last_gap_end_time) = (at(start), at(end));
        let feed = Feed { last_gap_start_time, last_gap_end_time, confirmed_through: at(end), ..source.feed("", "") };
        self.clock(end).commit([Write::put(feed::entry(&feed))])
    }

    /// The watcher and retention forget every Event.
    pub fn expire_events(&mut self) -> &mut Self {
        let keys: Vec<_> = self.entries.keys().filter(|key| key.kind == "Event").cloned().collect();
        self.commit(keys.into_iter().map(Write::delete))
    }

    /// The reasons of the Events that the records of a kind have kept.
    pub fn kept_events<K: Kind>(&self) -> Vec<String> {
        let records = self.entries.values().filter(|entry| entry.key().kind == K::NAME);
        records.flat_map(|entry| muster_model::kept_events(&entry.body)).map(|event| event.reason).collect()
    }

    /// The reconciler dies.
    pub fn stop(&mut self) -> &mut Self {
        self.engine = None;
        self
    }

    /// The reconciler starts afresh from a snapshot.
    pub fn start(&mut self) -> &mut Self {
        self.engine = Some(Engine::new(self.domain.clone()));
        self.send(Change { entries: self.entries.values().cloned().collect(), ..Change::default() });
        self.started = self.now;
        self.listen();
        self.settle()
    }

    /// Stores writes as one transaction, as an API call would.
    pub fn commit(&mut self, writes: impl IntoIterator<Item = Write>) -> &mut Self {
        self.apply(Vec::new(), writes.into_iter().collect());
        self.settle()
    }

    /// Stores a record, as an API call would.
    pub fn put<K: Kind>(&mut self, record: &K::Record) -> &mut Self {
        self.commit([to_write::<K>(None, record, 0, Transition::default())])
    }

    /// A record sends a beat. The reconciler hears of it only if it is `heard`; the store always does.
    pub fn beat(&mut self, uid: &str, body: &impl Message, heard: bool) -> &mut Self {
        self.beats.insert(
            uid.to_owned(),
            Beat { id: uid.to_owned(), time: Some(self.now), body: body.encode_to_vec().into() },
        );
        if heard {
            self.listen();
        }
        self.settle()
    }

    fn listen(&mut self) {
        let beats: Vec<_> = self.beats.values().cloned().collect();
        self.engine.iter_mut().for_each(|engine| engine.ingest_beats(beats.clone(), Some(self.started)));
    }

    /// Effects are paused, or go on again.
    pub fn set_effects_paused(&mut self, are_paused: bool) -> &mut Self {
        self.engine.as_mut().unwrap().set_effects_paused(are_paused, self.now);
        self.settle()
    }

    /// Lets every back-off pass.
    pub fn retry(&mut self) -> &mut Self {
        self.engine.as_mut().unwrap().wake_retries(Instant::now() + std::time::Duration::from_secs(3600));
        self.settle()
    }

    /// The running engine.
    pub fn engine(&self) -> &Engine<D> {
        self.engine.as_ref().unwrap()
    }

    /// The revision of the latest write.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// Every record of a kind, oldest first.
    pub fn records<K: Kind>(&self) -> Vec<K::Record> {
        let mut entries: Vec<_> = self.entries.values().filter(|entry| entry.key().kind == K::NAME).collect();
        entries.sort_by_key(|entry| entry.listing.as_ref().map(|listing| (listing.create_time, listing.sequence)));
        entries.iter().map(|entry| K::Record::decode(&entry.body[..]).unwrap()).collect()
    }

    /// The only record of a kind.
    #[track_caller]
    pub fn only<K: Kind>(&self) -> K::Record {
        let mut records = self.records::<K>();
        assert_eq!(records.len(), 1, "expected exactly one {}", K::NAME);
        records.remove(0)
    }

    /// The phase and reason of the only record of a kind, as `PHASE Reason`.
    #[track_caller]
    pub fn state<K: Kind>(&self) -> String {
        let record = self.only::<K>();
        format!("{} {}", K::header(&record).phase, K::header(&record).reason)
    }

    /// The transitions of every record of a kind, oldest first.
    pub fn history<K: Kind>(&self) -> Vec<Transition> {
        self.history.iter().filter(|(key, _)| key.kind == K::NAME).map(|(_, transition)| transition.clone()).collect()
    }

    fn fold(&mut self, object: &Object, listed: bool, deleted: bool) -> &mut Self {
        let (source, group) = source_of(object);
        let json = object.clone().set("metadata/resourceVersion", (self.revision + 1).to_string()).0.to_string();
        let context =
            FoldContext { hash_key: &[], group, listed, deleted, now: self.now, annotations: &self.annotations };
        let folded = source.fold(&json, context, &|uid| self.observation(source.stored_kind, uid)).unwrap();
        if folded.changed { self.observe(source.stored_kind, &folded.observation) } else { self }
    }

    /// The observation of a live object.
    fn observation(&self, kind: &str, uid: &str) -> Option<Observation> {
        let entry = self.entries.get(&Key::new(kind, uid)).filter(|entry| !entry.ended)?;
        Observation::decode(&entry.body[..]).ok()
    }

    fn observe(&mut self, kind: &str, observation: &Observation) -> &mut Self {
        self.commit([Write::put(feed::observation_entry(kind, observation))])
    }

    /// Judges a transaction as the store would, and stores it if it goes through.
    fn apply(&mut self, guards: Vec<Guard>, writes: Vec<Write>) -> Outcome {
        let written = || writes.iter().filter_map(|write| write.entry.as_ref());
        let keys = guards.iter().filter_map(|guard| guard.key.as_ref()).chain(written().map(Entry::key));
        let claims: Vec<_> = written().map(|entry| &entry.claim).filter(|claim| !claim.is_empty()).collect();
        let rivals = self.entries.values().filter(|entry| claims.contains(&&entry.claim));
        let read = keys.clone().filter_map(|key| self.entries.get(key)).chain(rivals);
        let facts = StoredState {
            head: Position { incarnation: self.incarnation, revision: self.revision },
            now: self.now,
            entries: read.map(|entry| (entry.key().clone(), entry.clone())).collect(),
            beats: keys.filter_map(|key| Some((key.clone(), self.beats.get(&key.id)?.time?))).collect(),
            ..StoredState::default()
        };
        let transactions = vec![Transaction { id: vec![0; 16].into(), guards, writes, ..Transaction::default() }];
        let request = CommitRequest { incarnation: self.incarnation, transactions, ..CommitRequest::default() };
        let mut plan = plan(facts, &check_transactions(request).collect::<Vec<_>>());
        let outcome = plan.results.remove(0).unwrap();
        assert_eq!(outcome.rejection, "", "the store would reject this");

        if !plan.log.is_empty() {
            self.revision = plan.head.revision;
            let (entries, removed): (Vec<_>, Vec<_>) =
                (plan.puts().cloned().collect(), plan.deletes.into_iter().collect());
            self.entries.retain(|key, _| !removed.contains(key));
            self.entries.extend(entries.iter().map(|entry| (entry.key().clone(), entry.clone())));
            self.history.extend(plan.history.into_iter().map(|row| (row.key, row.happening)));
            self.send(Change { revision: self.revision, entries, removed, ..Change::default() });
        }
        outcome
    }

    fn send(&mut self, change: Change) {
        let position = Some(Position { incarnation: self.incarnation, revision: self.revision });
        self.engine
            .iter_mut()
            .for_each(|engine| engine.ingest(WatchResponse { changes: vec![change.clone()], position, synced: true }));
    }

    fn settle(&mut self) -> &mut Self {
        let now = Instant::now();
        for _ in 0..100_000 {
            self.engine.iter_mut().for_each(Engine::release_tombstones);
            let Some(engine) = self.engine.as_mut().filter(|engine| engine.has_work()) else { return self };
            self.decisions += 1;
            let Some(proposal) = engine.propose(now) else { continue };
            let outcome = self.apply(proposal.guards.clone(), proposal.writes.clone());
            if !outcome.conflicts.is_empty() {
                self.listen();
            }

            let engine = self.engine.as_mut().unwrap();
            outcome.conflicts.iter().filter_map(|key| self.entries.get(key)).for_each(|entry| engine.load(entry));
            if engine.conclude(&proposal, &outcome, now) {
                self.effects.extend(proposal.effects);
                engine.performed(proposal.key, self.effect_error.clone().map_or(Ok(()), Err), now);
            }
        }
        panic!("the rules never settle");
    }
}

/// An object's source, and the group of its feed. The builders of built-in kinds set no apiVersion.
fn source_of(object: &Object) -> (&'static SourceInfo, &'static str) {
    let built_in = || SOURCES.iter().find(|source| source.kind == object.kind() && source.groups == [BUILT_IN]);
    match object.0["apiVersion"].as_str() {
        Some(api_version) => find_source(api_version, object.kind()).unwrap(),
        None => (built_in().unwrap(), BUILT_IN),
    }
}
