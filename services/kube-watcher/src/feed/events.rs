//! The checkpoint of a feed of Kubernetes Events, which differ from every other kind in three ways.
//!
//! - The API server has no watch cache for them and sends no bookmarks, so a quiet feed's checkpoint falls behind
//!   until etcd compacts it away.
//! - They stay until their time to live has passed, so a list that comes soon enough shows all that a watch missed.
//! - Several Events can have the same resourceVersion.

use std::{cmp::Ordering, time::Duration};

use muster_api::{Time, store::EventState};
use muster_model::ObjectState;
use muster_observe::version_order;
use tokio::time::Instant;

use super::reader::{FeedReader, VersionRead};
use crate::{collection::Error, gap::Reason};

/// A list still shows every Event that is younger than this. Kubernetes' `--event-ttl` defaults to an hour.
const STILL_LISTED: Duration = Duration::from_secs(600);
/// How many rounds pass between two moves of a quiet feed's checkpoint. etcd is compacted every five minutes.
const ROUNDS_BETWEEN_MOVES: u32 = 6;

impl FeedReader {
    pub(super) fn is_of_events(&self) -> bool {
        self.objects.source().kind == EventState::KIND
    }

    /// The resourceVersion after which the next watch starts.
    ///
    /// Several Events can share a version, and the last watch may have sent only some of them. The next watch then
    /// starts one version earlier.
    pub(super) fn resume_after(&self) -> String {
        let may_lack_some = self.is_of_events() && !self.is_checkpoint_complete;
        match self.feed.checkpoint.parse::<u128>() {
            // Version 0 would mean "start anywhere".
            Ok(version) if may_lack_some && version > 1 => (version - 1).to_string(),
            _ => self.feed.checkpoint.clone(),
        }
    }

    /// Reads the cluster's current resourceVersion from etcd.
    pub(super) async fn read_version(&mut self) -> Result<VersionRead, Error> {
        let time = self.context.clock.now();
        let version = self.collection.current_version().await?;
        self.postpone_checkpoint_move();
        Ok(VersionRead { time, version })
    }

    /// Reads the cluster's version before a round, if it is time to move the checkpoint.
    pub(super) async fn read_version_if_due(&mut self) -> Result<Option<VersionRead>, Error> {
        if !self.is_of_events() || Instant::now() < self.move_checkpoint_at {
            return Ok(None);
        }
        self.read_version().await.map(Some)
    }

    /// Does what a bookmark would. Call it only after a round has proved that all changes up to the version have arrived.
    pub(super) fn move_checkpoint_to(&mut self, version_read: VersionRead) {
        if self.is_of_events()
            && version_order(&version_read.version, &self.feed.checkpoint).is_some_and(Ordering::is_ge)
        {
            self.feed.checkpoint = version_read.version;
        }
    }

    pub(super) fn postpone_checkpoint_move(&mut self) {
        self.move_checkpoint_at = Instant::now() + self.context.settings.watch_round() * ROUNDS_BETWEEN_MOVES;
    }

    /// Opens a gap if Events may have come and expired between the last confirmation and a list at `now`.
    pub(super) async fn open_gap_if_events_expired(&mut self, now: Time) {
        let unconfirmed_for = self.feed.confirmed_through.map(|confirmed| now.since(confirmed));
        if self.is_of_events() && self.feed.open_gap.is_none() && unconfirmed_for > Some(STILL_LISTED) {
            self.open_gap(Reason::HistoryExpired, format!("{}.", Error::Expired), None).await;
        }
    }
}
