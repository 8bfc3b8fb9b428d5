//! Telling other replicas of commits, with NOTIFY.
//!
//! A notification is sent after its commit and not within it. Postgres commits the transactions that notify one at a
//! time, across all clusters, and would hold that turn while each waits for the disk.
//!
//! Every notification also wakes every listener. So none is sent for a cluster that no other replica has open. A replica
//! shows that it has a cluster open by a shared advisory lock.

use std::{collections::HashMap, time::Duration};

use muster_api::store::Position;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::Instant;

use crate::store::Store;

const CHANNEL: &str = "muster";
/// The first of the two keys of the advisory locks: "must" in ASCII. The second is a hash of the cluster's name.
const LOCK_CLASS: i32 = 0x6d75_7374;
/// How long a replica that found itself alone waits before it looks for others again. They poll meanwhile.
const ALONE_FOR: Duration = Duration::from_millis(500);

/// A replica's connection for notifications.
pub(crate) struct Notifications {
    listener: PgListener,
    /// For each cluster that this connection has locked, the head that it last announced, and when it may do so again.
    announced: HashMap<String, (Position, Instant)>,
}

impl Notifications {
    pub(crate) async fn connect(store: &Store) -> sqlx::Result<Self> {
        // The listener gets its own pool. When dropped, it may wait on its connection for ever, and would keep a place
        // in the store's.
        let own = PgPoolOptions::new().max_connections(1).connect_lazy_with((*store.commits.options()).clone());
        let mut listener = PgListener::connect_with(&own).await?;
        listener.listen(CHANNEL).await?;
        let mut notifications = Self { listener, announced: HashMap::new() };
        notifications.announce(store).await?;
        Ok(notifications)
    }

    /// Waits for one notification, or sends some. Returns true if another replica seems to have committed.
    pub(crate) async fn exchange(&mut self, store: &Store) -> sqlx::Result<bool> {
        let received = tokio::select! {
            received = self.listener.try_recv() => received?,
            () = store.news.notified() => return self.announce(store).await.map(|()| false),
        };
        // A new connection would lack the locks.
        let received = received.ok_or_else(|| std::io::Error::from(std::io::ErrorKind::ConnectionAborted))?;
        let Some((name, notified)) = decode(received.payload()) else { return Ok(false) };
        let known = store.opened(name).map(|cluster| cluster.log.head());
        Ok(known.is_some_and(|known| notified.incarnation != known.incarnation || notified.revision > known.revision))
    }

    async fn announce(&mut self, store: &Store) -> sqlx::Result<()> {
        for (cluster, head) in store.heads() {
            match self.announced.get(&cluster) {
                Some((last, next_time)) if *last == head || Instant::now() < *next_time => continue,
                Some(_) => {}
                None => {
                    let lock = sqlx::query("SELECT pg_advisory_lock_shared($1, hashtext($2))");
                    lock.bind(LOCK_CLASS).bind(&cluster).execute(&mut self.listener).await?;
                }
            }
            // The exclusive lock is refused exactly when another replica holds the shared one.
            let notify = sqlx::query("SELECT pg_notify($1, $2) WHERE NOT pg_try_advisory_xact_lock($3, hashtext($4))");
            let notify = notify.bind(CHANNEL).bind(encode(&cluster, head)).bind(LOCK_CLASS).bind(&cluster);
            let is_alone = notify.fetch_all(&mut self.listener).await?.is_empty();
            let pause = if is_alone { ALONE_FOR } else { Duration::ZERO };
            self.announced.insert(cluster, (head, Instant::now() + pause));
        }
        Ok(())
    }
}

fn encode(cluster: &str, head: Position) -> String {
    format!("{cluster} {} {}", head.incarnation, head.revision)
}

fn decode(payload: &str) -> Option<(&str, Position)> {
    let mut words = payload.split(' ');
    Some((words.next()?, Position { incarnation: words.next()?.parse().ok()?, revision: words.next()?.parse().ok()? }))
}
