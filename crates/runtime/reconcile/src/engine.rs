//! The reconcile loop's state, with no I/O. The engine takes in changes, returns proposals, and takes in their
//! outcomes.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use muster_api::{
    Time,
    store::{Beat, Entry, Feed, Guard, Key, WatchResponse, Write, commit_response::Outcome},
};
use muster_model::{Domain, EffectError, Failure, Reads, Topic, View};
use muster_telemetry::metrics::Counters;
use muster_text::clip;
use tokio::time::Instant;

use crate::{
    agenda::{Agenda, Interest, Trigger},
    mirror::{Mirror, Wakeups},
    retry::{LONGEST_BACKOFF, RetryState},
    tombstones::Tombstones,
};

/// How long to wait for a successful effect to show in the observations, before repeating the effect.
const EFFECT_REPEAT_DELAY: Duration = Duration::from_secs(10);
/// Conflicts are normal. This many in a row count as a failure, so that the key backs off.
const MAX_CONFLICTS: u32 = 20;

/// A hold expires after this long, so that one stuck key cannot stop all pruning. Rules give up waiting sooner.
const LONGEST_HOLD: Duration = Duration::from_secs(2 * 3600);

static FAILURES: LazyLock<Counters> = LazyLock::new(|| {
    Counters::new("reconcile_failures", "step", "Commits and effects that failed and will be retried")
        .starting(&["commit", "effect"])
});

/// The result of deciding one key: a transaction to commit, and the effects that follow it.
#[derive(Debug)]
pub struct Proposal<D: Domain> {
    /// The key.
    pub key: D::Key,
    /// The guarded reads of the decision.
    pub guards: Vec<Guard>,
    /// The writes of the decision.
    pub writes: Vec<Write>,
    /// What to perform once the store has accepted the guards and writes.
    pub effects: Vec<D::Effect>,
    /// The keys of `writes`, which the caller takes out of the proposal before it concludes it.
    written: Vec<Key>,
    trigger: Trigger,
    /// True if the rule asked for effects, even if they are held back.
    wants_effects: bool,
}

impl<D: Domain> Proposal<D> {
    /// The trace of the change that triggered the decision.
    pub fn traceparent(&self) -> &str {
        &self.trigger.traceparent
    }

    /// When the change that triggered the decision was committed.
    pub fn trigger_time(&self) -> Option<Time> {
        self.trigger.time
    }
}

/// Keeps the store from pruning tombstones that a key still needs. It covers every tombstone from `revision` on.
struct Hold {
    /// The revision of the oldest tombstone that the key needs.
    revision: i64,
    /// When the hold began, by the store's clock.
    since: Option<Time>,
}

/// One domain's keys, and the cache that they are decided from.
pub struct Engine<D: Domain> {
    domain: Arc<D>,
    mirror: Mirror<D::Key>,
    agenda: Agenda<D::Key>,
    retries: BTreeMap<D::Key, RetryState<D::Effect>>,
    /// The holds of keys whose decisions are not finished or not stored.
    holds: BTreeMap<D::Key, Hold>,
    tombstones: Tombstones,
    /// The subjects of the records that [`Self::load`] added. Those records are evicted when the engine is next idle.
    loaded_subjects: Vec<Key>,
    /// How many proposals the store has yet to answer.
    uncommitted: usize,
    /// The revision that the cache stands at, once the snapshot is whole.
    revision: Option<i64>,
}

impl<D: Domain> Engine<D> {
    /// An engine with an empty cache.
    pub fn new(domain: Arc<D>) -> Self {
        LazyLock::force(&FAILURES);
        Self {
            mirror: Mirror::new(domain.follows()),
            domain,
            agenda: Agenda::new(),
            retries: BTreeMap::new(),
            holds: BTreeMap::new(),
            tombstones: Tombstones::default(),
            loaded_subjects: Vec::new(),
            uncommitted: 0,
            revision: None,
        }
    }

    /// The kinds to watch.
    pub fn kinds(&self) -> Vec<String> {
        self.mirror.kinds()
    }

    /// The revision that the cache stands at, once the snapshot is whole.
    pub fn revision(&self) -> Option<i64> {
        self.revision
    }

    /// The feeds that the domain depends on.
    pub fn feeds(&self) -> Vec<Feed> {
        self.mirror.cache.feeds.values().cloned().collect()
    }

    /// The kinds without whose feeds the domain's records are stale.
    pub fn required_kinds(&self) -> Vec<String> {
        self.mirror.required_kinds().map(str::to_owned).collect()
    }

    /// How many entries and keys are held in memory.
    pub fn size(&self) -> usize {
        self.mirror.cache.size() + self.agenda.size() + self.retries.len() + self.holds.len()
    }

    /// Every change through this revision has been decided.
    pub fn decided_through(&self) -> Option<i64> {
        self.revision.map(|revision| self.agenda.oldest_due().map_or(revision, |due| revision.min(due - 1)))
    }

    /// The store may prune tombstones through this revision.
    pub fn settled_through(&self) -> Option<i64> {
        let now = self.mirror.cache.latest;
        let is_in_force = |hold: &&Hold| hold.since.is_none_or(|since| now < Some(since + LONGEST_HOLD));
        let held = self.holds.values().filter(is_in_force).map(|hold| hold.revision);
        let oldest_needed = held.chain(self.tombstones.oldest()).min();
        let decided = self.decided_through()?;
        Some(oldest_needed.map_or(decided, |needed| decided.min(needed - 1)))
    }

    /// Releases the tombstones that no feed can need any more.
    pub fn release_tombstones(&mut self) {
        if let Some((revision, decided)) = self.revision.zip(self.decided_through()) {
            self.tombstones.release(|| self.mirror.proofs(), revision, decided);
        }
    }

    /// Whether any key is due.
    pub fn has_work(&self) -> bool {
        self.revision.is_some() && self.agenda.oldest_due().is_some()
    }

    /// When [`Self::wake_retries`] next has something to do.
    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.values().filter_map(|retry| retry.retry_at).min()
    }

    /// Takes in one message of the watch.
    pub fn ingest(&mut self, response: WatchResponse) {
        if !self.has_work() && self.retries.is_empty() && self.uncommitted == 0 {
            // The evictions wake nobody, because the keys that needed these records have been decided.
            for subject in std::mem::take(&mut self.loaded_subjects) {
                self.mirror.evict_about(&subject, &mut Wakeups::default());
            }
        }
        for change in response.changes {
            let traceparent: Arc<str> = change.traceparent.into();
            for entry in &change.entries {
                self.ingest_entry(entry, &traceparent);
            }
            let mut wakeups = Wakeups::default();
            change.removed.iter().for_each(|key| self.mirror.remove(key, &mut wakeups));
            self.wake(wakeups, &Trigger { revision: change.revision, traceparent, time: None });
        }
        if response.synced {
            let ends_snapshot = self.revision.is_none();
            self.mirror.cache.incarnation = response.position.unwrap_or_default().incarnation;
            self.revision = response.position.map(|position| position.revision);
            if ends_snapshot {
                // No key has been decided yet, so the evictions wake nobody.
                self.mirror.evict_all(&mut Wakeups::default());
                self.wake(
                    Wakeups { keys: self.domain.standing_keys(), ..Wakeups::default() },
                    &self.internal_trigger(),
                );
            }
        }
    }

    fn ingest_entry(&mut self, entry: &Entry, traceparent: &Arc<str>) {
        let is_synced = self.revision.is_some();
        if is_synced {
            self.domain.witness(self.mirror.cache.body(entry.key()), entry);
        }
        let mut wakeups = Wakeups::default();
        self.mirror.put(entry, false, &mut wakeups);
        if self.mirror.is_tombstone(entry) {
            self.tombstones.add(entry.revision, entry.update_time.unwrap_or_default());
        }
        // During the snapshot the subject may be yet to come, so eviction waits until the snapshot is complete.
        if entry.ended && is_synced {
            self.mirror.evict_about(entry.subject.as_ref().unwrap_or(&Key::default()), &mut wakeups);
        }
        let time = entry.update_time.filter(|_| is_synced);
        self.wake(wakeups, &Trigger { revision: entry.revision, traceparent: traceparent.clone(), time });
    }

    /// The kind of record whose heartbeats must be passed to [`Self::ingest_beats`].
    pub fn listens_to(&self) -> Option<&'static str> {
        self.domain.listens_to()
    }

    /// Takes in heartbeats. Since `listening_since`, none can have been missed.
    pub fn ingest_beats(&mut self, beats: Vec<Beat>, listening_since: Option<Time>) {
        let kind = self.listens_to().unwrap_or_default();
        self.mirror.cache.listening_since = listening_since;
        let topics = beats.into_iter().filter_map(|beat| self.mirror.cache.hear(kind, beat)).collect();
        self.wake(Wakeups { topics, ..Wakeups::default() }, &self.internal_trigger());
    }

    /// Takes in whether effects are paused. `now` is the store's clock.
    pub fn set_effects_paused(&mut self, are_paused: bool, now: Time) {
        if std::mem::replace(&mut self.mirror.cache.effects_paused, are_paused) == are_paused {
            return;
        }
        self.wake(Wakeups { topics: vec![Topic::pause()], ..Wakeups::default() }, &self.internal_trigger());
        if !are_paused {
            self.mirror.cache.effects_resume_time = Some(now);
            // Retry at once the effects that failed because of the pause.
            self.wake_retries(Instant::now() + LONGEST_BACKOFF);
        }
    }

    /// Whether an entry is in memory.
    pub fn has(&self, key: &Key) -> bool {
        self.mirror.cache.revision(&key.kind, &key.id).is_some()
    }

    /// Adds an entry that a rule needed and the cache did not have, such as an ended record whose object has returned.
    pub fn load(&mut self, entry: &Entry) {
        let mut wakeups = Wakeups::default();
        self.mirror.put(entry, true, &mut wakeups);
        self.loaded_subjects.push(entry.subject.clone().unwrap_or_default());
        self.wake(wakeups, &self.internal_trigger());
    }

    /// Wakes the keys whose backoff is over.
    pub fn wake_retries(&mut self, now: Instant) {
        let trigger = self.internal_trigger();
        for (key, retry) in &mut self.retries {
            if retry.retry_at.take_if(|retry_at| *retry_at <= now).is_some() {
                retry.attempted.clear();
                retry.failure.take_if(|failure| matches!(failure, Failure::Commit(_)));
                self.agenda.wake(key.clone(), &trigger);
            }
        }
    }

    /// Decides the key that has been due longest. `None` if there is nothing to commit or perform, or if no key is due.
    pub fn propose(&mut self, now: Instant) -> Option<Proposal<D>> {
        let (key, trigger) = self.revision.and_then(|_| self.agenda.take_due())?;
        let retry = self.retries.get(&key);
        let mut view = View::new(&self.mirror.cache, retry.and_then(|retry| retry.failure.as_ref()));
        let decision = self.domain.decide(&key, &mut view);
        let reads = view.into_reads();

        // Effects depend on the decision's writes, so none are performed while those cannot be stored.
        let commit_failed = retry.is_some_and(RetryState::commit_failed);
        let is_repeat = retry.is_some_and(|retry| retry.performing || retry.attempted == decision.effects);
        let held_back = commit_failed || is_repeat;
        let wants_effects = !decision.effects.is_empty();
        let unfinished = wants_effects || !decision.writes.is_empty() || decision.deadline.is_some() || retry.is_some();
        self.register_interest(&key, &reads, decision.deadline, unfinished);
        let is_unstored = !decision.writes.is_empty() || commit_failed;
        match reads.oldest_tombstone.filter(|_| decision.keeps_tombstones || is_unstored) {
            Some(revision) => {
                let since = self.holds.get(&key).and_then(|hold| hold.since).or(self.mirror.cache.latest);
                self.holds.insert(key.clone(), Hold { revision, since })
            }
            None => self.holds.remove(&key),
        };
        if let Some(violation) = reads.violation {
            self.fail(key, Failure::Commit(violation), now);
            return None;
        }

        let effects = if held_back { Vec::new() } else { decision.effects };
        if decision.writes.is_empty() && effects.is_empty() {
            self.clear_retry(&key, wants_effects);
            return None;
        }
        let written: Vec<_> = decision.writes.iter().filter_map(Write::key).cloned().collect();
        self.mirror.cache.in_flight.extend(written.iter().cloned());
        self.uncommitted += 1;
        Some(Proposal {
            key,
            written,
            guards: reads.guards(),
            writes: decision.writes,
            effects,
            trigger,
            wants_effects,
        })
    }

    /// Takes in the outcome of a proposal's commit. Returns true if its effects should now be performed.
    pub fn conclude(&mut self, proposal: &Proposal<D>, outcome: &Outcome, now: Instant) -> bool {
        let key = proposal.key.clone();
        self.uncommitted = self.uncommitted.saturating_sub(1);
        for written in &proposal.written {
            self.mirror.cache.in_flight.remove(written);
        }
        if !outcome.rejection.is_empty() {
            self.fail(key, Failure::Commit(outcome.rejection.clone()), now);
            return false;
        }
        if let Some(conflict) = outcome.conflicts.first() {
            let retry = self.retries.entry(key.clone()).or_default();
            retry.conflicts += 1;
            if retry.conflicts < MAX_CONFLICTS {
                self.agenda.wake(key, &proposal.trigger);
            } else {
                self.fail(key, Failure::Commit(format!("{conflict} keeps changing under the reconciler")), now);
            }
            return false;
        }
        if let Some(retry) = self.retries.get_mut(&key) {
            retry.conflicts = 0;
        }
        if proposal.effects.is_empty() {
            self.clear_retry(&key, proposal.wants_effects);
            return false;
        }
        let retry = self.retries.entry(key).or_default();
        retry.attempted.clone_from(&proposal.effects);
        retry.performing = true;
        retry.retry_at = None;
        true
    }

    /// Takes in the result of a key's effects.
    pub fn performed(&mut self, key: D::Key, result: Result<(), EffectError>, now: Instant) {
        let retry = self.retries.entry(key.clone()).or_default();
        retry.performing = false;
        match result {
            Ok(()) => {
                let attempted = std::mem::take(&mut retry.attempted);
                *retry = RetryState { attempted, retry_at: Some(now + EFFECT_REPEAT_DELAY), ..RetryState::default() };
                self.agenda.wake(key, &self.internal_trigger());
            }
            Err(error) => {
                self.fail(key, Failure::Effect(EffectError { message: clip(error.message, 2048), ..error }), now)
            }
        }
    }

    fn fail(&mut self, key: D::Key, failure: Failure, now: Instant) {
        FAILURES.inc(if matches!(failure, Failure::Commit(_)) { "commit" } else { "effect" });
        tracing::warn!(?key, error = failure.message(), "cannot reconcile; will try again");
        let trigger = self.internal_trigger();
        let retry = self.retries.entry(key.clone()).or_default();
        retry.retry_at = Some(now + retry.backoff.delay());
        // Decide again, so that the rule can put the error on the record. But if the previous failure was a commit,
        // that very write is what failed this time, so wait for the backoff.
        if !retry.commit_failed() {
            self.agenda.wake(key, &trigger);
        }
        retry.failure = Some(failure);
    }

    /// Drops a key's retry state once there is nothing left to retry.
    fn clear_retry(&mut self, key: &D::Key, wants_effects: bool) {
        let is_over = |retry: &RetryState<_>| !wants_effects && !retry.performing && !retry.commit_failed();
        if self.retries.get(key).is_some_and(is_over) {
            self.retries.remove(key);
            // Decide again, to take the error off the record and to release the key's hold.
            self.agenda.wake(key.clone(), &self.internal_trigger());
        }
    }

    /// Records what wakes a key next. A key that found no entry and has nothing left to do is forgotten.
    fn register_interest(&mut self, key: &D::Key, reads: &Reads, deadline: Option<Time>, unfinished: bool) {
        let slowest_feed = reads.feeds.iter().min_by_key(|id| self.mirror.proof_of(id));
        let proof = slowest_feed.cloned().zip(deadline);
        let interest = Interest { topics: reads.topics.iter().copied().collect(), proof };
        self.agenda.set_interest(key, (reads.found_any || unfinished).then_some(interest));
    }

    fn wake(&mut self, wakeups: Wakeups<D::Key>, trigger: &Trigger) {
        wakeups.keys.into_iter().for_each(|key| self.agenda.wake(key, trigger));
        wakeups.topics.into_iter().for_each(|topic| self.agenda.wake_readers(topic, trigger));
        for id in wakeups.feeds {
            if let Some(through) = self.mirror.proof_of(&id) {
                self.agenda.wake_proven(&id, through, trigger);
            }
        }
        if wakeups.feeds_added_or_removed {
            self.agenda.wake_all_awaiting_proof(trigger);
            self.agenda.wake_readers(Topic::feeds(), trigger);
        }
    }

    /// The trigger for a wakeup that no change caused. Such keys are decided after those that changes woke.
    fn internal_trigger(&self) -> Trigger {
        Trigger { revision: self.revision.unwrap_or_default() + 1, ..Trigger::default() }
    }
}
