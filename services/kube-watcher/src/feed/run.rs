//! A feed's loop: check the cluster, list or watch, and back off after a failure.

use std::{cmp::Ordering, time::Duration};

use muster_api::error::Fault;
use muster_observe::version_order;
use muster_store_client::Backoff;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::reader::{FeedReader, VersionRead};
use crate::{collection::Error, gap::Reason};

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

impl FeedReader {
    /// Runs the feed. It returns, which ends the term, if the API server belongs to another cluster, or if the API server
    /// has been unreachable for so long that another replica should try.
    pub(crate) async fn run(mut self) -> Status {
        let (mut backoff, mut unreachable_since) = (RETRY, None);
        loop {
            let is_trusted = Instant::now() < self.trusted_until;
            // Only another clean round renews the trust.
            self.trusted_until = Instant::now();
            let result = if is_trusted {
                self.step(true).await
            } else {
                match self.context.cluster.identity().await {
                    Ok(identity) if identity == self.context.identity => {
                        unreachable_since = None;
                        self.step(false).await
                    }
                    Ok(_) => return Fault::ClusterMismatch.status("the API server now belongs to another cluster"),
                    Err(error) => {
                        let cut_off_for = unreachable_since.get_or_insert_with(Instant::now).elapsed();
                        // Commit the buffer first. It may hold the only trace of an object that has been deleted.
                        if cut_off_for > self.context.settings.lease.lease_duration && self.outbox.is_all_delivered() {
                            return Fault::KubernetesUnavailable.status(error);
                        }
                        Err(Error::Failed(error))
                    }
                }
            };
            match result {
                Ok(()) => backoff = RETRY,
                Err(error) => {
                    let requested_wait = self.handle_error(error).await;
                    sleep(backoff.delay().max(requested_wait)).await;
                }
            }
        }
    }

    /// Makes one list, or watches for one round.
    async fn step(&mut self, is_trusted: bool) -> Result<(), Error> {
        if !self.choose_version(is_trusted).await? {
            return Ok(());
        }
        let needs_check = !is_trusted && !self.feed.checkpoint.is_empty();
        let version_read = if needs_check { Some(self.check_checkpoint().await?) } else { None };
        if self.feed.checkpoint.is_empty() || (self.feed.open_gap.is_some() && Instant::now() >= self.list_at) {
            self.list().await
        } else {
            self.watch(version_read).await
        }
    }

    /// Drops the checkpoint if the cluster was replaced or restored. A watch from a version that the cluster has not
    /// reached would be silent, and would look healthy.
    async fn check_checkpoint(&mut self) -> Result<VersionRead, Error> {
        let read = self.read_version().await?;
        if self.feed.cluster_identity != self.context.identity {
            self.require_list(Reason::ClusterReplaced, "Another cluster took over this name.".to_owned()).await;
        } else if version_order(&read.version, &self.feed.checkpoint) == Some(Ordering::Less) {
            self.require_list(Reason::ClusterRestored, "The cluster went back to an earlier state.".to_owned()).await;
        }
        Ok(read)
    }

    /// Handles a failed step. Returns how long the API server asked the watcher to wait.
    async fn handle_error(&mut self, error: Error) -> Duration {
        self.etcd.cancel();
        let message = error.to_string();
        let is_forbidden = matches!(error, Error::Forbidden(_));
        match error {
            // The list that follows opens a gap if an Event may have been missed.
            Error::Expired if self.is_of_events() => self.feed.checkpoint.clear(),
            Error::Expired => self.require_list(Reason::HistoryExpired, format!("{message}.")).await,
            _ if self.feed.error == message && self.feed.forbidden == is_forbidden => {}
            _ => {
                let kind = self.objects.source().kind;
                tracing::warn!(kind, namespace = self.feed.namespace, problem = message, "a feed is failing");
                self.set_error(message, is_forbidden);
                self.publish(None).await;
            }
        }
        if let Error::Throttled(_, wait) = error { wait } else { Duration::ZERO }
    }
}
