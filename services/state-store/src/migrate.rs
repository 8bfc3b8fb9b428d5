//! Migrating the schema. Any number of processes may try at once.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, bail};
use muster_api::format::SCHEMA_VERSION;
use muster_server::Readiness;
use muster_text::{describe, show_duration};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgDatabaseError, PgSeverity},
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    database::sqlstate,
    pool::Pool,
    pooler,
    settings::{DatabaseSettings, Migrations},
};

/// Every file of `migrations/`, in order. A released one is never edited.
const FILES: [(&str, &str); SCHEMA_VERSION as usize] = [
    ("0001_store.sql", include_str!("../migrations/0001_store.sql")),
    ("0002_restores_and_history.sql", include_str!("../migrations/0002_restores_and_history.sql")),
];
/// The key of the advisory lock on migrations: "muster" in ASCII.
const ADVISORY_LOCK: i64 = 0x6d75_7374_6572;
const UNDEFINED_TABLE: &str = "42P01";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const INTERNAL_ERROR: &str = "XX000";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// The settings of the migrating session. No timeout may interrupt a migration. But if the process dies or freezes,
/// Postgres must notice and release the locks, even during a long statement.
///
/// Function bodies are not checked, because one in the first migration calls functions that some servers lack. The
/// second migration replaces it.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed'; SET check_function_bodies = off;
    SET statement_timeout = 0; SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = '30s'; SET idle_session_timeout = '30s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3";
/// Separate from [`SESSION`], because Postgres on Windows rejects it.
const CHECK_CLIENT_CONNECTION: &str = "SET client_connection_check_interval = '1s'";

/// Whether to migrate the schema or wait for it, and as which role.
pub(crate) struct MigrationPlan {
    options: PgConnectOptions,
    /// Every URL that was given, with the name of its setting.
    urls: Vec<(&'static str, PgConnectOptions)>,
    /// The role that the store runs as, if it differs from the migrating role. It is granted rights on the data.
    grantee: Option<String>,
    mode: Migrations,
}

enum Attempt {
    Done,
    Waiting(&'static str),
    Refused(String),
}

const NO_ANSWER: Attempt = Attempt::Waiting("waiting for Postgres: no answer");

impl MigrationPlan {
    pub(crate) fn new(settings: &DatabaseSettings, mode: Migrations) -> anyhow::Result<Self> {
        let user = settings.options()?;
        let mut urls = vec![("DATABASE_URL", user.clone())];
        let owner = if mode == Migrations::Apply { settings.owner_options()? } else { None };
        let Some(owner) = owner else { return Ok(Self { options: user, urls, grantee: None, mode }) };
        urls.push(("MUSTER_MIGRATION_DATABASE_URL", owner.clone()));
        let grantee = (owner.get_username() != user.get_username()).then(|| user.get_username().to_owned());
        Ok(Self { options: owner, urls, grantee, mode })
    }

    /// Returns once this binary can use the schema. Fails only on errors that waiting cannot fix.
    pub(crate) async fn wait_for_schema(&self, readiness: &Readiness) -> anyhow::Result<()> {
        loop {
            let reason = match self.attempt(readiness).await {
                Ok(Attempt::Done) => return Ok(()),
                Ok(Attempt::Waiting(reason)) => reason.to_owned(),
                Ok(Attempt::Refused(reason)) => bail!(reason),
                Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _))
                    if self.is_transient(&error) =>
                {
                    format!("waiting for Postgres: {}", describe(&error))
                }
                Err(error) => return Err(error).context("cannot prepare the database that DATABASE_URL names"),
            };
            readiness.set(Err(reason));
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Whether an error may clear by itself. Any failure of the network may.
    fn is_transient(&self, error: &sqlx::Error) -> bool {
        let reported = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
        reported.is_none_or(|error| may_clear(error.code(), error.severity(), self.mode))
    }

    async fn attempt(&self, readiness: &Readiness) -> Result<Attempt, MigrateError> {
        for (setting, options) in &self.urls {
            let Ok(is_shared) = timeout(CONNECT_TIMEOUT, pooler::shares_sessions(options)).await else {
                return Ok(NO_ANSWER);
            };
            if is_shared? {
                return Ok(Attempt::Refused(pooler::explanation(setting)));
            }
        }
        // A dedicated connection, so that closing it always releases the advisory lock.
        let query_once = async {
            let mut connection = PgConnection::connect_with(&self.options).await?;
            versions(&mut connection).await.map(|versions| (connection, versions))
        };
        let Ok(answer) = timeout(CONNECT_TIMEOUT, query_once).await else { return Ok(NO_ANSWER) };
        let (mut connection, (newest, oldest)) = answer?;
        let attempt = if let Some(reason) = incompatibility(oldest) {
            Attempt::Refused(reason)
        } else if newest >= SCHEMA_VERSION && self.grantee.is_none() {
            Attempt::Done
        } else if self.mode == Migrations::Wait {
            Attempt::Waiting("waiting for the schema to be migrated; run `muster migrate`")
        } else if sqlx::query_scalar("SELECT pg_try_advisory_lock($1)")
            .bind(ADVISORY_LOCK)
            .fetch_one(&mut connection)
            .await?
        {
            self.apply(&mut connection, readiness).await?;
            Attempt::Done
        } else {
            // Polled, because a session that blocks on the lock would deadlock with CREATE INDEX CONCURRENTLY.
            Attempt::Waiting("waiting for another process to migrate the schema")
        };
        connection.close().await.ok();
        Ok(attempt)
    }

    async fn apply(&self, connection: &mut PgConnection, readiness: &Readiness) -> Result<(), MigrateError> {
        connection.execute(SESSION).await?;
        connection.execute(CHECK_CLIENT_CONNECTION).await.ok();
        let backend: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *connection).await?;
        // Read the version again, because the lock's previous holder may have applied everything.
        let (applied, _) = versions(connection).await?;
        for (version, (name, _)) in (1..).zip(FILES).filter(|(version, _)| *version > applied) {
            let what = format!("migrating the schema to version {version} of {SCHEMA_VERSION} ({name})");
            readiness.set(Err(what.clone()));
            let migrator = migrator();
            tokio::select! {
                done = migrator.run_direct(Some(version), &mut *connection, false) => done?,
                never = self.report_progress(&what, backend, readiness) => match never {},
            }
            tracing::info!(version, "migrated the schema");
        }
        if let Some(role) = &self.grantee {
            let statements: String = sqlx::query_scalar(GRANTS).bind(role).fetch_one(&mut *connection).await?;
            sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
        }
        Ok(())
    }

    /// Keeps the readiness message up to date with how long a migration has run, and what Postgres is doing.
    async fn report_progress(&self, what: &str, backend: i32, readiness: &Readiness) -> Infallible {
        let began = Instant::now();
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let query_once = async {
                let mut connection = PgConnection::connect_with(&self.options).await?;
                let activity: String = sqlx::query_scalar(ACTIVITY).bind(backend).fetch_one(&mut connection).await?;
                connection.close().await.map(|()| activity)
            };
            let activity = timeout(PROGRESS_INTERVAL, query_once).await.ok().and_then(Result::ok).unwrap_or_default();
            let elapsed = show_duration(Duration::from_secs(began.elapsed().as_secs()));
            readiness.set(Err(format!("{what}, for {elapsed} so far{activity}")));
        }
    }
}

/// Whether an error that Postgres reported may clear by itself.
fn may_clear(sqlstate: &str, severity: PgSeverity, mode: Migrations) -> bool {
    match sqlstate {
        // The migrating process is about to grant the right.
        INSUFFICIENT_PRIVILEGE => mode == Migrations::Wait,
        // Some versions refuse a new connection in this way while their disk is full.
        INTERNAL_ERROR => matches!(severity, PgSeverity::Fatal | PgSeverity::Panic),
        // The server is starting, busy, still a standby, or short of a resource, or its storage has failed.
        _ => ["08", "25", "40", "53", "55", "57", "58"].iter().any(|class| sqlstate.starts_with(class)),
    }
}

/// Builds the GRANT statements in Postgres, so that Postgres quotes the role's name.
const GRANTS: &str = "
    SELECT format('GRANT USAGE ON SCHEMA store TO %1$I;
                   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA store TO %1$I;
                   REVOKE INSERT, UPDATE, DELETE ON store.compatibility FROM %1$I;
                   GRANT SELECT ON _sqlx_migrations TO %1$I', $1::text)";

const ACTIVITY: &str = "
    SELECT coalesce(
        '; it waits for a lock of the Postgres process ' || nullif(array_to_string(pg_blocking_pids($1), ', '), ''),
        (SELECT '; ' || phase || ', block ' || blocks_done || ' of ' || blocks_total
         FROM pg_stat_progress_create_index WHERE pid = $1),
        '')";

/// The newest version that has been applied, and the oldest version that a binary must know.
async fn versions(connection: &mut PgConnection) -> sqlx::Result<(i64, i64)> {
    let query = "SELECT (SELECT coalesce(max(version), 0) FROM _sqlx_migrations WHERE success), oldest_version
                 FROM store.compatibility";
    match sqlx::query_as(query).fetch_one(connection).await {
        Err(error) if sqlstate(&error).as_deref() == Some(UNDEFINED_TABLE) => Ok((0, 0)),
        result => result,
    }
}

/// Why this binary is too old for a schema that requires version `oldest`, if it is.
pub(crate) fn incompatibility(oldest: i64) -> Option<String> {
    (oldest > SCHEMA_VERSION).then(|| {
        format!("the database needs a Muster that knows schema version {oldest}, and this one knows only {SCHEMA_VERSION}; run a newer Muster, or restore a backup from before the upgrade")
    })
}

/// The oldest schema version that a binary must know. A newer binary may raise it at any time.
pub(crate) async fn oldest_version(pool: &Pool) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT oldest_version FROM store.compatibility").fetch_one(pool).await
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
    fn a_store_that_starts_waits_for_a_full_disk_and_not_for_a_wrong_password_or_a_broken_migration() {
        use PgSeverity::{Error, Fatal};
        for (sqlstate, severity, waits) in [
            ("53100", Error, true),
            ("XX000", Fatal, true),
            ("58030", Error, true),
            ("XX000", Error, false),
            ("28P01", Fatal, false),
            ("42501", Error, false),
        ] {
            assert_eq!(may_clear(sqlstate, severity, Migrations::Apply), waits, "{sqlstate} {severity:?}");
        }
        assert!(may_clear("42501", Error, Migrations::Wait));
    }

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
