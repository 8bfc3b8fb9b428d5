//! How many records the store takes a second, beside the API server.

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
    v1::{Build, build::Phase},
};
use muster_sandbox::{ControlPlane, Sandbox, Service, manifests};
use muster_store_client::{Store, transaction};
use serde_json::json;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    builds::{build, creation},
    installation::{HEAD_REVISION, Installation},
    load::{CLIENTS, rate, until},
    report::{Figure, Report, Target},
    size::Size,
};

pub const BATCH: usize = 256;
pub const CRD_BASELINE: &str = "the API server's CRD updates";

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let sandbox = Sandbox::new()?;
    let baseline = custom_resource_updates(&ControlPlane::create(&sandbox).await?.client, size).await?;
    let mut muster = Installation::start(&sandbox, None).await?;
    let mut writers = try_join_all((0..CLIENTS).map(|number| Writer::new(&muster, number))).await?;

    let mut compare = |work, figure, target| report.ratio(work, figure, (CRD_BASELINE, baseline), target);
    let log_before = (muster.bytes_each(&["log", "transactions"], 1).await?.0, muster.number(HEAD_REVISION).await?);
    let single = rate(&mut writers, size.seconds(12), async |writer| writer.update(1, false).await).await?;
    compare("Commits of one record, 64 clients", single, Target::AtLeast(14.0));
    let updates = muster.number(HEAD_REVISION).await? - log_before.1;
    let log_each = (muster.bytes_each(&["log", "transactions"], 1).await?.0 - log_before.0) / updates as f64;
    let empty = empty_calls(&muster, size).await?;
    compare("… calls that do nothing, which is the most that gRPC allows here", empty, Target::None);
    for (work, changes_phase) in
        [("Commits in batches of 256, 64 clients", false), ("… that each change a phase", true)]
    {
        let batched = rate(&mut writers, size.seconds(12), async |writer| writer.update(BATCH, changes_phase).await);
        compare(work, batched.await?, Target::AtLeast(20.0));
    }
    report.figure("Change log for an update, with its indexes", Figure(log_each, "bytes"), Target::AtMost(600.0));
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
pub struct Writer {
    store: Store,
    incarnation: i64,
    records: VecDeque<Record>,
}

struct Record {
    /// The write of its current phase, and the one that changes to its other phase. They are made only once.
    writes: [Write; 2],
    revision: i64,
}

impl Writer {
    pub async fn new(muster: &Installation, number: usize) -> anyhow::Result<Self> {
        let (store, now) = (muster.store()?, Time::from(jiff::Timestamp::now()));
        let record = |own| {
            let ended = build(number * BATCH + own, now);
            let in_phase = |phase: Phase| Build { phase: phase.into(), ..ended.clone() };
            let writes = [Phase::Pending, Phase::Running].map(|phase| creation(&in_phase(phase), number * BATCH + own));
            Record { writes, revision: 0 }
        };
        let records = (0..BATCH).map(record).collect();
        let mut writer = Self { incarnation: store.get(Vec::new()).await?.incarnation, store, records };
        writer.update(BATCH, true).await?;
        Ok(writer)
    }

    /// Commits a change to each of `count` records, in one call. A change of phase also adds a transition.
    pub async fn update(&mut self, count: usize, changes_phase: bool) -> anyhow::Result<usize> {
        self.records.rotate_left(count);
        let transactions = self.records.iter_mut().take(count).map(|Record { writes, revision }| {
            if changes_phase {
                writes.reverse();
            }
            let mut write = writes[0].clone();
            write.transition.take_if(|_| !changes_phase);
            if let Some(listing) = write.entry.as_mut().and_then(|entry| entry.listing.as_mut()) {
                listing.add_fields([("attempt_count", (*revision).into())]);
            }
            transaction(vec![Guard { key: write.key().cloned(), revision: *revision, quiet_since: None }], vec![write])
        });
        let answer = self.store.commit(self.incarnation, None, transactions.collect()).await?;
        for (record, outcome) in self.records.iter_mut().zip(answer.outcomes) {
            ensure!(outcome.revision != 0, "a commit was refused: {outcome:?}");
            record.revision = outcome.revision;
        }
        Ok(count)
    }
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
