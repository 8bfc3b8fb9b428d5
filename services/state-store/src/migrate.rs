//! Bringing the schema up to date, whoever else is trying to.

use std::time::Duration;

use anyhow::{Context, bail};
use muster_api::text::describe;
use muster_server::Readiness;
use sqlx::{
    Connection, PgConnection, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::PgConnectOptions,
};

use crate::{database::sqlstate, settings::Migrations};

/// Every file of `migrations/`, in order. A released one is never edited.
const FILES: [(&str, &str); 1] = [("0001_store.sql", include_str!("../migrations/0001_store.sql"))];
const NEWEST: i64 = FILES.len() as i64;
/// "muster" in ASCII.
const LOCK: i64 = 0x6d75_7374_6572;
const UNDEFINED_TABLE: &str = "42P01";

enum Attempt {
    Done,
    Waiting(&'static str),
    TooNew { oldest: i64 },
}

/// Returns once the schema is one that this binary can use. It fails only where waiting cannot help.
pub(crate) async fn wait_for_schema(
    options: &PgConnectOptions,
    mode: Migrations,
    readiness: &Readiness,
) -> anyhow::Result<()> {
    loop {
        let reason = match attempt(options, mode, readiness).await {
            Ok(Attempt::Done) => return Ok(()),
            Ok(Attempt::Waiting(reason)) => reason.to_owned(),
            Ok(Attempt::TooNew { oldest }) => bail!(
                "the database needs a Muster that knows schema version {oldest}, and this one knows only {NEWEST}; \
                 run a newer Muster, or restore a backup from before the upgrade"
            ),
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) if may_pass(&error) => {
                format!("waiting for Postgres: {}", describe(&error))
            }
            Err(error) => return Err(error).context("cannot prepare the database that DATABASE_URL names"),
        };
        readiness.set(Err(reason));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Whether an error may go away by itself: the network, a server that is starting, busy or still a standby.
fn may_pass(error: &sqlx::Error) -> bool {
    sqlstate(error).is_none_or(|code| ["08", "25", "40", "53", "55", "57"].iter().any(|class| code.starts_with(class)))
}

async fn attempt(options: &PgConnectOptions, mode: Migrations, readiness: &Readiness) -> Result<Attempt, MigrateError> {
    // A connection of its own, so that the lock goes with it whatever happens.
    let connecting = tokio::time::timeout(Duration::from_secs(10), PgConnection::connect_with(options));
    let Ok(connection) = connecting.await else { return Ok(Attempt::Waiting("waiting for Postgres: no answer")) };
    let mut connection = connection?;

    let (newest, oldest) = versions(&mut connection).await?;
    let attempt = if oldest > NEWEST {
        Attempt::TooNew { oldest }
    } else if newest >= NEWEST {
        Attempt::Done
    } else if mode == Migrations::Wait {
        Attempt::Waiting("waiting for the schema to be migrated; run `muster migrate`")
    } else if sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(LOCK).fetch_one(&mut connection).await? {
        readiness.set(Err(format!("migrating the schema from version {newest} to {NEWEST}")));
        migrator().run_direct(None, &mut connection, false).await?;
        tracing::info!(version = NEWEST, "the schema is up to date");
        Attempt::Done
    } else {
        // Polled, because a session that blocks on the lock would deadlock with CREATE INDEX CONCURRENTLY.
        Attempt::Waiting("waiting for another process to migrate the schema")
    };
    connection.close().await.ok();
    Ok(attempt)
}

/// The newest migration applied, and the oldest that a binary must know.
async fn versions(connection: &mut PgConnection) -> sqlx::Result<(i64, i64)> {
    let query = "SELECT (SELECT coalesce(max(version), 0) FROM _sqlx_migrations WHERE success), oldest_version
                 FROM store.compatibility";
    match sqlx::query_as(query).fetch_one(connection).await {
        Err(error) if sqlstate(&error).as_deref() == Some(UNDEFINED_TABLE) => Ok((0, 0)),
        result => result,
    }
}

fn migrator() -> Migrator {
    let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let mut migrator = Migrator::with_migrations((1..).zip(FILES).map(migration).collect());
    migrator.set_locking(false).set_ignore_missing(true);
    migrator
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_built_in_under_its_own_number() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
        let mut names: Vec<_> = folder.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        assert_eq!(names, FILES.map(|(name, _)| name));
        for (version, name) in (1..).zip(names) {
            assert!(name.starts_with(&format!("{version:04}_")), "{name}");
        }
    }
}
