//! Migrating a million builds that release 0.1.0 stored.

use std::{process::Command, time::Instant};

use anyhow::ensure;
use muster_sandbox::{Postgres, Sandbox};
use sqlx::{Connection, PgConnection};

use crate::{
    installation::binary,
    report::{Report, Target},
    size::Size,
};

const RELEASED: &str = concat!("CREATE ROLE muster_reader;\n", include_str!("../../../released/0.1.0/database.sql"));

/// Copies one of the release's builds with its transitions, 30,000 to a day. The migration drops the release's index of
/// labels unread, so the copies have no rows there.
const COPY: &str = "
    WITH original AS (
        SELECT * FROM store.entries WHERE kind = 'build' AND fields ->> 'phase' = 'SUCCEEDED' ORDER BY id LIMIT 1),
    copies AS MATERIALIZED (
        SELECT number, gen_random_uuid()::text AS id, now() - ($1 - number) * interval '2.88s' AS time
        FROM generate_series(1, $1) number),
    history AS (
        INSERT INTO store.history
        SELECT h.revision, time, time, h.cluster, h.kind, copies.id, previous_phase, phase, reason, message, object_kind,
               object_name, object_uid, resource_version, caller, trace_id
        FROM copies, original JOIN store.history h USING (cluster, kind, id))
    INSERT INTO store.entries
    SELECT revision, time, time, cluster, kind, copies.id, subject_kind, gen_random_uuid(), claim, body, namespace,
           name || number, time, number, labels, fields
    FROM original, copies";

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, count) = (Sandbox::new()?, i64::try_from(size.of(1_000_000))?);
    let postgres = Postgres::create(&sandbox).await?;
    let mut sql = PgConnection::connect(&postgres.url()).await?;
    sqlx::raw_sql(RELEASED).execute(&mut sql).await?;
    sqlx::query(COPY).bind(count).execute(&mut sql).await?;
    sqlx::raw_sql("CHECKPOINT").execute(&mut sql).await?;
    let counts = "SELECT (SELECT count(*) FROM public.builds), (SELECT count(*) FROM store.history)";
    let before: (i64, i64) = sqlx::query_as(counts).fetch_one(&mut sql).await?;

    let mut migrate = Command::new(binary()?);
    migrate.arg("migrate").env_clear().env("DATABASE_URL", postgres.url());
    let began = Instant::now();
    let output = migrate.output()?;
    let took = began.elapsed();
    ensure!(output.status.success(), "the migration failed: {}", String::from_utf8_lossy(&output.stderr));
    let mut sql = PgConnection::connect(&postgres.url()).await?;
    ensure!(before.0 > count && before == sqlx::query_as(counts).fetch_one(&mut sql).await?, "records are missing");
    report.figure(&format!("Migrating {} builds and {} transitions of 0.1.0", before.0, before.1), took, Target::None);
    Ok(())
}
