//! Starting a new incarnation when the database may have lost commits.
//!
//! After a restore or a failover, a revision may be used a second time. Every position, fence and guard therefore carries
//! the cluster's *incarnation*, and those from an earlier incarnation are refused.

use muster_api::store::Position;
use sqlx::PgConnection;

/// Starts a new incarnation for each cluster that was last written to on another server, timeline or copy of the
/// database. It fails on a standby.
pub(crate) async fn notice_new_server(connection: &mut PgConnection) -> sqlx::Result<()> {
    // Read before writing, so that a database that has become read-only stays usable for reads.
    let select = "SELECT EXISTS (SELECT FROM store.clusters WHERE server <> current) FROM store.server() current";
    if !sqlx::query_scalar::<_, bool>(select).fetch_one(&mut *connection).await? {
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

/// Whether a change log is shorter than it was known to be. Restoring a disk snapshot does that without changing
/// Postgres's timeline.
pub(crate) fn went_back(known: Position, found: Position) -> bool {
    found.incarnation == known.incarnation && found.revision < known.revision
}

/// Replaces an incarnation whose change log went back, unless another replica already has.
pub(crate) async fn end(connection: &mut PgConnection, cluster: &str, incarnation: i64) -> sqlx::Result<()> {
    tracing::warn!(cluster, "the database has lost commits; readers will start afresh");
    let update = "UPDATE store.clusters SET incarnation = store.new_incarnation() WHERE name = $1 AND incarnation = $2";
    sqlx::query(update).bind(cluster).bind(incarnation).execute(connection).await.map(drop)
}
