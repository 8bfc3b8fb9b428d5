//! Connections that go silent and are never closed, as when the host at their far end is lost.

use std::time::Duration;

use muster_api::store::{
    Entry, Key, WatchRequest, Write,
    watch_request::{Scope, WorkingSet},
};
use muster_sandbox::Sandbox;
use tokio::time::timeout;

use crate::harness::{Backend, PATIENCE, Relay, until, until_ok};

fn put(id: &str) -> Write {
    Write::put(Entry { key: Some(Key::new("thing", id)), ..Entry::default() })
}

async fn behind_a_relay() -> (Backend, Relay) {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let relay = Relay::start(&[backend.postgres.address()]).await;
    backend.replica.program.command.env("DATABASE_URL", backend.postgres.url_through(&relay.port));
    backend.restart().await;
    (backend, relay)
}

/// Waits until so many of the store's statements are blocked by a lock.
async fn blocked(backend: &Backend, count: i64) {
    let select = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'muster' AND wait_event_type = 'Lock'";
    let mut sql = backend.sql().await;
    until(async || sqlx::query_scalar::<_, i64>(select).fetch_one(&mut sql).await.unwrap(), |found| *found >= count)
        .await;
}

#[tokio::test]
async fn store_whose_every_connection_to_postgres_goes_silent_makes_new_ones() {
    let (backend, relay) = behind_a_relay().await;
    let mut sql = backend.sql().await;
    sqlx::raw_sql("BEGIN; LOCK store.entries").execute(&mut sql).await.unwrap();
    let get = async || backend.store.get(vec![Key::new("thing", "a")]).await;
    // As many callers as its pool for reads has connections.
    let keep_calling = async || loop {
        get().await.ok();
    };
    tokio::select! {
        _ = futures::future::join_all((0..10).map(|_| keep_calling())) => {}
        () = blocked(&backend, 10) => relay.forget(),
    }
    drop(sql);
    until_ok(async || timeout(Duration::from_secs(5), get()).await, Result::is_ok).await.unwrap();
}

#[tokio::test]
async fn watch_whose_read_of_the_log_goes_silent_ends_and_holds_no_other_up() {
    let (backend, relay) = behind_a_relay().await;
    let scope = Some(Scope::WorkingSet(WorkingSet { kinds: vec!["thing".into()] }));
    let watch =
        async |after| backend.store.watch(WatchRequest { scope: scope.clone(), after, ..Default::default() }).await;
    let mut first = watch(None).await.unwrap();
    let after = until(async || first.message().await.unwrap().unwrap(), |response| response.synced).await.position;

    // This replica learns of another's commit only once the log is locked.
    let (mut sql, (_replica, other)) = (backend.sql().await, backend.second().await);
    let incarnation = backend.incarnation().await;
    relay.hang();
    other.commit(incarnation, None, vec![muster_store_client::transaction(Vec::new(), vec![put("a")])]).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK store.log").execute(&mut sql).await.unwrap();
    relay.release();
    blocked(&backend, 1).await;
    relay.forget();
    drop(sql);

    let end = async { while first.message().await.is_ok() {} };
    timeout(PATIENCE, end).await.expect("the watch is still open, and silent");
    let mut second = until_ok(async || watch(after).await, |_| true).await;
    until(async || second.message().await.unwrap().unwrap().changes, |changes| !changes.is_empty()).await;
}
