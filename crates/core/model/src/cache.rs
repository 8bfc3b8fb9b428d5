//! A reconciler's copy of its working set. Bodies stay encoded, which keeps it small.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use muster_api::{
    Time,
    store::{Beat, Entry, Feed, Key},
};

use crate::feed;

/// The link of every entry in a queue.
pub(crate) const QUEUE_LINK: &str = "queue";
/// How the link that gives an entry's place in a queue begins.
pub(crate) const QUEUE_PLACE_PREFIX: &str = "queue/";

/// An id or a link, cheap to copy.
type Name = Arc<str>;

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
    pub fn summaries(kind: &str, link: &str) -> Self {
        Self(digest((4, kind, link)))
    }

    /// The beats of one entry.
    pub fn beat(kind: &str, id: &str) -> Self {
        Self(digest((3, kind, id)))
    }

    /// Which feeds there are.
    pub fn feeds() -> Self {
        Self(digest(6))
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
    links: Box<[Name]>,
    summary: u64,
}

#[derive(Default)]
struct KindCache {
    entries: HashMap<Name, Cached>,
    /// Pairs of a link and an id.
    links: BTreeSet<(Name, Name)>,
    /// How many entries have each link.
    counts: HashMap<Name, usize>,
    beats: HashMap<String, Beat>,
}

/// Entries by kind and id, and the feeds.
#[derive(Default)]
pub struct Cache {
    kinds: HashMap<&'static str, KindCache>,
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
        let id = Name::from(entry.key().id.as_str());
        let links: Box<[Name]> = links.into_iter().map(|link| self.shared_link(kind, link)).collect();
        // If the summary is the same, rules that read only summaries need not run again.
        let mut untouched = Vec::new();
        if let Some(old) = self.get(kind, &id).filter(|old| old.summary == summary) {
            let kept_links = old.links.iter().filter(|link| links.contains(link));
            untouched.extend(kept_links.map(|link| Topic::summaries(kind, link)));
            untouched.push(Topic::summary(kind, &id));
        }
        let beat = self.beat(kind, &id).filter(|_| !entry.ended).cloned();
        let mut touched = self.remove(kind, &id);
        touched.extend(links.iter().flat_map(|link| [Topic::link(kind, link), Topic::summaries(kind, link)]));
        touched.retain(|topic| !untouched.contains(topic));

        let cache = self.kinds.entry(kind).or_default();
        cache.links.extend(links.iter().map(|link| (link.clone(), id.clone())));
        links.iter().for_each(|link| *cache.counts.entry(link.clone()).or_default() += 1);
        cache.beats.extend(beat.map(|beat| (beat.id.clone(), beat)));
        // The body is copied, because the received bytes would keep their whole gRPC message in memory.
        let body = entry.body[..].into();
        let Entry { revision, ended, update_time, .. } = *entry;
        cache.entries.insert(id, Cached { body, revision, ended, update_time, links, summary });
        touched
    }

    /// The one copy of a link's text. Thousands of entries can have the same link.
    fn shared_link(&self, kind: &str, link: String) -> Name {
        let known = self.kinds.get(kind).and_then(|cache| cache.counts.get_key_value(link.as_str()));
        known.map_or_else(|| link.into(), |(known, _count)| known.clone())
    }

    /// Forgets an entry, and returns the topics that this touches.
    pub fn remove(&mut self, kind: &str, id: &str) -> Vec<Topic> {
        let mut touched = vec![Topic::entry(kind, id), Topic::summary(kind, id)];
        if let Some(cache) = self.kinds.get_mut(kind)
            && let Some((id, old)) = cache.entries.remove_entry(id)
        {
            cache.beats.remove(&*id);
            for link in old.links {
                let left = cache.counts.remove(&link).unwrap_or(1) - 1;
                cache.counts.extend((left > 0).then(|| (link.clone(), left)));
                touched.extend([Topic::link(kind, &link), Topic::summaries(kind, &link)]);
                cache.links.remove(&(link, id.clone()));
            }
        }
        touched
    }

    /// Stores the beat of a live entry. Returns its topic if the beat is new.
    pub fn hear(&mut self, kind: &str, beat: Beat) -> Option<Topic> {
        let cache = self.kinds.get_mut(kind)?;
        cache.entries.get(beat.id.as_str()).filter(|cached| !cached.ended)?;
        let (topic, time) = (Topic::beat(kind, &beat.id), beat.time);
        let before = cache.beats.insert(beat.id.clone(), Beat { body: beat.body.to_vec().into(), ..beat });
        (before.and_then(|before| before.time) != time).then_some(topic)
    }

    pub(crate) fn beat(&self, kind: &str, id: &str) -> Option<&Beat> {
        self.kinds.get(kind)?.beats.get(id)
    }

    pub(crate) fn count(&self, kind: &str, link: &str) -> usize {
        self.kinds.get(kind).and_then(|cache| cache.counts.get(link)).copied().unwrap_or(0)
    }

    /// The ids of the entries that have a link that starts with `prefix`, in order of link.
    pub(crate) fn linked_under<'a>(&'a self, kind: &str, prefix: &'a str) -> impl Iterator<Item = &'a Name> + use<'a> {
        let from = self.kinds.get(kind).map(|cache| cache.links.range((Name::from(prefix), Name::default())..));
        from.into_iter().flatten().take_while(move |(found, _)| found.starts_with(prefix)).map(|(_, id)| id)
    }

    /// The revision of an entry, if it is here.
    pub fn revision(&self, kind: &str, id: &str) -> Option<i64> {
        self.get(kind, id).map(|cached| cached.revision)
    }

    /// How many entries are held.
    pub fn size(&self) -> usize {
        self.kinds.values().map(|cache| cache.entries.len()).sum()
    }

    /// The body of an entry.
    pub fn body(&self, key: &Key) -> Option<&[u8]> {
        self.get(&key.kind, &key.id).map(|cached| &cached.body[..])
    }

    pub(crate) fn get(&self, kind: &str, id: &str) -> Option<&Cached> {
        self.kinds.get(kind)?.entries.get(id)
    }

    /// The ids of the entries that have a link, in order.
    pub(crate) fn linked(&self, kind: &str, link: &str) -> impl Iterator<Item = &Name> + use<'_> {
        let link = Name::from(link);
        let from = self.kinds.get(kind).map(|cache| cache.links.range((link.clone(), Name::default())..));
        from.into_iter().flatten().take_while(move |(found, _)| *found == link).map(|(_, id)| id)
    }

    /// The ids of the feeds of a stored kind that cover a namespace, or all watched namespaces if `namespace` is empty.
    /// A `group` selects the feeds of one API group. If no feed matches, this is the id that such a feed would have.
    pub(crate) fn feed_ids(&self, kind: &str, group: Option<&str>, namespace: &str) -> Vec<String> {
        let is_wanted = |feed: &Feed| {
            feed.kind == kind && group.is_none_or(|group| feed.group == group) && feed::covers(feed, namespace)
        };
        let ids: Vec<_> = self.feeds.iter().filter(|(_, feed)| is_wanted(feed)).map(|(id, _)| id.clone()).collect();
        if ids.is_empty() { vec![feed::id(kind, group.unwrap_or_default(), namespace)] } else { ids }
    }
}
