//! One round of a feed's watch, and what its end proves.

use std::{cmp::Ordering, time::Duration};

use futures::TryStreamExt;
use muster_observe::version_order;
use tokio::time::{Instant, timeout_at};

use super::reader::{FeedReader, VersionRead};
use crate::collection::{Error, Page, WatchEvent};

/// A watch that has had nothing to send for this long has no backlog.
const QUIET: Duration = Duration::from_millis(400);
/// How late the end of a watch may be before it counts as silent.
const LATENESS: Duration = Duration::from_secs(5);

impl FeedReader {
    /// Watches for one round. With a `version_read`, the feed is confirmed as soon as the watch reaches that version.
    pub(super) async fn watch(&mut self, mut version_read: Option<VersionRead>) -> Result<(), Error> {
        if version_read.is_none() {
            version_read = self.read_version_if_due().await?;
        }
        let length = self.context.settings.watch_round();
        let (began, due) = (self.context.clock.now(), Instant::now() + length);
        if self.is_of_events() {
            self.begin_round_of_events().await;
        } else {
            self.auditor.begin_if_due(began, || self.collection.list(self.context.settings.list_page_size));
        }
        self.etcd.begin_round(began, &self.collection);

        let mut events = self.collection.watch(&self.resume_after(), length);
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
            let event = event.map_err(|_| Error::Failed("the watch has gone silent".to_owned()))?;
            let Some(event) = event? else { break };
            bookmarked |= matches!(event, WatchEvent::Bookmark { .. });
            self.handle_event(event).await;
            if let Some(reached) = version_read.take_if(|read| self.has_reached(&read.version)) {
                self.confirm(reached.time).await;
            }
            idle_since = Instant::now();
        }

        // A clean close alone proves nothing. The server also closes cleanly when it shuts down, when it drops a slow
        // reader, and when the round's time is up in the middle of a backlog.
        let now = Instant::now();
        if now + length / 10 < due {
            return Err(Error::Failed("the API server closed the watch early".to_owned()));
        }
        if !bookmarked && now < idle_since + QUIET {
            return Ok(());
        }
        self.trusted_until = due + Duration::from_secs(1);

        // The watch has sent all that the API server knows. That is complete only up to the last read from etcd.
        let reachable_at = self.etcd.reachable_at(QUIET);
        let read_at = reachable_at.max(version_read.as_ref().map(|read| read.time));
        if reachable_at >= Some(began) {
            self.is_checkpoint_complete = true;
            if let Some(version_read) = version_read {
                self.move_checkpoint_to(version_read);
            }
        }
        if let Some(read_at) = read_at {
            self.confirm(began.min(read_at)).await;
        }
        Ok(())
    }

    /// Compares a page of the background list with the observations, and stores those that it brings up to date.
    async fn audit(&mut self, page: Result<Page, Error>) {
        let fold_context = self.context.fold_context(&self.feed, false, false);
        for observation in self.auditor.compare(page, &self.objects, fold_context, &self.feed.checkpoint) {
            self.store(&observation).await;
        }
    }

    async fn handle_event(&mut self, event: WatchEvent) {
        let (json, deleted) = match event {
            WatchEvent::Malformed => return self.handle_unidentified(None).await,
            WatchEvent::Bookmark { version } => return self.advance_checkpoint(version),
            WatchEvent::Object { json, deleted } => (json, deleted),
        };
        let folded = match self.objects.fold(json.get(), self.context.fold_context(&self.feed, false, deleted)) {
            Ok(folded) => folded,
            Err(unidentified) => return self.handle_unidentified(Some(unidentified)).await,
        };
        let uid = &folded.observation.uid;
        let is_live = self.objects.is_live(uid);
        self.auditor.touch(uid);
        // Ignore a version from before the checkpoint. An equal version is kept, since it may belong to another object.
        if version_order(&folded.version, &self.feed.checkpoint) == Some(Ordering::Less) {
            return;
        }
        let is_repeated_deletion = deleted && !is_live && folded.version == self.feed.checkpoint;
        self.advance_checkpoint(folded.version);
        if folded.changed && self.is_of_events() {
            self.store_or_delay_events(&folded.observation).await;
        } else if folded.changed && !is_repeated_deletion {
            self.store(&folded.observation).await;
        }
    }

    fn has_reached(&self, version: &str) -> bool {
        version_order(&self.feed.checkpoint, version).is_some_and(Ordering::is_ge)
    }

    fn advance_checkpoint(&mut self, version: String) {
        if !version.is_empty() && !self.has_reached(&version) {
            self.feed.checkpoint = version;
            self.is_checkpoint_complete = false;
            self.postpone_checkpoint_move();
        }
    }
}
