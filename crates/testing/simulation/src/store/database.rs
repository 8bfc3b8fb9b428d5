//! One cluster's tables.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use muster_api::{
    Time,
    store::{Beat, CommitRequest, Cursor, Entry, Fence, Key, Position, Progress, Query, Transaction, Write},
    v1::Transition,
};
use muster_store_rules::{CheckedTransaction, LoggedTransaction, StoredState, TransactionResult, errors, plan};
use tonic::Status;
use uuid::Uuid;

/// The name of the one cluster that a run has.
pub(crate) const CLUSTER: &str = "default";

#[derive(Clone, Default)]
pub(super) struct Lease {
    pub holder: String,
    pub epoch: i64,
    pub incarnation: i64,
    pub expire_time: Time,
    pub unbroken_since: Time,
    pub follows: Vec<String>,
    pub progress: Progress,
}

impl Lease {
    pub(super) fn fence(&self, name: &str) -> Fence {
        Fence { lease: name.to_owned(), epoch: self.epoch, incarnation: self.incarnation }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Database {
    pub head: Position,
    pub identity: String,
    /// Why effects are paused, if they are.
    pub pause_reason: Option<String>,
    pub resumed_incarnation: i64,
    pub(super) leases: BTreeMap<String, Lease>,
    pub beats: BTreeMap<Key, Beat>,
    pub history: BTreeMap<Key, Vec<(i64, Transition)>>,
    pub entries: BTreeMap<Key, Entry>,
    applied: HashMap<Uuid, (i64, Time)>,
    /// The latest transactions, with none skipped.
    log: Vec<Arc<LoggedTransaction>>,
}

/// An entry as reads return it.
pub(super) fn served(entry: &Entry) -> Entry {
    let Entry { key, body, ended, subject, claim, revision, update_time, listing: _ } = entry;
    let (key, body, subject, claim) = (key.clone(), body.clone(), subject.clone(), claim.clone());
    Entry { key, body, listing: None, ended: *ended, subject, claim, revision: *revision, update_time: *update_time }
}

pub(super) fn cursor(entry: &Entry) -> Cursor {
    let (create_time, sequence) = entry.listing.as_ref().map(|at| (at.create_time, at.sequence)).unwrap_or_default();
    Cursor { create_time, sequence, id: entry.key().id.clone() }
}

impl Database {
    pub(super) fn new(incarnation: i64) -> Self {
        Self { head: Position { incarnation, revision: 0 }, ..Self::default() }
    }

    pub(super) fn apply(&mut self, proposal: CheckedTransaction, now: Time) -> TransactionResult {
        let plan = plan(self.facts(&proposal, now), &[proposal]);
        self.head = plan.head;
        for key in &plan.deletes {
            self.entries.remove(key);
            self.history.remove(key);
        }
        self.entries.extend(plan.puts().map(|entry| (entry.key().clone(), entry.clone())));
        for row in plan.history {
            self.history.entry(row.key).or_default().push((row.revision, row.happening));
        }
        for row in plan.log {
            self.applied.insert(row.id, (row.logged.revision, now));
            self.log.push(row.logged);
        }
        plan.results.into_iter().next().unwrap_or_else(|| Err(Status::internal("a proposal had no verdict")))
    }

    fn facts(&self, proposal: &CheckedTransaction, now: Time) -> StoredState {
        let Transaction { guards, writes, .. } = &proposal.transaction;
        let mut facts = StoredState { head: self.head, now, ..StoredState::default() };
        if let Some((name, lease)) = proposal.fence.as_ref().and_then(|fence| self.leases.get_key_value(&fence.lease)) {
            facts.leases.insert(lease.fence(name), lease.expire_time);
            facts.unbroken.insert(name.clone(), lease.unbroken_since);
        }
        facts.applied.extend(proposal.id.iter().filter_map(|id| Some((*id, *self.applied.get(id)?))));
        let guarded = || guards.iter().filter_map(|guard| guard.key.as_ref());
        facts.beats.extend(guarded().filter_map(|key| Some((key.clone(), self.beats.get(key)?.time?))));

        let written = || writes.iter().filter_map(|write| write.entry.as_ref());
        let rivals = written()
            .filter(|entry| !entry.claim.is_empty())
            .flat_map(|entry| self.of_kind(&entry.key().kind).filter(|other| other.claim == entry.claim));
        let read = guarded().filter_map(|key| self.entries.get(key)).chain(rivals).map(served);
        let replaced = written().filter_map(|entry| self.entries.get(entry.key()).cloned());
        for entry in read.chain(replaced) {
            facts.entries.insert(entry.key().clone(), Entry { body: Default::default(), ..entry });
        }
        facts
    }

    pub(super) fn log_after(&self, revision: i64) -> Result<&[Arc<LoggedTransaction>], Status> {
        let count = usize::try_from(self.head.revision - revision).map_err(|_| errors::restored())?;
        Ok(&self.log[self.log.len().checked_sub(count).ok_or_else(errors::position_expired)?..])
    }

    pub(super) fn prune_change_log(&mut self) {
        self.log.clear();
        self.applied.clear();
    }

    pub(super) fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.entries
            .range(Key::new(kind, "")..)
            .map(|(_, entry)| entry)
            .take_while(move |entry| entry.key().kind == kind)
    }

    /// The records that match, newest first.
    pub(super) fn matching<'a>(&'a self, query: &'a Query, after: Option<Cursor>) -> Vec<&'a Entry> {
        let place = |Cursor { create_time, sequence, id }| Reverse((create_time, sequence, id));
        let after = after.map(place);
        let matches = |entry: &&Entry| {
            entry.listing.is_some()
                && query.filter.as_ref().is_none_or(|filter| muster_filter::matches(filter, entry))
                && Some(place(cursor(entry))) > after
        };
        let mut found: Vec<_> = self.of_kind(&query.kind).filter(matches).collect();
        found.sort_by_cached_key(|entry| place(cursor(entry)));
        found
    }

    pub(super) fn working_set<'a>(&'a self, kinds: &'a [String]) -> Vec<&'a Entry> {
        let is_working = |entry: &Entry| !entry.ended || entry.listing.is_none();
        let is_about_working = |entry: &Entry| {
            let subject = entry.subject.as_ref().filter(|subject| kinds.contains(&subject.kind));
            subject.and_then(|subject| self.entries.get(subject)).is_some_and(is_working)
        };
        kinds.iter().flat_map(|kind| self.of_kind(kind)).filter(|it| is_working(it) || is_about_working(it)).collect()
    }

    /// The commit that deletes the evidence which ended before a time and which every follower is done with.
    pub(super) fn pruning(&self, before: Time) -> Option<CommitRequest> {
        let is_due = |entry: &&Entry| {
            let mut followers = self.leases.values().filter(|lease| lease.follows.contains(&entry.key().kind));
            (entry.ended && entry.listing.is_none() && entry.update_time < Some(before))
                && entry.subject.as_ref().is_none_or(|subject| !self.entries.contains_key(subject))
                && followers.all(|lease| entry.revision <= lease.progress.settled_revision)
        };
        let writes: Vec<_> =
            self.entries.values().filter(is_due).map(|entry| Write::delete(entry.key().clone())).collect();
        (!writes.is_empty()).then(|| CommitRequest {
            cluster: CLUSTER.to_owned(),
            transactions: vec![muster_store_client::transaction(Vec::new(), writes)],
            ..CommitRequest::default()
        })
    }
}
