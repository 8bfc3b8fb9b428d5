//! Checking a feed against a fresh list, without disturbing its watch.
//!
//! The list may be ahead of the watch or behind it, so a difference is only a suspicion. It is drift if the watch
//! still has said nothing about that object once it has caught up with the list.
//!
//! An observation also differs from the list if another release, or other settings, kept other fields of the object.
//! The watch lost nothing then, so the audit brings that observation up to date and suspects nothing.

use std::{collections::HashSet, future::pending, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use muster_api::{Time, store::Observation};
use muster_observe::{Folded, Sighting};
use tokio::time::{Instant, sleep};

use crate::{
    feed::reaches,
    ledger::Ledger,
    source::{Error, Page},
};

const PAGE_PAUSE: Duration = Duration::from_millis(200);
/// How soon an audit that has outdated observations to refresh is tried again after a failure.
const REFRESH_RETRY: Duration = Duration::from_secs(15);

type Pages = BoxStream<'static, Result<Page, Error>>;

/// The audits of one feed.
pub(crate) struct Auditor {
    interval: Duration,
    due: Instant,
    current: Option<Audit>,
    /// Whether the observations may have been made by another release, or with other settings.
    may_be_outdated: bool,
}

#[derive(Default)]
struct Audit {
    /// The list says nothing of what came after this.
    began: Time,
    /// `None` once they have all arrived.
    pages: Option<Pages>,
    listed: HashSet<String>,
    suspects: HashSet<String>,
    /// Objects that the watch has spoken of since the audit began.
    touched: HashSet<String>,
    /// When the last page arrived.
    finished: Option<Time>,
}

impl Auditor {
    /// The first is counted from when a list last `agreed`, so that restarts do not put it off, and is spread so that
    /// feeds do not list together.
    pub(crate) fn new(interval: Duration, agreed: Option<Time>, now: Time) -> Self {
        let due_in = agreed.map_or(interval, |agreed| (agreed + interval).since(now));
        let due = Instant::now() + due_in + interval.mul_f64(0.05 * fastrand::f64());
        Self { interval, due, current: None, may_be_outdated: false }
    }

    /// Makes an audit due at once, to refresh the observations.
    pub(crate) fn expect_outdated_observations(&mut self) {
        self.may_be_outdated = true;
        self.due = Instant::now();
    }

    /// Says that every observation has been made or refreshed by this watcher.
    pub(crate) fn expect_current_observations(&mut self) {
        if std::mem::take(&mut self.may_be_outdated) {
            self.due = Instant::now() + self.interval.mul_f64(1.0 + 0.05 * fastrand::f64());
        }
    }

    pub(crate) fn begin_if_due(&mut self, now: Time, list: impl FnOnce() -> Pages) {
        if self.current.is_none() && Instant::now() >= self.due {
            self.due = Instant::now() + self.interval;
            let slowly = async |page| {
                sleep(PAGE_PAUSE).await;
                page
            };
            self.current = Some(Audit { began: now, pages: Some(list().then(slowly).boxed()), ..Audit::default() });
        }
    }

    pub(crate) fn abandon(&mut self) {
        self.current = None;
    }

    /// Notes that the watch has spoken of an object.
    pub(crate) fn touch(&mut self, uid: &str) {
        if let Some(audit) = &mut self.current {
            audit.touched.insert(uid.to_owned());
        }
    }

    /// Waits for ever if none is to come.
    pub(crate) async fn next_page(&mut self) -> Result<Page, Error> {
        if let Some(audit) = &mut self.current {
            if let Some(pages) = &mut audit.pages
                && let Some(page) = pages.next().await
            {
                return page;
            }
            audit.pages = None;
        }
        pending().await
    }

    /// Compares one page with the ledger, whose watch has reached `checkpoint`. Returns the observations to refresh.
    pub(crate) fn compare(
        &mut self,
        page: Result<Page, Error>,
        ledger: &Ledger,
        sighting: Sighting<'_>,
        checkpoint: &str,
    ) -> Vec<Observation> {
        let (Ok(page), Some(audit)) = (&page, &mut self.current) else {
            let error = page.err().map(tracing::field::display);
            tracing::warn!(kind = ledger.kind().kind, error, "an audit failed; the next will try again");
            if self.may_be_outdated {
                self.due = Instant::now() + REFRESH_RETRY;
            }
            self.abandon();
            return Vec::new();
        };
        let mut refreshed = Vec::new();
        for folded in page.items.iter().filter_map(|item| ledger.fold(item.get(), sighting).ok()) {
            let uid = folded.observation.uid.clone();
            // What the watch has sent since the audit began may be newer than the list.
            if folded.changed && !audit.touched.contains(&uid) {
                if was_already_folded(&folded, ledger, self.may_be_outdated.then_some(checkpoint)) {
                    refreshed.push(folded.observation);
                } else {
                    audit.suspects.insert(uid.clone());
                }
            }
            audit.listed.insert(uid);
        }
        if page.metadata.next.is_empty() {
            audit.suspects.extend(ledger.missing_from(&std::mem::take(&mut audit.listed)));
            audit.finished = Some(sighting.now);
        }
        refreshed
    }

    /// Ends the audit once the watch has caught up with its list. Returns how many objects drifted, and when it began.
    pub(crate) fn conclude(&mut self, confirmed_through: Time) -> Option<(usize, Time)> {
        let audit = self.current.take_if(|audit| audit.finished.is_some_and(|time| time <= confirmed_through))?;
        Some((audit.suspects.difference(&audit.touched).count(), audit.began))
    }
}

/// Whether the watch had already delivered the listed version of an object, so that only the way of folding differs.
///
/// An observation has the version at which a kept field last changed. So if other fields were kept then, any later
/// version up to the checkpoint may have passed with no trace. `outdated_through` is the checkpoint in that case.
fn was_already_folded(listed: &Folded, ledger: &Ledger, outdated_through: Option<&str>) -> bool {
    let Some(stored) = ledger.get(&listed.observation.uid) else { return false };
    let is_later = reaches(&listed.version, &stored.resource_version) == Some(true);
    let was_passed = outdated_through.is_some_and(|checkpoint| reaches(checkpoint, &listed.version) == Some(true));
    listed.version == stored.resource_version || (is_later && was_passed)
}
