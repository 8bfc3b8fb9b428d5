//! Signs of life, kept apart from the entries so that they cost no revision and wake no watcher.

use muster_api::{
    error::Fault,
    store::{Beat, Key, ListBeatsRequest, ListBeatsResponse, PutBeatRequest},
};
use sqlx::{PgPool, QueryBuilder, Row};

use crate::{database::Result, rows};

const BODY_BYTES: usize = 1024;
const PAGE: usize = 5000;

/// A commit that rests on an entry's silence locks the entry, so a beat lands either before it or after.
pub(crate) async fn put(pool: &PgPool, key: &Key, request: &PutBeatRequest) -> Result<()> {
    let PutBeatRequest { cluster, body, namespace, subject_id, .. } = request;
    if body.len() > BODY_BYTES {
        return Err(Fault::InvalidField.in_field("body", format!("give at most {BODY_BYTES} bytes")).into());
    }
    let upsert = "
        INSERT INTO store.beats (time, cluster, kind, id, body)
        SELECT clock_timestamp(), cluster, kind, id, $4 FROM store.entries
        WHERE cluster = $1 AND kind = $2 AND id = $3 AND ended_at IS NULL
          AND $5 IN ('', namespace) AND $6 IN ('', subject_id) FOR KEY SHARE
        ON CONFLICT (cluster, kind, id) DO UPDATE SET time = excluded.time, body = excluded.body";
    sqlx::query(upsert)
        .bind(cluster)
        .bind(&key.kind)
        .bind(&key.id)
        .bind(&body[..])
        .bind(namespace)
        .bind(subject_id)
        .execute(pool)
        .await?;
    Ok(())
}

pub(crate) async fn list(pool: &PgPool, request: &ListBeatsRequest) -> Result<ListBeatsResponse> {
    let mut sql = QueryBuilder::new("SELECT id, time, body FROM store.beats WHERE cluster = ");
    sql.push_bind(&request.cluster)
        .push(" AND kind = ")
        .push_bind(&request.kind)
        .push(" AND id > ")
        .push_bind(&request.after_id);
    if !request.ids.is_empty() {
        sql.push(" AND id = ANY (").push_bind(&request.ids).push(")");
    }
    if let Some(since) = request.since {
        sql.push(" AND time > ").push_bind(rows::timestamp(since));
    }
    sql.push(format_args!(" ORDER BY id LIMIT {}", PAGE + 1));
    let (page, more) = rows::page(sql.build().fetch(pool), PAGE, "body").await?;
    let beat = |row: &_| {
        Ok(Beat {
            time: rows::time(row, "time")?,
            id: row.try_get("id")?,
            body: row.try_get::<Vec<u8>, _>("body")?.into(),
        })
    };
    Ok(ListBeatsResponse { beats: page.iter().map(beat).collect::<sqlx::Result<_>>()?, more })
}

/// Removes the beats of entries that have ended or gone.
pub(crate) async fn prune(pool: &PgPool) -> sqlx::Result<()> {
    let delete = "DELETE FROM store.beats beat WHERE NOT EXISTS (
                      SELECT FROM store.entries WHERE (cluster, kind, id) = (beat.cluster, beat.kind, beat.id) AND ended_at IS NULL)";
    sqlx::query(delete).execute(pool).await.map(drop)
}
