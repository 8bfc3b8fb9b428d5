//! Per-caller limits, so that no caller can starve the others.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use governor::DefaultKeyedRateLimiter;
use muster_api::error::Fault;
use parking_lot::Mutex;
use tonic::Status;

/// After this many calls, the rate limiter drops the state of idle callers.
const CALLS_BETWEEN_SWEEPS: u32 = 4096;

pub(crate) struct RateLimiter {
    per_second: NonZeroU32,
    limiter: DefaultKeyedRateLimiter<String>,
    calls: AtomicU32,
}

impl RateLimiter {
    /// Allows bursts of twice `per_second`.
    pub(crate) fn new(per_second: NonZeroU32) -> Self {
        let burst = per_second.saturating_add(per_second.get());
        let quota = governor::Quota::per_second(per_second).allow_burst(burst);
        Self { per_second, limiter: DefaultKeyedRateLimiter::keyed(quota), calls: AtomicU32::new(0) }
    }

    /// Counts one call, and fails if the caller is over the rate.
    pub(crate) fn count(&self, caller: &String) -> Result<(), Status> {
        if self.calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(CALLS_BETWEEN_SWEEPS) {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(caller).map_err(|_| {
            Fault::RateLimited.status(format!(
                "one caller may make {} calls a second; slow down, or raise MUSTER_RATE_LIMIT",
                self.per_second
            ))
        })
    }
}

/// Limits how much of a resource, such as open calls, is in use at once.
pub struct Quota {
    caller_limit: u32,
    total_limit: u32,
    /// Ends the error message "one caller may have 200 ...": the unit, then advice.
    unit_and_advice: &'static str,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Debug, Default, PartialEq)]
struct Usage {
    by_caller: HashMap<String, u32>,
    total: u32,
}

/// An amount taken from a [`Quota`]. Dropping the permit gives the amount back.
pub struct Permit {
    usage: Arc<Mutex<Usage>>,
    caller: String,
    amount: u32,
}

impl Quota {
    /// A quota that nobody uses yet.
    pub fn new(caller_limit: u32, total_limit: u32, unit_and_advice: &'static str) -> Self {
        Self { caller_limit, total_limit, unit_and_advice, usage: Arc::default() }
    }

    /// Takes an amount for a caller, or fails with `Overloaded`.
    pub fn take(&self, caller: String, amount: u32) -> Result<Permit, Status> {
        let mut usage = self.usage.lock();
        let own = usage.by_caller.get(&caller).copied().unwrap_or(0);
        let limits = [("one caller", own, self.caller_limit), ("all callers together", usage.total, self.total_limit)];
        for (who, used, limit) in limits {
            if used.checked_add(amount).is_none_or(|wanted| wanted > limit) {
                return Err(Fault::Overloaded.status(format!("{who} may have {limit} {}", self.unit_and_advice)));
            }
        }
        usage.by_caller.insert(caller.clone(), own + amount);
        usage.total += amount;
        Ok(Permit { usage: self.usage.clone(), caller, amount })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        usage.total -= self.amount;
        match usage.by_caller.get_mut(&self.caller) {
            Some(own) if *own > self.amount => *own -= self.amount,
            _ => drop(usage.by_caller.remove(&self.caller)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_has_its_own_limit_and_dropped_permits_come_back() {
        let quota = Quota::new(3, 5, "bytes");
        let open = [("a", 1), ("a", 2), ("b", 1)].map(|(caller, amount)| quota.take(caller.into(), amount).unwrap());
        let error =
            |caller: &str, amount| quota.take(caller.into(), amount).err().map(|status| status.message().to_owned());
        assert_eq!(error("a", 1).unwrap(), "one caller may have 3 bytes");
        assert_eq!(error("c", 2).unwrap(), "all callers together may have 5 bytes");
        assert_eq!(error("c", 1), None);
        drop(open);
        assert_eq!(*quota.usage.lock(), Usage::default());
    }
}
