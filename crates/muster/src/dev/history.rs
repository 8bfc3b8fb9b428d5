//! A made-up day of builds for the demo.
//!
//! The API server dates every object now, so a past cannot be played through it. Instead the Jobs and pods of that day are
//! stored as the watcher would have stored them, and the build-tracker judges them by its usual rules.

use std::time::Duration;

use anyhow::{Context, ensure};
use muster_api::{
    Time,
    store::Write,
    v1::{
        ContainerLog, ListBuildsRequest, ObjectReference, build_tracker_client::BuildTrackerClient,
        container_log::Stage,
    },
};
use muster_model::feed::observation_entry;
use muster_observe::{FoldContext, find_source};
use muster_sandbox::{
    Replica, Service,
    demo::past::{self, PastBuild},
};
use muster_store_client::{Settings, Store, transaction};
use serde_json::Value;

pub async fn add(replicas: &[Replica]) -> anyhow::Result<()> {
    let url_of = |service: Service| replicas[service as usize].grpc.url();
    let cluster = std::env::var("MUSTER_CLUSTER").unwrap_or_else(|_| "default".to_owned());
    let store = Store::new(&Settings { store: url_of(Service::StateStore).parse()?, cluster, ..Settings::default() })?;
    let builds = past::builds(jiff::Timestamp::now());

    let running =
        builds.iter().flat_map(|build| build.running.iter().map(|object| observe(object, build.start.into(), false)));
    commit(&store, running.collect::<anyhow::Result<_>>()?).await?;
    // A build's history has its time as RUNNING only if the build-tracker sees that state before the next.
    await_builds(url_of(Service::BuildTracker), builds.len()).await?;

    let mut writes = Vec::new();
    for build in &builds {
        for object in &build.ended {
            writes.push(observe(object, build.end.into(), true)?);
        }
        writes.extend(log_of(build)?);
    }
    commit(&store, writes).await
}

fn observe(object: &Value, now: Time, deleted: bool) -> anyhow::Result<Write> {
    let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default());
    let (source, group) = find_source(api_version, kind).context("no source reads an object of the demo")?;
    let context = FoldContext { group, deleted, listed: false, now, annotations: &[], hash_key: &[] };
    let folded = source.fold(&object.to_string(), context, &|_| None)?;
    Ok(Write::put(observation_entry(source.kind, &folded.observation)))
}

fn log_of(build: &PastBuild) -> anyhow::Result<Vec<Write>> {
    let Some(text) = build.log else { return Ok(Vec::new()) };
    let [_, pod] = &build.ended;
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|key| pod["metadata"][key].as_str().unwrap_or_default().to_owned());
    let log = ContainerLog {
        pod: Some(ObjectReference { kind: "Pod".to_owned(), name, uid }),
        container: "main".to_owned(),
        stage: Stage::Ended.into(),
        capture_time: Some(build.end.into()),
        ..ContainerLog::default()
    };
    Ok(muster_logs::stored::writes(&namespace, &muster_logs::stored::with_text(log, text.as_bytes(), false))?)
}

async fn commit(store: &Store, writes: Vec<Write>) -> anyhow::Result<()> {
    let outcomes = store.commit(0, None, vec![transaction(Vec::new(), writes)]).await?.outcomes;
    ensure!(outcomes.iter().all(|outcome| outcome.revision != 0), "the store refused it: {outcomes:?}");
    Ok(())
}

/// Waits up to ten seconds for the past builds. Selectors in the user's environment may leave some of them out.
async fn await_builds(url: String, count: usize) -> anyhow::Result<()> {
    let mut tracker = BuildTrackerClient::connect(url).await?;
    let request =
        ListBuildsRequest { namespace: past::NAMESPACE.to_owned(), page_size: 1000, ..ListBuildsRequest::default() };
    for _ in 0..50 {
        if tracker.list_builds(request.clone()).await.is_ok_and(|page| page.get_ref().builds.len() >= count) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
