//! Checking a feed against a fresh list, without disturbing its watch.
//!
//! The list may be ahead of the watch or behind it, so a difference is only a suspicion. It is drift if the watch
//! still has said nothing about that object once it has caught up with the list.

use std::{collections::HashSet, future::pending, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use muster_api::Time;
use muster_observe::Sighting;
use tokio::time::{Instant, sleep};

use crate::{
    ledger::Ledger,
    source::{Error, Page},
};

const PAGE_PAUSE: Duration = Duration::from_millis(200);

type Pages = BoxStream<'static, Result<Page, Error>>;

/// The audits of one feed.
pub(crate) struct Auditor {
    interval: Duration,
    due: Instant,
    current: Option<Audit>,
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
        Self { interval, due: Instant::now() + due_in + interval.mul_f64(0.05 * fastrand::f64()), current: None }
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

    pub(crate) fn compare(&mut self, page: Result<Page, Error>, ledger: &Ledger, sighting: Sighting<'_>) {
        let (Ok(page), Some(audit)) = (&page, &mut self.current) else {
            let error = page.err().map(tracing::field::display);
            tracing::warn!(kind = ledger.kind().kind, error, "an audit failed; the next will try again");
            return self.abandon();
        };
        for folded in page.items.iter().filter_map(|item| ledger.fold(item.get(), sighting).ok()) {
            if folded.changed {
                audit.suspects.insert(folded.observation.uid.clone());
            }
            audit.listed.insert(folded.observation.uid);
        }
        if page.metadata.next.is_empty() {
            audit.suspects.extend(ledger.missing_from(&std::mem::take(&mut audit.listed)));
            audit.finished = Some(sighting.now);
        }
    }

    /// Ends the audit once the watch has caught up with its list. Returns how many objects drifted, and when it began.
    pub(crate) fn conclude(&mut self, confirmed_through: Time) -> Option<(usize, Time)> {
        let audit = self.current.take_if(|audit| audit.finished.is_some_and(|time| time <= confirmed_through))?;
        Some((audit.suspects.difference(&audit.touched).count(), audit.began))
    }
}
