//! A cluster's row: its place in the log, its incarnation, and the identity that its name is bound to.

use muster_api::{
    error::Fault,
    store::Position,
    text::{is_dns_name, quote},
};
use sqlx::{PgConnection, PgPool};
use tonic::Status;

use crate::database::Result;

pub(crate) fn unknown(cluster: &str) -> Status {
    Fault::UnknownCluster.in_field("cluster", format!("this store has no cluster named {}", quote(cluster)))
}

pub(crate) fn restored() -> Status {
    Fault::StoreRestored.status("the store's database was restored or failed over; start again from a fresh read")
}

/// The end of a cluster's log.
pub(crate) async fn head(pool: &PgPool, cluster: &str) -> Result<Position> {
    let query = sqlx::query_as("SELECT incarnation, revision FROM store.clusters WHERE name = $1").bind(cluster);
    let (incarnation, revision) = query.fetch_optional(pool).await?.ok_or_else(|| unknown(cluster))?;
    Ok(Position { incarnation, revision })
}

/// The end of every cluster's log.
pub(crate) async fn heads(pool: &PgPool) -> sqlx::Result<Vec<(String, Position)>> {
    let rows = sqlx::query_as("SELECT name, incarnation, revision FROM store.clusters").fetch_all(pool).await?;
    Ok(rows.into_iter().map(|(name, incarnation, revision)| (name, Position { incarnation, revision })).collect())
}

pub(crate) async fn register(pool: &PgPool, cluster: &str) -> Result<()> {
    if !is_dns_name(cluster, 63) {
        return Err(Fault::InvalidField.in_field("cluster", "must be a DNS name of at most 63 characters").into());
    }
    let insert = "INSERT INTO store.clusters (name) SELECT $1
                  WHERE NOT EXISTS (SELECT FROM store.clusters WHERE name = $1) ON CONFLICT DO NOTHING";
    sqlx::query(insert).bind(cluster).execute(pool).await?;
    Ok(())
}

pub(crate) async fn bind(pool: &PgPool, cluster: &str, identity: &str) -> Result<()> {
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
pub(crate) async fn unbind(pool: &PgPool, cluster: &str) -> Result<String> {
    let update = "UPDATE store.clusters new SET identity = NULL FROM store.clusters old
                  WHERE new.name = $1 AND old.name = $1 RETURNING coalesce(old.identity, '')";
    Ok(sqlx::query_scalar(update).bind(cluster).fetch_optional(pool).await?.ok_or_else(|| unknown(cluster))?)
}

/// Starts a new incarnation if this Postgres is not the one, or not on the timeline, that was last written to.
pub(crate) async fn notice_new_server(connection: &mut PgConnection) -> sqlx::Result<()> {
    let update = "UPDATE store.clusters SET server = store.server(), incarnation = store.new_incarnation()
                  WHERE server <> store.server()";
    if sqlx::query(update).execute(connection).await?.rows_affected() > 0 {
        tracing::warn!("Postgres was restored or failed over; readers will start afresh");
    }
    Ok(())
}

/// Starts a new incarnation for every cluster, and returns their names.
pub(crate) async fn mark_restored(pool: &PgPool) -> sqlx::Result<Vec<String>> {
    let update = "UPDATE store.clusters SET incarnation = store.new_incarnation() RETURNING name";
    sqlx::query_scalar(update).fetch_all(pool).await
}
