//! What all of one run shares: the clock, and the journal of what happens.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use muster_api::Time;
use muster_invariants::{Checker, Event, Setup};
use parking_lot::Mutex;
use tokio::time::Instant;

/// The namespace that Muster manages.
pub(crate) const MANAGED: &str = "managed";
/// One that it only tracks.
pub(crate) const TRACKED: &str = "tracked";
/// How long every policy lets a Node be unready.
pub(crate) const NODE_TIMEOUT: Duration = Duration::from_secs(20);
/// A proof is up to two rounds of a watch old, and three if one of them ended just after a change.
const GAP_MARGIN: Duration = Duration::from_secs(26);
/// The start of 2026. It is in the past, because a drain compares pods' times with the real clock.
const EPOCH_SECONDS: i64 = 1_767_225_600;

pub(crate) struct Recorder {
    pub began: Instant,
    pub checker: Mutex<Checker>,
    /// All that happens in words, if that is wanted.
    trace: Option<Mutex<Vec<String>>>,
    digest: Mutex<DefaultHasher>,
}

impl Recorder {
    pub(crate) fn new(skew: Duration, keep_trace: bool) -> Self {
        let setup = Setup {
            managed_namespaces: vec![MANAGED.to_owned()],
            node_timeout: NODE_TIMEOUT,
            skew,
            gap_margin: GAP_MARGIN,
            are_harms_noted: true,
        };
        let (checker, trace) = (Mutex::new(Checker::new(setup)), keep_trace.then(Mutex::default));
        Self { began: Instant::now(), checker, trace, digest: Mutex::default() }
    }

    /// The cluster's clock, which is the true one.
    pub(crate) fn now(&self) -> Time {
        Time::from_micros(EPOCH_SECONDS * 1_000_000) + self.began.elapsed()
    }

    pub(crate) fn note(&self, event: Event) {
        let now = self.now();
        let mut digest = self.digest.lock();
        now.hash(&mut *digest);
        if let Event::Commit { written, .. } = &event {
            written.iter().for_each(|entry| entry.body.hash(&mut *digest));
        }
        self.checker.lock().note(now, event);
    }

    pub(crate) fn log(&self, words: impl FnOnce() -> String) {
        if let Some(trace) = &self.trace {
            trace.lock().push(format!("{:8.3} {}", self.began.elapsed().as_secs_f64(), words()));
        }
    }

    pub(crate) fn trace(&self) -> Vec<String> {
        self.trace.as_ref().map(|trace| trace.lock().clone()).unwrap_or_default()
    }

    /// A hash of every event's time and of every byte that was committed.
    pub(crate) fn digest(&self) -> u64 {
        self.digest.lock().finish()
    }
}
