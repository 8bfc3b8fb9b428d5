//! Telling whether a connection pooler stands between the store and Postgres, and in which mode.
//!
//! The store relies on each connection being one Postgres session: for its settings, its prepared statements, LISTEN
//! and the migration's lock. A pooler in transaction mode breaks all of those, and says nothing of itself.

use sqlx::{Connection, PgConnection, Row, postgres::PgConnectOptions};

/// Which of two connections asks next. A pooler that shares sessions either gives both the same one, or takes turns
/// through its sessions. Asking twice in a row, and in turns, shows both habits.
const ORDER: [usize; 8] = [0, 0, 1, 1, 0, 1, 0, 1];

/// Whether two connections with these options fail to have one session each.
pub(crate) async fn shares_sessions(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut connections = [PgConnection::connect_with(options).await?, PgConnection::connect_with(options).await?];
    let mut sessions = [None; 2];
    let mut is_shared = false;
    for index in ORDER {
        // Raw, because a prepared statement is one of the things that such a pooler breaks.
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
pub(crate) fn refusal(setting: &str) -> String {
    format!(
        "{setting} leads to a connection pooler, such as PgBouncer, in transaction or statement mode, and Muster needs \
         a session of its own; set pool_mode = session for Muster's database, or connect to Postgres directly"
    )
}
