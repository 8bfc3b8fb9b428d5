use std::collections::BTreeMap;

use muster_api::{
    error::Fault,
    format::SCHEMA_VERSION,
    store::{
        AcquireLeaseRequest, CommitRequest, Filter, LogRecord, Position, WatchRequest, log_record::Item,
        state_store_client::StateStoreClient, watch_request::Scope,
    },
    v1::{ListBuildsRequest, build_tracker_client::BuildTrackerClient},
};
use muster_sandbox::{Port, Program, Sandbox, Service, http_get};
use prost::Message;
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
    types::Json,
};

use super::*;
use crate::harness::{assert_refused, binary, until};

fn migrator(backend: &Backend, name: &str, url: &str) -> Program {
    let mut program = Program::new(&backend.wiring.sandbox, name, binary());
    program.command.arg("migrate").env("DATABASE_URL", url);
    program
}

/// Runs `action` half way through the first migration, once its tables are made.
async fn half_way(backend: &Backend, action: &str) -> PgConnection {
    let mut sql = backend.sql().await;
    let trigger = format!(
        "CREATE FUNCTION half_way() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN {action}; END $$;
         CREATE EVENT TRIGGER half_way ON ddl_command_start WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION half_way()"
    );
    sqlx::raw_sql(AssertSqlSafe(trigger)).execute(&mut sql).await.unwrap();
    sql
}

/// Makes the first migration stop half way for as long as the connection that this returns is open.
async fn block_half_way(backend: &Backend) -> PgConnection {
    let mut sql = half_way(backend, "PERFORM pg_advisory_xact_lock(1)").await;
    sql.execute("SELECT pg_advisory_lock(1)").await.unwrap();
    sql
}

async fn count(sql: &mut PgConnection, query: &'static str) -> i64 {
    sqlx::query_scalar(query).fetch_one(sql).await.unwrap()
}

const OTHERS_LOCKS: &str =
    "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE application_name = 'muster'";
const WAITERS: &str = "SELECT count(*) FROM pg_locks WHERE NOT granted";
const SCHEMAS: &str = "SELECT count(*) FROM pg_namespace WHERE nspname = 'store'";

#[tokio::test]
async fn store_told_to_wait_is_live_but_not_ready_until_one_of_twelve_racing_migrators_has_run() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    backend.replica.program.command.env("MUSTER_MIGRATIONS", "wait");
    backend.replica.program.start().unwrap();
    let admin = backend.replica.admin.address();
    until(
        async || http_get(admin, "/readyz").await,
        |answer| answer.as_ref().is_some_and(|(_, why)| why.contains("muster migrate")),
    )
    .await;
    assert_eq!(http_get(admin, "/livez").await.unwrap().0, 200);
    assert_refused(backend.store.get(Vec::new()).await, Fault::StoreNotReady, "waiting for the schema");

    // Held until all twelve are in the race.
    let blocker = block_half_way(&backend).await;
    let mut migrators: Vec<_> =
        (0..12).map(|number| migrator(&backend, &format!("migrate-{number}"), &backend.postgres.url())).collect();
    migrators.iter_mut().for_each(|migrator| migrator.start().unwrap());
    let saying = |migrators: &[Program], words: &str| {
        migrators.iter().filter(|migrator| migrator.output().contains(words)).count()
    };
    until(async || saying(&migrators, "waiting for another process"), |waiting| *waiting == 11).await;
    drop(blocker);
    for migrator in &mut migrators {
        assert!(migrator.wait().await.unwrap().success(), "{}", migrator.output());
    }
    assert_eq!(saying(&migrators, "migrated the schema"), 1);
    assert_eq!(count(&mut backend.sql().await, "SELECT count(*) FROM _sqlx_migrations").await, SCHEMA_VERSION);
    backend.replica.ready().await.unwrap();
}

#[tokio::test]
async fn migrator_that_is_killed_or_fails_half_way_leaves_no_lock_and_no_half_and_is_retried() {
    let backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let (mut sql, mut migrator) =
        (block_half_way(&backend).await, migrator(&backend, "migrate", &backend.postgres.url()));
    migrator.start().unwrap();
    until(async || count(&mut sql, WAITERS).await, |waiters| *waiters == 1).await;
    migrator.kill();
    // Its statement is still blocked, so Postgres must notice its death by itself.
    until(async || count(&mut sql, OTHERS_LOCKS).await, |locks| *locks == 0).await;
    assert_eq!(count(&mut sql, SCHEMAS).await, 0);

    sql.execute("DROP FUNCTION half_way CASCADE").await.unwrap();
    half_way(&backend, "RAISE 'out of luck'").await;
    assert!(migrator.run().await.unwrap_err().to_string().contains("out of luck"));
    until(async || count(&mut sql, OTHERS_LOCKS).await, |locks| *locks == 0).await;
    assert_eq!(count(&mut sql, SCHEMAS).await, 0);

    sql.execute("DROP FUNCTION half_way CASCADE").await.unwrap();
    migrator.run().await.unwrap();
    assert_eq!(count(&mut sql, SCHEMAS).await, 1);
}

#[tokio::test]
async fn slow_migration_outlasts_the_databases_timeouts_logs_its_progress_and_tells_callers_why_they_wait() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let mut blocker = block_half_way(&backend).await;
    blocker
        .execute(
            "ALTER DATABASE postgres SET statement_timeout = '1s'; ALTER DATABASE postgres SET lock_timeout = '1s'",
        )
        .await
        .unwrap();
    let (unready, admin) = (Port::any().unwrap(), Port::any().unwrap());
    let mut migrator = migrator(&backend, "migrate", &backend.postgres.url());
    migrator.command.arg("--answer").envs([
        ("MUSTER_AUTH", "none"),
        ("MUSTER_LISTEN", &unready.to_string()),
        ("MUSTER_ADMIN_LISTEN", &admin.to_string()),
    ]);
    migrator.start().unwrap();
    let mut tracker = backend.wiring.replica(Service::BuildTracker, Some(&backend.replica)).unwrap();
    tracker.program.command.env("MUSTER_STORE_FALLBACK", unready.url());
    tracker.program.start().unwrap();

    until(
        async || migrator.output(),
        |log| log.matches("so far; it waits for a lock of the Postgres process").count() >= 2,
    )
    .await;
    let mut client = BuildTrackerClient::connect(tracker.grpc.url()).await.unwrap();
    assert_refused(
        client.list_builds(ListBuildsRequest::default()).await,
        Fault::StoreNotReady,
        "migrating the schema to version 1",
    );
    for (path, code) in [("/livez", 200), ("/routez", 200), ("/readyz", 503)] {
        until(async || http_get(tracker.admin.address(), path).await.unwrap().0, |answer| *answer == code).await;
    }

    drop(blocker);
    assert!(migrator.wait().await.unwrap().success());
    until(async || http_get(tracker.admin.address(), "/routez").await.unwrap().0, |answer| *answer == 503).await;
    backend.restart().await;
    tracker.ready().await.unwrap();
}

#[tokio::test]
async fn store_whose_schema_is_migrated_by_another_role_can_change_data_and_nothing_else() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let mut sql = backend.sql().await;
    sql.execute(r#"CREATE ROLE owner LOGIN PASSWORD 'a'; CREATE ROLE "Odd;name" LOGIN PASSWORD 'b'"#).await.unwrap();
    sql.execute("CREATE DATABASE own OWNER owner").await.unwrap();
    let server = backend.postgres.url().split('@').nth(1).unwrap().replace("/postgres", "/own");
    let url = format!("postgres://Odd%3Bname:b@{server}");
    let mut migrator = migrator(&backend, "migrate", &url);
    migrator.command.env("MUSTER_MIGRATION_DATABASE_URL", format!("postgres://owner:a@{server}"));
    migrator.run().await.unwrap();

    backend.replica.program.command.env("DATABASE_URL", &url).env("MUSTER_MIGRATIONS", "wait");
    backend.restart().await;
    backend.write([put("a", "red")]).await;
    let mut limited = PgConnection::connect(&url).await.unwrap();
    for forbidden in [
        "DROP TABLE store.beats",
        "CREATE TABLE store.more ()",
        "DELETE FROM _sqlx_migrations",
        "DELETE FROM store.compatibility",
    ] {
        assert_eq!(
            limited.execute(forbidden).await.unwrap_err().as_database_error().unwrap().code().unwrap(),
            "42501",
            "{forbidden}"
        );
    }
}

#[tokio::test]
async fn store_runs_on_a_newer_compatible_schema_and_refuses_an_incompatible_one() {
    let mut backend = Backend::start(&[]).await;
    let mut sql = backend.sql().await;
    sql.execute("INSERT INTO _sqlx_migrations VALUES (9999, 'from the future', now(), true, '', 0)").await.unwrap();
    backend.restart().await;

    sql.execute("UPDATE store.compatibility SET oldest_version = 9999").await.unwrap();
    let has_noticed = |answer: &Result<_, tonic::Status>| {
        answer.as_ref().is_err_and(|status| status.message().contains("schema version 9999"))
    };
    until(async || backend.store.get(Vec::new()).await, has_noticed).await.unwrap_err();
    let refusal = backend.replica.program.run().await.unwrap_err().to_string();
    assert!(refusal.contains("needs a Muster that knows schema version 9999"), "{refusal}");
}

/// A database as the first release left it, with one cluster. Returns that cluster's incarnation.
async fn first_release(backend: &Backend) -> i64 {
    let first = include_str!("../../../../../../migrations/0001_store.sql");
    let first = Migration::new(1, "0001_store.sql".into(), MigrationType::Simple, first.into_sql_str(), false);
    let mut sql = backend.sql().await;
    Migrator::with_migrations(vec![first]).run(&mut sql).await.unwrap();
    count(&mut sql, "INSERT INTO store.clusters (name) VALUES ('default') RETURNING incarnation").await
}

#[tokio::test]
async fn upgrade_keeps_the_incarnation_and_shuts_out_older_stores_and_services() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let incarnation = first_release(&backend).await;
    backend.restart().await;
    assert_eq!(backend.incarnation().await, incarnation);

    // The first release names no schema version, to Postgres or to the store.
    let mut older_store = backend.sql().await;
    older_store.execute("SET application_name = 'muster'").await.unwrap();
    for write in ["INSERT INTO store.log VALUES (9, now(), '{}', 'default', '')", "DELETE FROM store.log"] {
        let refusal = older_store.execute(write).await.unwrap_err().to_string();
        assert!(refusal.contains("schema version 2, and this one knows only 1"), "{refusal}");
    }
    let mut older_service = StateStoreClient::connect(backend.replica.grpc.url()).await.unwrap();
    let transactions = vec![muster_store_client::transaction(Vec::new(), vec![put("a", "red")])];
    let commit = CommitRequest { cluster: "default".into(), transactions, ..CommitRequest::default() };
    assert_refused(older_service.commit(commit).await, Fault::StoreNotReady, "this service knows only 1");
    let bid = AcquireLeaseRequest { cluster: "default".into(), ..AcquireLeaseRequest::default() };
    assert_refused(older_service.acquire_lease(bid).await, Fault::StoreNotReady, "this service knows only 1");
}

#[tokio::test]
async fn watch_resumes_through_the_change_log_of_the_first_release() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let (incarnation, mut sql) = (first_release(&backend).await, backend.sql().await);
    for (revision, phase) in [(1, "RUNNING"), (2, "FAILED")] {
        let listing = Some(Listing { fields: format!(r#"{{"phase":"{phase}"}}"#), ..Listing::default() });
        let after = Some(Entry { listing, revision, ..thing(&format!("old-{revision}"), "red") });
        let record = LogRecord { items: vec![Item { after, before: None }], ..LogRecord::default() };
        let insert = "WITH head AS (UPDATE store.clusters SET revision = $1)
                      INSERT INTO store.log VALUES ($1, now(), gen_random_uuid(), 'default', $2)";
        sqlx::query(insert).bind(revision).bind(record.encode_to_vec()).execute(&mut sql).await.unwrap();
    }
    backend.restart().await;
    let mut new = thing("new", "red");
    new.listing.as_mut().unwrap().add_fields([("phase", "FAILED".into())]);
    backend.write([Write::put(new)]).await;

    let scope = Some(Scope::Query(Query { filter: Some(Filter::equal("phase", "FAILED")), ..all_things() }));
    let watch = WatchRequest { scope, after: Some(Position { incarnation, revision: 0 }), ..WatchRequest::default() };
    let (mut responses, mut seen) = (backend.store.watch(watch).await.unwrap(), Vec::new());
    while seen.len() < 2 {
        let changes = responses.message().await.unwrap().unwrap().changes;
        seen.extend(changes.into_iter().flat_map(|change| change.entries));
    }
    assert_eq!(ids(&seen), ["old-2", "new"]);

    for (name, key) in muster_api::SHORT_KEYS.into_iter().chain([("other", "other")]) {
        let in_sql: String = sqlx::query_scalar("SELECT store.key($1)").bind(name).fetch_one(&mut sql).await.unwrap();
        assert_eq!(in_sql, key);
    }
}

#[tokio::test]
async fn jobs_own_labels_read_the_same_whether_they_were_migrated_or_written_and_whatever_they_repeat() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    first_release(&backend).await;
    let mut sql = backend.sql().await;
    let keys = ["batch.kubernetes.io/job-name", "job-name", "batch.kubernetes.io/controller-uid", "controller-uid"];
    // Each bit of the number says whether one of the labels repeats its column.
    let labels_of = |number: usize| -> BTreeMap<String, String> {
        let value = |place: usize| if number & (1 << place) == 0 { "other" } else { ["job", "job-uid"][place / 2] };
        keys.iter().enumerate().map(|(place, key)| ((*key).to_owned(), value(place).to_owned())).collect()
    };
    for number in 0..16 {
        let insert = "
            INSERT INTO store.entries
            VALUES (1, now(), NULL, 'default', 'thing', $1, 'Job', 'job-uid', NULL, '', '', 'job', now(), 0, $2, '{}')";
        sqlx::query(insert)
            .bind(format!("old-{number}"))
            .bind(Json(labels_of(number)))
            .execute(&mut sql)
            .await
            .unwrap();
    }
    backend.restart().await;
    let written = |number: usize| {
        let mut entry = Entry { subject: Some(Key::new("Job", "job-uid")), ..thing(&format!("new-{number}"), "red") };
        let listing = entry.listing.as_mut().unwrap();
        (listing.name, listing.labels) = ("job".into(), labels_of(number));
        Write::put(entry)
    };
    backend.write((0..16).map(written)).await;

    for id in (0..16).flat_map(|number| [("old", number), ("new", number)]) {
        let select = sqlx::query_scalar("SELECT labels FROM store.records WHERE uid = $1");
        let Json(labels): Json<BTreeMap<String, String>> =
            select.bind(format!("{}-{}", id.0, id.1)).fetch_one(&mut sql).await.unwrap();
        assert_eq!(labels, labels_of(id.1), "{id:?}");
    }
    for (key, value) in labels_of(0).into_iter().chain(labels_of(15)) {
        let filter = muster_filter::parse(&format!("labels.\"{key}\" = '{value}'"), &[]).unwrap();
        let found = backend.store.list(Query { filter: Some(filter), ..all_things() }, 100, None).await.unwrap();
        assert_eq!(found.entries.len(), 16, "{key} = {value}");
    }
}

#[tokio::test]
async fn upgrade_that_is_killed_after_rewriting_the_records_leaves_them_as_the_first_release_stored_them() {
    let backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let dump = concat!("CREATE ROLE muster_reader;", include_str!("../../../../../../released/0.1.0/database.sql"));
    sqlx::raw_sql(dump).execute(&mut backend.sql().await).await.unwrap();
    let mut sql = backend.sql().await;
    let stored =
        "SELECT (SELECT string_agg(e::text, '' ORDER BY kind, id) FROM store.entries e) || count(*) FROM store.terms";
    let before: String = sqlx::query_scalar(stored).fetch_one(&mut sql).await.unwrap();

    // The migration changes the change log near its end.
    let mut blocker = backend.sql().await;
    blocker.execute("BEGIN; LOCK store.log IN ACCESS SHARE MODE").await.unwrap();
    let mut migrator = migrator(&backend, "migrate", &backend.postgres.url());
    migrator.start().unwrap();
    until(async || count(&mut sql, WAITERS).await, |waiters| *waiters == 1).await;
    migrator.kill();
    until(async || count(&mut sql, OTHERS_LOCKS).await, |locks| *locks == 0).await;
    assert_eq!(sqlx::query_scalar::<_, String>(stored).fetch_one(&mut sql).await.unwrap(), before);

    drop(blocker);
    migrator.run().await.unwrap();
    assert_ne!(sqlx::query_scalar::<_, String>(stored).fetch_one(&mut sql).await.unwrap(), before);
}

#[tokio::test]
async fn dump_from_before_the_upgrade_is_a_new_incarnation_and_gives_an_older_store_no_cause_to_pause() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let incarnation = first_release(&backend).await;
    backend.dump().await;
    backend.load_dump().await;
    migrator(&backend, "migrate", &backend.postgres.url()).run().await.unwrap();
    // A store of the first release may still be running. It pauses the effects of each cluster that this finds.
    let moved = "SELECT count(*) FROM store.clusters WHERE server <> store.server()";
    assert_eq!(count(&mut backend.sql().await, moved).await, 0);
    backend.restart().await;
    assert_ne!(backend.incarnation().await, incarnation);
}

#[tokio::test]
async fn ordinary_database_owner_is_enough_and_a_wrong_password_is_named_but_not_shown() {
    let mut backend = Backend::prepare(Sandbox::new().unwrap()).await;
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
