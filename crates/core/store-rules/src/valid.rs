//! Checks of requests that need no database.

use std::time::Duration;

use muster_api::{
    duration,
    error::Fault,
    limits::{BATCH_ITEMS, PAGE_RECORDS},
    store::{AcquireLeaseRequest, CommitRequest, Key, put_beats_request::Sign},
};
use tonic::Status;

const MAX_BEAT_BYTES: usize = 1024;
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

fn require(holds: bool, field: &str, rule: std::fmt::Arguments<'_>) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Fault::InvalidField.in_field(field, rule.to_string())) }
}

/// Checks a commit as a whole. A bad transaction fails only itself.
pub fn commit(request: &CommitRequest) -> Result<(), Status> {
    let is_valid = (1..=BATCH_ITEMS).contains(&request.transactions.len());
    require(is_valid, "transactions", format_args!("give from 1 to {BATCH_ITEMS}"))
}

/// Checks the keys to get.
pub fn keys(keys: &[Key]) -> Result<(), Status> {
    require(keys.len() <= BATCH_ITEMS, "keys", format_args!("give at most {BATCH_ITEMS}"))
}

/// Checks the heartbeats to store.
pub fn signs(signs: &[Sign]) -> Result<(), Status> {
    let is_valid = signs.len() <= BATCH_ITEMS && signs.iter().all(|sign| sign.body.len() <= MAX_BEAT_BYTES);
    require(is_valid, "signs", format_args!("give at most {BATCH_ITEMS}, each of at most {MAX_BEAT_BYTES} bytes"))
}

/// Checks the page size of a list, and returns it.
pub fn page_limit(limit: i32) -> Result<usize, Status> {
    let limit = usize::try_from(limit).unwrap_or(0);
    require((1..=PAGE_RECORDS).contains(&limit), "limit", format_args!("give 1 to {PAGE_RECORDS}")).map(|()| limit)
}

/// Checks a request to acquire a lease, and returns the duration that it asks for.
pub fn lease_request(request: &AcquireLeaseRequest) -> Result<Duration, Status> {
    let is_named = !request.lease.is_empty() && !request.holder.is_empty();
    require(is_named, "lease", format_args!("both lease and holder are required"))?;
    lease_length(request.duration)
}

/// Checks the duration of a lease, and returns it.
pub fn lease_length(given: Option<prost_types::Duration>) -> Result<Duration, Status> {
    let length = duration::from_proto(given).filter(|length| *length <= LONGEST_LEASE);
    length.ok_or_else(|| Fault::InvalidField.in_field("duration", "must be from 0 to 1 hour"))
}
