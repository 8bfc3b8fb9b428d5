//! Leases, timed by Postgres's clock.

use muster_api::store::{
    AcquireLeaseRequest, AcquireLeaseResponse, Fence, GetLeaseResponse, Progress, RenewLeaseRequest, RenewLeaseResponse,
};
use muster_store_rules::{errors, valid};
use sqlx::{PgExecutor, Row};

use crate::{clusters, database::Result, pool::Pool, rows};

pub(crate) async fn acquire(pool: &Pool, request: AcquireLeaseRequest) -> Result<AcquireLeaseResponse> {
    let seconds = valid::lease_request(&request)?.as_secs_f64();
    let AcquireLeaseRequest { cluster, lease, holder, follows, .. } = request;

    // Standbys ask several times a second, so check for a holder before taking any lock.
    clusters::register(pool, &cluster).await?;
    let state = get(pool, &cluster, &lease).await?.0;
    let not_acquired = AcquireLeaseResponse { now: state.now, ..AcquireLeaseResponse::default() };
    if !state.holder.is_empty() && state.holder != holder {
        return Ok(not_acquired);
    }

    // Updating the cluster's row waits for a commit of the previous holder that is being written, and stops one that
    // has only been planned.
    let take = "
        WITH cluster AS (UPDATE store.clusters SET revision = revision WHERE name = $1 RETURNING *)
        INSERT INTO store.leases AS lease (cluster, name, holder, epoch, incarnation, expire_time, follows)
        SELECT $1, $2, $3, 1, incarnation, clock_timestamp() + make_interval(secs => $4), $5 FROM cluster
        ON CONFLICT (cluster, name) DO UPDATE
        SET holder = $3, epoch = lease.epoch + 1, incarnation = excluded.incarnation,
            expire_time = excluded.expire_time, unbroken_since = excluded.unbroken_since, follows = $5
        WHERE lease.holder = $3 OR lease.expire_time <= clock_timestamp() OR lease.incarnation <> excluded.incarnation
        RETURNING epoch, incarnation, (SELECT pause_reason FROM cluster WHERE effects_paused),
                  (SELECT resumed_incarnation = incarnation FROM cluster)";
    let query = sqlx::query_as(take).bind(&cluster).bind(&lease).bind(&holder).bind(seconds).bind(&follows);
    let won: Option<(i64, i64, Option<String>, bool)> = query.fetch_optional(pool).await?;
    let Some((epoch, incarnation, pause_reason, was_resumed)) = won else { return Ok(not_acquired) };
    Ok(AcquireLeaseResponse {
        fence: Some(Fence { lease, epoch, incarnation }),
        now: state.now,
        effects_paused: pause_reason.is_some(),
        pause_reason: pause_reason.unwrap_or_default(),
        was_resumed,
    })
}

pub(crate) async fn renew(pool: &Pool, request: RenewLeaseRequest) -> Result<RenewLeaseResponse> {
    let fence = request.fence.unwrap_or_default();
    // Releasing a lease also ends its epoch, so that a delayed renewal cannot revive it.
    let update = "
        UPDATE store.leases lease
        SET expire_time = clock_timestamp() + make_interval(secs => $5), epoch = epoch + ($5 = 0)::integer,
            settled_revision = coalesce($6, settled_revision), report = coalesce($7, report),
            unbroken_since = CASE WHEN $8 OR expire_time <= clock_timestamp() THEN clock_timestamp() ELSE unbroken_since END
        FROM store.clusters cluster
        WHERE cluster.name = $1 AND cluster.incarnation = $4
          AND lease.cluster = $1 AND lease.name = $2 AND lease.epoch = $3 AND lease.incarnation = $4
        RETURNING clock_timestamp() AS now";
    let row = sqlx::query(update)
        .bind(&request.cluster)
        .bind(&fence.lease)
        .bind(fence.epoch)
        .bind(fence.incarnation)
        .bind(valid::lease_length(request.duration)?.as_secs_f64())
        .bind(request.progress.as_ref().map(|progress| progress.settled_revision))
        .bind(request.progress.as_ref().map(|progress| &progress.report[..]))
        .bind(request.interrupted)
        .fetch_optional(pool)
        .await?;
    Ok(RenewLeaseResponse { now: rows::time(&row.ok_or_else(|| errors::lease_lost(&fence))?, "now")? })
}

/// Notes that heartbeats may just have been dropped, so that silence counts only from this moment.
pub(crate) async fn interrupt(pool: &Pool, cluster: &str, lease: &str) -> Result<()> {
    let update = "UPDATE store.leases SET unbroken_since = clock_timestamp() WHERE cluster = $1 AND name = $2";
    sqlx::query(update).bind(cluster).bind(lease).execute(pool).await?;
    Ok(())
}

/// The same for each of a cluster's leases, since the store does not know which leader listens to heartbeats.
pub(crate) async fn interrupt_all(pool: &Pool, cluster: &str) -> sqlx::Result<()> {
    let update = "UPDATE store.leases SET unbroken_since = clock_timestamp() WHERE cluster = $1";
    sqlx::query(update).bind(cluster).execute(pool).await.map(drop)
}

/// A lease's state, and its cluster's incarnation.
pub(crate) async fn get(pool: impl PgExecutor<'_>, cluster: &str, lease: &str) -> Result<(GetLeaseResponse, i64)> {
    let select = "
        SELECT clock_timestamp() AS now, cluster.incarnation, unbroken_since,
               CASE WHEN expire_time > clock_timestamp() AND lease.incarnation = cluster.incarnation
                    THEN holder ELSE '' END AS holder,
               coalesce(settled_revision, 0) AS settled_revision, coalesce(report, '') AS report
        FROM store.clusters cluster
        LEFT JOIN store.leases lease ON lease.cluster = cluster.name AND lease.name = $2
        WHERE cluster.name = $1";
    let row = sqlx::query(select).bind(cluster).bind(lease).fetch_optional(pool).await?;
    let row = row.ok_or_else(|| errors::unknown_cluster(cluster))?;
    let progress = Progress {
        settled_revision: row.try_get("settled_revision")?,
        report: row.try_get::<Vec<u8>, _>("report")?.into(),
    };
    let state = GetLeaseResponse {
        holder: row.try_get("holder")?,
        progress: Some(progress),
        unbroken_since: rows::time(&row, "unbroken_since")?,
        now: rows::time(&row, "now")?,
        write_failure: String::new(),
    };
    Ok((state, row.try_get("incarnation")?))
}
