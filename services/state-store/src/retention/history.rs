//! Bounding the history of records that stay live for a long time, such as a crash-looping worker's.
//!
//! An ended record's history is deleted with the record. A live record's old transitions are deleted here. History is
//! not part of the change log, so this needs no commit.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    database::{Result, with_timeout},
    pool::Pool,
    settings::RetentionSettings,
};

/// A record always keeps its first transition and this many of its latest, however old they are.
const LATEST_KEPT: i64 = 100;
/// How many records one statement looks at.
const RECORDS_PER_PAGE: i64 = 1000;
/// How many transitions one statement removes.
const TRANSITIONS_PER_DELETE: i64 = 5000;

/// Removes the transitions and Events of a cluster's live records that are older than their kind's retention.
pub(super) async fn trim(pool: &Pool, cluster: &str, settings: &RetentionSettings) -> Result<()> {
    let mut after = (String::new(), String::new());
    let mut kinds = BTreeSet::new();
    loop {
        let page = with_timeout(live_entries(pool, cluster, &after)).await?;
        for (kind, id, _) in page.iter().filter(|(.., has_long_history)| *has_long_history) {
            while with_timeout(trim_record(pool, cluster, kind, id, settings.of_kind(kind))).await? {}
        }
        kinds.extend(page.iter().map(|(kind, ..)| kind.clone()));
        let Some((kind, id, _)) = page.into_iter().next_back() else { break };
        after = (kind, id);
    }
    for kind in kinds {
        while with_timeout(trim_events(pool, cluster, &kind, settings.of_kind(&kind))).await? {}
    }
    Ok(())
}

/// Removes one batch of the timeline's Events. Each record keeps its own copies. Returns true if there may be more.
async fn trim_events(pool: &Pool, cluster: &str, kind: &str, period: Duration) -> sqlx::Result<bool> {
    let delete = "
        DELETE FROM store.events WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM store.events
            WHERE cluster = $1 AND kind = $2 AND revision > 0 AND moment < now() - make_interval(secs => $3)
            ORDER BY moment LIMIT $4))";
    let query = sqlx::query(delete).bind(cluster).bind(kind).bind(period.as_secs_f64()).bind(TRANSITIONS_PER_DELETE);
    Ok(query.execute(pool).await?.rows_affected() > 0)
}

/// The kind and id of the next live entries, and whether each has more transitions than are always kept.
async fn live_entries(
    pool: &Pool,
    cluster: &str,
    after: &(String, String),
) -> sqlx::Result<Vec<(String, String, bool)>> {
    let select = "
        SELECT kind, id, create_time IS NOT NULL AND EXISTS (
            SELECT FROM store.history WHERE (cluster, kind, id) = ($1, entry.kind, entry.id) OFFSET $4 + 1)
        FROM store.entries entry
        WHERE cluster = $1 AND (kind, id) > ($2, $3) AND (ended_at IS NULL OR create_time IS NULL)
        ORDER BY kind, id LIMIT $5";
    let query = sqlx::query_as(select).bind(cluster).bind(&after.0).bind(&after.1);
    query.bind(LATEST_KEPT).bind(RECORDS_PER_PAGE).fetch_all(pool).await
}

/// Removes one batch of transitions, and adds their number to `pruned_count` on the record's first transition. Returns
/// true if there may be more.
async fn trim_record(pool: &Pool, cluster: &str, kind: &str, id: &str, period: Duration) -> sqlx::Result<bool> {
    let delete = "
        WITH own AS NOT MATERIALIZED (
            SELECT revision, record_time FROM store.history WHERE cluster = $1 AND kind = $2 AND id = $3),
        first AS (SELECT revision FROM own ORDER BY revision LIMIT 1),
        first_of_latest AS (SELECT revision FROM own ORDER BY revision DESC OFFSET $5 - 1 LIMIT 1),
        oldest AS (
            SELECT * FROM own WHERE revision > (TABLE first) AND revision < (TABLE first_of_latest)
            ORDER BY revision LIMIT $6),
        removed AS (
            DELETE FROM store.history WHERE cluster = $1 AND kind = $2 AND id = $3
              AND revision = ANY (ARRAY(SELECT revision FROM oldest WHERE record_time < now() - make_interval(secs => $4)))
            RETURNING revision)
        UPDATE store.history SET pruned_count = pruned_count + (SELECT count(*) FROM removed)
        WHERE cluster = $1 AND kind = $2 AND id = $3 AND revision = (TABLE first) AND EXISTS (TABLE removed)";
    let query = sqlx::query(delete).bind(cluster).bind(kind).bind(id).bind(period.as_secs_f64());
    Ok(query.bind(LATEST_KEPT).bind(TRANSITIONS_PER_DELETE).execute(pool).await?.rows_affected() > 0)
}
