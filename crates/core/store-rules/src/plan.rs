//! Deciding which transactions of a batch are applied, given what the database holds.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use muster_api::{
    Time,
    error::Fault,
    store::{
        Entry, Fence, Guard, Key, Listing, LogRecord, Placement, Position, Transaction, Write,
        commit_response::Outcome, log_record::Item,
    },
    v1::{Event, Transition},
};
use tonic::Status;
use uuid::Uuid;

use crate::{change_log::LoggedTransaction, errors};

/// A transaction that has been checked, with the incarnation and the fence of its request.
pub struct CheckedTransaction {
    /// The incarnation in which its guards were read.
    pub incarnation: i64,
    /// The lease that it is sent under.
    pub fence: Option<Fence>,
    /// Its id, or why it is rejected.
    pub id: Result<Uuid, String>,
    /// Empty if it is rejected.
    pub transaction: Transaction,
}

/// What became of one transaction. An error fails the whole request that the transaction came in.
pub type TransactionResult = Result<Outcome, Status>;

/// The part of the database that a batch depends on, as it was at one moment.
#[derive(Default)]
pub struct StoredState {
    /// The end of the change log.
    pub head: Position,
    /// The store's clock.
    pub now: Time,
    /// Each lease's current fence and expiry.
    pub leases: HashMap<Fence, Time>,
    /// For each lease's name, since when its holder has been in touch with the store without a break.
    pub unbroken: HashMap<String, Time>,
    /// The time of the latest heartbeat of each entry whose guard has `quiet_since`.
    pub beats: HashMap<Key, Time>,
    /// The revision and time of the batch's transactions that were already applied, by id.
    pub applied: HashMap<Uuid, (i64, Time)>,
    /// The entries that are guarded or written, without their bodies. Further entries may be added, so that their
    /// unique claims are respected.
    pub entries: HashMap<Key, Entry>,
}

impl StoredState {
    /// Makes this the state after `plan`, whether it was read before or after that plan was written. Of the entries that
    /// the plan writes, it takes those that `is_wanted`.
    pub fn apply(&mut self, plan: &Plan, is_wanted: impl Fn(&Key) -> bool) {
        self.head = plan.head;
        for LogRow { id, logged } in &plan.log {
            self.applied.insert(*id, (logged.revision, plan.time));
            for Item { before, after } in &logged.record.items {
                match (after, before) {
                    (Some(entry), _) if is_wanted(entry.key()) => {
                        self.entries.insert(entry.key().clone(), Entry { body: Default::default(), ..entry.clone() })
                    }
                    (None, Some(deleted)) => self.entries.remove(deleted.key()),
                    _ => None,
                };
            }
        }
    }
}

/// A transaction to add to the change log.
pub struct LogRow {
    /// The transaction's id, by which a retry is recognized.
    pub id: Uuid,
    /// Its revision and writes.
    pub logged: Arc<LoggedTransaction>,
}

/// Something to add to a record's history.
pub struct HistoryRow<T> {
    /// The record.
    pub key: Key,
    /// The revision of the write that brought it.
    pub revision: i64,
    /// The record's namespace.
    pub namespace: String,
    /// Where the timeline shows it.
    pub placement: Placement,
    /// What happened.
    pub happening: T,
}

/// What to write to the database for a batch. Deletes must be applied first.
#[derive(Default)]
pub struct Plan {
    /// The end of the change log after the batch.
    pub head: Position,
    /// The time of its commits.
    pub time: Time,
    /// One result for each transaction of the batch, in order.
    pub results: Vec<TransactionResult>,
    /// The entries to delete, with their history.
    pub deletes: BTreeSet<Key>,
    /// The entries that do not exist once the deletes are applied, and that the batch sets at some point.
    pub created: HashSet<Key>,
    /// The transitions to add.
    pub history: Vec<HistoryRow<Transition>>,
    /// The Events to add, each with its number among those of its write.
    pub events: Vec<HistoryRow<(i16, Event)>>,
    /// The transactions that are applied.
    pub log: Vec<LogRow>,
}

/// Entries as `[before, after]`. `before` has no body, and may be `None` for an existing entry that is not a record.
pub type Spans<'a> = BTreeMap<&'a Key, [Option<&'a Entry>; 2]>;

impl Plan {
    /// Each entry that the batch writes.
    pub fn spans(&self) -> Spans<'_> {
        let mut spans = BTreeMap::new();
        for Item { before, after } in self.log.iter().flat_map(|row| &row.logged.record.items) {
            if let Some(entry) = after.as_ref().or(before.as_ref()) {
                spans.entry(entry.key()).or_insert([before.as_ref(), None])[1] = after.as_ref();
            }
        }
        spans
    }

    /// The entries to set.
    pub fn puts(&self) -> impl Iterator<Item = &Entry> {
        self.spans().into_values().filter_map(|[_, after]| after)
    }

    /// The listing that an earlier transaction of this batch wrote for `entry`.
    fn listing_of(&self, entry: &Entry) -> Option<Listing> {
        let row = self.log.binary_search_by_key(&entry.revision, |row| row.logged.revision).ok()?;
        let mut written = self.log.get(row)?.logged.record.items.iter().filter_map(|item| item.after.as_ref());
        written.find(|written| written.key == entry.key)?.listing.clone()
    }
}

/// Plans a batch. Each transaction sees the writes of those before it.
pub fn plan(mut state: StoredState, batch: &[CheckedTransaction]) -> Plan {
    let mut plan = Plan { head: state.head, time: state.now, ..Plan::default() };
    let mut claims = state.entries.values().filter_map(claim_of).collect();
    for checked in batch {
        let result = plan_transaction(&mut state, &mut claims, &mut plan, checked);
        plan.results.push(result);
    }
    plan
}

fn plan_transaction(
    state: &mut StoredState,
    claims: &mut HashSet<Key>,
    plan: &mut Plan,
    checked: &CheckedTransaction,
) -> TransactionResult {
    let id = match &checked.id {
        Ok(id) => *id,
        Err(rejection) => return Ok(Outcome { rejection: rejection.clone(), ..Outcome::default() }),
    };
    let done = |(revision, time)| Outcome { revision, time: Some(time), ..Outcome::default() };
    if let Some(earlier) = state.applied.get(&id) {
        return Ok(done(*earlier));
    }
    check_fence_and_incarnation(state, checked)?;

    let Transaction { guards, writes, traceparent, .. } = &checked.transaction;
    let broken = guards.iter().filter(|guard| !holds(state, checked.fence.as_ref(), guard));
    let conflicts: Vec<_> = broken.filter_map(|guard| guard.key.clone()).collect();
    if !conflicts.is_empty() || writes.is_empty() {
        return Ok(Outcome { conflicts, ..Outcome::default() });
    }

    if !move_claims(state, claims, writes) {
        return Ok(Outcome { rejection: errors::CLAIM_TAKEN.to_owned(), ..Outcome::default() });
    }

    plan.head.revision += 1;
    let items = writes.iter().filter_map(|write| add_write(state, plan, write, traceparent)).collect();
    let logged = LoggedTransaction {
        revision: plan.head.revision,
        record: LogRecord { items, traceparent: traceparent.clone() },
    };
    plan.log.push(LogRow { id, logged: Arc::new(logged) });
    state.applied.insert(id, (plan.head.revision, state.now));
    Ok(done((plan.head.revision, state.now)))
}

/// Whether a guard's entry is still at the revision that was read, and has stayed silent if the guard requires that.
fn holds(state: &StoredState, fence: Option<&Fence>, guard: &Guard) -> bool {
    let Some(key) = &guard.key else { return true };
    let revision = state.entries.get(key).map_or(0, |entry| entry.revision);
    let is_quiet_since = |since| {
        // A leader that was out of touch may have missed heartbeats, so a break in its lease counts as one.
        let lease_broken_at = fence.and_then(|fence| state.unbroken.get(&fence.lease));
        state.beats.get(key).max(lease_broken_at) <= Some(&since)
    };
    revision == guard.revision && guard.quiet_since.is_none_or(is_quiet_since)
}

/// The unique claim of a live entry, qualified by the entry's kind.
fn claim_of(entry: &Entry) -> Option<Key> {
    (!entry.ended && !entry.claim.is_empty()).then(|| Key::new(&entry.key().kind, &entry.claim))
}

/// Releases and takes unique claims as `writes` ask. Returns false, and changes nothing, if a claim is already taken.
///
/// Postgres's unique index is not enough, because it sees only the net result of a batch. It would let a transaction
/// take a claim that only a later transaction releases.
fn move_claims(state: &StoredState, claims: &mut HashSet<Key>, writes: &[Write]) -> bool {
    let released: HashSet<_> = writes.iter().filter_map(|write| claim_of(state.entries.get(write.key()?)?)).collect();
    let mut taken = HashSet::new();
    for claim in writes.iter().filter(|write| !write.delete).filter_map(|write| claim_of(write.entry.as_ref()?)) {
        if (claims.contains(&claim) && !released.contains(&claim)) || !taken.insert(claim) {
            return false;
        }
    }
    for claim in &released {
        claims.remove(claim);
    }
    claims.extend(taken);
    true
}

/// Fails if the transaction's lease is not held, or if its guards were read in another incarnation.
fn check_fence_and_incarnation(state: &StoredState, checked: &CheckedTransaction) -> Result<(), Status> {
    if let Some(fence) = &checked.fence {
        let expiry = state.leases.get(fence).filter(|_| fence.incarnation == state.head.incarnation);
        if *expiry.ok_or_else(|| errors::lease_lost(fence))? <= state.now {
            return Err(Fault::LeaseExpired.status(format!("the lease {:?} has run out; renew it first", fence.lease)));
        }
    }
    let read_something = checked.transaction.guards.iter().any(|guard| guard.revision != 0);
    if checked.incarnation != state.head.incarnation && (checked.incarnation != 0 || read_something) {
        return Err(errors::restored());
    }
    Ok(())
}

/// Adds one write to the plan, and returns its item for the change log.
fn add_write(state: &mut StoredState, plan: &mut Plan, write: &Write, traceparent: &str) -> Option<Item> {
    let mut entry = write.entry.clone()?;
    let key = entry.key().clone();
    let before = state.entries.remove(&key).map(|old| Entry { listing: plan.listing_of(&old).or(old.listing), ..old });
    if write.delete {
        plan.history.retain(|row| row.key != key);
        plan.events.retain(|row| row.key != key);
        plan.deletes.insert(key);
        return Some(Item { after: None, before: Some(before?) });
    }

    if before.is_none() {
        plan.created.insert(key.clone());
    }
    entry.revision = plan.head.revision;
    entry.update_time = Some(state.now);
    let before = before.filter(|before| before.listing.is_some());
    if let Some(listing) = &mut entry.listing {
        // A record keeps the place in lists that its first write gave it.
        match before.as_ref().and_then(|before| before.listing.as_ref()) {
            Some(first) => (listing.create_time, listing.sequence) = (first.create_time, first.sequence),
            None => listing.create_time = listing.create_time.or(Some(state.now)),
        }
    }
    if let Some(transition) = &write.transition {
        let trace_id = muster_text::trace_id(traceparent).unwrap_or_default().to_owned();
        let transition = Transition { record_time: Some(state.now), trace_id, ..transition.clone() };
        plan.history.push(history_row(&entry, write, transition));
    }
    let numbered_events = (1..i16::MAX).zip(write.events.iter().cloned());
    plan.events.extend(numbered_events.map(|event| history_row(&entry, write, event)));
    // Later transactions of the batch need the new revision and claim. The listing is costly to copy and rarely needed
    // again, so `listing_of` finds it on demand.
    let Entry { revision, update_time, ended, .. } = entry;
    let without_listing =
        Entry { key: entry.key.clone(), claim: entry.claim.clone(), revision, update_time, ended, ..Entry::default() };
    state.entries.insert(key, without_listing);
    Some(Item { after: Some(entry), before })
}

fn history_row<T>(entry: &Entry, write: &Write, happening: T) -> HistoryRow<T> {
    HistoryRow {
        key: entry.key().clone(),
        revision: entry.revision,
        namespace: entry.listing.as_ref().map(|listing| listing.namespace.clone()).unwrap_or_default(),
        placement: write.placement.clone().unwrap_or_default(),
        happening,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(id: u128, expected: i64, write: Write) -> CheckedTransaction {
        let guards = vec![Guard { key: write.key().cloned(), revision: expected, quiet_since: None }];
        let transaction = Transaction { guards, writes: vec![write], ..Transaction::default() };
        CheckedTransaction { incarnation: 7, fence: None, id: Ok(Uuid::from_u128(id)), transaction }
    }

    fn put(body: &'static str) -> Write {
        let entry = Entry { key: Some(Key::new("thing", "a")), body: body.into(), ..Entry::default() };
        Write { transition: Some(Transition { phase: body.into(), ..Transition::default() }), ..Write::put(entry) }
    }

    fn run(batch: &[CheckedTransaction]) -> (Plan, Vec<i64>) {
        let plan =
            plan(StoredState { head: Position { incarnation: 7, revision: 10 }, ..StoredState::default() }, batch);
        let revisions = plan.results.iter().map(|result| result.as_ref().unwrap().revision).collect();
        (plan, revisions)
    }

    #[test]
    fn transactions_in_one_batch_see_each_other() {
        let (plan, revisions) = run(&[
            checked(1, 0, put("first")),
            checked(2, 0, put("loser")),
            checked(1, 0, put("first, sent again")),
            checked(3, 11, put("second")),
        ]);
        assert_eq!(revisions, [11, 0, 11, 12]);
        assert_eq!(plan.puts().map(|entry| &entry.body).collect::<Vec<_>>(), ["second"]);
        assert_eq!((plan.log.len(), plan.history.len()), (2, 2));
    }

    #[test]
    fn a_record_written_twice_in_one_batch_keeps_its_place_and_logs_what_it_was() {
        let named = |name: &str, sequence| {
            let listing = Some(Listing { name: name.into(), sequence, ..Listing::default() });
            Write::put(Entry { key: Some(Key::new("thing", "a")), listing, ..Entry::default() })
        };
        let (plan, _) = run(&[checked(1, 0, named("first", 5)), checked(2, 11, named("second", 9))]);
        let Item { before, after } = plan.log[1].logged.record.items[0].clone();
        let seen = [before, after]
            .map(|entry| entry.unwrap().listing.map(|listing| (listing.name, listing.sequence)).unwrap());
        assert_eq!(seen, [("first".to_owned(), 5), ("second".to_owned(), 5)]);
    }

    #[test]
    fn a_batch_that_is_planned_before_the_last_one_is_written_sees_that_ones_writes_and_ids() {
        let (first, _) = run(&[checked(1, 0, put("first"))]);
        let mut state = StoredState { head: Position { incarnation: 7, revision: 10 }, ..StoredState::default() };
        state.apply(&first, |_| true);
        let second =
            plan(state, &[checked(2, 0, put("loser")), checked(1, 0, put("again")), checked(3, 11, put("next"))]);
        assert_eq!(second.results.iter().map(|it| it.as_ref().unwrap().revision).collect::<Vec<_>>(), [0, 11, 12]);
        assert!(second.created.is_empty());
    }

    #[test]
    fn an_entry_made_again_in_one_batch_starts_with_no_history() {
        let delete = Write::delete(Key::new("thing", "a"));
        let (plan, revisions) = run(&[checked(1, 0, put("old")), checked(2, 11, delete), checked(3, 0, put("new"))]);
        assert_eq!(revisions, [11, 12, 13]);
        assert_eq!(plan.history.iter().map(|row| row.happening.phase.as_str()).collect::<Vec<_>>(), ["new"]);
        assert_eq!((plan.deletes.len(), plan.puts().count()), (1, 1));
    }
}
