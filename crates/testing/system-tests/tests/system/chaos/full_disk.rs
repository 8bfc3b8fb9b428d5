//! Filling Postgres's disk. What happens then depends on which file is the first that needs room.

use std::time::Duration;

use muster_sandbox::{Postgres, SmallDisk};
use muster_store_client::Store;
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::timeout;

use super::random::Random;
use crate::harness::{until, until_ok};

/// A table cannot grow, so commits fail while Postgres runs on.
pub async fn refuse_commits(postgres: &mut Postgres, store: &Store, random: &mut Random) {
    let (panics_before, refusals_before) = (panics(postgres), refused_connections(postgres));
    let has_struck = async || {
        disk(postgres).fill().unwrap();
        let lease = timeout(Duration::from_secs(1), store.lease("build-tracker")).await;
        let is_named = matches!(lease, Ok(Ok(lease)) if lease.write_failure.contains("its disk is full"));
        // Now and then the write-ahead log, a checkpoint or a new connection needs room first.
        is_named || panics(postgres) > panics_before || refused_connections(postgres) > refusals_before
    };
    until(has_struck, |has_struck| *has_struck).await;
    random.wait(Duration::from_secs(2)..Duration::from_secs(6)).await;
    make_room(postgres, panics_before).await;
}

/// The write-ahead log cannot grow, so Postgres stops with a PANIC.
pub async fn stop_postgres(postgres: &mut Postgres, random: &mut Random) {
    let panics_before = panics(postgres);
    // Once the disk is full, Postgres may refuse every new connection.
    let mut sql = until_ok(async || PgConnection::connect(&postgres.url()).await, |_| true).await;
    let has_struck = async || {
        disk(postgres).fill().unwrap();
        // This uses up one of the log's files, which Muster alone would take minutes to do.
        sql.execute("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()").await.ok();
        panics(postgres) > panics_before
    };
    until(has_struck, |has_struck| *has_struck).await;
    random.wait_up_to(3).await;
    make_room(postgres, panics_before).await;
}

/// Frees the ballast, and waits until Postgres can write. After a PANIC it is restarted, as an operator would do: its own
/// recovery began on a full disk, and may have given up or hung.
async fn make_room(postgres: &mut Postgres, panics_before: usize) {
    let room = disk(postgres).free().unwrap() >> 20;
    println!("the disk was full, and has {room} MiB of room again; Postgres has had {} PANICs", panics(postgres));
    if panics(postgres) > panics_before {
        postgres.start().await.unwrap();
    }
    until_ok(async || checkpoint(postgres).await, |()| true).await;
}

fn disk(postgres: &Postgres) -> &SmallDisk {
    postgres.small_disk().unwrap()
}

/// How often Postgres has stopped for lack of room.
fn panics(postgres: &Postgres) -> usize {
    let is_panic = |line: &&str| line.contains("PANIC") && line.contains("No space left on device");
    postgres.program.output().lines().filter(is_panic).count()
}

/// How often Postgres has refused a connection, because it had no room for the cache of its catalog.
fn refused_connections(postgres: &Postgres) -> usize {
    postgres.program.output().matches("could not write init file").count()
}

async fn checkpoint(postgres: &Postgres) -> sqlx::Result<()> {
    PgConnection::connect(&postgres.url()).await?.execute("CHECKPOINT").await.map(drop)
}
