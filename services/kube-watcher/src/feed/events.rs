//! What a feed does about Kubernetes Events, which differ from every other kind in three ways.
//!
//! - The API server has no watch cache for them and sends no bookmarks, so a quiet feed's checkpoint falls behind
//!   until etcd compacts it away.
//! - They stay until their time to live has passed, so a list that comes soon enough shows all that a watch missed.
//! - Those that expire together are deleted at one resourceVersion.

use std::time::Duration;

use muster_api::Time;
use muster_observe::Narrowing;
use tokio::time::Instant;

use super::{Probe, Reader, reaches};
use crate::{gap::Reason, source::Error};

/// A list shows every Event of this recent period. It is well under the hour that `--event-ttl` defaults to.
const STILL_LISTED: Duration = Duration::from_secs(600);
/// How many rounds pass between two moves of a quiet feed's checkpoint. etcd is compacted every five minutes.
const ROUNDS_BETWEEN_MOVES: u32 = 6;

impl Reader {
    pub(super) fn is_of_events(&self) -> bool {
        matches!(self.ledger.kind().narrowing, Narrowing::Reason(_))
    }

    /// The resourceVersion after which the next watch starts.
    ///
    /// A watch that ended among the Events of one version has not sent the rest of them, so that version is repeated.
    pub(super) fn resume_after(&self) -> String {
        let may_lack_some = self.is_of_events() && !self.is_checkpoint_complete;
        match self.feed.checkpoint.parse::<u128>() {
            // Version 0 would mean "start anywhere".
            Ok(version) if may_lack_some && version > 1 => (version - 1).to_string(),
            _ => self.feed.checkpoint.clone(),
        }
    }

    /// Reads the cluster's version before a round, if it is time to move the checkpoint.
    pub(super) async fn probe_if_move_is_due(&mut self) -> Result<Option<Probe>, Error> {
        if !self.is_of_events() || Instant::now() < self.move_checkpoint_at {
            return Ok(None);
        }
        self.probe().await.map(Some)
    }

    /// Stands in for a bookmark. Call it after a round that proved that all changes up to `probe` have arrived.
    pub(super) fn move_checkpoint_to(&mut self, probe: Probe) {
        if self.is_of_events() && reaches(&probe.version, &self.feed.checkpoint) == Some(true) {
            self.feed.checkpoint = probe.version;
        }
    }

    pub(super) fn put_off_moving_checkpoint(&mut self) {
        self.move_checkpoint_at = Instant::now() + self.context.settings.watch_round * ROUNDS_BETWEEN_MOVES;
    }

    /// Opens a gap if Events may have come and expired between the last confirmation and a list at `now`.
    pub(super) async fn open_gap_if_events_expired(&mut self, now: Time) {
        let blind_for = self.feed.confirmed_through.map(|confirmed| now.since(confirmed));
        if self.is_of_events() && self.feed.open_gap.is_none() && blind_for > Some(STILL_LISTED) {
            self.open_gap(Reason::HistoryExpired, format!("{}.", Error::Expired), None).await;
        }
    }
}
