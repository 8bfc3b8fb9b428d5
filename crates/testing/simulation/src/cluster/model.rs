//! The cluster's shared state, and the loop that runs its controllers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{controllers, etcd::Etcd, nodes};
use crate::{network::WatchFaults, recorder::Recorder};

pub(crate) struct ModelCluster {
    etcd: Mutex<Etcd>,
    /// By kind.
    pub(super) watch_faults: Mutex<BTreeMap<&'static str, WatchFaults>>,
    /// Wakes the watches.
    pub(super) changed: Notify,
    /// Whether a watch ends with a bookmark.
    pub(super) bookmarks: bool,
}

impl ModelCluster {
    pub(crate) fn new(recorder: Arc<Recorder>, bookmarks: bool) -> Arc<Self> {
        let watch_faults =
            Mutex::new(muster_observe::SOURCES.iter().map(|kind| (kind.kind, WatchFaults::default())).collect());
        Arc::new(Self { etcd: Mutex::new(Etcd::new(recorder)), watch_faults, changed: Notify::new(), bookmarks })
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

    /// Changes the weather of one kind's watches, or of all.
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
