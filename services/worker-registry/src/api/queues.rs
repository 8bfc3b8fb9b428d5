//! Running the calls that change one pool one after another.
//!
//! Each `CreateWorker` in a managed pool writes the pool's record, so only one of several concurrent calls can commit.
//! A queue saves the other calls from retrying again and again. The queue is only for speed: the store's guards keep
//! calls correct, including calls to other replicas.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// A queue for each pool that a call is changing now.
#[derive(Default)]
pub(crate) struct PoolQueues(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl PoolQueues {
    /// Waits for the calls that came earlier. The next call goes ahead when the guard is dropped.
    pub(super) async fn wait_for_turn(&self, pool_uid: &str) -> OwnedMutexGuard<()> {
        self.queue_claim_prefix(pool_uid).lock_owned().await
    }

    fn queue_claim_prefix(&self, pool_uid: &str) -> Arc<Mutex<()>> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(pool_uid).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(pool_uid.to_owned(), Arc::downgrade(&queue));
        queue
    }
}
