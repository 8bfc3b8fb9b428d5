//! Deciding which transactions go through, given what the database holds. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use muster_api::{
    Time,
    error::Fault,
    store::{
        Entry, Fence, Key, Listing, LogRecord, Position, Transaction, Write, commit_response::Outcome, log_record::Item,
    },
    v1::Transition,
};
use tonic::Status;
use uuid::Uuid;

use crate::{LoggedTransaction, errors};

/// A transaction, with the terms of the call that it came in.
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

/// An error fails the transaction's whole call.
pub type TransactionResult = Result<Outcome, Status>;

/// What the database holds that bears on the proposals, read under the cluster's lock.
#[derive(Default)]
pub struct StoredState {
    /// The end of the log.
    pub head: Position,
    /// The store's clock.
    pub now: Time,
    /// Each lease's current fence and expiry.
    pub leases: HashMap<Fence, Time>,
    /// Since when each lease has been unbroken, by name.
    pub unbroken: HashMap<String, Time>,
    /// The latest beats of the entries whose silence is relied on.
    pub beats: HashMap<Key, Time>,
    /// The revision and time of transactions that were applied before.
    pub applied: HashMap<Uuid, (i64, Time)>,
    /// The entries that are guarded or written, without bodies. Any others that are given have their claims respected.
    pub entries: HashMap<Key, Entry>,
}

/// A transaction to add to the log.
pub struct LogRow {
    /// Its id, by which a repeat is known.
    pub id: Uuid,
    /// Its revision and writes.
    pub logged: LoggedTransaction,
}

/// A transition to add to a record's history.
pub struct HistoryRow {
    /// The record.
    pub key: Key,
    /// The revision that made it.
    pub revision: i64,
    /// What changed, and why.
    pub transition: Transition,
}

/// The net effect of the proposals. Deletes are applied first.
#[derive(Default)]
pub struct Plan {
    /// The end of the log afterwards.
    pub head: Position,
    /// One for each proposal.
    pub results: Vec<TransactionResult>,
    /// The entries to delete, with their history.
    pub deletes: BTreeSet<Key>,
    /// The transitions to add.
    pub history: Vec<HistoryRow>,
    /// The transactions that went through.
    pub log: Vec<LogRow>,
}

impl Plan {
    /// Each entry that is written, as it was at first and as it ends up. Of the first, only a record's listing is sure.
    pub fn spans(&self) -> BTreeMap<&Key, [Option<&Entry>; 2]> {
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

    /// The listing that this plan wrote for an entry at its revision.
    fn listing_of(&self, entry: &Entry) -> Option<Listing> {
        let row = self.log.binary_search_by_key(&entry.revision, |row| row.logged.revision).ok()?;
        let mut written = self.log.get(row)?.logged.record.items.iter().filter_map(|item| item.after.as_ref());
        written.find(|written| written.key == entry.key)?.listing.clone()
    }
}

/// Judges proposals in order, each on top of those before it.
pub fn plan(mut facts: StoredState, proposals: &[CheckedTransaction]) -> Plan {
    let mut plan = Plan { head: facts.head, ..Plan::default() };
    let mut claims = facts.entries.values().filter_map(claim_of).collect();
    for proposal in proposals {
        let verdict = judge(&mut facts, &mut claims, &mut plan, proposal);
        plan.results.push(verdict);
    }
    plan
}

fn judge(
    facts: &mut StoredState,
    claims: &mut HashSet<Key>,
    plan: &mut Plan,
    proposal: &CheckedTransaction,
) -> TransactionResult {
    let id = match &proposal.id {
        Ok(id) => *id,
        Err(rejection) => return Ok(Outcome { rejection: rejection.clone(), ..Outcome::default() }),
    };
    let done = |(revision, time)| Outcome { revision, time: Some(time), ..Outcome::default() };
    if let Some(earlier) = facts.applied.get(&id) {
        return Ok(done(*earlier));
    }
    check_terms(facts, proposal)?;

    let Transaction { guards, writes, traceparent, .. } = &proposal.transaction;
    let moved = guards.iter().filter_map(|guard| {
        let key = guard.key.as_ref()?;
        // A holder that was out of touch may have missed beats.
        let heard =
            facts.beats.get(key).max(proposal.fence.as_ref().and_then(|fence| facts.unbroken.get(&fence.lease)));
        let is_noisy = guard.quiet_since.is_some_and(|since| heard > Some(&since));
        (is_noisy || facts.entries.get(key).map_or(0, |entry| entry.revision) != guard.revision).then(|| key.clone())
    });
    let conflicts: Vec<_> = moved.collect();
    if !conflicts.is_empty() || writes.is_empty() {
        return Ok(Outcome { conflicts, ..Outcome::default() });
    }

    if !move_claims(facts, claims, writes) {
        return Ok(Outcome { rejection: errors::CLAIM_TAKEN.to_owned(), ..Outcome::default() });
    }

    plan.head.revision += 1;
    let items = writes.iter().filter_map(|write| record(facts, plan, write, traceparent)).collect();
    let logged = LoggedTransaction {
        revision: plan.head.revision,
        record: LogRecord { items, traceparent: traceparent.clone() },
    };
    plan.log.push(LogRow { id, logged });
    facts.applied.insert(id, (plan.head.revision, facts.now));
    Ok(done((plan.head.revision, facts.now)))
}

/// What a live entry holds for itself, with its kind.
fn claim_of(entry: &Entry) -> Option<Key> {
    (!entry.ended && !entry.claim.is_empty()).then(|| Key::new(&entry.key().kind, &entry.claim))
}

/// Gives up and takes the claims that `writes` do, unless one is taken already.
///
/// Postgres sees only what a whole batch comes to. It would let a transaction take what a later one gives up.
fn move_claims(facts: &StoredState, claims: &mut HashSet<Key>, writes: &[Write]) -> bool {
    let given_up: HashSet<_> = writes.iter().filter_map(|write| claim_of(facts.entries.get(write.key()?)?)).collect();
    let mut taken = HashSet::new();
    for claim in writes.iter().filter(|write| !write.delete).filter_map(|write| claim_of(write.entry.as_ref()?)) {
        if (claims.contains(&claim) && !given_up.contains(&claim)) || !taken.insert(claim) {
            return false;
        }
    }
    for claim in &given_up {
        claims.remove(claim);
    }
    claims.extend(taken);
    true
}

fn check_terms(facts: &StoredState, proposal: &CheckedTransaction) -> Result<(), Status> {
    if let Some(fence) = &proposal.fence {
        let expiry = facts.leases.get(fence).filter(|_| fence.incarnation == facts.head.incarnation);
        if *expiry.ok_or_else(|| errors::lease_lost(fence))? <= facts.now {
            return Err(Fault::LeaseExpired.status(format!("the lease {:?} has run out; renew it first", fence.lease)));
        }
    }
    let read_something = proposal.transaction.guards.iter().any(|guard| guard.revision != 0);
    if proposal.incarnation != facts.head.incarnation && (proposal.incarnation != 0 || read_something) {
        return Err(errors::restored());
    }
    Ok(())
}

/// Adds one write to the plan, and returns what the log says of it.
fn record(facts: &mut StoredState, plan: &mut Plan, write: &Write, traceparent: &str) -> Option<Item> {
    let mut entry = write.entry.clone()?;
    let key = entry.key().clone();
    let before = facts.entries.remove(&key).map(|old| Entry { listing: plan.listing_of(&old).or(old.listing), ..old });
    if write.delete {
        plan.history.retain(|row| row.key != key);
        plan.deletes.insert(key);
        return Some(Item { after: None, before: Some(before?) });
    }

    (entry.revision, entry.update_time) = (plan.head.revision, Some(facts.now));
    let before = before.filter(|before| before.listing.is_some());
    if let Some(listing) = &mut entry.listing {
        match before.as_ref().and_then(|before| before.listing.as_ref()) {
            Some(first) => (listing.create_time, listing.sequence) = (first.create_time, first.sequence),
            None => listing.create_time = listing.create_time.or(Some(facts.now)),
        }
    }
    if let Some(transition) = &write.transition {
        let trace_id = muster_text::trace_id(traceparent).unwrap_or_default().to_owned();
        let transition = Transition { record_time: Some(facts.now), trace_id, ..transition.clone() };
        plan.history.push(HistoryRow { key: key.clone(), revision: entry.revision, transition });
    }
    // Without the listing, which is dear to copy and seldom wanted again.
    let Entry { revision, update_time, ended, .. } = entry;
    let brief =
        Entry { key: entry.key.clone(), claim: entry.claim.clone(), revision, update_time, ended, ..Entry::default() };
    facts.entries.insert(key, brief);
    Some(Item { after: Some(entry), before })
}

#[cfg(test)]
mod tests {
    use muster_api::store::Guard;

    use super::*;

    fn proposal(id: u128, expected: i64, write: Write) -> CheckedTransaction {
        let guards = vec![Guard { key: write.key().cloned(), revision: expected, quiet_since: None }];
        let transaction = Transaction { guards, writes: vec![write], ..Transaction::default() };
        CheckedTransaction { incarnation: 7, fence: None, id: Ok(Uuid::from_u128(id)), transaction }
    }

    fn put(body: &'static str) -> Write {
        let entry = Entry { key: Some(Key::new("thing", "a")), body: body.into(), ..Entry::default() };
        Write { transition: Some(Transition { phase: body.into(), ..Transition::default() }), ..Write::put(entry) }
    }

    fn run(proposals: &[CheckedTransaction]) -> (Plan, Vec<i64>) {
        let plan =
            plan(StoredState { head: Position { incarnation: 7, revision: 10 }, ..StoredState::default() }, proposals);
        let revisions = plan.results.iter().map(|verdict| verdict.as_ref().unwrap().revision).collect();
        (plan, revisions)
    }

    #[test]
    fn transactions_in_one_batch_see_each_other() {
        let (plan, revisions) = run(&[
            proposal(1, 0, put("first")),
            proposal(2, 0, put("loser")),
            proposal(1, 0, put("first, sent again")),
            proposal(3, 11, put("second")),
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
        let (plan, _) = run(&[proposal(1, 0, named("first", 5)), proposal(2, 11, named("second", 9))]);
        let Item { before, after } = plan.log[1].logged.record.items[0].clone();
        let seen = [before, after].map(|entry| entry.unwrap().listing.map(|it| (it.name, it.sequence)).unwrap());
        assert_eq!(seen, [("first".to_owned(), 5), ("second".to_owned(), 5)]);
    }

    #[test]
    fn an_entry_made_again_in_one_batch_starts_with_no_history() {
        let delete = Write::delete(Key::new("thing", "a"));
        let (plan, revisions) = run(&[proposal(1, 0, put("old")), proposal(2, 11, delete), proposal(3, 0, put("new"))]);
        assert_eq!(revisions, [11, 12, 13]);
        assert_eq!(plan.history.iter().map(|row| row.transition.phase.as_str()).collect::<Vec<_>>(), ["new"]);
        assert_eq!((plan.deletes.len(), plan.puts().count()), (1, 1));
    }
}
