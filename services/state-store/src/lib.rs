//! The state-store: atomic commits, queries, the ordered change log, leases, retention and migrations.
//!
//! It alone has SQL and database credentials, and it holds no lifecycle rules. It may depend on `muster-api`,
//! `muster-filter`, `muster-server` and `muster-telemetry`.

mod aggregate;
mod api;
mod beats;
mod clusters;
mod commit;
mod database;
mod filter_sql;
mod leases;
mod log;
mod migrate;
mod monitor;
mod read;
mod retention;
mod rows;
mod settings;
mod store;
mod watch;

use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use muster_api::{limits::STORE_MESSAGE_BYTES, store::state_store_server::StateStoreServer};
use muster_server::{Grpc, Process};
pub use settings::{DatabaseSettings, Settings};
use tokio::sync::Semaphore;

use crate::{api::Api, store::Store};

/// Runs the state-store until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    ensure!(
        settings.grpc.listen.ip().is_loopback() || settings.auth.auth == muster_server::Auth::None,
        "this version cannot authenticate callers; keep MUSTER_LISTEN on loopback, or set MUSTER_AUTH=none"
    );
    let options = settings.database.options()?;
    let mut process = Process::start(&settings.admin).await?;
    let (readiness, slot) = (process.readiness(), Arc::new(OnceLock::new()));

    let client_watches = Arc::new(Semaphore::new(settings.grpc.max_open_calls as usize * 4 / 5));
    let api = Api { store: slot.clone(), readiness: readiness.clone(), client_watches };
    let service = StateStoreServer::new(api).max_decoding_message_size(STORE_MESSAGE_BYTES);
    Grpc::bind(&settings.grpc).await?.serve(service, &mut process)?;

    process.spawn_until_shutdown("store", async move {
        migrate::wait_for_schema(&options, settings.migrations, &readiness).await?;
        let store = slot.get_or_init(|| Store::new(database::pool(options, settings.synchronous_failover)));
        tokio::join!(monitor::run(store, &readiness), retention::run(store, &settings.retention));
        Ok(())
    });
    process.finish().await
}

/// Brings the schema up to date, waiting for Postgres if it is not there yet.
pub async fn migrate(settings: &DatabaseSettings) -> anyhow::Result<()> {
    migrate::wait_for_schema(&settings.options()?, settings::Migrations::Apply, &muster_server::Readiness::default())
        .await
}
