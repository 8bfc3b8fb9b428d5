//! A cluster's row: its place in the log, its incarnation, and the identity that its name is bound to.

use muster_api::{error::Fault, store::Position};
use muster_store_rules::errors;
use muster_text::{is_dns_name, quote};
use sqlx::{PgConnection, PgExecutor};

use crate::{database::Result, pool::Pool};

/// The end of a cluster's log.
pub(crate) async fn head(pool: impl PgExecutor<'_>, cluster: &str) -> Result<Position> {
    let query = sqlx::query_as("SELECT incarnation, revision FROM store.clusters WHERE name = $1").bind(cluster);
    let (incarnation, revision) = query.fetch_optional(pool).await?.ok_or_else(|| errors::unknown_cluster(cluster))?;
    Ok(Position { incarnation, revision })
}

/// The end of every cluster's log.
pub(crate) async fn heads(pool: &Pool) -> sqlx::Result<Vec<(String, Position)>> {
    let rows = sqlx::query_as("SELECT name, incarnation, revision FROM store.clusters").fetch_all(pool).await?;
    Ok(rows.into_iter().map(|(name, incarnation, revision)| (name, Position { incarnation, revision })).collect())
}

pub(crate) async fn register(pool: &Pool, cluster: &str) -> Result<()> {
    if !is_dns_name(cluster, 63) {
        return Err(Fault::InvalidField.in_field("cluster", "must be a DNS name of at most 63 characters").into());
    }
    let insert = "INSERT INTO store.clusters (name) SELECT $1
                  WHERE NOT EXISTS (SELECT FROM store.clusters WHERE name = $1) ON CONFLICT DO NOTHING";
    sqlx::query(insert).bind(cluster).execute(pool).await?;
    Ok(())
}

pub(crate) async fn bind(pool: &Pool, cluster: &str, identity: &str) -> Result<()> {
    if identity.is_empty() {
        return Err(Fault::InvalidField.in_field("identity", "is required").into());
    }
    register(pool, cluster).await?;
    let claim = "UPDATE store.clusters SET identity = $2 WHERE name = $1 AND identity IS NULL";
    sqlx::query(claim).bind(cluster).bind(identity).execute(pool).await?;
    let read = sqlx::query_scalar("SELECT coalesce(identity, '') FROM store.clusters WHERE name = $1").bind(cluster);
    let bound: String = read.fetch_one(pool).await?;
    if bound == identity {
        return Ok(());
    }
    let message = format!(
        "the name {cluster:?} belongs to the cluster {}, and this one is {}; give this one its own MUSTER_CLUSTER, \
         or run `muster store rebind` if it replaces the other",
        quote(&bound),
        quote(identity),
    );
    Err(Fault::ClusterMismatch.status(message).into())
}

/// Frees a name, and returns the identity that had it.
pub(crate) async fn unbind(pool: &Pool, cluster: &str) -> Result<String> {
    let update = "UPDATE store.clusters new SET identity = NULL FROM store.clusters old
                  WHERE new.name = $1 AND old.name = $1 RETURNING coalesce(old.identity, '')";
    Ok(sqlx::query_scalar(update)
        .bind(cluster)
        .fetch_optional(pool)
        .await?
        .ok_or_else(|| errors::unknown_cluster(cluster))?)
}

/// Starts a new incarnation for each cluster that was last written to on another server, timeline or copy of the
/// database. It fails on a standby.
pub(crate) async fn notice_new_server(connection: &mut PgConnection) -> sqlx::Result<()> {
    // Look first, so that a database that has become read-only can still be read.
    let look = "SELECT EXISTS (SELECT FROM store.clusters WHERE server <> current) FROM store.server() current";
    if !sqlx::query_scalar::<_, bool>(look).fetch_one(&mut *connection).await? {
        return Ok(());
    }
    let update = "UPDATE store.clusters SET server = store.server(), incarnation = store.new_incarnation()
                  WHERE server <> store.server() RETURNING name";
    let clusters: Vec<String> = sqlx::query_scalar(update).fetch_all(connection).await?;
    if !clusters.is_empty() {
        tracing::warn!(?clusters, "Postgres was restored or failed over; readers will start afresh");
    }
    Ok(())
}

/// Whether a log that was `known` to reach somewhere has since been `found` shorter. A restored disk does that without
/// changing Postgres's timeline.
pub(crate) fn went_back(known: Position, found: Position) -> bool {
    found.incarnation == known.incarnation && found.revision < known.revision
}

/// Ends an incarnation whose log went back.
pub(crate) async fn end_incarnation(
    connection: &mut PgConnection,
    cluster: &str,
    incarnation: i64,
) -> sqlx::Result<()> {
    tracing::warn!(cluster, "the database has lost commits; readers will start afresh");
    let update = "UPDATE store.clusters SET incarnation = store.new_incarnation() WHERE name = $1 AND incarnation = $2";
    sqlx::query(update).bind(cluster).bind(incarnation).execute(connection).await.map(drop)
}
