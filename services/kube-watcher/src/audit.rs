//! Checking a feed against a fresh list, without disturbing its watch.
//!
//! The list may be ahead of the watch or behind it, so an object that differs is only a suspect. A suspect has drifted
//! if the watch catches up with the list and has still sent no event for the object.
//!
//! An observation also differs from the list if another release, or other settings, kept other fields of the object.
//! The watch lost nothing then, so the audit just refreshes the observation.

use std::{cmp::Ordering, collections::HashSet, future::pending, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use muster_api::{Time, store::Observation};
use muster_observe::{FoldContext, Folded, version_order};
use tokio::time::{Instant, sleep};

use crate::{
    collection::{Error, Page},
    live_objects::LiveObjects,
};

const PAGE_PAUSE: Duration = Duration::from_millis(200);
/// How soon a failed audit is retried if observations are waiting to be refreshed.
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
    /// When the list was requested.
    began: Time,
    /// `None` once every page has arrived.
    pages: Option<Pages>,
    /// The UIDs in the pages so far.
    listed: HashSet<String>,
    /// The UIDs of the objects on which the list and the observations differ.
    suspects: HashSet<String>,
    /// The UIDs for which the watch has sent an event since the audit began.
    touched: HashSet<String>,
    /// When the last page arrived.
    finished: Option<Time>,
}

impl Auditor {
    /// The first audit is due one interval after a list last `agreed` with the feed, so restarts do not postpone it.
    /// A random delay keeps the feeds from all listing at once.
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

    /// Notes that every observation has been made or refreshed by this watcher.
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

    /// Notes that the watch has sent an event for an object.
    pub(crate) fn touch(&mut self, uid: &str) {
        if let Some(audit) = &mut self.current {
            audit.touched.insert(uid.to_owned());
        }
    }

    /// The next page of the running audit's list. It never returns if no page is expected.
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

    /// Compares one page with the observations, which are current up to `checkpoint`. Returns the observations to refresh.
    pub(crate) fn compare(
        &mut self,
        page: Result<Page, Error>,
        objects: &LiveObjects,
        fold_context: FoldContext<'_>,
        checkpoint: &str,
    ) -> Vec<Observation> {
        let (Ok(page), Some(audit)) = (&page, &mut self.current) else {
            let error = page.err().map(tracing::field::display);
            tracing::warn!(kind = objects.source().kind, error, "an audit failed; the next will try again");
            if self.may_be_outdated {
                self.due = Instant::now() + REFRESH_RETRY;
            }
            self.abandon();
            return Vec::new();
        };
        let mut refreshed = Vec::new();
        for folded in page.items.iter().filter_map(|item| objects.fold(item.get(), fold_context).ok()) {
            let uid = folded.observation.uid.clone();
            // What the watch has sent since the audit began may be newer than the list.
            if folded.changed && !audit.touched.contains(&uid) {
                if was_already_folded(&folded, objects, self.may_be_outdated.then_some(checkpoint)) {
                    refreshed.push(folded.observation);
                } else {
                    audit.suspects.insert(uid.clone());
                }
            }
            audit.listed.insert(uid);
        }
        if page.metadata.next.is_empty() {
            audit.suspects.extend(objects.missing_from(&std::mem::take(&mut audit.listed)));
            audit.finished = Some(fold_context.now);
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
/// An observation stores the version at which a kept field last changed. If an earlier watcher kept fewer fields, it
/// may have folded later versions without storing them. `outdated_through` is then the checkpoint, and otherwise `None`.
fn was_already_folded(listed: &Folded, objects: &LiveObjects, outdated_through: Option<&str>) -> bool {
    let Some(stored) = objects.get(&listed.observation.uid) else { return false };
    let is_later = version_order(&listed.version, &stored.resource_version).is_some_and(Ordering::is_ge);
    let was_passed =
        outdated_through.and_then(|checkpoint| version_order(checkpoint, &listed.version)).is_some_and(Ordering::is_ge);
    listed.version == stored.resource_version || (is_later && was_passed)
}
