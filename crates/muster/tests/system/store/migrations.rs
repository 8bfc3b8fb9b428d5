use muster_api::error::Fault;
use muster_sandbox::{Program, Yard, http_get};
use sqlx::Executor;

use super::*;
use crate::harness::{BINARY, assert_refused, until};

fn migrator(backend: &Backend, name: &str, url: &str) -> Program {
    let mut program = Program::new(&backend.wiring.yard, name, BINARY);
    program.command.arg("migrate").env("DATABASE_URL", url);
    program
}

#[tokio::test]
async fn store_told_to_wait_is_live_but_not_ready_until_racing_migrators_have_run() {
    let mut backend = Backend::prepare(Yard::new().unwrap()).await;
    backend.replica.program.command.env("MUSTER_MIGRATIONS", "wait");
    backend.replica.program.start().unwrap();
    let admin = backend.replica.admin.address();
    until(
        async || http_get(admin, "/readyz").await,
        |answer| answer.as_ref().is_some_and(|(_, why)| why.contains("muster migrate")),
    )
    .await;
    assert_eq!(http_get(admin, "/livez").await.unwrap().0, 200);
    assert_refused(backend.store.get(Vec::new()).await, Fault::StoreUnavailable, "waiting for the schema");

    let mut migrators: Vec<_> =
        (0..4).map(|number| migrator(&backend, &format!("migrate-{number}"), &backend.postgres.url())).collect();
    futures::future::try_join_all(migrators.iter_mut().map(Program::run)).await.unwrap();
    assert_eq!(migrators.iter().filter(|migrator| migrator.output().contains("the schema is up to date")).count(), 1);
    backend.replica.ready().await.unwrap();
}

#[tokio::test]
async fn store_runs_on_a_newer_compatible_schema_and_refuses_an_incompatible_one() {
    let mut backend = Backend::start(&[]).await;
    let mut sql = backend.sql().await;
    sql.execute("INSERT INTO _sqlx_migrations VALUES (9999, 'from the future', now(), true, '', 0)").await.unwrap();
    backend.restart().await;

    sql.execute("UPDATE store.compatibility SET oldest_version = 9999").await.unwrap();
    let refusal = backend.replica.program.run().await.unwrap_err().to_string();
    assert!(refusal.contains("needs a Muster that knows schema version 9999"), "{refusal}");
}

#[tokio::test]
async fn ordinary_database_owner_is_enough_and_a_wrong_password_is_named_but_not_shown() {
    let mut backend = Backend::prepare(Yard::new().unwrap()).await;
    let mut sql = backend.sql().await;
    sql.execute("CREATE ROLE plain LOGIN PASSWORD 'right-secret'").await.unwrap();
    sql.execute("CREATE DATABASE plain OWNER plain").await.unwrap();
    let server = backend.postgres.url().split('@').nth(1).unwrap().replace("/postgres", "/plain");

    let refusal = migrator(&backend, "wrong", &format!("postgres://plain:wrong-secret@{server}"))
        .run()
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("password authentication failed") && !refusal.contains("wrong-secret"), "{refusal}");

    backend.replica.program.command.env("DATABASE_URL", format!("postgres://plain:right-secret@{server}"));
    backend.restart().await;
    backend.write([put("a", "red")]).await;
}
