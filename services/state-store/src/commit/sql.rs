//! The Postgres transaction behind a batch: lock, read, plan, write.

use std::collections::{BTreeSet, HashMap};

use muster_api::{
    Time,
    store::{Entry, Fence, Key, Listing, Position},
    v1::{ObjectReference, Transition},
};
use muster_store_rules::{Facts, HistoryRow, Plan, Proposal, plan, refusal};
use prost::Message;
use serde_json::Value as Json;
use sqlx::{PgConnection, PgPool, Row};
use uuid::Uuid;

use crate::{
    clusters,
    database::{Result, timed},
    monitor, rows,
};

pub(super) async fn apply(pool: &PgPool, cluster: &str, known: Position, proposals: &[Proposal]) -> Result<Plan> {
    let mut transaction = timed("begin", pool.begin()).await?;
    let facts = timed("lock and read", read_facts(&mut transaction, cluster, proposals)).await?;
    if clusters::went_back(known, facts.head) {
        clusters::end_incarnation(&mut transaction, cluster, known.incarnation).await?;
        transaction.commit().await?;
        return Err(refusal::restored().into());
    }
    let now = facts.now;
    let plan = plan(facts, proposals);
    if plan.log.is_empty() {
        transaction.rollback().await?;
        return Ok(plan);
    }
    let write = async {
        delete_entries(&mut transaction, cluster, &plan.deletes).await?;
        put_entries(&mut transaction, cluster, now, plan.puts.values().collect()).await?;
        add_history(&mut transaction, cluster, now, &plan.history).await?;
        extend_log(&mut transaction, cluster, now, &plan).await
    };
    timed("write entries", write).await?;
    timed("commit", transaction.commit()).await?;
    Ok(plan)
}

async fn read_facts(connection: &mut PgConnection, cluster: &str, proposals: &[Proposal]) -> Result<Facts> {
    // The clock is read after the lock is won, so that commit times follow commit order.
    let lock = "SELECT incarnation, revision, clock_timestamp() AS now
                FROM (SELECT * FROM store.clusters WHERE name = $1 FOR NO KEY UPDATE) locked";
    let row = sqlx::query(lock).bind(cluster).fetch_optional(&mut *connection).await?;
    let row = row.ok_or_else(|| refusal::unknown_cluster(cluster))?;
    let mut facts = Facts {
        head: Position { incarnation: row.try_get("incarnation")?, revision: row.try_get("revision")? },
        now: rows::time(&row, "now")?.unwrap_or_default(),
        ..Facts::default()
    };

    if proposals.iter().any(|proposal| proposal.fence.is_some()) {
        let select =
            "SELECT name, epoch, incarnation, expire_time, unbroken_since FROM store.leases WHERE cluster = $1";
        for row in sqlx::query(select).bind(cluster).fetch_all(&mut *connection).await? {
            facts.unbroken.insert(row.try_get("name")?, rows::time(&row, "unbroken_since")?.unwrap_or_default());
            let (lease, epoch, incarnation) =
                (row.try_get("name")?, row.try_get("epoch")?, row.try_get("incarnation")?);
            facts
                .leases
                .insert(Fence { lease, epoch, incarnation }, rows::time(&row, "expire_time")?.unwrap_or_default());
        }
    }

    // LATERAL with a LIMIT makes each of these a probe of the index, however stale the statistics are.
    let ids: Vec<Uuid> = proposals.iter().filter_map(|proposal| proposal.id.clone().ok()).collect();
    let select = "SELECT id, revision, commit_time FROM unnest($2) id, LATERAL (
                      SELECT * FROM store.log WHERE transaction_id = id AND cluster = $1 LIMIT 1) found";
    for row in sqlx::query(select).bind(cluster).bind(ids).fetch_all(&mut *connection).await? {
        let time = rows::time(&row, "commit_time")?.unwrap_or_default();
        facts.applied.insert(row.try_get("id")?, (row.try_get("revision")?, time));
    }

    let transactions = || proposals.iter().map(|proposal| &proposal.transaction);
    let written: BTreeSet<&Key> = transactions().flat_map(|t| &t.writes).filter_map(|write| write.key()).collect();
    let guarded = transactions().flat_map(|t| &t.guards).filter_map(|guard| guard.key.as_ref());
    let keys: BTreeSet<&Key> = guarded.chain(written.iter().copied()).collect();
    let select = "
        SELECT found.* FROM unnest($2, $3) AS wanted (kind, id), LATERAL (
            SELECT kind, id, revision, update_time, namespace, name, create_time, sequence, labels, fields,
                   ended_at IS NOT NULL AS ended, coalesce(claim, '') AS claim
            FROM store.entries WHERE cluster = $1 AND kind = wanted.kind AND id = wanted.id LIMIT 1) found";
    let query =
        sqlx::query(select).bind(cluster).bind(column(&keys, |key| &key.kind)).bind(column(&keys, |key| &key.id));
    for row in query.fetch_all(&mut *connection).await? {
        let key = rows::key(&row)?;
        let entry = Entry {
            listing: if written.contains(&key) { rows::listing(&row)? } else { None },
            revision: row.try_get("revision")?,
            update_time: rows::time(&row, "update_time")?,
            ended: row.try_get("ended")?,
            claim: row.try_get("claim")?,
            key: Some(key.clone()),
            ..Entry::default()
        };
        facts.entries.insert(key, entry);
    }

    let silent = transactions().flat_map(|t| &t.guards).filter_map(|guard| guard.quiet_since.and(guard.key.as_ref()));
    facts.beats = latest_beats(connection, cluster, silent.collect()).await?;
    Ok(facts)
}

/// Locking the entries first keeps any further beat waiting until the commit is through.
async fn latest_beats(
    connection: &mut PgConnection,
    cluster: &str,
    keys: Vec<&Key>,
) -> sqlx::Result<HashMap<Key, Time>> {
    if keys.is_empty() {
        return Ok(HashMap::new());
    }
    let about =
        |sql| sqlx::query(sql).bind(cluster).bind(column(&keys, |key| &key.kind)).bind(column(&keys, |key| &key.id));
    let lock =
        "SELECT FROM store.entries WHERE cluster = $1 AND (kind, id) IN (SELECT * FROM unnest($2, $3)) FOR UPDATE";
    about(lock).execute(&mut *connection).await?;
    let select =
        "SELECT kind, id, time FROM store.beats WHERE cluster = $1 AND (kind, id) IN (SELECT * FROM unnest($2, $3))";
    let beats = about(select).fetch_all(connection).await?;
    beats.iter().map(|row| Ok((rows::key(row)?, rows::time(row, "time")?.unwrap_or_default()))).collect()
}

/// One array of an `unnest`.
fn column<R, T>(rows: impl IntoIterator<Item = R>, value: impl Fn(R) -> T) -> Vec<T> {
    rows.into_iter().map(value).collect()
}

async fn delete_entries(connection: &mut PgConnection, cluster: &str, keys: &BTreeSet<Key>) -> sqlx::Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let delete = "
        WITH history AS (DELETE FROM store.history WHERE cluster = $1 AND (kind, id) IN (SELECT * FROM unnest($2, $3)))
        DELETE FROM store.entries WHERE cluster = $1 AND (kind, id) IN (SELECT * FROM unnest($2, $3))";
    let query = sqlx::query(delete).bind(cluster).bind(column(keys, |key| &key.kind)).bind(column(keys, |key| &key.id));
    query.execute(connection).await.map(drop)
}

async fn put_entries(
    connection: &mut PgConnection,
    cluster: &str,
    now: Time,
    mut entries: Vec<&Entry>,
) -> sqlx::Result<()> {
    fn listed<'a, T>(entries: &[&'a Entry], value: impl Fn(&'a Listing) -> T) -> Vec<Option<T>> {
        column(entries, |entry| entry.listing.as_ref().map(&value))
    }
    // Claims are checked row by row, so those that are given up must go first.
    entries.sort_by_key(|entry| (!entry.ended && !entry.claim.is_empty(), entry.revision));
    let upsert = "
        INSERT INTO store.entries AS old (cluster, update_time, ended_at, kind, id, revision, subject_kind, subject_id,
                                          claim, body, namespace, name, create_time, sequence, labels, fields)
        SELECT $1, $2, * FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
        ON CONFLICT (cluster, kind, id) DO UPDATE
        SET (update_time, revision, subject_kind, subject_id, claim, body,
             namespace, name, create_time, sequence, labels, fields)
          = ($2, excluded.revision, excluded.subject_kind, excluded.subject_id, excluded.claim, excluded.body,
             excluded.namespace, excluded.name, excluded.create_time, excluded.sequence, excluded.labels, excluded.fields),
            ended_at = CASE WHEN excluded.ended_at IS NOT NULL THEN coalesce(old.ended_at, $2) END";
    let fields = |listing: &Listing| listing.fields.iter().map(|(name, value)| (name, rows::to_json(value))).collect();
    let query = sqlx::query(upsert)
        .bind(cluster)
        .bind(rows::timestamp(now))
        .bind(column(&entries, |entry| entry.ended.then(|| rows::timestamp(now))))
        .bind(column(&entries, |entry| &entry.key().kind))
        .bind(column(&entries, |entry| &entry.key().id))
        .bind(column(&entries, |entry| entry.revision))
        .bind(column(&entries, |entry| entry.subject.as_ref().map(|subject| &subject.kind)))
        .bind(column(&entries, |entry| entry.subject.as_ref().map(|subject| &subject.id)))
        .bind(column(&entries, |entry| Some(&entry.claim).filter(|claim| !claim.is_empty())))
        .bind(column(&entries, |entry| &entry.body[..]))
        .bind(listed(&entries, |listing| &listing.namespace))
        .bind(listed(&entries, |listing| &listing.name))
        .bind(listed(&entries, |listing| rows::timestamp(listing.create_time.unwrap_or(now))))
        .bind(listed(&entries, |listing| listing.sequence))
        .bind(listed(&entries, |listing| sqlx::types::Json(&listing.labels)))
        .bind(listed::<Json>(&entries, fields));
    query.execute(connection).await.map(drop)
}

async fn add_history(
    connection: &mut PgConnection,
    cluster: &str,
    now: Time,
    history: &[HistoryRow],
) -> sqlx::Result<()> {
    if history.is_empty() {
        return Ok(());
    }
    let text = |value: fn(&Transition) -> &str| column(history, |row| value(&row.transition));
    let object =
        |value: fn(&ObjectReference) -> &str| column(history, |row| row.transition.object.as_ref().map_or("", value));
    let insert = "
        INSERT INTO store.history (cluster, record_time, kind, id, revision, event_time, previous_phase, phase, reason,
                                   message, object_kind, object_name, object_uid, resource_version, caller, trace_id)
        SELECT $1, $2, * FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)";
    let query = sqlx::query(insert)
        .bind(cluster)
        .bind(rows::timestamp(now))
        .bind(column(history, |row| &row.key.kind))
        .bind(column(history, |row| &row.key.id))
        .bind(column(history, |row| row.revision))
        .bind(column(history, |row| row.transition.event_time.map(rows::timestamp)))
        .bind(text(|transition| &transition.previous_phase))
        .bind(text(|transition| &transition.phase))
        .bind(text(|transition| &transition.reason))
        .bind(text(|transition| &transition.message))
        .bind(object(|object| &object.kind))
        .bind(object(|object| &object.name))
        .bind(object(|object| &object.uid))
        .bind(text(|transition| &transition.resource_version))
        .bind(text(|transition| &transition.caller))
        .bind(text(|transition| &transition.trace_id));
    query.execute(connection).await.map(drop)
}

async fn extend_log(connection: &mut PgConnection, cluster: &str, now: Time, plan: &Plan) -> sqlx::Result<()> {
    let insert = "
        WITH log AS (INSERT INTO store.log (cluster, commit_time, revision, transaction_id, record)
                     SELECT $1, $2, * FROM unnest($3, $4, $5)),
             head AS (UPDATE store.clusters SET revision = $6 WHERE name = $1)
        SELECT pg_notify($7, $8)";
    let query = sqlx::query(insert)
        .bind(cluster)
        .bind(rows::timestamp(now))
        .bind(column(&plan.log, |row| row.logged.revision))
        .bind(column(&plan.log, |row| row.id))
        .bind(column(&plan.log, |row| row.logged.record.encode_to_vec()))
        .bind(plan.head.revision)
        .bind(monitor::CHANNEL)
        .bind(monitor::hint(cluster, plan.head));
    query.execute(connection).await.map(drop)
}
