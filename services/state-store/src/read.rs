//! Reading entries and history.

use muster_api::{
    store::{Entry, GetHistoryRequest, GetHistoryResponse, Key},
    v1::{ObjectReference, Transition},
};
use sqlx::{PgConnection, Row, postgres::PgRow};

use crate::{filter_sql::Sql, pool::Pool, rows};

const HISTORY_LIMIT: i64 = 500;

pub(crate) async fn get(connection: &mut PgConnection, cluster: &str, keys: &[Key]) -> sqlx::Result<Vec<Entry>> {
    let (kinds, ids): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.kind.as_str(), key.id.as_str())).unzip();
    let mut sql = Sql::new("SELECT found.* FROM unnest(");
    sql.push_bind(kinds).push(", ").push_bind(ids).push(") AS wanted (kind, id), LATERAL (");
    sql.push(format_args!("SELECT {} FROM store.entries WHERE cluster = ", rows::ENTRY)).push_bind(cluster);
    sql.push(" AND kind = wanted.kind AND id = wanted.id LIMIT 1) found");
    sql.build().fetch_all(connection).await?.iter().map(rows::entry).collect()
}

/// The live entry whose unique claim sorts first among those that start with `prefix`.
pub(crate) async fn claimant(pool: &Pool, cluster: &str, kind: &str, prefix: &str) -> sqlx::Result<Vec<Entry>> {
    let mut sql = Sql::new(format!("SELECT {} FROM store.entries WHERE ended_at IS NULL", rows::ENTRY));
    sql.push(" AND cluster = ").push_bind(cluster).push(" AND kind = ").push_bind(kind);
    sql.push(" AND claim >= ").push_bind(prefix).push(" ORDER BY claim LIMIT 1");
    let first = sql.build().fetch_optional(pool).await?.as_ref().map(rows::entry).transpose()?;
    Ok(first.filter(|entry| entry.claim.starts_with(prefix)).into_iter().collect())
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
    pool: &Pool,
    cluster: &str,
    kind: &str,
    which: Scan<'_>,
    after_id: &str,
) -> sqlx::Result<(Vec<Entry>, bool)> {
    const LIMIT: usize = 1000;
    let mut sql = Sql::new(format!("SELECT {} FROM ", rows::ENTRY));
    match which {
        Scan::Working => {
            sql.push("store.entries WHERE (ended_at IS NULL OR create_time IS NULL)");
            sql.push(" AND cluster = ").push_bind(cluster).push(" AND ")
        }
        Scan::EndedAbout(ids) => push_ended_about(&mut sql, cluster, ids).push(" WHERE "),
    };
    sql.push("kind = ").push_bind(kind).push(" AND id > ").push_bind(after_id);
    sql.push(format_args!(" ORDER BY id LIMIT {}", LIMIT + 1));
    let (page, more) = rows::page(sql.build().fetch(pool), LIMIT).await?;
    Ok((page.iter().map(rows::entry).collect::<Result<_, _>>()?, more))
}

/// The kinds that have an ended record whose subject has one of these ids.
pub(crate) async fn kinds_ended_about(pool: &Pool, cluster: &str, ids: &[String]) -> sqlx::Result<Vec<String>> {
    let mut sql = Sql::new("SELECT DISTINCT kind FROM ");
    push_ended_about(&mut sql, cluster, ids).build_query_scalar().fetch_all(pool).await
}

/// Appends a table of the ended entries about these subjects. `OFFSET 0` forces one index lookup for each id.
fn push_ended_about<'a>(sql: &'a mut Sql, cluster: &str, ids: &[String]) -> &'a mut Sql {
    sql.push("unnest(").push_bind(ids).push(") wanted (subject), ");
    sql.push("LATERAL (SELECT * FROM store.entries WHERE cluster = ");
    sql.push_bind(cluster).push(" AND ended_at IS NOT NULL AND subject_id = wanted.subject OFFSET 0) found")
}

pub(crate) async fn history(pool: &Pool, request: GetHistoryRequest) -> sqlx::Result<GetHistoryResponse> {
    let key = request.key.unwrap_or_default();
    let select = "SELECT *, (sum(1 + pruned_count) OVER ())::integer AS total FROM store.history
                  WHERE cluster = $1 AND kind = $2 AND id = $3 AND revision <= $4 ORDER BY revision DESC LIMIT $5";
    let query = sqlx::query(select).bind(request.cluster).bind(key.kind).bind(key.id).bind(request.through_revision);
    let latest = query.bind(HISTORY_LIMIT).fetch_all(pool).await?;
    let total: i32 = latest.first().map_or(Ok(0), |row| row.try_get("total"))?;
    Ok(GetHistoryResponse {
        earlier_count: total - i32::try_from(latest.len()).unwrap_or(total),
        transitions: latest.iter().rev().map(transition).collect::<Result<_, _>>()?,
    })
}

pub(crate) fn transition(row: &PgRow) -> sqlx::Result<Transition> {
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
