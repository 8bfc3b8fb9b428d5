//! Listing all of a feed's objects.

use std::{collections::HashSet, time::Duration};

use futures::TryStreamExt;
use muster_api::{
    Time,
    store::{Write, observation::Presence},
    v1::CoverageGap,
};
use muster_model::feed::gap_entry;

use super::reader::FeedReader;
use crate::collection::Error;

/// A feed remembers gaps that are closer together than this as one. Events tell of a gap for about as long.
const ONE_GAP: Duration = Duration::from_secs(3600);

impl FeedReader {
    /// Lists every object. Unlisted objects count as gone only if the list is complete and every item in it has a UID.
    pub(super) async fn list(&mut self) -> Result<(), Error> {
        let began = self.context.clock.now();
        // From here on the observations are ahead of the checkpoint, so a restarted watcher must list too.
        self.feed.checkpoint.clear();
        self.auditor.abandon();
        self.etcd.cancel();
        self.open_gap_if_events_expired(began).await;

        let mut listed = HashSet::new();
        let mut version = String::new();
        let mut is_complete = true;
        let mut pages = self.collection.list(self.context.settings.list_page_size);
        while let Some(page) = pages.try_next().await? {
            for item in page.items {
                match self.objects.fold(item.get(), self.context.fold_context(&self.feed, true, false)) {
                    Ok(folded) => {
                        if folded.changed {
                            self.store(&folded.observation).await;
                        }
                        // No Event counts as gone, and there may be millions.
                        if !self.is_of_events() {
                            listed.insert(folded.observation.uid);
                        }
                    }
                    Err(unidentified) => {
                        is_complete = false;
                        self.handle_unidentified(Some(unidentified)).await;
                    }
                }
            }
            version = page.metadata.resource_version;
            self.forget_events_over_limit().await;
            self.outbox.wait_for_store().await;
        }

        let closed_gap = if is_complete { self.conclude_list(&listed, began).await } else { None };
        self.feed.checkpoint = version;
        self.is_checkpoint_complete = true;
        self.feed.cluster_identity.clone_from(&self.context.identity);
        self.publish(closed_gap).await;
        Ok(())
    }

    /// Ends the observations that are not `listed`, and confirms the feed through `time`.
    /// Returns the write that closes the open gap, if there is one.
    pub(super) async fn conclude_list(&mut self, listed: &HashSet<String>, time: Time) -> Option<Write> {
        // The list shows some moment between `time` and now. Objects that came and went before that moment were missed,
        // so the gap ends now.
        let now = self.context.clock.now();
        let missing = if self.is_of_events() { Vec::new() } else { self.objects.missing_from(listed) };
        for uid in missing {
            let write = self.objects.end(&uid, Presence::Vanished, now);
            self.publish(write).await;
        }
        self.feed.confirmed_through = Some(time);
        self.feed.agreed_time = Some(time);
        self.note_observations_are_current();
        self.set_error(String::new(), false);
        let gap = self.feed.open_gap.take()?;
        let continues_last_gap = self.feed.last_gap_end_time.is_some_and(|end| Some(end + ONE_GAP) > gap.start_time);
        if !continues_last_gap {
            self.feed.last_gap_start_time = gap.start_time;
        }
        self.feed.last_gap_end_time = Some(now);
        Some(Write::put(gap_entry(&CoverageGap { end_time: Some(now), ..gap })))
    }
}
