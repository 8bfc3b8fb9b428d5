//! The state-store: atomic commits, queries, the change log, leases, retention and migrations.
//!
//! Only this service has SQL and database credentials, and it holds no lifecycle rules. It may depend on the core and
//! runtime crates, except `muster-model`, `muster-reconcile` and `muster-domain-service`.
//!
//! Much of its SQL puts `OFFSET 0` or `LIMIT 1` in a `LATERAL` subquery. Postgres cannot merge such a subquery into the
//! outer query, so it must do one index lookup for each row, even when its statistics are stale.

mod access;
mod aggregate;
mod api;
mod beats;
mod change_log;
mod clusters;
mod commit;
mod database;
mod filter_sql;
mod incarnation;
mod job_labels;
mod leases;
mod list;
mod log_batch;
mod migrate;
mod monitor;
mod notification;
mod pause;
mod pool;
mod pooler;
mod read;
mod retention;
mod rows;
mod segments;
mod settings;
mod store;
mod terms;
mod timeline;
mod watch;
mod write_failure;

use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use muster_api::{limits::STORE_MESSAGE_BYTES, store::state_store_server::StateStoreServer};
use muster_server::{Grpc, GrpcSettings, Process, Readiness};
use tokio::sync::Semaphore;

use crate::{
    access::Access,
    api::Api,
    migrate::MigrationPlan,
    settings::{AccessSettings, Migrations},
    store::Store,
};

pub use crate::terms::INDEXED_FIELDS;
pub use access::Writer;
pub use log_batch::unpack as unpack_log_batch;
pub use settings::{MigrateSettings, Settings};

/// Runs the state-store until it is told to stop.
pub async fn run(settings: Settings, writers: Vec<Writer>) -> anyhow::Result<()> {
    let options = settings.database.options()?;
    let migration = MigrationPlan::new(&settings.database, settings.migrations)?;
    let mut process = Process::start("state-store", &settings.admin).await?;
    let slot = serve(&mut process, &settings.grpc, &settings.access, writers).await?;
    let readiness = process.readiness();
    process.spawn_until_shutdown("store", async move {
        migration.wait_for_schema(&readiness).await?;
        let store = slot.get_or_init(|| Store::new(options));
        let pruning = retention::run(store, settings.access.cluster.as_deref(), &settings.retention);
        tokio::join!(monitor::run(store, &readiness), pruning);
        Ok(())
    });
    process.finish().await
}

/// Starts serving the API. Calls fail as not ready until the returned slot is filled with a [`Store`].
async fn serve(
    process: &mut Process,
    grpc: &GrpcSettings<7400>,
    access: &AccessSettings,
    writers: Vec<Writer>,
) -> anyhow::Result<Arc<OnceLock<Store>>> {
    let (access, gate) = Access::new(access, grpc, writers).await?;
    let slot = Arc::new(OnceLock::new());
    let client_watches = Arc::new(Semaphore::new(grpc.max_open_calls as usize * 4 / 5));
    let api = Api { store: slot.clone(), access, readiness: process.readiness(), client_watches };
    let service = StateStoreServer::new(api).max_decoding_message_size(STORE_MESSAGE_BYTES);
    Grpc::bind(grpc, gate).await?.serve(service, process)?;
    Ok(slot)
}

/// Brings the schema up to date, waiting for Postgres if it is not there yet.
pub async fn migrate(settings: MigrateSettings, writers: Vec<Writer>) -> anyhow::Result<()> {
    let migration = MigrationPlan::new(&settings.database, Migrations::Apply)?;
    if !settings.answer {
        muster_telemetry::init("state-store", &settings.admin.telemetry)?;
        return migration.wait_for_schema(&Readiness::default()).await;
    }
    let mut process = Process::start("state-store", &settings.admin).await?;
    serve(&mut process, &settings.grpc, &settings.access, writers).await?;
    let (readiness, shutdown) = (process.readiness(), process.shutdown());
    let outcome = shutdown.run_until_cancelled(migration.wait_for_schema(&readiness)).await;
    shutdown.cancel();
    process.finish().await?;
    outcome.unwrap_or_else(|| Err(anyhow!("stopped before the schema was up to date; run it again")))
}
