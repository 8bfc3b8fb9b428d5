//! Leases.

use muster_api::{Time, store::*};
use muster_store_rules::{errors, valid};
use tonic::Status;

use super::database::{Database, Lease};

impl Database {
    /// Whether this was the last to take some lease.
    pub(super) fn is_held_by(&self, holder: &str) -> bool {
        self.leases.values().any(|lease| lease.holder == holder && lease.incarnation == self.head.incarnation)
    }

    pub(super) fn lease(&self, name: &str, now: Time) -> GetLeaseResponse {
        let lease = self.leases.get(name);
        let held = lease.filter(|lease| lease.expire_time > now && lease.incarnation == self.head.incarnation);
        GetLeaseResponse {
            holder: held.map(|lease| lease.holder.clone()).unwrap_or_default(),
            progress: Some(lease.map(|lease| lease.progress.clone()).unwrap_or_default()),
            unbroken_since: lease.map(|lease| lease.unbroken_since),
            now: Some(now),
            write_failure: String::new(),
        }
    }

    pub(super) fn acquire(&mut self, bid: AcquireLeaseRequest, now: Time) -> Result<AcquireLeaseResponse, Status> {
        let expire_time = now + valid::lease_request(&bid)?;
        if !["", bid.holder.as_str()].contains(&self.lease(&bid.lease, now).holder.as_str()) {
            return Ok(AcquireLeaseResponse { now: Some(now), ..AcquireLeaseResponse::default() });
        }
        let lease = self.leases.entry(bid.lease.clone()).or_default();
        *lease = Lease {
            holder: bid.holder,
            epoch: lease.epoch + 1,
            incarnation: self.head.incarnation,
            expire_time,
            unbroken_since: now,
            follows: bid.follows,
            progress: std::mem::take(&mut lease.progress),
        };
        Ok(AcquireLeaseResponse {
            fence: Some(lease.fence(&bid.lease)),
            now: Some(now),
            effects_paused: self.pause_reason.is_some(),
            pause_reason: self.pause_reason.clone().unwrap_or_default(),
            was_resumed: self.resumed_incarnation == self.head.incarnation,
        })
    }

    pub(super) fn renew(&mut self, request: RenewLeaseRequest, now: Time) -> Result<RenewLeaseResponse, Status> {
        let (fence, length) = (request.fence.unwrap_or_default(), valid::lease_length(request.duration)?);
        let is_current =
            |lease: &&mut Lease| lease.fence(&fence.lease) == fence && fence.incarnation == self.head.incarnation;
        let lease = self.leases.get_mut(&fence.lease).filter(is_current).ok_or_else(|| errors::lease_lost(&fence))?;
        if request.interrupted || lease.expire_time <= now {
            lease.unbroken_since = now;
        }
        lease.expire_time = now + length;
        lease.epoch += i64::from(length.is_zero());
        if let Some(progress) = request.progress {
            lease.progress = progress;
        }
        Ok(RenewLeaseResponse { now: Some(now) })
    }

    pub(super) fn pause_effects(&mut self, fence: &Fence, reason: String, now: Time) -> Result<(), Status> {
        let is_held = self.leases.get(&fence.lease).is_some_and(|lease| lease.fence(&fence.lease) == *fence);
        if !is_held || fence.incarnation != self.head.incarnation || self.pause_reason.is_some() {
            return Err(errors::lease_lost(fence));
        }
        self.pause_reason = Some(reason);
        self.end_leases(now);
        Ok(())
    }

    pub(super) fn resume_effects(&mut self, now: Time) -> bool {
        if self.pause_reason.is_some() || self.resumed_incarnation != self.head.incarnation {
            self.end_leases(now);
        }
        self.resumed_incarnation = self.head.incarnation;
        self.pause_reason.take().is_some()
    }

    fn end_leases(&mut self, now: Time) {
        for lease in self.leases.values_mut() {
            (lease.epoch, lease.expire_time) = (lease.epoch + 1, now);
        }
    }
}
