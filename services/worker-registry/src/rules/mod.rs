//! The lifecycles of workers and pools, as pure functions. No rule reads a clock, the store or Kubernetes.
//!
//! | a worker | file |
//! |---|---|
//! | gets a record before it has a pod, and waits for a pod | `arrival` |
//! | calls `RegisterWorker` | `registration` |
//! | follows its pod: start reading here | `worker` |
//! | is starting, ready or unready | `readiness` |
//! | restarts, perhaps in a crash loop | `restarts` |
//! | sends heartbeats, or falls silent | `heartbeat` |
//! | stalls or times out | `live` |
//! | is asked to stop, and drains | `stopping` |
//! | ends because its pod ended or was deleted | `ending` |
//! | degrades its pool | `health` |
//!
//! | a pool | file |
//! |---|---|
//! | follows its workload: start reading here | `pool` |
//! | is degraded | `diagnosis` |
//! | is being updated to a new template | `rollout` |
//! | gets a record for each such update | `revision` |
//! | is scaled, halted or repaired by Muster | `scaling` |
//! | is changed by `UpdateWorkerPool`, `CreateWorker` or `StopWorker` | `requests` |
//! | has timeouts and other thresholds | `settings` |
//!
//! `situation`, `status`, `reason` and `effect` hold the types that the rules take and return.
//!
//! A worker is *dead* if it timed out while its pod stayed. Its record is FAILED and has `pod_lingers` set.

pub(crate) mod arrival;
pub(crate) mod diagnosis;
pub(crate) mod effect;
mod ending;
pub(crate) mod health;
pub(crate) mod heartbeat;
mod live;
pub(crate) mod pool;
mod readiness;
mod reason;
pub(crate) mod registration;
pub(crate) mod requests;
mod restarts;
pub(crate) mod revision;
pub(crate) mod rollout;
pub(crate) mod scaling;
pub(crate) mod settings;
pub(crate) mod situation;
mod status;
pub(crate) mod stopping;
#[cfg(test)]
mod tests;
pub(crate) mod worker;
