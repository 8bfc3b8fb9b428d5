//! Checking a feed against a fresh list, without disturbing its watch.
//!
//! The list may be ahead of the watch or behind it, so a difference is only a suspicion. It is drift if the watch
//! still has said nothing about that object once it has caught up with the list.

use std::collections::HashSet;

use muster_api::Time;
use muster_observe::Sighting;

use crate::{ledger::Ledger, source::Page};

#[derive(Default)]
pub(crate) struct Audit {
    /// The list says nothing of what came after this.
    pub began: Time,
    listed: HashSet<String>,
    suspects: HashSet<String>,
    /// Objects that the watch has spoken of since the audit began.
    touched: HashSet<String>,
    /// When the last page arrived.
    finished: Option<Time>,
}

impl Audit {
    pub(crate) fn new(began: Time) -> Self {
        Self { began, ..Self::default() }
    }

    pub(crate) fn touch(&mut self, uid: &str) {
        self.touched.insert(uid.to_owned());
    }

    pub(crate) fn compare(&mut self, page: &Page, ledger: &Ledger, sighting: Sighting<'_>) {
        for folded in page.items.iter().filter_map(|item| ledger.fold(item.get(), sighting).ok()) {
            if folded.changed {
                self.suspects.insert(folded.observation.uid.clone());
            }
            self.listed.insert(folded.observation.uid);
        }
        if page.metadata.next.is_empty() {
            self.suspects.extend(ledger.missing_from(&std::mem::take(&mut self.listed)));
            self.finished = Some(sighting.now);
        }
    }

    /// How many objects have drifted. `None` until the watch has caught up with the list.
    pub(crate) fn drift(&self, confirmed_through: Time) -> Option<usize> {
        (self.finished? <= confirmed_through).then(|| self.suspects.difference(&self.touched).count())
    }
}
