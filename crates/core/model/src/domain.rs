//! What a domain gives the reconcile loop.

use std::{fmt, hash::Hash, sync::Arc};

use muster_api::{
    Time,
    store::{Entry, Key, Write},
};
use prost::Message;

use crate::{Kind, ObjectState, Observed, View, cache::digest};

/// A Kubernetes UID or a record's uid, cheap to copy.
pub type Uid = Arc<str>;

/// A set of rules over records and observations.
pub trait Domain: Send + Sync + 'static {
    /// What is decided as one: its writes commit together, and its failures hold up nothing else.
    type Key: Clone + Ord + fmt::Debug + Send + Sync + 'static;
    /// A change to the cluster. It carries all that it needs, since performing it reads nothing from the store.
    type Effect: Clone + PartialEq + fmt::Debug + Send + Sync + 'static;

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

    /// Hears of each change as it happens, with the body that the entry had. It is for metrics and traces alone: a
    /// change that is made while no replica leads is never heard of.
    fn witness(&self, _before: Option<&[u8]>, _after: &Entry) {}

    /// What should change, given how things stand. It runs again whenever anything that it read from `view` changes.
    fn decide(&self, key: &Self::Key, view: &mut View<'_>) -> Decision<Self::Effect>;
}

/// What a rule wants done.
#[derive(Debug)]
pub struct Decision<E> {
    /// Committed together, unless something that was read has changed.
    pub writes: Vec<Write>,
    /// Performed in order, once the writes are committed.
    pub effects: Vec<E>,
    /// Decide again once every feed that was asked about with [`View::proven`] is confirmed through this time.
    pub deadline: Option<Time>,
    /// Keeps the last states of the deleted objects that were read, and all later ones, until the next decision. They
    /// are kept anyway until every feed has passed their time.
    pub holds_evidence: bool,
}

impl<E> Default for Decision<E> {
    fn default() -> Self {
        Self { writes: Vec::new(), effects: Vec::new(), deadline: None, holds_evidence: false }
    }
}

impl<E> Decision<E> {
    /// Brings the deadline forward to `deadline`, if that is sooner.
    pub fn wake_at(&mut self, deadline: Option<Time>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }
}

/// The write that notes one fact about an object, for the rules alone. It is kept for as long as the observation is.
pub fn note<T: ObjectState>(kind: &str, uid: &str) -> Write {
    let (key, subject) = (Some(Key::new(kind, uid)), Some(Key::new(T::KIND, uid)));
    Write::put(Entry { key, subject, ended: true, ..Entry::default() })
}

/// Why an effect failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EffectError {
    /// What went wrong, for people.
    pub message: String,
    /// True if trying again cannot help.
    pub permanent: bool,
}

/// Where an entry matters.
#[derive(Debug)]
pub struct Route<K> {
    /// The keys that exist because the entry does.
    pub keys: Vec<K>,
    /// Names by which rules can find it, such as its owner's UID.
    pub links: Vec<String>,
    /// A digest of the part that matters to rules which read only its summary.
    pub summary: u64,
    /// True if it need not be kept in memory.
    pub is_idle: bool,
}

impl<K> Default for Route<K> {
    fn default() -> Self {
        Self::to([])
    }
}

impl<K> Route<K> {
    /// An entry that gives rise to these keys.
    pub fn to(keys: impl IntoIterator<Item = K>) -> Self {
        Self { keys: keys.into_iter().collect(), links: Vec::new(), summary: 0, is_idle: false }
    }

    /// An entry that no rule is expected to read. One that does finds it absent, has its commit refused, and is then
    /// given it.
    pub fn nowhere() -> Self {
        Self { is_idle: true, ..Self::default() }
    }

    /// Says which part of the entry matters to rules that read only its summary. Other changes leave them asleep,
    /// which is what keeps a change to something shared from costing as much as all that share it.
    #[must_use]
    pub fn summarized_by(self, part: impl Hash) -> Self {
        Self { summary: digest(part), ..self }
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
    /// Its own records.
    Record,
    /// Observations without which its records are stale.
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

    /// Follows a kind of record.
    pub fn records<R: Kind>(route: impl Fn(&R::Record) -> Route<K> + Send + Sync + 'static) -> Self {
        let router = move |body: &[u8]| Some(route(&R::Record::decode(body).ok()?));
        Self { kind: R::NAME, role: Role::Record, router: Box::new(router) }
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

    /// Where an entry with this body matters.
    pub fn route(&self, body: &[u8]) -> Route<K> {
        (self.router)(body).unwrap_or_default()
    }
}
