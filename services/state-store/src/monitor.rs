//! Keeping up with Postgres: whether it answers, and what other replicas have committed.
//!
//! Polling is what makes this right. NOTIFY only makes it quick, since notifications can be lost.

use std::time::Duration;

use muster_api::store::Position;
use muster_server::Readiness;
use muster_text::describe;
use sqlx::{
    Connection, PgConnection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::{sleep, timeout};

use crate::{
    clusters,
    database::{Result, unless_silent},
    migrate,
    store::{Health, Store},
    write_failure,
};

pub(crate) const CHANNEL: &str = "muster";
const POLL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(6);

/// The notification for a commit.
pub(crate) fn hint(cluster: &str, head: Position) -> String {
    format!("{cluster} {} {}", head.incarnation, head.revision)
}

fn read_hint(hint: &str) -> Option<(&str, Position)> {
    let mut words = hint.split(' ');
    Some((words.next()?, Position { incarnation: words.next()?.parse().ok()?, revision: words.next()?.parse().ok()? }))
}

pub(crate) async fn run(store: &Store, readiness: &Readiness) {
    let polling = async {
        loop {
            let state = check(store).await;
            let pause = if state.is_ok() { POLL } else { POLL / 4 };
            match state.map(|()| store.health.borrow().write_failure.clone()) {
                // Reads still work, and carry the cause to the user.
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
            sleep(POLL).await;
        }
    };
    tokio::join!(polling, listening);
}

/// Says why the store cannot serve, if it cannot.
async fn check(store: &Store) -> std::result::Result<(), String> {
    let look = async {
        let oldest_version = migrate::oldest_version(&store.commits).await?;
        if let Some(refusal) = migrate::refusal(oldest_version) {
            return Ok(Err(refusal));
        }
        // A dump can be loaded under connections that stay open.
        clusters::notice_new_server(&mut *store.commits.acquire().await?).await?;
        poll(store).await?;
        let write_failure = write_failure::current(&store.commits).await?;
        store.health.send_replace(Health { oldest_version, write_failure });
        Ok(Ok(()))
    };
    let cause = match timeout(PATIENCE, look).await {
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

async fn poll(store: &Store) -> sqlx::Result<()> {
    let known = store.heads();
    for (name, head) in clusters::heads(&store.commits).await? {
        if known.get(&name).is_some_and(|known| clusters::went_back(*known, head)) {
            clusters::end_incarnation(&mut *store.commits.acquire().await?, &name, head.incarnation).await?;
        } else if let Some(cluster) = store.opened(&name) {
            cluster.log.advance(head);
        }
    }
    Ok(())
}

/// The pool hides why it has no connection to give. If a fresh one works, the store is only busy.
async fn probe(store: &Store) -> std::result::Result<(), String> {
    let check = async {
        let mut connection = PgConnection::connect_with(&store.commits.options()).await?;
        // This fails on a standby.
        sqlx::query("SELECT store.server()").execute(&mut connection).await?;
        connection.close().await
    };
    timeout(PATIENCE, check).await.map_err(|_| "no answer".to_owned())?.map_err(|error| describe(&error))
}

async fn listen(store: &Store) -> Result<()> {
    // A listener that is dropped waits on its connection with no limit, so that must not be one of the store's.
    let own = PgPoolOptions::new().max_connections(1).connect_lazy_with((*store.commits.options()).clone());
    let mut listener = PgListener::connect_with(&own).await?;
    unless_silent(listener.listen(CHANNEL)).await?;
    loop {
        // A watcher commits every few seconds. With none running this reconnects needlessly, which costs little.
        let notification = unless_silent(listener.recv()).await?;
        // Any user of the database can notify, so a hint only prompts a look at the real head.
        if let Some((name, hinted)) = read_hint(notification.payload())
            && let Some(cluster) = store.opened(name)
            && (hinted.incarnation != cluster.log.head().incarnation || hinted.revision > cluster.log.head().revision)
        {
            unless_silent(poll(store)).await?;
        }
    }
}
