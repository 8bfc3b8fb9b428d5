//! Connections to Postgres, and what its errors mean to a caller.

use std::{
    io,
    sync::LazyLock,
    time::{Duration, Instant},
};

use muster_api::{error::Fault, text::describe};
use muster_telemetry::{
    metrics::{LATENCY, Timings},
    trace,
};
use sqlx::{
    Connection, Executor, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;
use tonic::Status;
use tracing::Instrument;

use crate::clusters;

/// A replica that freezes inside a commit holds its cluster's lock, so Postgres must be able to end it.
/// And a commit that was acknowledged must survive a crash, whatever the server's default is.
/// A plan that was cached while a table was small must not go on scanning it as it grows. And a bitmap scan reads all
/// the rows of a term for the sake of a few, which looks cheap because most terms have only one.
/// A summary of a day's builds is sorted in memory with twice the default.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '5s'; SET statement_timeout = '30s'; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off;
    SELECT set_config('work_mem', '8MB', false) WHERE pg_size_bytes(current_setting('work_mem')) < 8 << 20;
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Longer than Postgres's own statement timeout, so that it passes only when a connection has gone silent.
const PATIENCE: Duration = Duration::from_secs(35);
/// For a connection that someone is waiting to use.
const BRIEFLY: Duration = Duration::from_secs(2);
/// For one that nobody is. Closing those that are merely slow would add to the load that made them so.
const AT_LEISURE: Duration = Duration::from_secs(10);

/// A pool whose every connection has checked which Postgres it reached.
pub(crate) fn pool(options: PgConnectOptions, lossless_failover: bool) -> PgPool {
    PgPoolOptions::new()
        .max_connections(16)
        .acquire_timeout(Duration::from_secs(5))
        .test_before_acquire(false)
        .before_acquire(|connection, usage| {
            Box::pin(async move {
                if usage.idle_for > Duration::from_millis(500) { ping(connection, BRIEFLY).await } else { Ok(true) }
            })
        })
        // The pool pings too, but would wait for ever on a silent connection, which would keep its place.
        .after_release(|connection, _| {
            // Each would otherwise keep room for the largest batch that it ever sent.
            connection.shrink_buffers();
            Box::pin(ping(connection, AT_LEISURE))
        })
        .after_connect(move |connection, _| {
            Box::pin(async move {
                connection.execute(SESSION).await?;
                clusters::notice_new_server(connection, lossless_failover).await
            })
        })
        .connect_lazy_with(options)
}

async fn ping(connection: &mut PgConnection, patience: Duration) -> sqlx::Result<bool> {
    timeout(patience, connection.ping()).await.map_err(io::Error::from)?.map(|()| true)
}

/// Gives up on work whose connection has gone silent. Nothing else would: sqlx has no timeout on reads.
pub(crate) async fn unless_silent<T, E: Into<Error>>(
    work: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    let silent = |_| Fault::StoreUnavailable.status("Postgres did not answer; retry");
    timeout(PATIENCE, work).await.map_err(silent)?.map_err(Into::into)
}

static DURATIONS: LazyLock<Timings<1>> = LazyLock::new(|| {
    Timings::new("sql_duration_seconds", ["operation"], LATENCY, "Time in Postgres, with the wait for a connection")
});

/// Times some SQL, and gives it a span if its caller has one. The statement's values are in neither.
pub(crate) async fn timed<T, E: Into<Error>>(
    operation: &'static str,
    sql: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    let span = trace::if_traced(|| {
        tracing::info_span!(
            "sql",
            otel.name = operation,
            otel.kind = "client",
            db.system.name = "postgresql",
            db.query.summary = operation
        )
    });
    let started = Instant::now();
    let result = sql.instrument(span.clone()).await.map_err(Into::into);
    DURATIONS.observe([operation], started.elapsed());
    if let Err(Error::Postgres(error)) = &result {
        trace::fail(&span, sqlstate(error).as_deref().unwrap_or("_OTHER"), &describe(error));
    }
    result
}

/// Why a call to the store failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Postgres(#[from] sqlx::Error),
    #[error("{}", .0.message())]
    Refused(#[from] Status),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(status) => status,
            Error::Postgres(error) if blames_the_data(&error) => {
                Fault::InvalidField.status(format!("Postgres refused a value: {}", describe(&error)))
            }
            Error::Postgres(error @ (sqlx::Error::ColumnDecode { .. } | sqlx::Error::ColumnNotFound(_))) => {
                Fault::Internal.status(format!("a stored row cannot be read: {}", describe(&error)))
            }
            Error::Postgres(error) => Fault::StoreUnavailable.status(format!("Postgres failed: {}", describe(&error))),
        }
    }
}

/// The SQLSTATE of an error that Postgres itself reported.
pub(crate) fn sqlstate(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// Whether the same statement would fail again on a healthy server: bad data, a constraint, a size limit.
pub(crate) fn blames_the_data(error: &sqlx::Error) -> bool {
    sqlstate(error).is_some_and(|code| ["22", "23", "54"].iter().any(|class| code.starts_with(class)))
}
