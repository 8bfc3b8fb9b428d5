//! Telling the shared checker what the journal, the object history and the change log hold.

use std::time::Duration;

use muster_api::Time;
use muster_invariants::{Checker, Event, Point, Setup};

use super::{change_log::ChangeLogCopy, journal::Journal, object_history::ObjectHistory};

pub struct Checking {
    pub checker: Checker,
    /// How many eras, and how many commits of the last, the checker has been told.
    told: (usize, usize),
    /// How many versions of objects it has been told, and how many of those were Muster's writes.
    pub versions: (usize, usize),
}

impl Checking {
    pub fn new(history_lost: &[Time]) -> Self {
        let mut checker = Checker::new(Setup {
            managed_namespaces: vec!["default".into()],
            node_timeout: Duration::from_secs(300),
            // There is one clock, but the witness hears of a change a little after it is made.
            skew: Duration::from_secs(2),
            // An API server that has just started can be slow to list on a busy machine.
            gap_margin: Duration::from_secs(60),
            are_harms_noted: false,
        });
        history_lost.iter().for_each(|at| checker.note(*at, Event::HistoryLost));
        Self { checker, told: (0, 0), versions: (0, 0) }
    }

    /// Passes on what is new.
    pub fn catch_up(&mut self, journal: &Journal, objects: &mut ObjectHistory, change_log: &ChangeLogCopy) {
        journal.take().into_iter().for_each(|(at, event)| self.checker.note(at, event));
        for seen in objects.take() {
            let (json, deleted, by_muster) = (seen.object, seen.is_deleted, seen.is_by_muster);
            self.checker.note(seen.time, Event::Version { json, deleted, by_muster });
            self.versions = (self.versions.0 + 1, self.versions.1 + usize::from(by_muster));
        }
        for (number, era) in change_log.eras.iter().enumerate().skip(self.told.0) {
            if number > self.told.0 {
                self.checker.note(
                    era.began,
                    Event::DatabaseRestored(Point { era: number - 1, revision: era.inherited as i64 }),
                );
                self.told = (number, era.inherited);
            }
            for commit in &era.commits[self.told.1..] {
                // The log does not say who wrote.
                self.checker.note(commit.time, Event::commit(commit.revision, &commit.record, false));
            }
            self.told.1 = era.commits.len();
        }
    }

    /// How the records differ from the cluster, or else the write that was made less than `quiet` ago.
    pub fn unsettled(&self, quiet: Duration) -> Vec<String> {
        let now = Time::from(jiff::Timestamp::now());
        let recent = self.checker.last_write().filter(|(at, _)| now.since(*at) < quiet);
        let recent = recent.map(|(at, what)| format!("{what} was written at {at}"));
        self.checker.drift().iter().map(ToString::to_string).chain(recent).collect()
    }
}
