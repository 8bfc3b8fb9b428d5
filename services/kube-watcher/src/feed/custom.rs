//! What a feed does about a CRD that is absent, or that appears, changes version or goes.

use std::{collections::HashSet, time::Duration};

use muster_api::Time;
use muster_observe::Api;
use tokio::time::{Instant, sleep};

use super::Reader;
use crate::{
    gap::Reason,
    source::{Error, Source},
};

/// A change to a CRD ends its watches, so this is only for one that falls between two rounds.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

impl Reader {
    /// Points the feed at the version that is served. If there is none, says so and lets a round pass.
    pub(super) async fn is_served(&mut self, trusted: bool) -> Result<bool, Error> {
        let Api::Custom(known) = self.ledger.kind().api else { return Ok(true) };
        let (was_served, round) = (!self.feed.version.is_empty(), self.context.settings.watch_round);
        if was_served && trusted && Instant::now() < self.discover_at {
            return Ok(true);
        }
        let (mut time, mut served) = self.discover().await?;
        if served.is_empty() && was_served {
            // This would end every observation, and an API server that is starting can be wrong about it.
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
        self.record_absence(time).await;
        sleep(round).await;
        self.trusted_until = Instant::now() + round;
        Ok(false)
    }

    async fn discover(&mut self) -> Result<(Time, Vec<String>), Error> {
        self.context.discovery.versions(&self.feed.group, self.ledger.kind().plural).await
    }

    async fn switch_to(&mut self, version: &str) {
        if self.feed.version == version {
            return;
        }
        let earlier = std::mem::replace(&mut self.feed.version, version.to_owned());
        self.source = Source::new(self.context.cluster.client.clone(), self.ledger.kind(), &self.feed);
        if !earlier.is_empty() {
            self.require_list(Reason::VersionChanged, format!("The CRD went from {earlier} to {version}."), None).await;
        }
    }

    /// No CRD is as good as a complete, empty list.
    async fn record_absence(&mut self, time: Time) {
        if !self.feed.version.is_empty() {
            self.require_list(Reason::KindRemoved, "The CRD was removed.".to_owned(), None).await;
        }
        // Discovery is answered from a cache, so it proves nothing beyond the last read from etcd.
        let time = self.context.reads.newest().map_or(time, |read| read.min(time));
        let time = self.feed.confirmed_through.map_or(time, |confirmed| confirmed.max(time));
        let closed = self.conclude_list(&HashSet::new(), time).await;
        self.feed.version.clear();
        self.publish(closed).await;
    }
}
