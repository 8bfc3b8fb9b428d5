//! Pruning ended records, tombstones, old transitions and the old end of the change log.
//!
//! Every replica prunes. Entries are deleted by ordinary guarded commits, so watches see the deletions, and races
//! between replicas are harmless.
//!
//! Several installs can share a database, each with its own retention. A replica therefore prunes only its own
//! clusters: the one that `MUSTER_CLUSTER` names, and those whose services write through the replica.

mod history;

use std::time::Duration;

use muster_api::{
    format::CONTAINER_LOG,
    store::{CommitRequest, Guard, Position, Transaction, Write},
};
use sqlx::Row;
use tokio::time::sleep;
use uuid::Uuid;

use crate::{
    beats, clusters,
    database::{Result, with_timeout},
    pool::Pool,
    rows, segments,
    settings::RetentionSettings,
    store::Store,
};

/// Small, so that other commits do not wait long.
const ENTRIES_PER_COMMIT: i64 = 200;
/// Larger, because pruning the change log blocks no commit.
const TRANSACTIONS_PER_DELETE: i64 = 5000;
/// A tombstone is deleted after this long even if a reconciler has not settled it, since that reconciler may be gone
/// for good.
const LONGEST_TOMBSTONE_WAIT: Duration = Duration::from_secs(30 * 86_400);

/// Prunes for ever, and packs the segments of the same clusters. `named_cluster` is `MUSTER_CLUSTER`, if that is set.
pub(crate) async fn run(store: &Store, named_cluster: Option<&str>, settings: &RetentionSettings) {
    let own_clusters = async || {
        let all = with_timeout(clusters::heads(&store.queries)).await;
        let mut clusters =
            all.inspect_err(|error| tracing::warn!(%error, "cannot prune or pack; will try again")).ok()?;
        clusters.retain(|(name, _)| named_cluster == Some(name) || store.serves(name));
        Some(clusters)
    };
    let report = |cluster: &str, result: Result<()>| {
        if let Err(error) = result {
            tracing::warn!(cluster, %error, "cannot prune or pack; will try again");
        }
    };
    let pruning = async {
        loop {
            sleep((settings.shortest() / 2).min(Duration::from_secs(60))).await;
            for (cluster, head) in own_clusters().await.unwrap_or_default() {
                report(&cluster, prune(store, &cluster, head, settings).await);
            }
        }
    };
    // Trimming history runs less often, because it visits every live record.
    let trimming = async {
        loop {
            sleep((settings.shortest_of_records() / 2).min(Duration::from_secs(3600))).await;
            for (cluster, _) in own_clusters().await.unwrap_or_default() {
                report(&cluster, history::trim(&store.queries, &cluster, settings).await);
            }
        }
    };
    let packing = async {
        loop {
            sleep(segments::PACKING_INTERVAL).await;
            for (cluster, _) in own_clusters().await.unwrap_or_default() {
                report(&cluster, pack(store, &cluster).await);
            }
        }
    };
    tokio::join!(pruning, trimming, packing);
}

async fn pack(store: &Store, cluster: &str) -> Result<()> {
    while with_timeout(segments::pack(&store.queries, cluster)).await? {}
    Ok(())
}

async fn prune(store: &Store, cluster: &str, head: Position, settings: &RetentionSettings) -> Result<()> {
    // Prune the change log first. That needs no commit, so it can free space in a database that is full.
    while with_timeout(prune_change_log(&store.queries, cluster, settings.log_retention)).await? {}
    for (kind, is_record) in with_timeout(ended_kinds(&store.queries, cluster)).await? {
        let mut period = if is_record { settings.of_kind(&kind) } else { settings.evidence_retention };
        if kind == CONTAINER_LOG {
            let budget = i64::from(settings.container_log_budget_mib) << 20;
            let over_budget = with_timeout(age_over_budget(&store.queries, cluster, budget)).await?;
            period = over_budget.map_or(period, |age| age.min(period));
        }
        while with_timeout(prune_entries(store, cluster, head, &kind, period)).await? {}
    }
    with_timeout(beats::prune(&store.queries, cluster)).await
}

/// The age from which captured logs do not fit in `budget` bytes, if some do not. A log's sequence is its size.
async fn age_over_budget(pool: &Pool, cluster: &str, budget: i64) -> sqlx::Result<Option<Duration>> {
    let select = "
        SELECT extract(epoch FROM now() - create_time)::float8 FROM (
            SELECT create_time, sum(sequence) OVER (ORDER BY create_time DESC ROWS UNBOUNDED PRECEDING) AS total
            FROM store.entries WHERE cluster = $1 AND kind = $2 AND create_time IS NOT NULL) logs
        WHERE total > $3 LIMIT 1";
    let seconds =
        sqlx::query_scalar(select).bind(cluster).bind(CONTAINER_LOG).bind(budget).fetch_optional(pool).await?;
    // An entry ends a moment after its create_time, and pruning counts from its end.
    Ok(seconds.map(|seconds: f64| Duration::try_from_secs_f64(seconds - 1.0).unwrap_or_default()))
}

/// The kinds that have ended entries, and whether each is a kind of record. The query skips through the index from one
/// kind to the next.
async fn ended_kinds(pool: &Pool, cluster: &str) -> sqlx::Result<Vec<(String, bool)>> {
    let select = r#"
        WITH RECURSIVE kinds (kind, is_record) AS (
            SELECT '' COLLATE "C", false
            UNION ALL
            SELECT next.* FROM kinds, LATERAL (
                SELECT kind, create_time IS NOT NULL FROM store.entries
                WHERE cluster = $1 AND kind > kinds.kind AND ended_at IS NOT NULL ORDER BY kind LIMIT 1) next)
        SELECT * FROM kinds WHERE kind <> ''"#;
    sqlx::query_as(select).bind(cluster).fetch_all(pool).await
}

/// Deletes one batch of entries that ended more than `period` ago. Returns true if there may be more.
///
/// An entry stays while its subject exists. A tombstone also stays until every reconciler that follows its kind has
/// settled past it.
async fn prune_entries(store: &Store, cluster: &str, head: Position, kind: &str, period: Duration) -> Result<bool> {
    let select = "
        SELECT kind, id, revision, subject_kind, subject_id FROM store.entries entry
        WHERE cluster = $1 AND kind = $2 AND ended_at < now() - make_interval(secs => $3)
          AND NOT EXISTS (SELECT FROM store.entries subject WHERE subject.cluster = $1
                          AND subject.kind = entry.subject_kind AND subject.id = entry.subject_id)
          AND (create_time IS NOT NULL OR ended_at < now() - make_interval(secs => $4)
               OR revision <= ALL (SELECT settled_revision FROM store.leases WHERE cluster = $1 AND $2 = ANY (follows)))
        ORDER BY ended_at LIMIT $5";
    let query = sqlx::query(select)
        .bind(cluster)
        .bind(kind)
        .bind(period.as_secs_f64())
        .bind(LONGEST_TOMBSTONE_WAIT.as_secs_f64());
    let due = query.bind(ENTRIES_PER_COMMIT).fetch_all(&store.queries).await?;
    if due.is_empty() {
        return Ok(false);
    }

    let mut transaction = Transaction { id: Uuid::now_v7().as_bytes().to_vec().into(), ..Transaction::default() };
    for row in &due {
        let revision = row.try_get("revision")?;
        transaction.guards.push(Guard { key: Some(rows::key(row)?), revision, quiet_since: None });
        // The subject must still be absent.
        transaction.guards.extend(rows::subject(row)?.map(|subject| Guard { key: Some(subject), ..Guard::default() }));
        transaction.writes.push(Write::delete(rows::key(row)?));
    }
    let request = CommitRequest {
        cluster: cluster.to_owned(),
        incarnation: head.incarnation,
        fence: None,
        transactions: vec![transaction],
    };
    let response = store.cluster(cluster).await?.committer.commit(request).await?;
    Ok(response.outcomes.iter().all(|outcome| outcome.revision != 0))
}

/// Deletes one batch. Returns true if there may be more.
async fn prune_change_log(pool: &Pool, cluster: &str, period: Duration) -> sqlx::Result<bool> {
    let delete = "
        WITH batches AS (
            DELETE FROM store.log WHERE cluster = $1 AND revision <= (
                SELECT max(revision) FROM (
                    SELECT revision, commit_time, min(revision) OVER () AS first FROM (
                        SELECT revision, commit_time FROM store.log WHERE cluster = $1 ORDER BY revision LIMIT $3) rows) oldest
                WHERE revision < first + $3 AND commit_time < now() - make_interval(secs => $2))
            RETURNING transaction_ids),
        transactions AS (
            DELETE FROM store.transactions WHERE ctid = ANY (ARRAY(
                SELECT found.ctid FROM batches, unnest(transaction_ids) logged (id), LATERAL (
                    SELECT ctid FROM store.transactions WHERE id = logged.id AND cluster = $1 LIMIT 1) found)))
        SELECT EXISTS (TABLE batches)";
    let query = sqlx::query_scalar(delete).bind(cluster).bind(period.as_secs_f64());
    query.bind(TRANSACTIONS_PER_DELETE).fetch_one(pool).await
}
