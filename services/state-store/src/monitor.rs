//! Keeping up with Postgres: whether it answers, and what other replicas have committed.
//!
//! Polling is what makes this right. NOTIFY only makes it quick, since notifications can be lost.

use std::time::Duration;

use muster_api::{store::Position, text::describe};
use muster_server::Readiness;
use sqlx::{
    Connection, PgConnection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::{sleep, timeout};

use crate::{
    clusters,
    database::{Result, unless_silent},
    migrate,
    store::Store,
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
            let check = async {
                match migrate::outgrown(&store.pool).await? {
                    Some(refusal) => Ok(Err(refusal)),
                    None => poll(store).await.map(Ok),
                }
            };
            let waiting = |cause| format!("waiting for Postgres: {cause}");
            let state = match timeout(PATIENCE, check).await {
                Ok(Ok(state)) => state,
                Ok(Err(sqlx::Error::PoolTimedOut)) | Err(_) => probe(store).await.map_err(waiting),
                Ok(Err(error)) => Err(waiting(describe(&error))),
            };
            let pause = if state.is_ok() { POLL } else { POLL / 4 };
            readiness.set(state);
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

async fn poll(store: &Store) -> sqlx::Result<()> {
    let known = store.heads();
    for (name, head) in clusters::heads(&store.pool).await? {
        if known.get(&name).is_some_and(|known| clusters::went_back(*known, head)) {
            clusters::end_incarnation(&mut *store.pool.acquire().await?, &name, head.incarnation).await?;
        } else if let Some(cluster) = store.opened(&name) {
            cluster.log.advance(head);
        }
    }
    Ok(())
}

/// The pool hides why it has no connection to give. If a fresh one works, the store is only busy.
async fn probe(store: &Store) -> std::result::Result<(), String> {
    let check = async {
        let mut connection = PgConnection::connect_with(&store.pool.connect_options()).await?;
        // This fails on a standby.
        sqlx::query("SELECT store.server()").execute(&mut connection).await?;
        connection.close().await
    };
    timeout(PATIENCE, check).await.map_err(|_| "no answer".to_owned())?.map_err(|error| describe(&error))
}

async fn listen(store: &Store) -> Result<()> {
    // A listener that is dropped waits on its connection with no limit, so that must not be one of the store's.
    let own = PgPoolOptions::new().max_connections(1).connect_lazy_with((*store.pool.connect_options()).clone());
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
