//! The errors that clients act on.

use muster_api::{error::Fault, store::Fence};
use muster_text::quote;
use tonic::Status;

/// The rejection of a transaction that needs a unique claim which another live entry holds.
pub const CLAIM_TAKEN: &str = "another live entry of this kind has the same claim";

/// No cluster has that name.
pub fn unknown_cluster(cluster: &str) -> Status {
    Fault::UnknownCluster.in_field("cluster", format!("this store has no cluster named {}", quote(cluster)))
}

/// The caller's revisions belong to an earlier incarnation of the database.
pub fn restored() -> Status {
    Fault::StoreRestored.status("the store's database was restored or failed over; start again from a fresh read")
}

/// The caller no longer holds the lease.
pub fn lease_lost(fence: &Fence) -> Status {
    Fault::LeaseLost.status(format!("epoch {} of the lease {:?} is over", fence.epoch, fence.lease))
}

/// The change log has been pruned past the caller's position.
pub fn position_expired() -> Status {
    Fault::PositionExpired.status("the change log no longer reaches back that far; watch again without a resume token")
}
