//! Running SQL: giving up on silence, timing it, and what Postgres's errors mean to a caller.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use muster_api::error::Fault;
use muster_telemetry::{
    metrics::{LATENCY, Timings},
    trace,
};
use muster_text::describe;
use tokio::time::timeout;
use tonic::Status;
use tracing::Instrument;

use crate::write_failure;

/// Longer than Postgres's own statement timeout, so that it passes only when a connection has gone silent.
const PATIENCE: Duration = Duration::from_secs(35);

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
        write_failure::note(error);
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
