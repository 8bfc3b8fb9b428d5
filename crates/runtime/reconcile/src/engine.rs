//! The loop's bookkeeping, with no I/O: changes go in, proposals come out, and their outcomes go in again.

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
use muster_store_client::Backoff;
use muster_telemetry::metrics::Counters;
use muster_text::clip;
use tokio::time::Instant;

use crate::{
    agenda::{Agenda, Interest, Prompt},
    graves::Graves,
    mirror::{Mirror, Stir},
};

/// How long the watch gets to show an effect's result before the effect is repeated.
const CONFIRMATION: Duration = Duration::from_secs(10);
/// Conflicts are normal. This many in a row are treated as a failure, so that they cannot spin.
const CONFLICTS: u32 = 20;
/// The longest wait before a failed commit or effect is tried again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// A hold lapses after this long, so that one stuck key cannot stop pruning for all. Rules give up waiting sooner.
const LONGEST_HOLD: Duration = Duration::from_secs(2 * 3600);

static FAILURES: LazyLock<Counters> = LazyLock::new(|| {
    Counters::new("reconcile_failures", "step", "Commits and effects that failed and will be retried")
        .starting(&["commit", "effect"])
});

/// What one key wants done.
#[derive(Debug)]
pub struct Proposal<D: Domain> {
    /// The key.
    pub key: D::Key,
    /// What it read.
    pub guards: Vec<Guard>,
    /// What it writes.
    pub writes: Vec<Write>,
    /// What to perform once the store has accepted the guards and writes.
    pub effects: Vec<D::Effect>,
    written: Vec<Key>,
    prompt: Prompt,
    wants_effects: bool,
}

impl<D: Domain> Proposal<D> {
    /// The trace of the change that prompted it.
    pub fn traceparent(&self) -> &str {
        &self.prompt.traceparent
    }

    /// When the change that prompted it was committed.
    pub fn prompt_time(&self) -> Option<Time> {
        self.prompt.time
    }
}

/// Kept only for keys that are failing or have effects under way.
struct Trouble<E> {
    failure: Option<Failure>,
    backoff: Backoff,
    conflicts: u32,
    /// When to try again.
    retry_at: Option<Instant>,
    /// The effects last begun. They are not begun again before `retry_at`.
    attempted: Vec<E>,
    performing: bool,
}

impl<E> Default for Trouble<E> {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), LONGEST_BACKOFF);
        Self { failure: None, backoff, conflicts: 0, retry_at: None, attempted: Vec::new(), performing: false }
    }
}

/// A key's need for the last states of deleted objects. The store prunes none from its revision on, for any key.
struct Hold {
    /// The revision of the oldest that it needs.
    revision: i64,
    /// The store's time when the key began to need any.
    since: Option<Time>,
}

/// One domain's keys, and the cache that they are decided from.
pub struct Engine<D: Domain> {
    domain: Arc<D>,
    mirror: Mirror<D::Key>,
    agenda: Agenda<D::Key>,
    troubles: BTreeMap<D::Key, Trouble<D::Effect>>,
    /// For keys with unfinished business, the tombstones that they still need.
    holds: BTreeMap<D::Key, Hold>,
    graves: Graves,
    /// The subjects of recalled records, which are dropped again once nothing is going on.
    recalled: Vec<Key>,
    /// How many proposals the store has yet to answer.
    unanswered: usize,
    /// The revision that the cache stands at, once the snapshot is whole.
    revision: Option<i64>,
}

impl<D: Domain> Engine<D> {
    /// An engine that has seen nothing.
    pub fn new(domain: Arc<D>) -> Self {
        LazyLock::force(&FAILURES);
        Self {
            mirror: Mirror::new(domain.follows()),
            domain,
            agenda: Agenda::new(),
            troubles: BTreeMap::new(),
            holds: BTreeMap::new(),
            graves: Graves::default(),
            recalled: Vec::new(),
            unanswered: 0,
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

    /// How many entries and keys are held in memory.
    pub fn size(&self) -> usize {
        self.mirror.cache.size() + self.agenda.size() + self.troubles.len() + self.holds.len()
    }

    /// Every change through this revision has been decided.
    pub fn decided_through(&self) -> Option<i64> {
        self.revision.map(|revision| self.agenda.oldest_due().map_or(revision, |due| revision.min(due - 1)))
    }

    /// No observation through this revision is needed after its object has gone.
    pub fn settled_through(&self) -> Option<i64> {
        let is_in_force =
            |hold: &&Hold| hold.since.is_none_or(|since| self.mirror.cache.latest < Some(since + LONGEST_HOLD));
        let held = self.holds.values().filter(is_in_force).map(|hold| hold.revision).chain(self.graves.oldest());
        self.decided_through().map(|decided| held.map(|held| held - 1).fold(decided, i64::min))
    }

    /// Lets go of the last states that no feed can bring a use for any more.
    pub fn release_tombstones(&mut self) {
        if let Some((revision, decided)) = self.revision.zip(self.decided_through()) {
            self.graves.release(|| self.mirror.proofs(), revision, decided);
        }
    }

    /// Whether [`Self::propose`] has anything to look at.
    pub fn has_work(&self) -> bool {
        self.revision.is_some() && self.agenda.oldest_due().is_some()
    }

    /// When [`Self::wake_retries`] next has something to do.
    pub fn next_retry(&self) -> Option<Instant> {
        self.troubles.values().filter_map(|trouble| trouble.retry_at).min()
    }

    /// Takes in one message of the watch.
    pub fn ingest(&mut self, response: WatchResponse) {
        if !self.has_work() && self.troubles.is_empty() && self.unanswered == 0 {
            // Nobody is woken: those who asked for these records have had their answer.
            std::mem::take(&mut self.recalled)
                .iter()
                .for_each(|subject| self.mirror.evict_about(subject, &mut Stir::default()));
        }
        for change in response.changes {
            let traceparent: Arc<str> = change.traceparent.into();
            for entry in &change.entries {
                let (mut stir, time) = (Stir::default(), self.revision.and(entry.update_time));
                if self.revision.is_some() {
                    self.domain.witness(self.mirror.cache.body(entry.key()), entry);
                }
                self.mirror.put(entry, false, &mut stir);
                if self.mirror.is_tombstone(entry) {
                    self.graves.add(entry.revision, entry.update_time.unwrap_or_default());
                }
                if entry.ended && self.revision.is_some() {
                    self.mirror.evict_about(entry.subject.as_ref().unwrap_or(&Key::default()), &mut stir);
                }
                self.wake(stir, &Prompt { revision: entry.revision, traceparent: traceparent.clone(), time });
            }
            let mut stir = Stir::default();
            change.removed.iter().for_each(|key| self.mirror.remove(key, &mut stir));
            self.wake(stir, &Prompt { revision: change.revision, traceparent, time: None });
        }
        if response.synced {
            if self.revision.is_none() {
                // Nothing has been decided yet, so there is nobody to wake.
                self.mirror.evict_all(&mut Stir::default());
            }
            self.mirror.cache.incarnation = response.position.unwrap_or_default().incarnation;
            let position = response.position.map(|position| position.revision);
            if std::mem::replace(&mut self.revision, position).is_none() {
                self.wake(Stir { keys: self.domain.standing_keys(), ..Stir::default() }, &self.own_prompt());
            }
        }
    }

    /// The kind of record whose beats must be passed to [`Self::ingest_beats`].
    pub fn listens_to(&self) -> Option<&'static str> {
        self.domain.listens_to()
    }

    /// Takes in beats, and since when they could have been heard with no break.
    pub fn ingest_beats(&mut self, beats: Vec<Beat>, listening_since: Option<Time>) {
        let kind = self.listens_to().unwrap_or_default();
        self.mirror.cache.listening_since = listening_since;
        let topics = beats.into_iter().filter_map(|beat| self.mirror.cache.hear(kind, beat)).collect();
        self.wake(Stir { topics, ..Stir::default() }, &self.own_prompt());
    }

    /// Takes in whether effects are paused. `now` is the store's clock.
    pub fn set_effects_paused(&mut self, are_paused: bool, now: Time) {
        if std::mem::replace(&mut self.mirror.cache.effects_paused, are_paused) == are_paused {
            return;
        }
        self.wake(Stir { topics: vec![Topic::pause()], ..Stir::default() }, &self.own_prompt());
        if !are_paused {
            self.mirror.cache.effects_resume_time = Some(now);
            // The effects that the pause held back need not wait out their back-off.
            self.wake_retries(Instant::now() + LONGEST_BACKOFF);
        }
    }

    /// Whether an entry is in memory.
    pub fn has(&self, key: &Key) -> bool {
        self.mirror.cache.revision(&key.kind, &key.id).is_some()
    }

    /// Takes in an entry that was not in memory, such as an ended record whose object has returned.
    pub fn load(&mut self, entry: &Entry) {
        let mut stir = Stir::default();
        self.mirror.put(entry, true, &mut stir);
        self.recalled.push(entry.subject.clone().unwrap_or_default());
        self.wake(stir, &self.own_prompt());
    }

    /// Makes the keys due whose back-off is over.
    pub fn wake_retries(&mut self, now: Instant) {
        let prompt = self.own_prompt();
        for (key, trouble) in &mut self.troubles {
            if trouble.retry_at.take_if(|retry_at| *retry_at <= now).is_some() {
                trouble.attempted.clear();
                trouble.failure.take_if(|failure| matches!(failure, Failure::Commit(_)));
                self.agenda.wake(key.clone(), &prompt);
            }
        }
    }

    /// Decides the key that has waited longest. `None` if it wants nothing done, or if none is due.
    pub fn propose(&mut self, now: Instant) -> Option<Proposal<D>> {
        let (key, prompt) = self.revision.and_then(|_| self.agenda.take_due())?;
        let trouble = self.troubles.get(&key);
        let mut view = View::new(&self.mirror.cache, trouble.and_then(|trouble| trouble.failure.as_ref()));
        let decision = self.domain.decide(&key, &mut view);
        let reads = view.into_reads();

        // Effects follow from the writes, so none are performed while those cannot be stored.
        let is_refused = trouble.is_some_and(|trouble| matches!(trouble.failure, Some(Failure::Commit(_))));
        let held_back =
            is_refused || trouble.is_some_and(|trouble| trouble.performing || trouble.attempted == decision.effects);
        let wants_effects = !decision.effects.is_empty();
        let unfinished =
            wants_effects || !decision.writes.is_empty() || decision.deadline.is_some() || trouble.is_some();
        self.remember(&key, &reads, decision.deadline, unfinished);
        let is_unstored = !decision.writes.is_empty() || is_refused;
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
            self.recover(&key, wants_effects);
            return None;
        }
        let written: Vec<_> = decision.writes.iter().filter_map(Write::key).cloned().collect();
        self.mirror.cache.in_flight.extend(written.iter().cloned());
        self.unanswered += 1;
        Some(Proposal { key, written, guards: reads.guards(), writes: decision.writes, effects, prompt, wants_effects })
    }

    /// Takes in what the store made of a proposal. Returns true if its effects should now be performed.
    pub fn conclude(&mut self, proposal: &Proposal<D>, outcome: &Outcome, now: Instant) -> bool {
        let key = proposal.key.clone();
        self.unanswered = self.unanswered.saturating_sub(1);
        for written in &proposal.written {
            self.mirror.cache.in_flight.remove(written);
        }
        if !outcome.rejection.is_empty() {
            self.fail(key, Failure::Commit(outcome.rejection.clone()), now);
            return false;
        }
        if let Some(conflict) = outcome.conflicts.first() {
            let trouble = self.troubles.entry(key.clone()).or_default();
            trouble.conflicts += 1;
            if trouble.conflicts < CONFLICTS {
                self.agenda.wake(key, &proposal.prompt);
            } else {
                self.fail(key, Failure::Commit(format!("{conflict} keeps changing under the reconciler")), now);
            }
            return false;
        }
        if let Some(trouble) = self.troubles.get_mut(&key) {
            trouble.conflicts = 0;
        }
        if proposal.effects.is_empty() {
            self.recover(&key, proposal.wants_effects);
            return false;
        }
        let trouble = self.troubles.entry(key).or_default();
        (trouble.attempted, trouble.performing, trouble.retry_at) = (proposal.effects.clone(), true, None);
        true
    }

    /// Takes in the result of a key's effects.
    pub fn performed(&mut self, key: D::Key, result: Result<(), EffectError>, now: Instant) {
        let trouble = self.troubles.entry(key.clone()).or_default();
        trouble.performing = false;
        match result {
            Ok(()) => {
                let attempted = std::mem::take(&mut trouble.attempted);
                *trouble = Trouble { attempted, retry_at: Some(now + CONFIRMATION), ..Trouble::default() };
                self.agenda.wake(key, &self.own_prompt());
            }
            Err(error) => {
                self.fail(key, Failure::Effect(EffectError { message: clip(error.message, 2048), ..error }), now)
            }
        }
    }

    fn fail(&mut self, key: D::Key, failure: Failure, now: Instant) {
        FAILURES.inc(if matches!(failure, Failure::Commit(_)) { "commit" } else { "effect" });
        tracing::warn!(?key, error = failure.message(), "cannot reconcile; will try again");
        let prompt = self.own_prompt();
        let trouble = self.troubles.entry(key.clone()).or_default();
        trouble.retry_at = Some(now + trouble.backoff.delay());
        // Decide once more to put the error on the record, unless that is the very write that failed.
        if !matches!(trouble.failure.replace(failure), Some(Failure::Commit(_))) {
            self.agenda.wake(key, &prompt);
        }
    }

    /// Forgets a key's trouble once there is nothing left to retry.
    fn recover(&mut self, key: &D::Key, wants_effects: bool) {
        let is_over = |trouble: &Trouble<_>| {
            !wants_effects && !trouble.performing && !matches!(trouble.failure, Some(Failure::Commit(_)))
        };
        if self.troubles.get(key).is_some_and(is_over) {
            self.troubles.remove(key);
            // Once more, to take the error off the record and release what the key held.
            self.agenda.wake(key.clone(), &self.own_prompt());
        }
    }

    fn remember(&mut self, key: &D::Key, reads: &Reads, deadline: Option<Time>, unfinished: bool) {
        let through = |id: &String| self.mirror.cache.feeds.get(id).and_then(|feed| feed.confirmed_through);
        let proof = reads.feeds.iter().min_by_key(|id| through(id)).cloned().zip(deadline);
        let interest = Interest { topics: reads.topics.iter().copied().collect(), proof };
        self.agenda.set_interest(key, (reads.found_any || unfinished).then_some(interest));
    }

    fn wake(&mut self, stir: Stir<D::Key>, prompt: &Prompt) {
        stir.keys.into_iter().for_each(|key| self.agenda.wake(key, prompt));
        stir.topics.into_iter().for_each(|topic| self.agenda.wake_readers(topic, prompt));
        for id in stir.feeds {
            if let Some(through) = self.mirror.cache.feeds.get(&id).and_then(|feed| feed.confirmed_through) {
                self.agenda.wake_proven(&id, through, prompt);
            }
        }
        if stir.feeds_reshaped {
            self.agenda.wake_all_awaiting_proof(prompt);
        }
    }

    /// A prompt that no change caused. It goes behind all that did.
    fn own_prompt(&self) -> Prompt {
        Prompt { revision: self.revision.unwrap_or_default() + 1, ..Prompt::default() }
    }
}
