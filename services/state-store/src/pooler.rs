//! Detecting a connection pooler, such as PgBouncer, in transaction mode.
//!
//! The store needs each connection to be one Postgres session, for its settings, prepared statements, LISTEN and the
//! migration's lock. A pooler in transaction mode breaks all of those, and does not announce itself.

use sqlx::{Connection, PgConnection, Row, postgres::PgConnectOptions};

/// The order in which two connections ask for their session's id. A pooler that shares sessions either reuses one
/// session or rotates through several. Asking both twice in a row and alternately reveals either policy.
const ORDER: [usize; 8] = [0, 0, 1, 1, 0, 1, 0, 1];

/// Whether connections with these options share sessions or change between them.
pub(crate) async fn shares_sessions(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut connections = [PgConnection::connect_with(options).await?, PgConnection::connect_with(options).await?];
    let mut sessions = [None; 2];
    let mut is_shared = false;
    for index in ORDER {
        // Not prepared, because such a pooler breaks prepared statements.
        let row = sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(&mut connections[index]).await?;
        let session: i32 = row.try_get(0)?;
        is_shared |= *sessions[index].get_or_insert(session) != session;
    }
    for connection in connections {
        connection.close().await.ok();
    }
    Ok(is_shared || sessions[0] == sessions[1])
}

/// What to tell the user about the URL in `setting`.
pub(crate) fn explanation(setting: &str) -> String {
    format!(
        "{setting} leads to a connection pooler, such as PgBouncer, in transaction or statement mode, and Muster needs \
         a session of its own; set pool_mode = session for Muster's database, or connect to Postgres directly"
    )
}
