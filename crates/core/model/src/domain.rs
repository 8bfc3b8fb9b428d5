//! What a domain gives the reconcile loop.

use std::{fmt, hash::Hash};

use muster_api::store::{Entry, EventState};
use prost::Message;

use crate::{
    Decision, Kind, Memo, ObjectState, Observed, View,
    cache::{QUEUE_LINK, QUEUE_PLACE_PREFIX, digest},
    events,
};

/// A set of rules over records and observations.
pub trait Domain: Send + Sync + 'static {
    /// The unit of deciding, such as one build. A key's writes commit together, and its failures delay no other key.
    type Key: Clone + Ord + fmt::Debug + Send + Sync + 'static;
    /// A change to the cluster. It carries all the data that it needs, because performing it reads nothing.
    type Effect: Clone + PartialEq + fmt::Debug + Send + Sync + 'static;

    /// How many keys may perform their effects at once.
    const CONCURRENT_EFFECTS: usize = 16;

    /// The kinds that the rules read.
    fn follows(&self) -> Vec<Follow<Self::Key>>;

    /// The keys that exist even in an empty cluster.
    fn standing_keys(&self) -> Vec<Self::Key> {
        Vec::new()
    }

    /// The kind of record whose beats the rules read, if any.
    fn listens_to(&self) -> Option<&'static str> {
        None
    }

    /// Called for each changed entry, with its previous body. Use it only for metrics and traces: it is not called for
    /// changes that were made while no replica was the leader.
    fn witness(&self, _before: Option<&[u8]>, _after: &Entry) {}

    /// Decides what should change for a key. The loop calls this again when something that it read from `view` changes.
    fn decide(&self, key: &Self::Key, view: &mut View<'_>) -> Decision<Self::Effect>;
}

/// How the loop files an entry: which keys it wakes, and how rules can find it.
#[derive(Debug)]
pub struct Route<K> {
    /// The keys that exist because the entry does.
    pub keys: Vec<K>,
    /// Names by which rules can look the entry up, such as its owner's UID.
    pub links: Vec<String>,
    /// A hash of the entry's [summary](Self::summarized_by).
    pub summary: u64,
    /// True if the entry is not cached.
    pub is_idle: bool,
    /// True if the entry is in its kind's [queue](Self::queued).
    is_queued: bool,
}

impl<K> Default for Route<K> {
    fn default() -> Self {
        Self::to([])
    }
}

impl<K> Route<K> {
    /// An entry that gives rise to these keys.
    pub fn to(keys: impl IntoIterator<Item = K>) -> Self {
        Self { keys: keys.into_iter().collect(), links: Vec::new(), summary: 0, is_idle: false, is_queued: false }
    }

    /// Do not cache this entry. If a rule makes a guarded read of it anyway, the rule's commit conflicts, and the loop
    /// loads the entry and runs the rule again.
    pub fn nowhere() -> Self {
        Self { is_idle: true, ..Self::default() }
    }

    /// Sets the entry's summary: the fields that other keys depend on.
    ///
    /// A rule that reads the summary is woken only when these fields change. So a new count in a pool's record does
    /// not wake each of its workers.
    #[must_use]
    pub fn summarized_by(self, part: impl Hash) -> Self {
        Self { summary: digest(part), ..self }
    }

    /// Puts the entry in its kind's queue, which is in the order of the entries' latest writes.
    #[must_use]
    pub fn queued(self) -> Self {
        Self { is_queued: true, ..self }
    }

    /// Also lets rules find the entry by these names.
    #[must_use]
    pub fn linked(self, links: impl IntoIterator<Item = String>) -> Self {
        Self { links: links.into_iter().collect(), ..self }
    }
}

type Router<K> = Box<dyn Fn(&[u8]) -> Option<Route<K>> + Send + Sync>;

/// What a kind is to a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The domain's own records.
    Record,
    /// Observations without which the domain's records are stale.
    Evidence,
    /// Observations that only add detail, or that only some records need.
    Detail,
}

/// One kind that a domain reads.
pub struct Follow<K> {
    /// The kind of the entries.
    pub kind: &'static str,
    /// What they are to the domain.
    pub role: Role,
    router: Router<K>,
}

impl<K> Follow<K> {
    /// Follows the observations of a Kubernetes kind.
    pub fn objects<T: ObjectState>(route: impl Fn(&Observed<T>) -> Route<K> + Send + Sync + 'static) -> Self {
        Self {
            kind: T::KIND,
            role: Role::Evidence,
            router: Box::new(move |body| Some(route(&Observed::decode(body)?))),
        }
    }

    /// Follows the Events about objects of some kinds. `key` says which key exists because an object has Events.
    pub fn events(
        object_kinds: &'static [&'static str],
        key: impl Fn(&Observed<EventState>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let route = move |events: &Observed<EventState>| match object_kinds.contains(&&*events.state.object_kind) {
            true => Route::to(key(events)).linked(events::links(events)),
            false => Route::nowhere(),
        };
        Self::objects(route).as_detail()
    }

    /// Follows a kind of record.
    pub fn records<R: Kind>(route: impl Fn(&R::Record) -> Route<K> + Send + Sync + 'static) -> Self {
        let router = move |body: &[u8]| Some(route(&R::Record::decode(body).ok()?));
        Self { kind: R::NAME, role: Role::Record, router: Box::new(router) }
    }

    /// Follows a kind of memo.
    pub fn memos<M: Memo>(route: impl Fn(&M) -> Route<K> + Send + Sync + 'static) -> Self {
        Self { kind: M::KIND, role: Role::Record, router: Box::new(move |body| Some(route(&M::decode(body).ok()?))) }
    }

    /// Follows a kind of [note].
    pub fn notes(kind: &'static str) -> Self {
        Self { kind, role: Role::Record, router: Box::new(|_| None) }
    }

    /// Says that the domain's records stay fresh without this kind.
    #[must_use]
    pub fn as_detail(self) -> Self {
        Self { role: Role::Detail, ..self }
    }

    /// Says that others write this kind, and that the domain's records are stale without it.
    #[must_use]
    pub fn as_evidence(self) -> Self {
        Self { role: Role::Evidence, ..self }
    }

    /// The route of an entry.
    pub fn route(&self, entry: &Entry) -> Route<K> {
        let mut route = (self.router)(&entry.body).unwrap_or_default();
        if route.is_queued {
            route.links.extend([QUEUE_LINK.to_owned(), format!("{QUEUE_PLACE_PREFIX}{:020}", entry.revision)]);
        }
        route
    }
}
