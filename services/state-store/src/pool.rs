//! The pool of connections to Postgres: session settings, queueing, and the pace of reconnecting.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use async_stream::try_stream;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use muster_api::format::SCHEMA_VERSION;
use parking_lot::Mutex;
use sqlx::{
    Connection, Either, Execute, Executor, PgConnection, PgPool, Postgres, SqlStr,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions, PgQueryResult, PgRow, PgStatement, PgTypeInfo},
};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::incarnation;

const SESSION: &str = "
    -- A replica that freezes inside a commit holds its cluster's lock, so Postgres must be able to end it.
    SET idle_in_transaction_session_timeout = '5s'; SET statement_timeout = '30s';
    -- A commit waits for its cluster's lock, and must then see what the commit before it wrote.
    SET default_transaction_isolation = 'read committed';
    -- A commit that was acknowledged must survive a crash, whatever the server's default is.
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
    -- A plan that was cached while a table was small must not go on scanning it as it grows. A bitmap scan reads all
    -- the rows of a term for the sake of a few, which looks cheap because most terms have only one.
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off";

/// A connection that has been idle for longer is pinged before it is used.
const TRUSTED_FOR: Duration = Duration::from_millis(500);
/// How long a ping may take when a caller is waiting for the connection.
const PING_BEFORE_USE: Duration = Duration::from_secs(2);
/// How long a ping may take when a connection is returned. It is generous, because closing connections that are only
/// slow would add to the load.
const PING_AFTER_USE: Duration = Duration::from_secs(10);
/// After a connection fails to open, its slot in the pool stays unused for this long.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// When any pool of this process last opened a connection.
static LAST_CONNECT: Mutex<Option<Instant>> = Mutex::new(None);

/// A connection pool with its own queue in front of sqlx's.
///
/// sqlx fails a caller that has queued for five seconds, so a burst of calls would fail although Postgres is healthy.
/// While Postgres refuses connections, sqlx also tries a new one for every caller. The extra queue prevents both.
#[derive(Clone, Debug)]
pub(crate) struct Pool {
    connections: PgPool,
    /// One permit for each caller that may be waiting on sqlx's pool.
    permits: Arc<Semaphore>,
    size: usize,
}

impl Pool {
    /// `own_session` is SQL that each connection runs after [`SESSION`].
    pub(crate) fn new(options: PgConnectOptions, size: u32, own_session: &'static str) -> Self {
        let connections = PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(Duration::from_secs(5))
            .test_before_acquire(false)
            .before_acquire(|connection, usage| {
                let may_be_dead = may_be_dead(usage.idle_for);
                Box::pin(async move { if may_be_dead { ping(connection, PING_BEFORE_USE).await } else { Ok(true) } })
            })
            // sqlx pings here too, but with no timeout, so a dead connection would keep its slot for ever.
            .after_release(|connection, _| {
                // Otherwise each connection keeps a buffer as large as the largest batch that it ever sent.
                connection.shrink_buffers();
                Box::pin(ping(connection, PING_AFTER_USE))
            })
            .after_connect(move |connection, _| Box::pin(set_up(connection, own_session)))
            .connect_lazy_with(options);
        Self { connections, permits: Arc::new(Semaphore::new(size as usize)), size: size as usize }
    }

    /// Whether anyone is waiting for a connection.
    pub(crate) fn has_waiters(&self) -> bool {
        self.permits.available_permits() < self.size
    }

    pub(crate) fn options(&self) -> Arc<PgConnectOptions> {
        self.connections.connect_options()
    }

    /// Waits for a connection. Callers are served in order of arrival.
    pub(crate) async fn acquire(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let connection = self.connections.acquire().await;
        if connection.is_err() {
            tokio::spawn(sleep(RECONNECT_PAUSE).map(|()| drop(permit)));
        }
        connection
    }
}

/// Whether an idle connection needs a ping before it is used.
///
/// A new connection can be the first sign that Postgres has restarted, and so that all older connections are dead.
/// Without a ping, each of those would fail one call although Postgres is back.
fn may_be_dead(idle_for: Duration) -> bool {
    idle_for > TRUSTED_FOR || LAST_CONNECT.lock().is_some_and(|time| idle_for > time.elapsed())
}

async fn set_up(connection: &mut PgConnection, own_session: &'static str) -> sqlx::Result<()> {
    *LAST_CONNECT.lock() = Some(Instant::now());
    connection.execute(SESSION).await?;
    connection.execute(own_session).await?;
    // A trigger reads this setting, and rejects writes from a store that is too old for the schema.
    let set_version = sqlx::query("SELECT set_config('muster.schema_version', $1::text, false)").bind(SCHEMA_VERSION);
    set_version.execute(&mut *connection).await?;
    incarnation::notice_new_server(connection).await
}

async fn ping(connection: &mut PgConnection, limit: Duration) -> sqlx::Result<bool> {
    timeout(limit, connection.ping()).await.map_err(io::Error::from)?.map(|()| true)
}

/// Lets statements run directly on the pool, as they can on sqlx's.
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
