//! A reconciler's copy of its working set. Bodies stay encoded, which keeps it small.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use muster_api::store::{Entry, Feed};

use crate::{Uid, feed};

/// Something that a rule can read, and so be woken by. It is a hash: a collision only wakes a rule needlessly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic(u64);

impl Topic {
    /// One entry.
    pub fn entry(kind: &str, id: &str) -> Self {
        Self::of((false, kind, id))
    }

    /// All the entries of a kind that have a link.
    pub fn link(kind: &str, link: &str) -> Self {
        Self::of((true, kind, link))
    }

    fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub(crate) struct Cached {
    pub body: Box<[u8]>,
    pub revision: i64,
    pub ended: bool,
    links: Box<[Uid]>,
}

#[derive(Default)]
struct Shelf {
    entries: HashMap<Uid, Cached>,
    /// Pairs of a link and an id.
    links: BTreeSet<(Uid, Uid)>,
}

/// Entries by kind and id, and the feeds.
#[derive(Default)]
pub struct Cache {
    shelves: HashMap<&'static str, Shelf>,
    /// The feeds, by id.
    pub feeds: BTreeMap<String, Feed>,
}

impl Cache {
    /// Stores an entry, and returns the topics that this touches.
    pub fn insert(&mut self, kind: &'static str, entry: &Entry, links: Vec<String>) -> Vec<Topic> {
        let id = Uid::from(entry.key().id.as_str());
        let mut touched = self.remove(kind, &id);
        let links: Box<[Uid]> = links.into_iter().map(Uid::from).collect();
        touched.extend(links.iter().map(|link| Topic::link(kind, link)));

        let shelf = self.shelves.entry(kind).or_default();
        shelf.links.extend(links.iter().map(|link| (link.clone(), id.clone())));
        // Copied, since the received bytes would keep their whole message alive.
        shelf
            .entries
            .insert(id, Cached { body: entry.body[..].into(), revision: entry.revision, ended: entry.ended, links });
        touched
    }

    /// Forgets an entry, and returns the topics that this touches.
    pub fn remove(&mut self, kind: &str, id: &str) -> Vec<Topic> {
        let mut touched = vec![Topic::entry(kind, id)];
        if let Some(shelf) = self.shelves.get_mut(kind)
            && let Some((id, old)) = shelf.entries.remove_entry(id)
        {
            for link in old.links {
                touched.push(Topic::link(kind, &link));
                shelf.links.remove(&(link, id.clone()));
            }
        }
        touched
    }

    /// The revision of an entry, if it is here.
    pub fn revision(&self, kind: &str, id: &str) -> Option<i64> {
        self.get(kind, id).map(|cached| cached.revision)
    }

    /// How many entries are held.
    pub fn size(&self) -> usize {
        self.shelves.values().map(|shelf| shelf.entries.len()).sum()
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
    pub(crate) fn feed_id(&self, kind: &str, namespace: &str) -> String {
        if self.feeds.contains_key(kind) { kind.to_owned() } else { feed::id(kind, namespace) }
    }
}
