//! Keeping the cache in step with the store's working set.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Entry, Feed, Key},
};
use muster_model::{Cache, Follow, Role, Topic, feed::FEED, signal::SIGNAL_FEED};
use prost::Message;

/// Whom a change to the cache may make due.
pub(crate) struct Wakeups<K> {
    pub keys: Vec<K>,
    pub topics: Vec<Topic>,
    /// The ids of the feeds that changed.
    pub feeds: Vec<String>,
    /// True if a feed was added or removed, so that a different feed may now cover a namespace.
    pub feeds_added_or_removed: bool,
}

impl<K> Default for Wakeups<K> {
    fn default() -> Self {
        Self { keys: Vec::new(), topics: Vec::new(), feeds: Vec::new(), feeds_added_or_removed: false }
    }
}

pub(crate) struct Mirror<K> {
    pub cache: Cache,
    follows: Vec<Follow<K>>,
    /// Each ended record as `(subject, record)`. The record is evicted together with its subject.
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

    /// The kinds without whose feeds the domain's records are stale.
    pub(crate) fn required_kinds(&self) -> impl Iterator<Item = &'static str> {
        self.follows.iter().filter(|follow| follow.role == Role::Evidence).map(|follow| follow.kind)
    }

    /// Whether an entry is the last observation of a deleted object.
    pub(crate) fn is_tombstone(&self, entry: &Entry) -> bool {
        entry.ended && self.follows.iter().any(|follow| follow.kind == entry.key().kind && follow.role != Role::Record)
    }

    /// The proof of the feed with this id.
    pub(crate) fn proof_of(&self, feed: &str) -> Option<Time> {
        self.cache.feeds.get(feed)?.confirmed_through
    }

    /// The proof of each feed that may yet bring something. A required kind with no feed counts as one feed with no proof.
    /// An optional feed, such as that of Events, counts once it has a proof and unless it is forbidden.
    pub(crate) fn proofs(&self) -> Vec<Option<Time>> {
        let is_followed = |feed: &&Feed| self.follows.iter().any(|follow| follow.kind == feed.kind);
        let working = self.cache.feeds.values().filter(|feed| !feed.forbidden && feed.confirmed_through.is_some());
        let mut proofs: Vec<_> = working.filter(is_followed).map(|feed| feed.confirmed_through).collect();
        for kind in self.required_kinds() {
            let mut feeds = self.cache.feeds.values().filter(|feed| feed.kind == kind);
            proofs.push(feeds.next().and_then(|feed| feed.confirmed_through));
            proofs.extend(feeds.map(|feed| feed.confirmed_through));
        }
        proofs
    }

    /// Caches an entry. If `is_needed`, the entry is cached even if its route says to leave it out.
    pub(crate) fn put(&mut self, entry: &Entry, is_needed: bool, wakeups: &mut Wakeups<K>) {
        let key = entry.key();
        self.cache.latest = self.cache.latest.max(entry.update_time);
        if key.kind == FEED || key.kind == SIGNAL_FEED {
            return self.put_feed(entry, wakeups);
        }
        let Some(follow) = self.follows.iter().find(|follow| follow.kind == key.kind) else { return };
        // An entry that was loaded on demand can be newer than the one from the watch.
        let cached_revision = self.cache.revision(follow.kind, &key.id);
        if cached_revision >= Some(entry.revision) {
            return;
        }
        let route = follow.route(entry);
        if route.is_idle && cached_revision.is_none() && !is_needed {
            return;
        }
        wakeups.keys.extend(route.keys);
        wakeups.topics.extend(self.cache.insert(follow.kind, entry, route.links, route.summary));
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

    fn put_feed(&mut self, entry: &Entry, wakeups: &mut Wakeups<K>) {
        if let Ok(feed) = Feed::decode(&entry.body[..])
            && self.follows.iter().any(|follow| follow.kind == feed.kind)
        {
            wakeups.feeds_added_or_removed |= self.cache.feeds.insert(entry.key().id.clone(), feed).is_none();
            wakeups.feeds.push(entry.key().id.clone());
            wakeups.topics.push(Topic::entry(FEED, &entry.key().id));
        }
    }

    pub(crate) fn remove(&mut self, key: &Key, wakeups: &mut Wakeups<K>) {
        if key.kind == FEED {
            wakeups.feeds_added_or_removed |= self.cache.feeds.remove(&key.id).is_some();
        } else {
            wakeups.topics.extend(self.cache.remove(&key.kind, &key.id));
            self.set_subject(key, None);
            self.evict_about(key, wakeups);
        }
    }

    /// Evicts the ended records about `subject`, unless the subject is cached. This keeps history out of memory.
    pub(crate) fn evict_about(&mut self, subject: &Key, wakeups: &mut Wakeups<K>) {
        if self.cache.revision(&subject.kind, &subject.id).is_some() {
            return;
        }
        let about = self.ended.range((subject.clone(), Key::default())..).take_while(|(found, _)| found == subject);
        for record in about.map(|(_, record)| record.clone()).collect::<Vec<_>>() {
            wakeups.topics.extend(self.cache.remove(&record.kind, &record.id));
            self.set_subject(&record, None);
        }
    }

    pub(crate) fn evict_all(&mut self, wakeups: &mut Wakeups<K>) {
        for subject in self.ended.iter().map(|(subject, _)| subject.clone()).collect::<Vec<_>>() {
            self.evict_about(&subject, wakeups);
        }
    }
}
