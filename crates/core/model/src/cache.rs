//! A reconciler's copy of its working set. Bodies stay encoded, which keeps it small.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use muster_api::{
    Time,
    store::{Beat, Entry, Feed, Key},
};

use crate::{Uid, feed};

/// Something that a rule can read, and so be woken by. It is a hash: a collision only wakes a rule needlessly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic(u64);

impl Topic {
    /// One entry.
    pub fn entry(kind: &str, id: &str) -> Self {
        Self(digest((0, kind, id)))
    }

    /// All the entries of a kind that have a link.
    pub fn link(kind: &str, link: &str) -> Self {
        Self(digest((1, kind, link)))
    }

    /// The part of one entry that its route's summary covers.
    pub fn summary(kind: &str, id: &str) -> Self {
        Self(digest((2, kind, id)))
    }

    /// Which entries of a kind have a link, and their summaries.
    pub fn roster(kind: &str, link: &str) -> Self {
        Self(digest((4, kind, link)))
    }

    /// The beats of one entry.
    pub fn beat(kind: &str, id: &str) -> Self {
        Self(digest((3, kind, id)))
    }

    /// Whether effects are paused.
    pub fn pause() -> Self {
        Self(digest(5))
    }
}

pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(crate) struct Cached {
    pub body: Box<[u8]>,
    pub revision: i64,
    pub ended: bool,
    pub update_time: Option<Time>,
    links: Box<[Uid]>,
    summary: u64,
}

#[derive(Default)]
struct Shelf {
    entries: HashMap<Uid, Cached>,
    /// Pairs of a link and an id.
    links: BTreeSet<(Uid, Uid)>,
    /// How many entries have each link.
    counts: HashMap<Uid, usize>,
    beats: HashMap<String, Beat>,
}

/// Entries by kind and id, and the feeds.
#[derive(Default)]
pub struct Cache {
    shelves: HashMap<&'static str, Shelf>,
    /// The feeds, by id.
    pub feeds: BTreeMap<String, Feed>,
    /// When the newest entry was committed, by the store's clock.
    pub latest: Option<Time>,
    /// Since when beats could have been heard with no break.
    pub listening_since: Option<Time>,
    /// Whether Muster may not write to Kubernetes just now.
    pub effects_paused: bool,
    /// When such a pause last ended, by the store's clock.
    pub effects_resume_time: Option<Time>,
    /// The store's incarnation.
    pub incarnation: i64,
    /// Entries that proposals under way are writing.
    pub in_flight: BTreeSet<Key>,
}

impl Cache {
    /// Stores an entry, and returns the topics that this touches.
    pub fn insert(&mut self, kind: &'static str, entry: &Entry, links: Vec<String>, summary: u64) -> Vec<Topic> {
        let id = Uid::from(entry.key().id.as_str());
        // Thousands of entries can have the same link.
        let known = |link: &str| Some(self.shelves.get(kind)?.counts.get_key_value(link)?.0.clone());
        let links: Box<[Uid]> = links.into_iter().map(|link| known(&link).unwrap_or_else(|| link.into())).collect();
        let same_summary = self.get(kind, &id).filter(|old| old.summary == summary);
        // An entry stays on a roster unchanged if it keeps both its summary and the link.
        let kept = same_summary.iter().flat_map(|old| &old.links).filter(|link| links.contains(link));
        let untouched: Vec<_> =
            kept.map(|link| Topic::roster(kind, link)).chain(same_summary.map(|_| Topic::summary(kind, &id))).collect();
        let beat = self.beat(kind, &id).filter(|_| !entry.ended).cloned();
        let mut touched = self.remove(kind, &id);
        touched.extend(links.iter().flat_map(|link| [Topic::link(kind, link), Topic::roster(kind, link)]));
        touched.retain(|topic| !untouched.contains(topic));

        let shelf = self.shelves.entry(kind).or_default();
        shelf.links.extend(links.iter().map(|link| (link.clone(), id.clone())));
        links.iter().for_each(|link| *shelf.counts.entry(link.clone()).or_default() += 1);
        shelf.beats.extend(beat.map(|beat| (beat.id.clone(), beat)));
        // Copied, since the received bytes would keep their whole message alive.
        let body = entry.body[..].into();
        let Entry { revision, ended, update_time, .. } = *entry;
        shelf.entries.insert(id, Cached { body, revision, ended, update_time, links, summary });
        touched
    }

    /// Forgets an entry, and returns the topics that this touches.
    pub fn remove(&mut self, kind: &str, id: &str) -> Vec<Topic> {
        let mut touched = vec![Topic::entry(kind, id), Topic::summary(kind, id)];
        if let Some(shelf) = self.shelves.get_mut(kind)
            && let Some((id, old)) = shelf.entries.remove_entry(id)
        {
            shelf.beats.remove(&*id);
            for link in old.links {
                let left = shelf.counts.remove(&link).unwrap_or(1) - 1;
                shelf.counts.extend((left > 0).then(|| (link.clone(), left)));
                touched.extend([Topic::link(kind, &link), Topic::roster(kind, &link)]);
                shelf.links.remove(&(link, id.clone()));
            }
        }
        touched
    }

    /// Stores the beat of a live entry. Returns its topic, if it is news.
    pub fn hear(&mut self, kind: &str, beat: Beat) -> Option<Topic> {
        let shelf = self.shelves.get_mut(kind)?;
        shelf.entries.get(beat.id.as_str()).filter(|cached| !cached.ended)?;
        let (topic, time) = (Topic::beat(kind, &beat.id), beat.time);
        let before = shelf.beats.insert(beat.id.clone(), Beat { body: beat.body.to_vec().into(), ..beat });
        (before.and_then(|before| before.time) != time).then_some(topic)
    }

    pub(crate) fn beat(&self, kind: &str, id: &str) -> Option<&Beat> {
        self.shelves.get(kind)?.beats.get(id)
    }

    pub(crate) fn count(&self, kind: &str, link: &str) -> usize {
        self.shelves.get(kind).and_then(|shelf| shelf.counts.get(link)).copied().unwrap_or(0)
    }

    /// The ids of the entries that have a link that starts with `prefix`, in order of link.
    pub(crate) fn linked_under<'a>(&'a self, kind: &str, prefix: &'a str) -> impl Iterator<Item = &'a Uid> + use<'a> {
        let from = self.shelves.get(kind).map(|shelf| shelf.links.range((Uid::from(prefix), Uid::default())..));
        from.into_iter().flatten().take_while(move |(found, _)| found.starts_with(prefix)).map(|(_, id)| id)
    }

    /// The revision of an entry, if it is here.
    pub fn revision(&self, kind: &str, id: &str) -> Option<i64> {
        self.get(kind, id).map(|cached| cached.revision)
    }

    /// How many entries are held.
    pub fn size(&self) -> usize {
        self.shelves.values().map(|shelf| shelf.entries.len()).sum()
    }

    /// The body of an entry.
    pub fn body(&self, key: &Key) -> Option<&[u8]> {
        self.get(&key.kind, &key.id).map(|cached| &cached.body[..])
    }

    pub(crate) fn get(&self, kind: &str, id: &str) -> Option<&Cached> {
        self.shelves.get(kind)?.entries.get(id)
    }

    /// The ids of the entries that have a link, in order.
    pub(crate) fn linked(&self, kind: &str, link: &str) -> impl Iterator<Item = &Uid> + use<'_> {
        let link = Uid::from(link);
        let from = self.shelves.get(kind).map(|shelf| shelf.links.range((link.clone(), Uid::default())..));
        from.into_iter().flatten().take_while(move |(found, _)| *found == link).map(|(_, id)| id)
    }

    /// The id of the feed that covers a kind in a namespace, or would if there were one.
    pub(crate) fn feed_id(&self, kind: &str, group: &str, namespace: &str) -> String {
        let everywhere = feed::id(kind, group, "");
        if self.feeds.contains_key(&everywhere) { everywhere } else { feed::id(kind, group, namespace) }
    }
}
