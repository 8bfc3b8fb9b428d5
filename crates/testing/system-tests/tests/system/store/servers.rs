//! Postgres as it is really run: behind a pooler, with functions withheld, with other defaults, refusing logins, or full.

use std::time::Duration;

use muster_api::{error::Fault, store::WatchRequest, store::watch_request::Scope};
use muster_sandbox::{Sandbox, Service, manifests};
use muster_store_client::transaction;
use sqlx::Executor;
use tokio::time::Instant;

use super::*;
use crate::harness::{FOREVER, Lab, PgBouncer, Relay, fault, next, store_at, until, until_ok};

#[tokio::test]
async fn pgbouncer_in_session_mode_works_and_any_other_mode_is_refused_by_name() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let modes = ["session", "transaction", "statement"];
    for settings in ["server_round_robin = 1\nmin_pool_size = 2", ""] {
        let bouncer = PgBouncer::start(&backend, &modes, settings).await;
        for mode in ["transaction", "statement"] {
            backend.replica.program.command.env("DATABASE_URL", bouncer.url(mode));
            let refusal = backend.replica.program.run().await.unwrap_err().to_string();
            let last_line = refusal.lines().last().unwrap();
            assert!(last_line.contains("PgBouncer") && last_line.contains("pool_mode = session"), "{refusal}");
        }
        backend.replica.program.command.env("DATABASE_URL", bouncer.url("session"));
        backend.restart().await;
        let ids: Vec<_> = (0..40).map(|number| number.to_string()).collect();
        futures::future::join_all(ids.iter().map(|id| backend.write([put(id, "red")]))).await;
        assert_eq!(backend.store.list(all_things(), 100, None).await.unwrap().entries.len(), 40);
    }
}

#[tokio::test]
async fn store_works_without_the_wal_functions_and_under_a_serializable_default() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let mut sql = backend.sql().await;
    let restrict = "
        CREATE ROLE plain LOGIN PASSWORD 'a'; ALTER DATABASE postgres OWNER TO plain; GRANT ALL ON SCHEMA public TO plain;
        ALTER ROLE plain SET default_transaction_isolation = 'serializable';
        REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_control_system FROM PUBLIC";
    sql.execute(restrict).await.unwrap();
    backend.wiring.database_url = format!("postgres://plain:a@{}/postgres", backend.postgres.address());
    backend.replica.program.command.env("DATABASE_URL", &backend.wiring.database_url);
    backend.restart().await;

    // Two replicas contend for the cluster's lock. At a stricter level the one that has waited for it fails.
    let (_replica, store) = backend.second().await;
    let other = StoreClient { store };
    let write_many = async |client: &StoreClient, id| {
        for _ in 0..50 {
            client.write([put(id, "red")]).await;
        }
    };
    tokio::join!(write_many(&backend, "a"), write_many(&other, "b"));

    // With no timeline to go by, any other server must count as a failover.
    let before = backend.incarnation().await;
    backend.postgres.start().await.unwrap();
    until(async || backend.incarnation().await, |incarnation| *incarnation != before).await;
}

#[tokio::test]
async fn once_the_store_has_reached_postgres_again_no_call_fails_on_an_old_connection() {
    let backend = Backend::start(&[]).await;
    let mut sql = backend.sql().await;
    let list = async || backend.store.list(all_things(), 1, None).await;
    for _ in 0..3 {
        // These calls fill the pool for reads with connections that have only just been used.
        futures::future::try_join_all((0..30).map(|_| list())).await.unwrap();
        let cut = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                   WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        let cut_count: i64 = sqlx::query_scalar(cut).fetch_one(&mut sql).await.unwrap();
        assert!(cut_count > 2, "{cut_count}");
        // Leases have another pool, so this uses up none of the dead connections for reads.
        backend.reachable().await;
        let is_ready = |answer: &Result<_, _>| answer.as_ref().err().and_then(Fault::of) != Some(Fault::StoreNotReady);
        until(list, is_ready).await.unwrap();
    }
}

#[tokio::test]
async fn refused_logins_are_not_retried_for_each_caller() {
    let backend = Backend::start(&[]).await;
    let mut sql = backend.sql().await;
    // The store has not opened a connection for reads yet. Those that it has for commits keep it ready.
    sql.execute("ALTER ROLE muster NOLOGIN").await.unwrap();
    let began = Instant::now();
    let call = async || {
        while began.elapsed() < Duration::from_secs(2) {
            backend.store.list(all_things(), 1, None).await.ok();
        }
    };
    futures::future::join_all((0..20).map(|_| call())).await;
    let attempts = backend.postgres.program.output().matches("is not permitted to log in").count();
    // Each of the pools' 16 places may be tried once a second. A slow machine only raises the allowance.
    assert!((1..=16 * (began.elapsed().as_secs() as usize + 2)).contains(&attempts), "{attempts}");
}

#[tokio::test]
async fn clients_and_their_watches_leave_a_replica_that_has_lost_postgres() {
    let backend = Backend::start(&[]).await;
    let to_postgres = Relay::start(&[backend.postgres.address()]).await;
    let mut cut_off = backend.wiring.replica(Service::StateStore, None).unwrap();
    cut_off.program.command.env("DATABASE_URL", backend.postgres.url_through(&to_postgres.port));
    cut_off.program.start().unwrap();
    cut_off.ready().await.unwrap();
    let service = Relay::start(&[cut_off.grpc.address()]).await;
    let store = store_at(&service.port);
    let request = WatchRequest { scope: Some(Scope::Query(all_things())), ..WatchRequest::default() };
    let mut watch = store.watch(request).await.unwrap();

    // As a Service does, this sends only new connections to the healthy replica.
    service.route_to(&[backend.replica.grpc.address()]);
    to_postgres.point_at(&[]);
    let ending = fault(until(async || next(&mut watch).await, Result::is_err).await);
    assert!([Fault::StoreNotReady, Fault::StoreUnavailable].contains(&ending), "{ending:?}");
    let commit = async || store.commit(0, None, vec![transaction(Vec::new(), vec![put("a", "red")])]).await;
    until_ok(commit, |_| true).await;
}

#[tokio::test]
async fn full_disk_is_named_in_the_log_in_freshness_and_in_status_until_there_is_room() {
    let lab = Lab::start().await;
    // This is the error that Postgres gives when it cannot extend a table.
    let fill = "
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE 'could not extend file: No space left on device' USING ERRCODE = 'disk_full'; END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON store.log EXECUTE FUNCTION no_room()";
    let mut sql = lab.backend.sql().await;
    sqlx::raw_sql(fill).execute(&mut sql).await.unwrap();
    lab.create(&manifests::job("late", FOREVER)).await;

    lab.own_problem("its disk is full").await;
    let freshness = lab.builds("").await.unwrap().freshness.unwrap();
    assert!(freshness.problems[0].contains("No space left on device"), "{freshness:?}");
    assert!(lab.backend.replica.program.output().contains("its disk is full"));

    sqlx::raw_sql("DROP TRIGGER no_room ON store.log").execute(&mut sql).await.unwrap();
    lab.build("late", "RUNNING").await;
    until(async || lab.problems().await, Vec::is_empty).await;
}
