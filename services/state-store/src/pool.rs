//! Connections to Postgres: how each is set up, how callers queue for one, and how fast new ones are tried.

use std::{io, sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use muster_api::format::SCHEMA_VERSION;
use sqlx::{
    Connection, Either, Execute, Executor, PgConnection, PgPool, Postgres, SqlStr,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions, PgQueryResult, PgRow, PgStatement, PgTypeInfo},
};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::clusters;

const SESSION: &str = "
    -- A replica that freezes inside a commit holds its cluster's lock, so Postgres must be able to end it.
    SET idle_in_transaction_session_timeout = '5s'; SET statement_timeout = '30s';
    -- A commit waits for its cluster's lock, and must then see what the commit before it wrote.
    SET default_transaction_isolation = 'read committed';
    -- A commit that was acknowledged must survive a crash, whatever the server's default is.
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
    -- A plan that was cached while a table was small must not go on scanning it as it grows. A bitmap scan reads all
    -- the rows of a term for the sake of a few, which looks cheap because most terms have only one.
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    -- With twice the default, a summary of a day's builds is sorted in memory.
    SELECT set_config('work_mem', '8MB', false) WHERE pg_size_bytes(current_setting('work_mem')) < 8 << 20";

/// How long a ping may take when a caller is waiting for the connection.
const PING_BEFORE_USE: Duration = Duration::from_secs(2);
/// How long it may take otherwise. Closing connections that are merely slow would add to the load that made them so.
const PING_AFTER_USE: Duration = Duration::from_secs(10);
/// After a connection fails to open, its place in the pool is not tried again for this long.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// A pool whose every connection has checked which Postgres it reached.
///
/// sqlx's own pool fails a caller that has queued for five seconds, so a burst of calls would fail although Postgres is
/// well. It also dials again for each caller when connections are being refused. So callers queue here first.
#[derive(Clone, Debug)]
pub(crate) struct Pool {
    connections: PgPool,
    /// One for each caller that may be asking sqlx for a connection.
    turns: Arc<Semaphore>,
}

impl Pool {
    pub(crate) fn new(options: PgConnectOptions, size: u32) -> Self {
        let connections = PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(Duration::from_secs(5))
            .test_before_acquire(false)
            .before_acquire(|connection, usage| {
                let was_idle = usage.idle_for > Duration::from_millis(500);
                Box::pin(async move { if was_idle { ping(connection, PING_BEFORE_USE).await } else { Ok(true) } })
            })
            // The pool pings too, but would wait for ever on a silent connection, which would keep its place.
            .after_release(|connection, _| {
                // Each would otherwise keep room for the largest batch that it ever sent.
                connection.shrink_buffers();
                Box::pin(ping(connection, PING_AFTER_USE))
            })
            .after_connect(|connection, _| Box::pin(set_up(connection)))
            .connect_lazy_with(options);
        Self { connections, turns: Arc::new(Semaphore::new(size as usize)) }
    }

    pub(crate) fn options(&self) -> Arc<PgConnectOptions> {
        self.connections.connect_options()
    }

    /// Waits for a connection, in order of asking.
    pub(crate) async fn acquire(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let connection = self.connections.acquire().await;
        if connection.is_err() {
            tokio::spawn(sleep(RECONNECT_PAUSE).map(|()| drop(turn)));
        }
        connection
    }
}

async fn set_up(connection: &mut PgConnection) -> sqlx::Result<()> {
    connection.execute(SESSION).await?;
    // The database refuses the writes of a store that is too old for it.
    let name_version = sqlx::query("SELECT set_config('muster.schema_version', $1::text, false)").bind(SCHEMA_VERSION);
    name_version.execute(&mut *connection).await?;
    clusters::notice_new_server(connection).await
}

async fn ping(connection: &mut PgConnection, patience: Duration) -> sqlx::Result<bool> {
    timeout(patience, connection.ping()).await.map_err(io::Error::from)?.map(|()| true)
}

/// Lets a statement be run on the pool itself, as on one of sqlx's.
impl<'p> Executor<'p> for &'_ Pool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        E: 'q + Execute<'q, Postgres>,
    {
        let pool = self.clone();
        let results = try_stream! {
            let mut connection = pool.acquire().await?;
            for await result in connection.fetch_many(query) {
                yield result?;
            }
        };
        results.boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        E: 'q + Execute<'q, Postgres>,
    {
        let pool = self.clone();
        async move { pool.acquire().await?.fetch_optional(query).await }.boxed()
    }

    fn prepare_with<'e>(self, sql: SqlStr, parameters: &'e [PgTypeInfo]) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        let pool = self.clone();
        async move { pool.acquire().await?.prepare_with(sql, parameters).await }.boxed()
    }
}
