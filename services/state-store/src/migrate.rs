//! Bringing the schema up to date, whoever else is trying to.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, bail};
use muster_api::format::SCHEMA_VERSION;
use muster_server::Readiness;
use muster_text::{describe, show_duration};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::PgConnectOptions,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{database::sqlstate, pool::Pool, pooler, settings::Migrations};

/// Every file of `migrations/`, in order. A released one is never edited.
const FILES: [(&str, &str); SCHEMA_VERSION as usize] = [
    ("0001_store.sql", include_str!("../migrations/0001_store.sql")),
    ("0002_restores_and_history.sql", include_str!("../migrations/0002_restores_and_history.sql")),
];
/// "muster" in ASCII.
const LOCK: i64 = 0x6d75_7374_6572;
const UNDEFINED_TABLE: &str = "42P01";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const CONNECTING: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// Nothing may cut a migration short. But if its process dies or freezes, Postgres must notice even in the middle of a
/// long statement, and let go of the locks.
/// The first migration has a function whose body names others that some servers lack. The second replaces it.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed'; SET check_function_bodies = off;
    SET statement_timeout = 0; SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = '30s'; SET idle_session_timeout = '30s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3";
/// Apart from the rest, because a server on Windows refuses it.
const NOTICE_DEATH: &str = "SET client_connection_check_interval = '1s'";

/// What to do about the schema, and as whom.
pub(crate) struct Plan {
    pub options: PgConnectOptions,
    /// Every URL that was given, with the name of its setting.
    pub urls: Vec<(&'static str, PgConnectOptions)>,
    /// The role that the store runs as, if that is another.
    pub grantee: Option<String>,
    pub mode: Migrations,
}

enum Attempt {
    Done,
    Waiting(&'static str),
    Refused(String),
}

const SILENT: Attempt = Attempt::Waiting("waiting for Postgres: no answer");

impl Plan {
    /// Returns once the schema is one that this binary can use. It fails only where waiting cannot help.
    pub(crate) async fn wait_for_schema(&self, readiness: &Readiness) -> anyhow::Result<()> {
        loop {
            let reason = match self.attempt(readiness).await {
                Ok(Attempt::Done) => return Ok(()),
                Ok(Attempt::Waiting(reason)) => reason.to_owned(),
                Ok(Attempt::Refused(refusal)) => bail!(refusal),
                Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _))
                    if self.may_pass(&error) =>
                {
                    format!("waiting for Postgres: {}", describe(&error))
                }
                Err(error) => return Err(error).context("cannot prepare the database that DATABASE_URL names"),
            };
            readiness.set(Err(reason));
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Whether an error may go away by itself: the network, a server that is starting, busy or still a standby, or
    /// rights that the migrator is about to give.
    fn may_pass(&self, error: &sqlx::Error) -> bool {
        sqlstate(error).is_none_or(|code| {
            (code == INSUFFICIENT_PRIVILEGE && self.mode == Migrations::Wait)
                || ["08", "25", "40", "53", "55", "57"].iter().any(|class| code.starts_with(class))
        })
    }

    async fn attempt(&self, readiness: &Readiness) -> Result<Attempt, MigrateError> {
        for (setting, options) in &self.urls {
            let Ok(is_shared) = timeout(CONNECTING, pooler::shares_sessions(options)).await else { return Ok(SILENT) };
            if is_shared? {
                return Ok(Attempt::Refused(pooler::refusal(setting)));
            }
        }
        // A connection of its own, so that the lock goes with it whatever happens.
        let look = async {
            let mut connection = PgConnection::connect_with(&self.options).await?;
            versions(&mut connection).await.map(|versions| (connection, versions))
        };
        let Ok(looked) = timeout(CONNECTING, look).await else { return Ok(SILENT) };
        let (mut connection, (newest, oldest)) = looked?;
        let attempt = if let Some(refusal) = refusal(oldest) {
            Attempt::Refused(refusal)
        } else if newest >= SCHEMA_VERSION && self.grantee.is_none() {
            Attempt::Done
        } else if self.mode == Migrations::Wait {
            Attempt::Waiting("waiting for the schema to be migrated; run `muster migrate`")
        } else if sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(LOCK).fetch_one(&mut connection).await? {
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
        connection.execute(NOTICE_DEATH).await.ok();
        let backend: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *connection).await?;
        // Asked again, since whoever had the lock a moment ago may have done it all.
        let (applied, _) = versions(connection).await?;
        for (version, (name, _)) in (1..).zip(FILES).filter(|(version, _)| *version > applied) {
            let what = format!("migrating the schema to version {version} of {SCHEMA_VERSION} ({name})");
            readiness.set(Err(what.clone()));
            let migrator = migrator();
            tokio::select! {
                done = migrator.run_direct(Some(version), &mut *connection, false) => done?,
                never = self.report(&what, backend, readiness) => match never {},
            }
            tracing::info!(version, "migrated the schema");
        }
        if let Some(role) = &self.grantee {
            let statements: String = sqlx::query_scalar(GRANTS).bind(role).fetch_one(&mut *connection).await?;
            sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
        }
        Ok(())
    }

    /// Says again and again how long a migration has taken, and what Postgres is doing about it.
    async fn report(&self, what: &str, backend: i32, readiness: &Readiness) -> Infallible {
        let began = Instant::now();
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let look = async {
                let mut connection = PgConnection::connect_with(&self.options).await?;
                let activity: String = sqlx::query_scalar(ACTIVITY).bind(backend).fetch_one(&mut connection).await?;
                connection.close().await.map(|()| activity)
            };
            let activity = timeout(PROGRESS_INTERVAL, look).await.ok().and_then(Result::ok).unwrap_or_default();
            let elapsed = show_duration(Duration::from_secs(began.elapsed().as_secs()));
            readiness.set(Err(format!("{what}, for {elapsed} so far{activity}")));
        }
    }
}

/// Postgres quotes the role's name.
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

/// The newest migration applied, and the oldest that a binary must know.
async fn versions(connection: &mut PgConnection) -> sqlx::Result<(i64, i64)> {
    let query = "SELECT (SELECT coalesce(max(version), 0) FROM _sqlx_migrations WHERE success), oldest_version
                 FROM store.compatibility";
    match sqlx::query_as(query).fetch_one(connection).await {
        Err(error) if sqlstate(&error).as_deref() == Some(UNDEFINED_TABLE) => Ok((0, 0)),
        result => result,
    }
}

/// Why this binary may not use a schema with this oldest version, if it may not.
pub(crate) fn refusal(oldest: i64) -> Option<String> {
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
