//! Calls that any store answers, the real one or the simulation's model.

use std::time::Duration;

use muster_api::{
    duration,
    store::{AcquireLeaseRequest, Fence, Guard, Transaction, Write, commit_response::Outcome},
};
use muster_store_client::{Store, transaction};

use super::wait::until_ok;

pub struct StoreClient {
    pub store: Store,
}

impl StoreClient {
    /// Waits until the store answers, and makes the cluster known to it.
    pub async fn reachable(&self) {
        until_ok(
            async || {
                self.store
                    .call(async |mut rpc, cluster| rpc.acquire_lease(bid(cluster, "setup", "test", 1, &[])).await)
                    .await
            },
            |_| true,
        )
        .await;
    }

    pub async fn incarnation(&self) -> i64 {
        until_ok(async || self.store.get(Vec::new()).await, |_| true).await.incarnation
    }

    /// Commits with no lease.
    pub async fn send(&self, transactions: Vec<Transaction>) -> Vec<Outcome> {
        self.store.commit(self.incarnation().await, None, transactions).await.unwrap().outcomes
    }

    /// Commits one transaction with no lease.
    pub async fn commit(&self, guards: Vec<Guard>, writes: Vec<Write>) -> Outcome {
        self.send(vec![transaction(guards, writes)]).await.remove(0)
    }

    /// Commits writes that must succeed, and returns their revision.
    pub async fn write(&self, writes: impl IntoIterator<Item = Write>) -> i64 {
        let outcome = self.commit(Vec::new(), writes.into_iter().collect()).await;
        assert_ne!(outcome.revision, 0, "{outcome:?}");
        outcome.revision
    }

    /// Bids once for the lease `lease`.
    pub async fn acquire(&self, holder: &str, seconds: u64, follows: &[&str]) -> Option<Fence> {
        let call = async |mut rpc: muster_store_client::Rpc, cluster| {
            rpc.acquire_lease(bid(cluster, "lease", holder, seconds, follows)).await
        };
        self.store.call(call).await.unwrap().fence
    }
}

fn bid(cluster: String, lease: &str, holder: &str, seconds: u64, follows: &[&str]) -> AcquireLeaseRequest {
    let (duration, follows) =
        (Some(duration::to_proto(Duration::from_secs(seconds))), follows.iter().map(ToString::to_string).collect());
    AcquireLeaseRequest { cluster, lease: lease.into(), holder: holder.into(), duration, follows }
}
