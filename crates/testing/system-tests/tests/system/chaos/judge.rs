//! Telling the shared checker what the witness and the archive hold.

use std::time::Duration;

use muster_api::Time;
use muster_invariants::{Event, Journal, Point, Terms};

use super::{archive::Archive, witness::Witness};

pub struct Judge {
    pub journal: Journal,
    /// How many eras, and how many commits of the last, the journal has been told.
    told: (usize, usize),
    /// How many versions of objects it has been told, and how many of those were Muster's writes.
    pub versions: (usize, usize),
}

impl Judge {
    pub fn new(history_lost: &[Time]) -> Self {
        let mut journal = Journal::new(Terms {
            managed_namespaces: vec!["default".into()],
            node_timeout: Duration::from_secs(300),
            // There is one clock, but the witness hears of a change a little after it is made.
            skew: Duration::from_secs(2),
        });
        history_lost.iter().for_each(|at| journal.note(*at, Event::HistoryLost));
        Self { journal, told: (0, 0), versions: (0, 0) }
    }

    /// Passes on what is new.
    pub fn hear(&mut self, witness: &mut Witness, archive: &Archive) {
        for sighting in witness.take() {
            let (json, deleted, by_muster) = (sighting.object, sighting.is_deleted, sighting.is_by_muster);
            self.journal.note(sighting.time, Event::Version { json, deleted, by_muster });
            self.versions = (self.versions.0 + 1, self.versions.1 + usize::from(by_muster));
        }
        for (number, era) in archive.eras.iter().enumerate().skip(self.told.0) {
            if number > self.told.0 {
                self.journal.note(
                    era.began,
                    Event::DatabaseRestored(Point { era: number - 1, revision: era.inherited as i64 }),
                );
                self.told = (number, era.inherited);
            }
            for commit in &era.commits[self.told.1..] {
                // The log does not say who wrote.
                self.journal.note(commit.time, Event::commit(commit.revision, &commit.record, false));
            }
            self.told.1 = era.commits.len();
        }
    }

    /// How the records differ from the cluster, or else the write that was made less than `quiet` ago.
    pub fn unrest(&self, quiet: Duration) -> Vec<String> {
        let now = Time::from(jiff::Timestamp::now());
        let recent = self.journal.last_write().filter(|(at, _)| now.since(*at) < quiet);
        let recent = recent.map(|(at, what)| format!("{what} was written at {at}"));
        self.journal.drift().iter().map(ToString::to_string).chain(recent).collect()
    }
}
