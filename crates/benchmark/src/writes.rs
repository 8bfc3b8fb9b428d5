//! How many records the store takes a second, beside the API server and bare Postgres.

use std::collections::VecDeque;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use kube::{
    Client,
    api::{DynamicObject, PostParams},
};
use muster_api::{
    Time,
    store::{Guard, Write},
};
use muster_sandbox::{ControlPlane, Sandbox, Service, manifests};
use muster_store_client::{Store, transaction};
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    builds::{build, creation},
    installation::Installation,
    load::{CLIENTS, rate, until},
    report::{Figure, Report, Target},
    size::Size,
};

const BATCH: usize = 256;
pub const CRD_BASELINE: &str = "the API server's CRD updates";

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let sandbox = Sandbox::new()?;
    let baseline = custom_resource_updates(&ControlPlane::create(&sandbox).await?.client, size).await?;
    let mut muster = Installation::start(&sandbox, None).await?;
    let mut writers = try_join_all((0..CLIENTS).map(|number| Writer::new(&muster, number))).await?;

    let single = rate(&mut writers, size.seconds(12), async |writer| writer.update(1).await).await?;
    report.ratio("Commits of one record, 64 clients", single, (CRD_BASELINE, baseline), Target::AtLeast(8.0));
    let empty = empty_calls(&muster, size).await?;
    report.ratio(
        "… calls that do nothing, which is the most that gRPC allows here",
        empty,
        (CRD_BASELINE, baseline),
        Target::None,
    );
    let batched = rate(&mut writers, size.seconds(12), async |writer| writer.update(BATCH).await).await?;
    muster.stop().await?;
    let bare = bare_postgres(&mut muster, size).await?;
    report.ratio("Commits in batches of 256, 64 clients", batched, ("bare Postgres", bare), Target::AtLeast(0.5));
    Ok(())
}

async fn empty_calls(muster: &Installation, size: Size) -> anyhow::Result<Figure> {
    let clients = (0..CLIENTS).map(|_| muster.channel(Service::StateStore).map(HealthClient::new));
    rate(clients.collect::<anyhow::Result<Vec<_>>>()?, size.seconds(12), async |client| {
        client.check(HealthCheckRequest::default()).await?;
        Ok(1)
    })
    .await
}

/// A client that updates its own records in turn, each only if it has not changed.
struct Writer {
    store: Store,
    incarnation: i64,
    /// Each with its revision.
    records: VecDeque<(Write, i64)>,
}

impl Writer {
    async fn new(muster: &Installation, number: usize) -> anyhow::Result<Self> {
        let (store, now) = (muster.store()?, Time::from(jiff::Timestamp::now()));
        let records = (0..BATCH).map(|own| (creation(&build(number * BATCH + own, now)), 0)).collect();
        let mut writer = Self { incarnation: store.get(Vec::new()).await?.incarnation, store, records };
        writer.update(BATCH).await?;
        Ok(writer)
    }

    async fn update(&mut self, count: usize) -> anyhow::Result<usize> {
        self.records.rotate_left(count);
        let transactions = self.records.iter_mut().take(count).map(|(write, revision)| {
            let mut sent = write.clone();
            write.transition = None;
            if let Some(listing) = sent.entry.as_mut().and_then(|entry| entry.listing.as_mut()) {
                listing.add_fields([("attempt_count", (*revision).into())]);
            }
            transaction(vec![Guard { key: sent.key().cloned(), revision: *revision, quiet_since: None }], vec![sent])
        });
        let answer = self.store.commit(self.incarnation, None, transactions.collect()).await?;
        for ((_, revision), outcome) in self.records.iter_mut().zip(answer.outcomes) {
            ensure!(outcome.revision != 0, "a commit was refused: {outcome:?}");
            *revision = outcome.revision;
        }
        Ok(count)
    }
}

/// The rows that the store wrote, upserted into the same tables with a row of the log each. They are copied inside
/// the server, so nothing is sent or parsed, and nothing orders the transactions.
async fn bare_postgres(muster: &mut Installation, size: Size) -> anyhow::Result<Figure> {
    let prepare = "
        CREATE TABLE seed AS SELECT (row_number() OVER (ORDER BY revision) - 1) / 256 AS client, entry.*, log.record
            FROM store.entries entry JOIN store.log USING (cluster, revision);
        CREATE INDEX ON seed (client); CREATE SEQUENCE revisions CACHE 256; TRUNCATE store.log; ANALYZE seed";
    sqlx::raw_sql(prepare).execute(&mut muster.sql).await?;
    let upsert = "
        WITH own AS (SELECT *, nextval('revisions') AS next FROM seed WHERE client = $1),
        entries AS (
            INSERT INTO store.entries
            SELECT next, now(), ended_at, cluster, kind, id, subject_kind, subject_id, claim, body,
                   namespace, name, create_time, sequence, labels, fields FROM own
            ON CONFLICT (cluster, kind, id) DO UPDATE
            SET (revision, update_time, body, labels, fields)
              = (excluded.revision, now(), excluded.body, excluded.labels, excluded.fields))
        INSERT INTO store.log SELECT next, now(), lpad(to_hex(next), 32, '0')::uuid, cluster, record FROM own";
    let url = muster.postgres.url();
    let connections = try_join_all((0..CLIENTS).map(|_| PgConnection::connect(&url))).await?;
    rate((0_i64..).zip(connections), size.seconds(12), async |(number, connection)| {
        Ok(sqlx::query(upsert).bind(*number).execute(connection).await?.rows_affected().try_into()?)
    })
    .await
}

/// 64 clients that each replace a custom resource of 600 bytes, only if it has not changed.
pub async fn custom_resource_updates(client: &Client, size: Size) -> anyhow::Result<Figure> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "records.benchmark.muster.dev"},
        "spec": {
            "group": "benchmark.muster.dev",
            "scope": "Namespaced",
            "names": {"kind": "Record", "plural": "records"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    manifests::create(client, &definition).await?;
    let record = |number: usize| {
        let (metadata, spec) = (json!({"name": format!("record-{number}")}), json!({"text": "x".repeat(500)}));
        json!({"apiVersion": "benchmark.muster.dev/v1", "kind": "Record", "metadata": metadata, "spec": spec})
    };
    let (api, pause) = (manifests::api_of(client, &record(0)), std::time::Duration::from_millis(100));
    until("the CRD is served", pause, async || Ok(api.list(&Default::default()).await.is_ok())).await?;
    let create = async |number| {
        anyhow::Ok(serde_json::from_value::<DynamicObject>(manifests::create(client, &record(number)).await?)?)
    };
    rate(try_join_all((0..CLIENTS).map(create)).await?, size.seconds(12), async |record| {
        record.data["spec"]["after"] = json!(record.metadata.resource_version);
        let name = record.metadata.name.as_deref().context("a record has no name")?;
        *record = api.replace(name, &PostParams::default(), record).await?;
        Ok(1)
    })
    .await
}
