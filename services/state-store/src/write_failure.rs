//! Noticing that Postgres answers but cannot store anything, as when its disk is full.
//!
//! A probe cannot detect that reliably, because a small write may still fit into an existing page. So the errors of
//! real statements are noted instead, and the failure counts as current while they keep coming. Writers retry at least
//! once a second.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::pool::Pool;

/// How long a failure counts as current after its latest error.
const CURRENT_FOR: Duration = Duration::from_secs(5);

/// When this process last saw such an error, and its message.
static LATEST: Mutex<Option<(Instant, String)>> = Mutex::new(None);

/// The cause of an SQLSTATE, for errors that last until an operator acts.
fn cause_of(sqlstate: &str) -> Option<&'static str> {
    match sqlstate {
        "53100" => Some("its disk is full"),
        "25006" => Some("it is read-only"),
        "42501" => Some("Muster's role lacks a right"),
        "58030" => Some("its storage has failed"),
        "XX001" | "XX002" => Some("its data is corrupt"),
        _ => None,
    }
}

/// Remembers a statement's error, if it means that Postgres cannot store changes.
pub(crate) fn note(error: &sqlx::Error) {
    let Some(error) = error.as_database_error() else { return };
    if let Some(cause) = error.code().and_then(|code| cause_of(&code)) {
        let message = format!("Postgres cannot store changes, because {cause}: {}", error.message());
        *LATEST.lock() = Some((Instant::now(), message));
    }
}

/// The latest error, even if it is no longer current. Postgres shuts down when the disk of its write-ahead log is full,
/// and this message is then the only explanation.
pub(crate) fn last_known() -> Option<String> {
    LATEST.lock().as_ref().map(|(_, message)| message.clone())
}

/// Why writes are failing on this replica or on another. This replica's own failure is also stored for the others to
/// read.
pub(crate) async fn current(pool: &Pool) -> sqlx::Result<Option<String>> {
    LATEST.lock().take_if(|(time, _)| time.elapsed() > CURRENT_FOR);
    if let Some(message) = last_known() {
        // This write may fail too. The other replicas then find out from their own writes.
        let update = sqlx::query("UPDATE store.write_failure SET message = $1, time = now()").bind(&message);
        update.execute(pool).await.ok();
        return Ok(Some(message));
    }
    let select =
        "SELECT message FROM store.write_failure WHERE time BETWEEN now() - make_interval(secs => $1) AND now()";
    sqlx::query_scalar(select).bind(CURRENT_FOR.as_secs_f64()).fetch_optional(pool).await
}
