//! The cluster's shared state, and the loop that runs its controllers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::{
    controllers,
    etcd::{Etcd, served_kinds},
    nodes,
};
use crate::{
    network::{WatchFaults, is_in_future},
    recorder::Recorder,
};

/// A time in which Muster's API server cannot reach etcd. The controllers use another API server, and go on.
#[derive(Clone, Copy)]
pub(super) struct CutFromEtcd {
    /// The last revision that the server's cache has.
    pub revision: u64,
    pub until: Instant,
}

pub(crate) struct ModelCluster {
    etcd: Mutex<Etcd>,
    /// By kind.
    pub(super) watch_faults: Mutex<BTreeMap<&'static str, WatchFaults>>,
    /// Wakes the watches.
    pub(super) changed: Notify,
    /// Whether a watch ends with a bookmark.
    pub(super) bookmarks: bool,
    /// The `apiVersion` of its Machines.
    pub machine_api: &'static str,
    cut_from_etcd: Mutex<Option<CutFromEtcd>>,
}

impl ModelCluster {
    pub(crate) fn new(recorder: Arc<Recorder>, bookmarks: bool, machine_api: &'static str) -> Arc<Self> {
        Arc::new(Self {
            etcd: Mutex::new(Etcd::new(recorder)),
            watch_faults: Mutex::new(served_kinds().map(|(kind, _)| (kind, WatchFaults::default())).collect()),
            changed: Notify::new(),
            bookmarks,
            machine_api,
            cut_from_etcd: Mutex::default(),
        })
    }

    /// Cuts the API server off from etcd. Returns once it is back.
    pub(crate) async fn lose_etcd(&self, until: Instant) {
        let cut = self.cut_from_etcd().unwrap_or(CutFromEtcd { revision: self.with(|etcd| etcd.revision), until });
        *self.cut_from_etcd.lock() = Some(CutFromEtcd { until: until.max(cut.until), ..cut });
        sleep_until(until).await;
        self.changed.notify_waiters();
    }

    pub(super) fn cut_from_etcd(&self) -> Option<CutFromEtcd> {
        self.cut_from_etcd.lock().filter(|cut| is_in_future(&cut.until))
    }

    /// Reads or changes objects, as someone other than Muster.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Etcd) -> T) -> T {
        let mut etcd = self.etcd.lock();
        let (before, result) = (etcd.revision, work(&mut etcd));
        if etcd.revision != before {
            self.changed.notify_waiters();
        }
        result
    }

    /// Changes the faults of one kind's watches, or of all.
    pub(crate) fn change_watch_faults(&self, kind: Option<&str>, change: impl Fn(&mut WatchFaults)) {
        let mut watch_faults = self.watch_faults.lock();
        watch_faults
            .iter_mut()
            .filter(|(name, _)| kind.is_none_or(|kind| kind == **name))
            .for_each(|(_, it)| change(it));
        self.changed.notify_waiters();
    }

    /// Gives each controller a turn every second.
    pub(crate) async fn run(self: Arc<Self>) {
        let (mut nodes, mut settled) = (nodes::Nodes::default(), None);
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.with(|etcd| {
                if settled != Some(etcd.writes) {
                    let before = etcd.writes;
                    let is_waiting = [nodes.step(etcd), controllers::step(etcd)].contains(&true);
                    settled = Some(before).filter(|_| !is_waiting);
                }
            });
        }
    }
}
