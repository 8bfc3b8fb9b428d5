//! Keeping the cache in step with the store's working set.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Entry, Feed, Key},
};
use muster_model::{Cache, Follow, Role, Topic, feed::FEED};
use prost::Message;

/// What a change to the cache may matter to.
pub(crate) struct Stir<K> {
    pub keys: Vec<K>,
    pub topics: Vec<Topic>,
    /// The ids of feeds that moved.
    pub feeds: Vec<String>,
    /// True if a feed came or went, so that another may now cover a namespace.
    pub feeds_reshaped: bool,
}

impl<K> Default for Stir<K> {
    fn default() -> Self {
        Self { keys: Vec::new(), topics: Vec::new(), feeds: Vec::new(), feeds_reshaped: false }
    }
}

pub(crate) struct Mirror<K> {
    pub cache: Cache,
    follows: Vec<Follow<K>>,
    /// Pairs of a subject and an ended record about it. The record is dropped when its subject is.
    ended: BTreeSet<(Key, Key)>,
    /// The subject of each ended record.
    subjects: BTreeMap<Key, Key>,
}

impl<K> Mirror<K> {
    pub(crate) fn new(follows: Vec<Follow<K>>) -> Self {
        Self { cache: Cache::default(), follows, ended: BTreeSet::new(), subjects: BTreeMap::new() }
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        self.follows.iter().map(|follow| follow.kind).chain([FEED]).map(str::to_owned).collect()
    }

    /// Whether an entry is the last state of an object that has gone.
    pub(crate) fn is_tombstone(&self, entry: &Entry) -> bool {
        entry.ended && self.follows.iter().any(|follow| follow.kind == entry.key().kind && follow.role != Role::Record)
    }

    /// How far each feed of evidence is confirmed. A kind that has no feed counts as one that never was.
    pub(crate) fn proofs(&self) -> Vec<Option<Time>> {
        let mut proofs = Vec::new();
        for follow in self.follows.iter().filter(|follow| follow.role == Role::Evidence) {
            let mut feeds = self.cache.feeds.values().filter(|feed| feed.kind == follow.kind);
            proofs.push(feeds.next().and_then(|feed| feed.confirmed_through));
            proofs.extend(feeds.map(|feed| feed.confirmed_through));
        }
        proofs
    }

    /// Takes in an entry. One that a rule has `asked` for is kept whatever its route says.
    pub(crate) fn put(&mut self, entry: &Entry, asked: bool, stir: &mut Stir<K>) {
        let key = entry.key();
        self.cache.latest = self.cache.latest.max(entry.update_time);
        if key.kind == FEED {
            return self.put_feed(entry, stir);
        }
        let Some(follow) = self.follows.iter().find(|follow| follow.kind == key.kind) else { return };
        // A recalled entry can be ahead of the watch.
        let held = self.cache.revision(follow.kind, &key.id);
        if held >= Some(entry.revision) {
            return;
        }
        let route = follow.route(&entry.body);
        if route.is_idle && held.is_none() && !asked {
            return;
        }
        stir.keys.extend(route.keys);
        stir.topics.extend(self.cache.insert(follow.kind, entry, route.links, route.summary));
        if follow.role == Role::Record {
            self.set_subject(key, entry.ended.then(|| entry.subject.clone().unwrap_or_default()));
        }
    }

    fn set_subject(&mut self, record: &Key, subject: Option<Key>) {
        if let Some(old) = self.subjects.remove(record) {
            self.ended.remove(&(old, record.clone()));
        }
        if let Some(subject) = subject {
            self.ended.insert((subject.clone(), record.clone()));
            self.subjects.insert(record.clone(), subject);
        }
    }

    fn put_feed(&mut self, entry: &Entry, stir: &mut Stir<K>) {
        if let Ok(feed) = Feed::decode(&entry.body[..])
            && self.follows.iter().any(|follow| follow.kind == feed.kind)
        {
            stir.feeds_reshaped |= self.cache.feeds.insert(entry.key().id.clone(), feed).is_none();
            stir.feeds.push(entry.key().id.clone());
            stir.topics.push(Topic::entry(FEED, &entry.key().id));
        }
    }

    pub(crate) fn remove(&mut self, key: &Key, stir: &mut Stir<K>) {
        if key.kind == FEED {
            stir.feeds_reshaped |= self.cache.feeds.remove(&key.id).is_some();
        } else {
            stir.topics.extend(self.cache.remove(&key.kind, &key.id));
            self.set_subject(key, None);
            self.evict_about(key, stir);
        }
    }

    /// Drops the ended records about a subject that is not here. This is what keeps history out of memory.
    pub(crate) fn evict_about(&mut self, subject: &Key, stir: &mut Stir<K>) {
        if self.cache.revision(&subject.kind, &subject.id).is_some() {
            return;
        }
        let about = self.ended.range((subject.clone(), Key::default())..).take_while(|(found, _)| found == subject);
        for record in about.map(|(_, record)| record.clone()).collect::<Vec<_>>() {
            stir.topics.extend(self.cache.remove(&record.kind, &record.id));
            self.set_subject(&record, None);
        }
    }

    pub(crate) fn evict_all(&mut self, stir: &mut Stir<K>) {
        for subject in self.ended.iter().map(|(subject, _)| subject.clone()).collect::<Vec<_>>() {
            self.evict_about(&subject, stir);
        }
    }
}
