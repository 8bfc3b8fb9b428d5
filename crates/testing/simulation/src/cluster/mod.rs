//! A Kubernetes cluster in memory: etcd, the part of the API that Muster uses, and the controllers that act on it.

mod api;
mod controllers;
mod etcd;
mod nodes;
mod rival;
mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub(crate) use etcd::{Etcd, Path, text};
pub(crate) use nodes::STATIC_LABEL;
use parking_lot::Mutex;
pub(crate) use rival::take_host;
use tokio::sync::Notify;

use crate::{line::Weather, stage::Stage};

pub(crate) struct ModelCluster {
    etcd: Mutex<Etcd>,
    /// By kind.
    weather: Mutex<BTreeMap<&'static str, Weather>>,
    /// Wakes the watches.
    changed: Notify,
    /// Whether a watch ends with a bookmark.
    bookmarks: bool,
}

impl ModelCluster {
    pub(crate) fn new(stage: Arc<Stage>, bookmarks: bool) -> Arc<Self> {
        let weather = Mutex::new(muster_observe::KINDS.iter().map(|kind| (kind.kind, Weather::default())).collect());
        Arc::new(Self { etcd: Mutex::new(Etcd::new(stage)), weather, changed: Notify::new(), bookmarks })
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
    pub(crate) fn trouble(&self, kind: Option<&str>, change: impl Fn(&mut Weather)) {
        let mut weather = self.weather.lock();
        weather.iter_mut().filter(|(name, _)| kind.is_none_or(|kind| kind == **name)).for_each(|(_, it)| change(it));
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
