//! What the checker is told.

use std::{sync::Arc, time::Duration};

use muster_api::{
    Time,
    store::{Entry, Key, LogRecord},
};
use serde_json::Value;

use crate::{causes::Harm, record::Point, requests::Request};

/// What a run was set up with.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The namespaces in which Muster may write.
    pub managed_namespaces: Vec<String>,
    /// How long every policy and MachineHealthCheck lets a Node be unready.
    pub node_timeout: Duration,
    /// How far apart the store's clock, the cluster's and the times given to the checker may be.
    pub skew: Duration,
    /// The longest that a coverage gap may go on with nothing wrong. A gap starts at the last proof before a fault, and ends
    /// with the first list after it.
    pub gap_margin: Duration,
    /// True if every pod that fails is reported as [`Event::PodHarmed`]. Causes are checked only then.
    pub are_harms_noted: bool,
}

/// Something that happened. Versions of one object must come in order, and so must commits and restores of the
/// database. Otherwise only the times count.
#[derive(Clone, Debug)]
pub enum Event {
    /// An object was created, changed or deleted.
    Version {
        /// The object, with its `kind`.
        json: Arc<Value>,
        /// True if this is its last state.
        deleted: bool,
        /// True if Muster is known to have asked for this.
        by_muster: bool,
    },
    /// The store applied a transaction.
    Commit {
        /// Its revision.
        revision: i64,
        /// The entries that it set.
        written: Vec<Entry>,
        /// Those that it deleted.
        removed: Vec<Key>,
        /// True if it is known to be from a leader whose lease had passed to another.
        by_replaced_leader: bool,
    },
    /// The API server forgot its watch history, as it does when it restarts.
    HistoryLost,
    /// The database went to a state that it once had.
    DatabaseRestored(Point),
    /// etcd went back.
    ClusterRestored {
        /// All that it then held.
        objects: Vec<Arc<Value>>,
        /// When its backup was taken, unless revisions go on from beyond any that were given out. With that bump no
        /// watch can resume. Without it, one may miss what happened since.
        unbumped_since: Option<Time>,
    },
    /// The worker in the pod with this UID stopped sending heartbeats.
    HeartbeatsStopped(String),
    /// This is why the pod with this UID failed.
    PodHarmed(String, Harm),
    /// A caller began a call.
    Request(Request),
    /// A fault began, and lasts this long.
    Fault(Duration),
}

impl Event {
    /// A transaction of the store's log.
    pub fn commit(revision: i64, record: &LogRecord, by_replaced_leader: bool) -> Self {
        let written = record.items.iter().filter_map(|item| item.after.clone()).collect();
        let deletes = record.items.iter().filter(|item| item.after.is_none());
        let removed = deletes.filter_map(|item| item.before.as_ref()?.key.clone()).collect();
        Self::Commit { revision, written, removed, by_replaced_leader }
    }
}
