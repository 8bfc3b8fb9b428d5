//! Reading entries and history.

use muster_api::{
    store::{Cursor, Entry, GetHistoryRequest, GetHistoryResponse, Key, Query},
    v1::{ObjectReference, Transition},
};
use sqlx::{PgPool, QueryBuilder, Row, postgres::PgRow};

use crate::{filter_sql, rows};

const HISTORY_LIMIT: i64 = 500;

pub(crate) async fn get(pool: &PgPool, cluster: &str, keys: &[Key]) -> sqlx::Result<Vec<Entry>> {
    let (kinds, ids): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.kind.as_str(), key.id.as_str())).unzip();
    let mut sql = QueryBuilder::new(format!("SELECT {} FROM unnest(", rows::ENTRY));
    sql.push_bind(kinds).push(", ").push_bind(ids).push(") AS wanted (kind, id) JOIN store.entries USING (kind, id)");
    sql.push(" WHERE cluster = ").push_bind(cluster);
    sql.build().fetch_all(pool).await?.iter().map(rows::entry).collect()
}

/// The live entry with the first claim that starts with `prefix`.
pub(crate) async fn claimant(pool: &PgPool, cluster: &str, kind: &str, prefix: &str) -> sqlx::Result<Vec<Entry>> {
    let mut sql = QueryBuilder::new(format!("SELECT {} FROM store.entries WHERE ended_at IS NULL", rows::ENTRY));
    sql.push(" AND cluster = ").push_bind(cluster).push(" AND kind = ").push_bind(kind);
    sql.push(" AND claim >= ").push_bind(prefix).push(" ORDER BY claim LIMIT 1");
    let first = sql.build().fetch_optional(pool).await?.as_ref().map(rows::entry).transpose()?;
    Ok(first.filter(|entry| entry.claim.starts_with(prefix)).into_iter().collect())
}

/// One page of records, newest first, and where the next begins.
pub(crate) async fn list(
    pool: &PgPool,
    cluster: &str,
    query: &Query,
    after: Option<&Cursor>,
    limit: usize,
) -> sqlx::Result<(Vec<Entry>, Option<Cursor>)> {
    let mut sql = QueryBuilder::new(format!("SELECT {}, create_time, sequence", rows::ENTRY));
    filter_sql::push_from(&mut sql, cluster, query);
    if let Some(after) = after {
        sql.push(" AND (create_time, sequence, id) < (").push_bind(after.create_time.map(rows::timestamp));
        sql.push(", ").push_bind(after.sequence).push(", ").push_bind(&after.id).push(")");
    }
    sql.push(format_args!(" ORDER BY create_time DESC, sequence DESC, id DESC LIMIT {}", limit + 1));

    // Not cached: the best plan depends on the values, and callers choose the shapes.
    let (page, more) = rows::page(sql.build().persistent(false).fetch(pool), limit, "body").await?;
    let next = page.last().filter(|_| more).map(cursor).transpose()?;
    Ok((page.iter().map(rows::entry).collect::<Result<_, _>>()?, next))
}

fn cursor(row: &PgRow) -> sqlx::Result<Cursor> {
    let create_time = rows::time(row, "create_time")?;
    Ok(Cursor { create_time, sequence: row.try_get("sequence")?, id: row.try_get("id")? })
}

/// Which entries [`scan`] walks through.
#[derive(Clone, Copy)]
pub(crate) enum Scan<'a> {
    /// All but the ended records.
    Working,
    /// The ended records whose subject has one of these ids.
    EndedAbout(&'a [String]),
}

/// One page of a kind's entries in order of id, and whether more follow.
pub(crate) async fn scan(
    pool: &PgPool,
    cluster: &str,
    kind: &str,
    which: Scan<'_>,
    after_id: &str,
) -> sqlx::Result<(Vec<Entry>, bool)> {
    const LIMIT: usize = 1000;
    let mut sql = QueryBuilder::new(format!("SELECT {} FROM store.entries WHERE cluster = ", rows::ENTRY));
    sql.push_bind(cluster).push(" AND kind = ").push_bind(kind).push(" AND id > ").push_bind(after_id);
    match which {
        Scan::Working => sql.push(" AND (ended_at IS NULL OR create_time IS NULL)"),
        Scan::EndedAbout(ids) => sql.push(" AND ended_at IS NOT NULL AND subject_id = ANY(").push_bind(ids).push(")"),
    };
    sql.push(format_args!(" ORDER BY id LIMIT {}", LIMIT + 1));
    let (page, more) = rows::page(sql.build().fetch(pool), LIMIT, "body").await?;
    Ok((page.iter().map(rows::entry).collect::<Result<_, _>>()?, more))
}

/// The kinds for which [`Scan::EndedAbout`] these ids would find anything.
pub(crate) async fn kinds_ended_about(pool: &PgPool, cluster: &str, ids: &[String]) -> sqlx::Result<Vec<String>> {
    let select = "SELECT DISTINCT kind FROM store.entries
                  WHERE cluster = $1 AND ended_at IS NOT NULL AND subject_id = ANY($2)";
    sqlx::query_scalar(select).bind(cluster).bind(ids).fetch_all(pool).await
}

pub(crate) async fn history(pool: &PgPool, request: GetHistoryRequest) -> sqlx::Result<GetHistoryResponse> {
    let key = request.key.unwrap_or_default();
    let select = "SELECT *, (count(*) OVER ())::integer AS total FROM store.history
                  WHERE cluster = $1 AND kind = $2 AND id = $3 AND revision <= $4 ORDER BY revision DESC LIMIT $5";
    let query = sqlx::query(select).bind(request.cluster).bind(key.kind).bind(key.id).bind(request.through_revision);
    let latest = query.bind(HISTORY_LIMIT).fetch_all(pool).await?;
    let total: i32 = latest.first().map_or(Ok(0), |row| row.try_get("total"))?;
    Ok(GetHistoryResponse {
        earlier_count: total - i32::try_from(latest.len()).unwrap_or(total),
        transitions: latest.iter().rev().map(transition).collect::<Result<_, _>>()?,
    })
}

fn transition(row: &PgRow) -> sqlx::Result<Transition> {
    let object = ObjectReference {
        kind: row.try_get("object_kind")?,
        name: row.try_get("object_name")?,
        uid: row.try_get("object_uid")?,
    };
    Ok(Transition {
        previous_phase: row.try_get("previous_phase")?,
        phase: row.try_get("phase")?,
        reason: row.try_get("reason")?,
        message: row.try_get("message")?,
        event_time: rows::time(row, "event_time")?,
        record_time: rows::time(row, "record_time")?,
        object: Some(object).filter(|object| !object.kind.is_empty()),
        resource_version: row.try_get("resource_version")?,
        caller: row.try_get("caller")?,
        trace_id: row.try_get("trace_id")?,
    })
}
