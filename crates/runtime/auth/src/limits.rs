//! How much one caller may ask, so that none can crowd out the rest.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
};

use governor::{DefaultKeyedRateLimiter, Quota};
use muster_api::error::Fault;
use tonic::Status;

/// Callers that have gone quiet are forgotten once in so many calls.
const SWEEP: u32 = 4096;

pub(crate) struct Rates {
    per_second: NonZeroU32,
    limiter: DefaultKeyedRateLimiter<String>,
    calls: AtomicU32,
}

impl Rates {
    /// A caller may also make two seconds' worth at once.
    pub(crate) fn new(per_second: NonZeroU32) -> Self {
        let quota = Quota::per_second(per_second).allow_burst(per_second.saturating_add(per_second.get()));
        Self { per_second, limiter: DefaultKeyedRateLimiter::keyed(quota), calls: AtomicU32::new(0) }
    }

    pub(crate) fn count(&self, caller: &String) -> Result<(), Status> {
        if self.calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP) {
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

/// How much of something each caller holds.
#[derive(Clone)]
pub(crate) struct Shares {
    /// The most for one caller, and for all together.
    most: (u32, u32),
    /// What is held, as in "2 calls open; close some".
    what: &'static str,
    held: Arc<Mutex<(HashMap<String, u32>, u32)>>,
}

/// A part that is held until this is dropped.
pub(crate) struct Share {
    shares: Shares,
    caller: String,
    amount: u32,
}

impl Shares {
    pub(crate) fn new(each: u32, all: u32, what: &'static str) -> Self {
        Self { most: (each, all), what, held: Arc::default() }
    }

    pub(crate) fn take(&self, caller: String, amount: u32) -> Result<Share, Status> {
        let (by_caller, all) = &mut *self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let own = by_caller.get(&caller).copied().unwrap_or(0);
        for (who, held, most) in [("one caller", own, self.most.0), ("all callers together", *all, self.most.1)] {
            if held.checked_add(amount).is_none_or(|wanted| wanted > most) {
                return Err(Fault::Overloaded.status(format!("{who} may have {most} {}", self.what)));
            }
        }
        by_caller.insert(caller.clone(), own + amount);
        *all += amount;
        Ok(Share { shares: self.clone(), caller, amount })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (by_caller, all) = &mut *self.shares.held.lock().unwrap_or_else(PoisonError::into_inner);
        *all -= self.amount;
        if let Some((caller, own)) = by_caller.remove_entry(&self.caller).filter(|(_, own)| *own > self.amount) {
            by_caller.insert(caller, own - self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_share_is_its_own_and_comes_back() {
        let shares = Shares::new(3, 5, "bytes");
        let open = [("a", 1), ("a", 2), ("b", 1)].map(|(caller, amount)| shares.take(caller.into(), amount).unwrap());
        let refusal = |caller: &str, amount| shares.take(caller.into(), amount).err().map(|it| it.message().to_owned());
        assert_eq!(refusal("a", 1).unwrap(), "one caller may have 3 bytes");
        assert_eq!(refusal("c", 2).unwrap(), "all callers together may have 5 bytes");
        assert_eq!(refusal("c", 1), None);
        drop(open);
        assert_eq!(*shares.held.lock().unwrap(), (HashMap::new(), 0));
    }
}
