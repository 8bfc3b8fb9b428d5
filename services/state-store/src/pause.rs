//! Pausing and resuming a cluster's effects.
//!
//! The store only keeps the flag. Reconcilers detect that the database has lost commits which led to effects, and an
//! operator decides when to resume. Pausing and resuming both end the cluster's leases, because leaders read the flag
//! when they acquire one.

use muster_api::store::PauseEffectsRequest;
use muster_store_rules::{OPERATOR_SAID_RESTORED, errors};

use crate::{clusters, database::Result, pool::Pool};

/// Pauses effects at the request of a lease's holder.
pub(crate) async fn pause(pool: &Pool, request: PauseEffectsRequest) -> Result<()> {
    let PauseEffectsRequest { cluster, fence, reason, ends_incarnation } = request;
    let fence = fence.unwrap_or_default();
    let update = "
        WITH paused AS (
            UPDATE store.clusters SET effects_paused = true, pause_reason = $5,
                incarnation = CASE WHEN $6 THEN store.new_incarnation() ELSE incarnation END
            WHERE name = $1 AND incarnation = $4 AND NOT effects_paused
              AND EXISTS (SELECT FROM store.leases WHERE (cluster, name, epoch, incarnation) = ($1, $2, $3, $4))
            RETURNING name),
        ended AS (UPDATE store.leases SET epoch = epoch + 1, expire_time = now() WHERE cluster IN (TABLE paused))
        SELECT EXISTS (TABLE paused)";
    let query = sqlx::query_scalar(update).bind(&cluster).bind(&fence.lease).bind(fence.epoch).bind(fence.incarnation);
    let is_paused: bool = query.bind(&reason).bind(ends_incarnation).fetch_one(pool).await?;
    if !is_paused {
        return Err(errors::lease_lost(&fence).into());
    }
    tracing::warn!(cluster, reason, "effects are paused");
    Ok(())
}

/// Starts a new incarnation and pauses effects for every cluster. Returns their names.
pub(crate) async fn mark_restored(pool: &Pool) -> sqlx::Result<Vec<String>> {
    let update = "
        WITH restored AS (
            UPDATE store.clusters SET incarnation = store.new_incarnation(), effects_paused = true, pause_reason = $1
            RETURNING name)
        SELECT name FROM restored ORDER BY name";
    sqlx::query_scalar(update).bind(OPERATOR_SAID_RESTORED).fetch_all(pool).await
}

/// Resumes effects, and returns whether they were paused.
///
/// This also records that the operator accepts the current incarnation. A reconciler that starts later and finds
/// commits missing therefore does not pause effects again.
pub(crate) async fn resume(pool: &Pool, cluster: &str) -> Result<bool> {
    clusters::head(pool, cluster).await?;
    let update = "
        WITH resumed AS (
            UPDATE store.clusters new SET effects_paused = false, resumed_incarnation = new.incarnation
            FROM store.clusters old
            WHERE new.name = $1 AND old.name = $1 AND (new.effects_paused OR new.resumed_incarnation <> new.incarnation)
            RETURNING new.name, old.effects_paused),
        ended AS (
            UPDATE store.leases SET epoch = epoch + 1, expire_time = now() WHERE cluster IN (SELECT name FROM resumed))
        SELECT EXISTS (SELECT FROM resumed WHERE effects_paused)";
    Ok(sqlx::query_scalar(update).bind(cluster).fetch_one(pool).await?)
}
