//! Taking a cluster's lock, and reading everything that a batch depends on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::TryStreamExt;
use jiff_sqlx::Timestamp;
use muster_api::{
    Time,
    store::{Entry, Fence, Guard, Key, Position, Write},
};
use muster_store_rules::{CheckedTransaction, StoredState, errors};
use sqlx::{PgConnection, Row};
use uuid::Uuid;

use crate::{
    database::Result,
    rows::{self, column},
};

/// The transactions of a batch, shared between the writer and the prefetch.
pub(super) type SharedTransactions = Arc<Vec<CheckedTransaction>>;

/// The keys that a batch guards or writes. The value is true for those that it writes.
pub(super) type Wanted<'a> = BTreeMap<&'a Key, bool>;

/// Locks the cluster and reads the state for a batch. `prefetched` is called with the head of the change log once the
/// lock is held, and returns the entries that need not be read again.
pub(super) async fn read(
    connection: &mut PgConnection,
    cluster: &str,
    transactions: &[CheckedTransaction],
    prefetched: impl FnOnce(Position) -> HashMap<Key, Option<Entry>>,
) -> Result<StoredState> {
    // The clock is read after the lock is won, so that commit times follow commit order.
    let lock = "SELECT incarnation, revision, clock_timestamp() AS now
                FROM (SELECT * FROM store.clusters WHERE name = $1 FOR NO KEY UPDATE) locked";
    let row = sqlx::query(lock).bind(cluster).fetch_optional(&mut *connection).await?;
    let row = row.ok_or_else(|| errors::unknown_cluster(cluster))?;
    let mut state = StoredState {
        head: Position { incarnation: row.try_get("incarnation")?, revision: row.try_get("revision")? },
        now: rows::time(&row, "now")?.unwrap_or_default(),
        ..StoredState::default()
    };

    // LATERAL with a LIMIT forces one index lookup for each id.
    let select = "
        SELECT ARRAY(SELECT (name, epoch, incarnation, expire_time, unbroken_since) FROM store.leases WHERE cluster = $1),
               ARRAY(SELECT (id, revision, commit_time) FROM unnest($2) id, LATERAL (
                         SELECT * FROM store.log WHERE transaction_id = id AND cluster = $1 LIMIT 1) found)";
    let ids: Vec<Uuid> = transactions.iter().filter_map(|checked| checked.id.clone().ok()).collect();
    type Lease = (String, i64, i64, Timestamp, Timestamp);
    let (leases, applied): (Vec<Lease>, Vec<(Uuid, i64, Timestamp)>) =
        sqlx::query_as(select).bind(cluster).bind(ids).fetch_one(&mut *connection).await?;
    for (lease, epoch, incarnation, expiry, unbroken_since) in leases {
        state.unbroken.insert(lease.clone(), unbroken_since.to_jiff().into());
        state.leases.insert(Fence { lease, epoch, incarnation }, expiry.to_jiff().into());
    }
    state.applied.extend(applied.into_iter().map(|(id, revision, time)| (id, (revision, time.to_jiff().into()))));

    let claim_holders = holders_of_replaced_claims(connection, cluster, transactions).await?;
    let mut wanted = wanted(transactions);
    for key in &claim_holders {
        wanted.entry(key).or_default();
    }
    let prefetched = prefetched(state.head);
    wanted.retain(|key, _| !prefetched.contains_key(key));
    state.entries = entries(connection, cluster, &wanted).await?;
    state.entries.extend(prefetched.into_iter().filter_map(|(key, entry)| Some((key, entry?))));

    let silent = guards(transactions).filter_map(|guard| guard.quiet_since.and(guard.key.as_ref()));
    state.beats = latest_beats(connection, cluster, silent.collect()).await?;
    Ok(state)
}

fn guards(transactions: &[CheckedTransaction]) -> impl Iterator<Item = &Guard> {
    transactions.iter().flat_map(|checked| &checked.transaction.guards)
}

pub(super) fn written(transactions: &[CheckedTransaction]) -> impl Iterator<Item = &Key> {
    transactions.iter().flat_map(|checked| &checked.transaction.writes).filter_map(Write::key)
}

pub(super) fn wanted(transactions: &[CheckedTransaction]) -> Wanted<'_> {
    let mut wanted: Wanted<'_> = guards(transactions).filter_map(|guard| Some((guard.key.as_ref()?, false))).collect();
    wanted.extend(written(transactions).map(|key| (key, true)));
    wanted
}

/// The entries that exist, with no bodies. Only those that are written have their listings.
pub(super) async fn entries(
    connection: &mut PgConnection,
    cluster: &str,
    wanted: &Wanted<'_>,
) -> sqlx::Result<HashMap<Key, Entry>> {
    let mut entries = HashMap::new();
    if wanted.is_empty() {
        return Ok(entries);
    }
    let select = "
        SELECT found.* FROM unnest($2, $3, $4) AS wanted (kind, id, is_written), LATERAL (
            SELECT kind, id, revision, update_time, ended_at IS NOT NULL AS ended, coalesce(claim, '') AS claim,
                   namespace, name, sequence, CASE WHEN is_written THEN create_time END AS create_time,
                   CASE WHEN is_written THEN labels END AS labels, CASE WHEN is_written THEN fields::text END AS fields
            FROM store.entries WHERE cluster = $1 AND kind = wanted.kind AND id = wanted.id LIMIT 1) found";
    let query = sqlx::query(select).bind(cluster).bind(column(wanted.keys(), |key| &key.kind));
    let query = query.bind(column(wanted.keys(), |key| &key.id)).bind(column(wanted.values(), bool::clone));
    // Each row is parsed while Postgres finds the next.
    let mut found = query.fetch(connection);
    while let Some(row) = found.try_next().await? {
        let key = rows::key(&row)?;
        let entry = Entry {
            listing: rows::listing(&row)?,
            revision: row.try_get("revision")?,
            update_time: rows::time(&row, "update_time")?,
            ended: row.try_get("ended")?,
            claim: row.try_get("claim")?,
            key: Some(key.clone()),
            ..Entry::default()
        };
        entries.insert(key, entry);
    }
    Ok(entries)
}

/// The current holders of unique claims that the batch takes and then replaces by a later write to the same entry.
/// Postgres sees only the batch's net result, so its unique index would miss a conflict with these.
async fn holders_of_replaced_claims(
    connection: &mut PgConnection,
    cluster: &str,
    transactions: &[CheckedTransaction],
) -> sqlx::Result<Vec<Key>> {
    let (mut latest, mut replaced_entries) = (HashMap::new(), Vec::new());
    for entry in
        transactions.iter().flat_map(|checked| &checked.transaction.writes).filter_map(|write| write.entry.as_ref())
    {
        replaced_entries.extend(latest.insert(entry.key(), entry).filter(|replaced| !replaced.claim.is_empty()));
    }
    if replaced_entries.is_empty() {
        return Ok(Vec::new());
    }
    let select = "SELECT found.* FROM unnest($2, $3) wanted (kind, claim), LATERAL (
                      SELECT kind, id FROM store.entries
                      WHERE cluster = $1 AND kind = wanted.kind AND claim = wanted.claim AND ended_at IS NULL LIMIT 1) found";
    let query = sqlx::query(select).bind(cluster).bind(column(&replaced_entries, |entry| &entry.key().kind));
    query
        .bind(column(&replaced_entries, |entry| &entry.claim))
        .fetch_all(connection)
        .await?
        .iter()
        .map(rows::key)
        .collect()
}

/// The time of each entry's latest heartbeat. The entries are locked first, so new heartbeats wait until the commit
/// ends.
async fn latest_beats(
    connection: &mut PgConnection,
    cluster: &str,
    keys: BTreeSet<&Key>,
) -> sqlx::Result<HashMap<Key, Time>> {
    if keys.is_empty() {
        return Ok(HashMap::new());
    }
    let for_keys =
        |sql| sqlx::query(sql).bind(cluster).bind(column(&keys, |key| &key.kind)).bind(column(&keys, |key| &key.id));
    let lock = "SELECT FROM unnest($2, $3) wanted (kind, id), LATERAL (
                    SELECT FROM store.entries WHERE cluster = $1 AND kind = wanted.kind AND id = wanted.id FOR UPDATE) found";
    for_keys(lock).execute(&mut *connection).await?;
    let select = "SELECT found.* FROM unnest($2, $3) wanted (kind, id), LATERAL (
                      SELECT kind, id, time FROM store.beats
                      WHERE cluster = $1 AND kind = wanted.kind AND id = wanted.id LIMIT 1) found";
    let beats = for_keys(select).fetch_all(connection).await?;
    beats.iter().map(|row| Ok((rows::key(row)?, rows::time(row, "time")?.unwrap_or_default()))).collect()
}
