//! The store's flags and variables.

use std::{fmt, time::Duration};

use anyhow::anyhow;
use muster_api::format::CONTAINER_LOG;
use muster_server::{AdminSettings, GrpcSettings};
use muster_text::{is_dns_name, parse_cluster, parse_duration_between};
use sqlx::{ConnectOptions, postgres::PgConnectOptions};

/// Settings of the state-store.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    #[command(flatten)]
    pub(crate) database: DatabaseSettings,
    /// What to do about a schema that is out of date
    #[arg(long, env = "MUSTER_MIGRATIONS", default_value = "apply", ignore_case = true)]
    pub(crate) migrations: Migrations,
    #[command(flatten)]
    pub(crate) retention: RetentionSettings,
    #[command(flatten)]
    pub(crate) grpc: GrpcSettings<7400>,
    #[command(flatten)]
    pub(crate) access: AccessSettings,
    #[command(flatten)]
    pub(crate) admin: AdminSettings<7410>,
}

/// Settings of `muster migrate`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct MigrateSettings {
    #[command(flatten)]
    pub(crate) database: DatabaseSettings,
    /// Meanwhile, answer at MUSTER_LISTEN as a store that is not ready, so that callers learn why
    #[arg(long)]
    pub(crate) answer: bool,
    #[command(flatten)]
    pub(crate) grpc: GrpcSettings<7400>,
    #[command(flatten)]
    pub(crate) access: AccessSettings,
    #[command(flatten)]
    pub(crate) admin: AdminSettings<7410>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct AccessSettings {
    #[command(flatten)]
    pub auth: muster_auth::Settings,
    /// Muster's service accounts, as NAMESPACE/PREFIX. Each is named PREFIX-SERVICE, such as muster-build-tracker
    #[arg(long, env = "MUSTER_SERVICE_ACCOUNTS", value_parser = parse_accounts)]
    pub service_accounts: Option<String>,
    /// The one cluster that those accounts may write to, and that this store's retention applies to [default: default]
    #[arg(long, env = "MUSTER_CLUSTER", value_parser = parse_cluster)]
    pub cluster: Option<String>,
    #[command(flatten)]
    pub kubernetes: muster_connect::kubernetes::Settings,
}

/// Returns the common prefix of the accounts' user names.
fn parse_accounts(text: &str) -> Result<String, &'static str> {
    match text.trim().split_once('/') {
        Some((namespace, prefix)) if is_dns_name(namespace, 63) && is_dns_name(prefix, 200) => {
            Ok(format!("system:serviceaccount:{namespace}:{prefix}-"))
        }
        _ => Err("expected NAMESPACE/PREFIX, such as muster/muster"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Migrations {
    /// Migrate it
    Apply,
    /// Wait until something else has
    Wait,
}

/// Where Postgres is.
#[derive(clap::Args)]
pub(crate) struct DatabaseSettings {
    /// Postgres URL, as postgres://user:password@host/database
    // Parsed later, because clap would print a bad value, including its password.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// The URL of a role that owns the schema and migrates it. The role in DATABASE_URL then gets rights on the data
    /// only
    #[arg(long, env = "MUSTER_MIGRATION_DATABASE_URL", hide_env_values = true)]
    migration_database_url: Option<String>,
}

impl fmt::Debug for DatabaseSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseSettings").finish_non_exhaustive()
    }
}

impl DatabaseSettings {
    pub(crate) fn options(&self) -> anyhow::Result<PgConnectOptions> {
        options("DATABASE_URL", &self.database_url)
    }

    /// The options of the role that owns the schema, if a separate URL is given for it.
    pub(crate) fn owner_options(&self) -> anyhow::Result<Option<PgConnectOptions>> {
        let url = self.migration_database_url.as_deref().filter(|url| !url.is_empty());
        url.map(|url| options("MUSTER_MIGRATION_DATABASE_URL", url)).transpose()
    }
}

fn options(setting: &str, url: &str) -> anyhow::Result<PgConnectOptions> {
    let advice = || {
        anyhow!(
            "{setting} is not a Postgres URL; write postgres://user:password@host/database, with special characters in the password percent-encoded"
        )
    };
    let url = Some(url.trim()).filter(|url| url.starts_with("postgres://") || url.starts_with("postgresql://"));
    let options: PgConnectOptions = url.and_then(|url| url.parse().ok()).ok_or_else(advice)?;
    // PgBouncer refuses a client that sends extra_float_digits, and Muster reads no floats as text.
    Ok(options.application_name("muster").extra_float_digits(None).disable_statement_logging())
}

#[derive(Debug, clap::Args)]
pub(crate) struct RetentionSettings {
    /// How long ended records, and the old transitions of live ones, are kept: a default, kind=duration pairs, or both, as in `30d,worker=7d`
    #[arg(long, env = "MUSTER_RETENTION", default_value = "30d", value_delimiter = ',', value_parser = parse_retention)]
    retention: Vec<(Option<String>, Duration)>,
    /// How long the change log is kept, and so how long a resume token lasts
    #[arg(long, env = "MUSTER_LOG_RETENTION", default_value = "1h", value_parser = parse_period)]
    pub(crate) log_retention: Duration,
    /// The least time for which a deleted object's last state is kept
    #[arg(long, env = "MUSTER_EVIDENCE_RETENTION", default_value = "15m", value_parser = parse_period)]
    pub(crate) evidence_retention: Duration,
    /// How many MiB the captured logs of containers may take. Beyond that, the oldest are deleted
    #[arg(long, env = "MUSTER_CONTAINER_LOG_BUDGET_MIB", default_value = "1024")]
    pub(crate) container_log_budget_mib: u32,
}

const DAY: Duration = Duration::from_secs(86_400);
/// Captured logs are kept no longer than this, unless `MUSTER_RETENTION` names their kind.
const CONTAINER_LOG_RETENTION: Duration = Duration::from_secs(14 * 86_400);

impl RetentionSettings {
    /// How long ended records of a kind are kept.
    pub(crate) fn of_kind(&self, kind: &str) -> Duration {
        let find = |wanted: Option<&str>| self.retention.iter().rfind(|(kind, _)| kind.as_deref() == wanted);
        let general = find(None).map_or(DAY * 30, |(_, period)| *period);
        let default = if kind == CONTAINER_LOG { general.min(CONTAINER_LOG_RETENTION) } else { general };
        find(Some(kind)).map_or(default, |(_, period)| *period)
    }

    /// The shortest period of any kind of record.
    pub(crate) fn shortest_of_records(&self) -> Duration {
        self.retention.iter().map(|(_, period)| *period).fold(DAY * 30, Duration::min)
    }

    /// The shortest of all the periods.
    pub(crate) fn shortest(&self) -> Duration {
        self.shortest_of_records().min(self.log_retention).min(self.evidence_retention)
    }

    /// The kinds that are named.
    fn kinds(&self) -> impl Iterator<Item = &str> {
        self.retention.iter().filter_map(|(kind, _)| kind.as_deref())
    }
}

impl Settings {
    /// Refuses a retention for a kind that is not among `kinds`. The store itself knows no kinds.
    pub fn check_kinds(&self, kinds: &[&str]) -> anyhow::Result<()> {
        match self.retention.kinds().find(|kind| !kinds.contains(kind)) {
            Some(kind) => Err(anyhow!("MUSTER_RETENTION names {kind:?}; the kinds are {}", kinds.join(", "))),
            None => Ok(()),
        }
    }
}

fn parse_period(text: &str) -> Result<Duration, String> {
    parse_duration_between(text, Duration::from_secs(1), DAY * 36_500)
}

fn parse_retention(text: &str) -> Result<(Option<String>, Duration), String> {
    match text.split_once('=') {
        Some((kind, period)) => Ok((Some(kind.trim().to_lowercase()), parse_period(period)?)),
        None => Ok((None, parse_period(text)?)),
    }
}
