//! Running SQL: timeouts, metrics, and turning Postgres's errors into gRPC statuses.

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

/// Longer than Postgres's statement timeout, so that it is reached only when the connection is dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(35);

/// Fails `work` if Postgres stops answering. sqlx itself has no timeout on reads.
pub(crate) async fn with_timeout<T, E: Into<Error>>(
    work: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    let silent = |_| Fault::StoreUnavailable.status("Postgres did not answer; retry");
    timeout(SILENCE_TIMEOUT, work).await.map_err(silent)?.map_err(Into::into)
}

static DURATIONS: LazyLock<Timings<1>> = LazyLock::new(|| {
    Timings::new("sql_duration_seconds", ["operation"], LATENCY, "Time in Postgres, with the wait for a connection")
});

/// Records the duration of some SQL, with a span if the caller is traced. Neither includes the statement's values.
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
            // Tempo's service graph knows a database only by this older attribute, and names it after the peer.
            db.system = "postgresql",
            peer.service = "postgres",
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
            Error::Postgres(error) if is_data_error(&error) => {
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
pub(crate) fn is_data_error(error: &sqlx::Error) -> bool {
    sqlstate(error).is_some_and(|code| ["22", "23", "54"].iter().any(|class| code.starts_with(class)))
}
