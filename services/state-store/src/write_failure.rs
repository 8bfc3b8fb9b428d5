//! Noticing that Postgres answers but cannot store anything, as when its disk is full.
//!
//! No probe shows that reliably: a small write may still fit into a page that exists. So the errors of real statements
//! are noted, and the failure counts as going on for as long as they keep coming. Writers retry at least every second.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::pool::Pool;

/// How long after the latest error the failure counts as going on.
const LASTS: Duration = Duration::from_secs(5);

/// This process's latest such error.
static LATEST: Mutex<Option<(Instant, String)>> = Mutex::new(None);

fn latest() -> MutexGuard<'static, Option<(Instant, String)>> {
    LATEST.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cause that an SQLSTATE stands for, if it is one that lasts until somebody acts.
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

/// Takes note of a statement's error.
pub(crate) fn note(error: &sqlx::Error) {
    let Some(error) = error.as_database_error() else { return };
    if let Some(cause) = error.code().and_then(|code| cause_of(&code)) {
        let message = format!("Postgres cannot store changes, because {cause}: {}", error.message());
        *latest() = Some((Instant::now(), message));
    }
}

/// The latest error since writes last worked, however old. Postgres stops when the disk of its write-ahead log is
/// full, and this is then all that says why.
pub(crate) fn last_known() -> Option<String> {
    latest().as_ref().map(|(_, message)| message.clone())
}

/// Why writes are failing now, on this replica or on another. It also tells the others.
pub(crate) async fn current(pool: &Pool) -> sqlx::Result<Option<String>> {
    latest().take_if(|(time, _)| time.elapsed() > LASTS);
    if let Some(message) = last_known() {
        // This may fail for the same cause. Then the other replicas' own writes fail too.
        let tell = sqlx::query("UPDATE store.write_failure SET message = $1, time = now()").bind(&message);
        tell.execute(pool).await.ok();
        return Ok(Some(message));
    }
    let select =
        "SELECT message FROM store.write_failure WHERE time BETWEEN now() - make_interval(secs => $1) AND now()";
    sqlx::query_scalar(select).bind(LASTS.as_secs_f64()).fetch_optional(pool).await
}
