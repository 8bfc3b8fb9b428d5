//! Heartbeats. They are stored apart from entries, so that they use no revision and wake no watch.

use muster_api::store::{Beat, Entry, ListBeatsRequest, ListBeatsResponse, PutBeatsRequest};
use muster_store_rules::valid;
use sqlx::{AssertSqlSafe, QueryBuilder, Row};

use crate::{
    database::{Result, is_data_error},
    leases,
    pool::Pool,
    rows::{self, column},
};

const PAGE_SIZE: usize = 5000;

/// Stores heartbeats, and returns their entries.
///
/// A commit that depends on an entry's silence locks the entry, and so does this statement. A heartbeat therefore lands
/// either before that commit or after it. Both lock in order of id, so they cannot deadlock.
///
/// Postgres may refuse heartbeats and still renew leases, as when its disk is full. Leaders would take that for silence,
/// so such a refusal interrupts the cluster's leases. If Postgres does not answer at all, renewals fail by themselves.
pub(crate) async fn put(pool: &Pool, request: &PutBeatsRequest) -> Result<Vec<Entry>> {
    valid::signs(&request.signs)?;
    let mut signs: Vec<_> = request.signs.iter().collect();
    signs.sort_by_key(|sign| &sign.id);
    let upsert = format!(
        "WITH found AS (
             SELECT entry.*, said, place, ended_at IS NULL AND own_namespace IN ('', namespace)
                                          AND own_subject IN ('', subject_id) AS is_taken
             FROM unnest($3, $4, $5, $6) WITH ORDINALITY sign (id, said, own_namespace, own_subject, place), LATERAL (
                 SELECT kind, id, revision, update_time, ended_at, subject_kind, subject_id, claim, body, namespace
                 FROM store.entries WHERE cluster = $1 AND kind = $2 AND id = sign.id FOR KEY SHARE) entry),
         stored AS (
             INSERT INTO store.beats (time, cluster, kind, id, body)
             SELECT DISTINCT ON (id) clock_timestamp(), $1, kind, id, said FROM found WHERE is_taken ORDER BY id, place DESC
             ON CONFLICT (cluster, kind, id) DO UPDATE SET time = excluded.time, body = excluded.body)
         SELECT DISTINCT ON (id) {} FROM found ORDER BY id",
        rows::ENTRY
    );
    let query = sqlx::query(AssertSqlSafe(upsert))
        .bind(&request.cluster)
        .bind(&request.kind)
        .bind(column(&signs, |sign| &sign.id))
        .bind(column(&signs, |sign| &sign.body[..]))
        .bind(column(&signs, |sign| &sign.namespace))
        .bind(column(&signs, |sign| &sign.subject_id));
    let found = query.fetch_all(pool).await;
    if found.as_ref().is_err_and(|error| error.as_database_error().is_some() && !is_data_error(error)) {
        // If this fails too, so does a renewal, which writes the same row.
        leases::interrupt_all(pool, &request.cluster).await.ok();
    }
    Ok(found?.iter().map(rows::entry).collect::<sqlx::Result<_>>()?)
}

pub(crate) async fn list(pool: &Pool, request: &ListBeatsRequest) -> Result<ListBeatsResponse> {
    let mut sql = QueryBuilder::new("SELECT id, time, body FROM store.beats WHERE cluster = ");
    sql.push_bind(&request.cluster).push(" AND kind = ").push_bind(&request.kind);
    sql.push(" AND id > ").push_bind(&request.after_id);
    if !request.ids.is_empty() {
        sql.push(" AND id = ANY (").push_bind(&request.ids).push(")");
    }
    if let Some(since) = request.since {
        sql.push(" AND time > ").push_bind(rows::timestamp(since));
    }
    sql.push(format_args!(" ORDER BY id LIMIT {}", PAGE_SIZE + 1));
    let (page, more) = rows::page(sql.build().fetch(pool), PAGE_SIZE).await?;
    let beat = |row: &_| {
        Ok(Beat {
            time: rows::time(row, "time")?,
            id: row.try_get("id")?,
            body: row.try_get::<Vec<u8>, _>("body")?.into(),
        })
    };
    Ok(ListBeatsResponse { beats: page.iter().map(beat).collect::<sqlx::Result<_>>()?, more })
}

/// Removes the heartbeats of entries that have ended or been deleted.
pub(crate) async fn prune(pool: &Pool, cluster: &str) -> sqlx::Result<()> {
    let delete = "DELETE FROM store.beats beat WHERE cluster = $1 AND NOT EXISTS (
                      SELECT FROM store.entries WHERE (cluster, kind, id) = (beat.cluster, beat.kind, beat.id) AND ended_at IS NULL)";
    sqlx::query(delete).bind(cluster).execute(pool).await.map(drop)
}
