//! A cluster's row in the database: the end of its change log, and the identity that its name is bound to.

use muster_api::{error::Fault, store::Position};
use muster_store_rules::errors;
use muster_text::{is_dns_name, quote};
use sqlx::PgExecutor;

use crate::{database::Result, pool::Pool};

/// The end of a cluster's change log.
pub(crate) async fn head(pool: impl PgExecutor<'_>, cluster: &str) -> Result<Position> {
    let query = sqlx::query_as("SELECT incarnation, revision FROM store.clusters WHERE name = $1").bind(cluster);
    let (incarnation, revision) = query.fetch_optional(pool).await?.ok_or_else(|| errors::unknown_cluster(cluster))?;
    Ok(Position { incarnation, revision })
}

/// The end of every cluster's change log.
pub(crate) async fn heads(pool: &Pool) -> sqlx::Result<Vec<(String, Position)>> {
    let rows = sqlx::query_as("SELECT name, incarnation, revision FROM store.clusters").fetch_all(pool).await?;
    Ok(rows.into_iter().map(|(name, incarnation, revision)| (name, Position { incarnation, revision })).collect())
}

fn check_name(cluster: &str) -> Result<()> {
    if !is_dns_name(cluster, 63) {
        return Err(Fault::InvalidField.in_field("cluster", "must be a DNS name of at most 63 characters").into());
    }
    Ok(())
}

/// Creates a cluster's row, unless it exists.
pub(crate) async fn register(pool: &Pool, cluster: &str) -> Result<()> {
    check_name(cluster)?;
    let insert = "INSERT INTO store.clusters (name) SELECT $1
                  WHERE NOT EXISTS (SELECT FROM store.clusters WHERE name = $1) ON CONFLICT DO NOTHING";
    sqlx::query(insert).bind(cluster).execute(pool).await?;
    Ok(())
}

/// Binds a cluster's name to `identity`. Fails if the name is bound to another identity.
pub(crate) async fn bind(pool: &Pool, cluster: &str, identity: &str) -> Result<()> {
    check_name(cluster)?;
    if identity.is_empty() {
        return Err(Fault::InvalidField.in_field("identity", "is required").into());
    }
    // Every effect checks the binding, so the usual case is one read.
    let read = sqlx::query_scalar::<_, Option<String>>("SELECT identity FROM store.clusters WHERE name = $1");
    let bound = match read.bind(cluster).fetch_optional(pool).await?.flatten() {
        Some(bound) => bound,
        None => {
            register(pool, cluster).await?;
            let update =
                "UPDATE store.clusters SET identity = coalesce(identity, $2) WHERE name = $1 RETURNING identity";
            sqlx::query_scalar(update).bind(cluster).bind(identity).fetch_one(pool).await?
        }
    };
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
    let previous = sqlx::query_scalar(update).bind(cluster).fetch_optional(pool).await?;
    Ok(previous.ok_or_else(|| errors::unknown_cluster(cluster))?)
}
