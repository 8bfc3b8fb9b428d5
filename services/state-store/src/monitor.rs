//! Monitoring Postgres: whether it answers, and what other replicas have committed.
//!
//! Correctness rests on polling. NOTIFY only lowers the latency, because notifications can be lost.

use std::time::Duration;

use muster_server::Readiness;
use muster_text::describe;
use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};

use crate::{
    clusters,
    database::{Result, with_timeout},
    incarnation, migrate,
    notification::Notifications,
    store::{Health, Store},
    write_failure,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(6);

pub(crate) async fn run(store: &Store, readiness: &Readiness) {
    let polling = async {
        loop {
            let state = check(store).await;
            let pause = if state.is_ok() { POLL_INTERVAL } else { POLL_INTERVAL / 4 };
            match state.map(|()| store.health.borrow().write_failure.clone()) {
                // Keep taking calls: reads still work, and they tell users why writes fail.
                Ok(Some(failure)) => readiness.set_impaired(failure),
                state => readiness.set(state.map(drop)),
            }
            sleep(pause).await;
        }
    };
    let listening = async {
        loop {
            if let Err(error) = listen(store).await {
                tracing::debug!(%error, "not listening for commits");
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::join!(polling, listening);
}

/// Checks the database and updates `store.health`. The error says why the store cannot serve.
async fn check(store: &Store) -> std::result::Result<(), String> {
    let checks = async {
        let oldest_version = migrate::oldest_version(&store.commits).await?;
        if let Some(reason) = migrate::incompatibility(oldest_version) {
            return Ok(Err(reason));
        }
        // New connections check this too, but a dump can be loaded while the old ones stay open.
        incarnation::notice_new_server(&mut *store.commits.acquire().await?).await?;
        poll(store).await?;
        let write_failure = write_failure::current(&store.commits).await?;
        store.health.send_replace(Health { oldest_version, write_failure });
        Ok(Ok(()))
    };
    let cause = match timeout(CHECK_TIMEOUT, checks).await {
        Ok(Ok(state)) => return state,
        Ok(Err(sqlx::Error::PoolTimedOut)) | Err(_) => match probe(store).await {
            Ok(()) => return Ok(()),
            Err(cause) => cause,
        },
        Ok(Err(error)) => describe(&error),
    };
    let earlier = write_failure::last_known().map(|failure| format!(". Before that: {failure}")).unwrap_or_default();
    Err(format!("waiting for Postgres: {cause}{earlier}"))
}

/// Reads the end of each cluster's change log, to wake watches and to notice lost commits.
async fn poll(store: &Store) -> sqlx::Result<()> {
    let known = store.heads();
    for (name, head) in clusters::heads(&store.commits).await? {
        if known.get(&name).is_some_and(|known| incarnation::went_back(*known, head)) {
            incarnation::end(&mut *store.commits.acquire().await?, &name, head.incarnation).await?;
        } else if let Some(cluster) = store.opened(&name) {
            cluster.log.advance(head);
        }
    }
    Ok(())
}

/// Tries a fresh connection, because the pool does not say why it timed out. If that works, the store is only busy.
async fn probe(store: &Store) -> std::result::Result<(), String> {
    let check = async {
        let mut connection = PgConnection::connect_with(&store.commits.options()).await?;
        // This fails on a standby.
        sqlx::query("SELECT store.server()").execute(&mut connection).await?;
        connection.close().await
    };
    timeout(CHECK_TIMEOUT, check).await.map_err(|_| "no answer".to_owned())?.map_err(|error| describe(&error))
}

async fn listen(store: &Store) -> Result<()> {
    let mut notifications = with_timeout(Notifications::connect(store)).await?;
    loop {
        // The kube-watcher commits every few seconds, so a timeout usually means a dead connection. If no kube-watcher
        // runs, the needless reconnection costs little.
        let has_news = with_timeout(notifications.exchange(store)).await?;
        // Any database user can send a notification, so the payload is not trusted. It only triggers a poll.
        if has_news {
            with_timeout(poll(store)).await?;
        }
    }
}
