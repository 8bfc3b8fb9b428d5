//! Checking that the API server can still read from etcd.
//!
//! An API server that has lost etcd goes on serving watches from its cache, and closes them cleanly. So a watch alone
//! does not show that a feed is up to date. A consistent read does, because it hangs or fails without etcd.
//!
//! Each feed needs one such read for each round of its watch, and a read that any feed began during the round will do.
//! So all the feeds together make at most three reads a round. Only successes are shared, so a forbidden or slow feed
//! delays no other feed. After a failure, each feed makes a read of its own before it watches again.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use muster_api::Time;
use muster_store_client::Clock;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};

use crate::collection::{Collection, Error};

/// The consistent reads of all the feeds.
pub(crate) struct SharedReads {
    clock: Clock,
    /// How long each watch request lasts.
    round: Duration,
    /// When the newest successful read began.
    newest: watch::Sender<Option<Time>>,
    /// Held during a read, so that other feeds wait for its result.
    reading: Mutex<()>,
}

impl SharedReads {
    pub(crate) fn new(clock: Clock, round: Duration) -> Arc<Self> {
        Arc::new(Self { clock, round, newest: watch::Sender::new(None), reading: Mutex::new(()) })
    }

    /// When the newest successful read began.
    pub(crate) fn newest(&self) -> Option<Time> {
        *self.newest.borrow()
    }

    /// Returns the start of a successful read that began at or after `since`. Makes a read if there is none.
    async fn read_since(&self, since: Time, collection: &Collection) -> Result<Time, Error> {
        // If another feed's read takes too long, go on without the lock.
        let _reading = timeout(self.round / 4, self.reading.lock()).await;
        if let Some(began) = self.newest().filter(|began| *began >= since) {
            return Ok(began);
        }
        let began = self.clock.now();
        collection.current_version().await?;
        self.newest.send_modify(|newest| *newest = (*newest).max(Some(began)));
        Ok(began)
    }
}

/// One feed's record of when etcd was reachable. A slow read carries over into the next round, so it never delays the watch.
pub(crate) struct EtcdCheck {
    shared: Arc<SharedReads>,
    running: Option<BoxFuture<'static, Result<Time, Error>>>,
    /// The start of the latest successful read, and the moment at which this feed heard of its success.
    latest: Option<(Time, Instant)>,
    /// The start of the successful read before the latest.
    previous: Option<Time>,
}

impl EtcdCheck {
    pub(crate) fn new(shared: Arc<SharedReads>) -> Self {
        Self { shared, running: None, latest: None, previous: None }
    }

    /// Asks for a read for the round that `began` just now, unless the last round's read is still running.
    pub(crate) fn begin_round(&mut self, began: Time, collection: &Collection) {
        let (shared, collection) = (self.shared.clone(), collection.clone());
        let read = async move {
            // Another feed's read during this pause saves this feed its own.
            sleep(shared.round / 3).await;
            shared.read_since(began, &collection).await
        };
        self.running.get_or_insert_with(|| read.boxed());
    }

    /// Drops the running read. Between a failure and the next watch nothing polls the read, so it would keep the shared lock.
    pub(crate) fn cancel(&mut self) {
        self.running = None;
    }

    /// Waits for the running read, or for ever if there is none. It is safe to cancel.
    pub(crate) async fn finished(&mut self) -> Result<(), Error> {
        let Some(running) = &mut self.running else { return pending().await };
        let result = running.await;
        self.running = None;
        let replaced = self.latest.replace((result?, Instant::now()));
        self.previous = replaced.map(|(began, _)| began);
        Ok(())
    }

    /// The start of the latest read that succeeded at least `margin` ago. The margin lets the watch deliver what the
    /// cache learned when etcd came back.
    pub(crate) fn reachable_at(&self, margin: Duration) -> Option<Time> {
        let settled = self.latest.filter(|(_, succeeded)| succeeded.elapsed() >= margin);
        settled.map(|(began, _)| began).or(self.previous)
    }
}
