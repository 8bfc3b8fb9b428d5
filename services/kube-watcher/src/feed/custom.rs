//! What a feed does about a CRD that is absent, or that appears, changes version or goes.

use std::{collections::HashSet, time::Duration};

use muster_api::{Time, store::MachineState};
use muster_model::ObjectState;
use muster_observe::Api;
use tokio::time::{Instant, sleep};

use super::reader::FeedReader;
use crate::{
    collection::{Collection, Error},
    gap::Reason,
};

/// A change to a CRD ends its watches, which prompts discovery. This interval catches a change between two rounds.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

/// No record depends on an optional CRD that is absent. Its feed is confirmed only after this many rounds, to save commits.
const QUIET_ROUNDS: u32 = 12;

impl FeedReader {
    /// Points the feed at a version that the cluster serves. If the CRD is absent, it confirms the feed as empty, waits
    /// one round, and returns false.
    pub(super) async fn choose_version(&mut self, is_trusted: bool) -> Result<bool, Error> {
        let Api::Custom { versions: known, .. } = self.objects.source().api else { return Ok(true) };
        let (was_served, round) = (!self.feed.version.is_empty(), self.context.settings.watch_round());
        if was_served && is_trusted && Instant::now() < self.discover_at {
            return Ok(true);
        }
        let (mut time, mut served) = self.discover().await?;
        if served.is_empty() && was_served {
            // Ask twice. An absent CRD ends every observation, and an API server that is starting may omit CRDs.
            sleep(round).await;
            (time, served) = self.discover().await?;
        }
        self.discover_at = Instant::now() + DISCOVERY_INTERVAL;

        if let Some(version) = known.iter().find(|version| served.iter().any(|served| served == *version)) {
            self.switch_to(version).await;
            return Ok(true);
        }
        if !served.is_empty() {
            let (served, known) = (served.join(", "), known.join(", "));
            return Err(Error::Failed(format!("the cluster serves {served}, and this Muster reads only {known}")));
        }
        let is_confirmed = self.feed.confirmed_through.is_some_and(|proof| time.since(proof) < round * QUIET_ROUNDS);
        let is_unchanged = !was_served && self.feed.error.is_empty() && self.feed.open_gap.is_none();
        // Whether machines are stale depends on the feed of NodeClaims, as on that of any Machine.
        let only_adds = self.objects.source().optional && self.feed.kind != MachineState::KIND;
        if !(only_adds && is_confirmed && is_unchanged) {
            self.record_absence(time).await;
        }
        sleep(round).await;
        self.trusted_until = Instant::now() + round;
        Ok(false)
    }

    async fn discover(&mut self) -> Result<(Time, Vec<String>), Error> {
        self.context.discovery.versions(&self.feed.group, self.objects.source().plural).await
    }

    async fn switch_to(&mut self, version: &str) {
        if self.feed.version == version {
            return;
        }
        let earlier = std::mem::replace(&mut self.feed.version, version.to_owned());
        self.collection = Collection::new(self.context.cluster.client.clone(), self.objects.source(), &self.feed);
        if !earlier.is_empty() {
            self.require_list(Reason::VersionChanged, format!("The CRD went from {earlier} to {version}.")).await;
        }
    }

    /// An absent CRD counts as a complete, empty list.
    async fn record_absence(&mut self, time: Time) {
        if !self.feed.version.is_empty() {
            self.require_list(Reason::KindRemoved, "The CRD was removed.".to_owned()).await;
        }
        // Discovery is answered from a cache, so it proves nothing beyond the last read from etcd.
        let time = self.context.reads.newest().map_or(time, |read| read.min(time));
        let time = self.feed.confirmed_through.map_or(time, |confirmed| confirmed.max(time));
        let closed = self.conclude_list(&HashSet::new(), time).await;
        self.feed.version.clear();
        self.publish(closed).await;
    }
}
