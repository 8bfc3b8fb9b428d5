//! One round of a feed's watch, and what its end proves.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};

use super::{Probe, Reader, reaches};
use crate::source::{Error, Event, Page};

/// A watch that has had nothing to send for this long has no backlog.
const QUIET: Duration = Duration::from_millis(400);
/// How late the end of a watch may be before it counts as silent.
const LATENESS: Duration = Duration::from_secs(5);

impl Reader {
    /// Watches for one round.
    pub(super) async fn watch(&mut self, mut probe: Option<Probe>) -> Result<(), Error> {
        if probe.is_none() {
            probe = self.probe_if_move_is_due().await?;
        }
        let length = self.context.settings.watch_round;
        let (began, due) = (self.context.clock.now(), Instant::now() + length);
        self.auditor.begin_if_due(began, || self.source.list(self.context.settings.list_page_size));
        self.etcd.begin_round(began, &self.source);

        let mut events = self.source.watch(&self.resume_after(), length);
        let (mut idle_since, mut bookmarked) = (Instant::now(), false);
        loop {
            let event = tokio::select! {
                biased;
                read = self.etcd.finished() => {
                    read?;
                    continue;
                }
                page = self.auditor.next_page() => {
                    self.audit(page).await;
                    continue;
                }
                event = timeout_at(due.max(idle_since) + LATENESS, events.try_next()) => event,
            };
            let Some(event) = event.map_err(|_| Error::Failed("the watch has gone silent".to_owned()))?? else { break };
            bookmarked |= matches!(event, Event::Bookmark { .. });
            self.take(event).await;
            if let Some(reached) = probe.take_if(|probe| reaches(&self.feed.checkpoint, &probe.version) == Some(true)) {
                self.confirm(reached.time).await;
            }
            idle_since = Instant::now();
        }

        // The server also closes cleanly when it shuts down, when it drops a slow reader, and on time in the middle of
        // a backlog. None of those shows that everything from before the round has arrived.
        let now = Instant::now();
        if now + length / 10 < due {
            return Err(Error::Failed("the API server closed the watch early".to_owned()));
        }
        if !bookmarked && now < idle_since + QUIET {
            return Ok(());
        }
        self.trusted_until = due + Duration::from_secs(1);

        // The watch has sent all that the API server knows. That is all there is only as far as it could read etcd.
        let reachable_at = self.etcd.reachable_at(QUIET);
        let read_at = reachable_at.max(probe.as_ref().map(|probe| probe.time));
        if reachable_at >= Some(began) {
            self.is_checkpoint_complete = true;
            if let Some(probe) = probe {
                self.move_checkpoint_to(probe);
            }
        }
        if let Some(read_at) = read_at {
            self.confirm(began.min(read_at)).await;
        }
        Ok(())
    }

    /// Compares a page of the background list with the observations, and stores those that it brings up to date.
    async fn audit(&mut self, page: Result<Page, Error>) {
        let sighting = self.context.sighting(&self.feed, false, false);
        for observation in self.auditor.compare(page, &self.ledger, sighting, &self.feed.checkpoint) {
            let write = self.ledger.record(&observation);
            self.publish(Some(write)).await;
        }
    }

    async fn take(&mut self, event: Event) {
        let (json, deleted, is_wanted) = match event {
            Event::Garbled => return self.miss(None).await,
            Event::Bookmark { version } => return self.advance_checkpoint(version),
            Event::Object { json, deleted } => (json, deleted, true),
            // If it was wanted before, it has left the feed.
            Event::Unwanted { json } => (json, true, false),
        };
        let folded = match self.ledger.fold(json.get(), self.context.sighting(&self.feed, false, deleted)) {
            Ok(folded) => folded,
            Err(unidentified) => return self.miss(Some(unidentified)).await,
        };
        let uid = &folded.observation.uid;
        let is_live = self.ledger.is_live(uid);
        if is_wanted || is_live {
            self.auditor.touch(uid);
        }
        // An older state that arrives after a newer one. An equal version may be another object's.
        if reaches(&folded.version, &self.feed.checkpoint) == Some(false) {
            return;
        }
        // The deletion of an Event that was never kept, or a deletion that arrives a second time.
        let is_needless = deleted && !is_live && (self.is_of_events() || folded.version == self.feed.checkpoint);
        self.advance_checkpoint(folded.version);
        if folded.changed && !is_needless {
            let write = self.ledger.record(&folded.observation);
            self.publish(Some(write)).await;
        }
    }

    fn advance_checkpoint(&mut self, version: String) {
        if !version.is_empty() && reaches(&self.feed.checkpoint, &version) != Some(true) {
            self.feed.checkpoint = version;
            self.is_checkpoint_complete = false;
            self.put_off_moving_checkpoint();
        }
    }
}
