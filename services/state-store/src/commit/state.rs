//! Reading everything that a batch depends on.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;
use jiff_sqlx::Timestamp;
use muster_api::{
    Time,
    store::{Entry, Fence, Guard, Key, Position, Write},
};
use muster_store_rules::{CheckedTransaction, StoredState, errors};
use sqlx::{PgConnection, Row, postgres::PgRow};
use uuid::Uuid;

use crate::{
    database::Result,
    job_labels,
    rows::{self, column},
};

/// The keys that a batch guards or writes. The value is true for those that it writes.
pub(super) type Wanted<'a> = foldhash::HashMap<&'a Key, bool>;

/// What was read, at one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    pub state: StoredState,
    /// The version of the cluster's row. It changes with every commit, and whenever a lease changes hands.
    pub row_version: String,
}

/// One row about the cluster, and one for each entry that exists. It is one statement, so all show the same moment.
const READ: &str = "
    SELECT * FROM (
        SELECT found.* FROM unnest($2, $3, $4) AS wanted (kind, id, is_written), LATERAL (
            SELECT kind, id, revision, update_time, ended_at IS NOT NULL AS ended, coalesce(claim, '') AS claim,
                   subject_kind, subject_id, namespace, name, sequence, job_labels,
                   CASE WHEN is_written THEN create_time END AS create_time,
                   CASE WHEN is_written THEN labels END AS labels, CASE WHEN is_written THEN fields END AS fields
            FROM store.entries WHERE cluster = $1 AND kind = wanted.kind AND id = wanted.id LIMIT 1) found) entries
    FULL JOIN (
        SELECT incarnation, revision AS head, xmin::text AS row_version, clock_timestamp() AS now,
               ARRAY(SELECT (name, epoch, incarnation, expire_time, unbroken_since)
                     FROM store.leases WHERE cluster = $1) AS leases,
               ARRAY(SELECT (found.id, found.revision, commit_time) FROM unnest($5) sent (id),
                     LATERAL (SELECT * FROM store.transactions WHERE id = sent.id AND cluster = $1 LIMIT 1) found,
                     LATERAL (SELECT commit_time FROM store.log WHERE cluster = $1 AND revision >= found.revision
                              ORDER BY revision LIMIT 1) batch) AS applied
        FROM store.clusters WHERE name = $1) cluster ON false";

/// Reads the cluster's head and leases, which of `transactions` are already applied, and the `wanted` entries.
///
/// Entries have no bodies, and only those that are written have their listings.
pub(super) async fn read(
    connection: &mut PgConnection,
    cluster: &str,
    transactions: &[CheckedTransaction],
    wanted: &Wanted<'_>,
) -> Result<Snapshot> {
    let ids: Vec<Uuid> = transactions.iter().filter_map(|checked| checked.id.clone().ok()).collect();
    let query = sqlx::query(READ).bind(cluster).bind(column(wanted.keys(), |key| &key.kind));
    let query = query.bind(column(wanted.keys(), |key| &key.id)).bind(column(wanted.values(), bool::clone)).bind(ids);
    let mut snapshot = Snapshot::default();
    // Each row is parsed while Postgres finds the next.
    let mut found = query.fetch(connection);
    while let Some(row) = found.try_next().await? {
        if let Some(row_version) = row.try_get("row_version")? {
            snapshot.row_version = row_version;
            add_cluster(&mut snapshot.state, &row)?;
        } else {
            let entry = entry(&row)?;
            snapshot.state.entries.insert(entry.key().clone(), entry);
        }
    }
    if snapshot.row_version.is_empty() { Err(errors::unknown_cluster(cluster).into()) } else { Ok(snapshot) }
}

fn add_cluster(state: &mut StoredState, row: &PgRow) -> sqlx::Result<()> {
    state.head = Position { incarnation: row.try_get("incarnation")?, revision: row.try_get("head")? };
    state.now = rows::time(row, "now")?.unwrap_or_default();
    let leases: Vec<(String, i64, i64, Timestamp, Timestamp)> = row.try_get("leases")?;
    for (lease, epoch, incarnation, expiry, unbroken_since) in leases {
        state.unbroken.insert(lease.clone(), unbroken_since.to_jiff().into());
        state.leases.insert(Fence { lease, epoch, incarnation }, expiry.to_jiff().into());
    }
    let applied: Vec<(Uuid, i64, Timestamp)> = row.try_get("applied")?;
    state.applied.extend(applied.into_iter().map(|(id, revision, time)| (id, (revision, time.to_jiff().into()))));
    Ok(())
}

fn entry(row: &PgRow) -> sqlx::Result<Entry> {
    let mut entry = Entry {
        key: Some(rows::key(row)?),
        listing: rows::listing(row)?,
        subject: rows::subject(row)?,
        revision: row.try_get("revision")?,
        update_time: rows::time(row, "update_time")?,
        ended: row.try_get("ended")?,
        claim: row.try_get("claim")?,
        ..Entry::default()
    };
    job_labels::restore(&mut entry, row.try_get("job_labels")?);
    Ok(entry)
}

/// Whether a batch needs more statements than one read and one write, and so must hold the cluster's lock.
pub(super) fn needs_lock(transactions: &[CheckedTransaction]) -> bool {
    writes(transactions).any(|write| write.delete)
        || silent(transactions).next().is_some()
        || !replaced_claims(transactions).is_empty()
}

/// Locks the cluster until the Postgres transaction ends, and reads all that any batch may need.
pub(super) async fn lock_and_read(
    connection: &mut PgConnection,
    cluster: &str,
    transactions: &[CheckedTransaction],
) -> Result<Snapshot> {
    let lock = "SELECT FROM store.clusters WHERE name = $1 FOR NO KEY UPDATE";
    sqlx::query(lock).bind(cluster).execute(&mut *connection).await?;
    let claim_holders = claim_holders(connection, cluster, &replaced_claims(transactions)).await?;
    let mut wanted = wanted(transactions);
    for key in &claim_holders {
        wanted.entry(key).or_default();
    }
    let mut snapshot = read(connection, cluster, transactions, &wanted).await?;
    snapshot.state.beats = latest_beats(connection, cluster, silent(transactions).collect()).await?;
    Ok(snapshot)
}

fn guards(transactions: &[CheckedTransaction]) -> impl Iterator<Item = &Guard> {
    transactions.iter().flat_map(|checked| &checked.transaction.guards)
}

fn writes(transactions: &[CheckedTransaction]) -> impl Iterator<Item = &Write> {
    transactions.iter().flat_map(|checked| &checked.transaction.writes)
}

/// The entries that must have had no heartbeat.
fn silent(transactions: &[CheckedTransaction]) -> impl Iterator<Item = &Key> {
    guards(transactions).filter_map(|guard| guard.quiet_since.and(guard.key.as_ref()))
}

fn written(transactions: &[CheckedTransaction]) -> impl Iterator<Item = &Key> {
    writes(transactions).filter_map(Write::key)
}

pub(super) fn wanted(transactions: &[CheckedTransaction]) -> Wanted<'_> {
    let mut wanted: Wanted<'_> = guards(transactions).filter_map(|guard| Some((guard.key.as_ref()?, false))).collect();
    wanted.extend(written(transactions).map(|key| (key, true)));
    wanted
}

/// The entries whose unique claims the batch takes, and then replaces by a later write to the same entry. Postgres sees
/// only the batch's net result, so its unique index would miss a conflict with these.
fn replaced_claims(transactions: &[CheckedTransaction]) -> Vec<&Entry> {
    let mut latest = HashMap::new();
    let entries = writes(transactions).filter_map(|write| write.entry.as_ref());
    entries
        .filter_map(|entry| latest.insert(entry.key(), entry))
        .filter(|replaced| !replaced.claim.is_empty())
        .collect()
}

/// The entries that now hold the same unique claims as `entries`.
async fn claim_holders(connection: &mut PgConnection, cluster: &str, entries: &[&Entry]) -> sqlx::Result<Vec<Key>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let select = "SELECT found.* FROM unnest($2, $3) wanted (kind, claim), LATERAL (
                      SELECT kind, id FROM store.entries
                      WHERE cluster = $1 AND kind = wanted.kind AND claim = wanted.claim AND ended_at IS NULL LIMIT 1) found";
    let query = sqlx::query(select).bind(cluster).bind(column(entries, |entry| &entry.key().kind));
    query.bind(column(entries, |entry| &entry.claim)).fetch_all(connection).await?.iter().map(rows::key).collect()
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
