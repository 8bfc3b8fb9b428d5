//! Every page, with a month of builds and a large cluster behind it.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use muster_api::{
    Time,
    v1::{Build, Transition, build::Phase},
};
use muster_model::{kinds::Builds, to_write};
use muster_sandbox::{Sandbox, Service, http_get};
use muster_store_client::transaction;
use serde_json::Value;

use crate::{
    builds::{self, SERIES},
    history::commit_all,
    installation::Installation,
    load::percentile,
    objects::{self, PODS_PER_NODE, POOL},
    report::{Figure, Report, Target},
    size::Size,
    stand_in::StandIn,
};

/// The default retention, over which the builds are spread.
const HISTORY: Duration = Duration::from_secs(30 * 86_400);
const SAMPLES: usize = 200;

pub async fn measure(build_count: usize, size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, pods, build_count) = (Sandbox::new()?, size.of(30_000).next_multiple_of(POOL), size.of(build_count));
    let stand_in = StandIn::start(&sandbox, pods, pods / PODS_PER_NODE).await?;
    let mut muster = Installation::start(&sandbox, Some(stand_in.kubeconfig.clone())).await?;
    muster.keep_everything().await?;
    let builds = fill(&mut muster, build_count).await?;
    muster.first_sync(pods, pods / PODS_PER_NODE).await?;
    muster.replica(Service::BuildTracker).ready().await?;
    muster.run(&[Service::Findings]).await?;
    for statement in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(&mut muster.sql).await?;
    }
    muster.until_packed().await?;
    let address = muster.run_gateway().await?;

    let mut largest = 0;
    for (name, paths) in cases(address, &builds).await? {
        let mut samples = Vec::new();
        for path in paths.iter().cycle().take(size.of(SAMPLES)) {
            let began = Instant::now();
            largest = largest.max(get(address, path).await?.len());
            samples.push(began.elapsed());
        }
        let work = format!("{name}, with {build_count} builds: p99 (p50 {})", Figure::from(percentile(&samples, 50)?));
        report.figure(&work, percentile(&samples, 99)?, Target::AtMost(150.0));
    }
    for file in ["muster.css", "muster.js", "icon.svg"] {
        largest += get(address, &format!("/assets/{file}")).await?.len();
    }
    report.figure(
        "The largest first load, not compressed",
        Figure(largest as f64 / 1000.0, "KB"),
        Target::AtMost(200.0),
    );
    Ok(())
}

async fn get(address: SocketAddr, path: &str) -> anyhow::Result<String> {
    let (status, body) = http_get(address, path).await.with_context(|| format!("{path} has no answer"))?;
    // A page whose lesser call has failed is quick, and must not count.
    ensure!(status == 200 && !body.contains("notice waiting failed"), "{path} failed with {status}: {body}");
    Ok(body)
}

/// Stores builds that ended evenly over [`HISTORY`], each after it had been RUNNING. Returns a sample of them.
async fn fill(muster: &mut Installation, count: usize) -> anyhow::Result<Vec<Build>> {
    let (store, now) = (muster.store()?, Time::from(jiff::Timestamp::now()));
    let build = |number: usize| {
        let age = HISTORY.mul_f64(0.99 * (1.0 - number as f64 / count as f64)) + Duration::from_secs(700);
        builds::build(number, now - age)
    };
    let commit = async |numbers: Vec<usize>| {
        let mut transactions = Vec::new();
        for number in numbers {
            let ended = build(number);
            let running = Build { phase: Phase::Running.into(), ..ended.clone() };
            let write = |before, after, event_time| {
                to_write::<Builds>(before, after, number as i64, Transition { event_time, ..Transition::default() })
            };
            let writes = [write(None, &running, ended.start_time), write(Some(&running), &ended, ended.end_time)];
            transactions.extend(writes.map(|write| transaction(Vec::new(), vec![write])));
        }
        commit_all(&store, transactions).await
    };
    stream::iter(0..count).chunks(125).map(commit).buffered(4).try_collect::<()>().await?;
    // The store would have learned of each end as it happened.
    let backdate = "UPDATE store.entries SET ended_at = store.time(fields, 'end_time') WHERE kind = 'build'";
    sqlx::raw_sql(backdate).execute(&mut muster.sql).await?;
    Ok((0..count).step_by(count / 4000 + 1).map(build).collect())
}

/// What is measured, and the paths that are fetched in turn for it.
async fn cases(address: SocketAddr, builds: &[Build]) -> anyhow::Result<Vec<(&'static str, Vec<String>)>> {
    let pages_of = async |plural: &str| {
        let listed: Value = serde_json::from_str(&get(address, &format!("/v1/{plural}")).await?)?;
        let records = listed.as_object().into_iter().flat_map(|fields| fields.values()).find_map(Value::as_array);
        let paths =
            records.into_iter().flatten().filter_map(|record| Some(format!("/{plural}/{}", record["uid"].as_str()?)));
        anyhow::Ok(paths.collect::<Vec<_>>())
    };
    let spread = |test: fn(&Build) -> bool, path: fn(&Build) -> String| {
        let chosen: Vec<_> = builds.iter().filter(|build| test(build)).collect();
        chosen.iter().step_by(chosen.len() / SAMPLES + 1).map(|build| path(build)).collect::<Vec<_>>()
    };
    let own_page = |build: &Build| format!("/builds/{}", build.uid);
    let fixed = |paths: &[&str]| paths.iter().map(ToString::to_string).collect::<Vec<_>>();
    // Every pod was created at the same moment, so this hour has all of them.
    let start: Time = objects::TIME.parse()?;
    let crowded = format!("/timeline?since={start}&until={}", start + Duration::from_secs(3600));
    let cases = vec![
        ("Overview", fixed(&["/"])),
        (
            "Timeline of an hour, a day or a week",
            fixed(&["/timeline", "/timeline?since=1d", "/timeline?since=7d&group=node"]),
        ),
        ("Timeline of the hour in which all pods began", vec![crowded.clone(), crowded + "&group=node"]),
        (
            "Lists",
            fixed(&[
                "/builds",
                "/builds?phase=FAILED",
                "/builds?labels=team%3Dteam-3",
                "/builds?name=series-12",
                "/workers",
                "/pools",
                "/rollouts",
                "/machines",
            ]),
        ),
        ("Search for a Job", spread(|_| true, |build| format!("/search?q={}", build.name))),
        ("Search for a pod", spread(|_| true, |build| format!("/search?q={}-x7k2p", build.name))),
        ("A build", spread(|build| build.failure_node.is_empty(), own_page)),
        ("A build that the cluster failed", spread(|build| !build.failure_node.is_empty(), own_page)),
        ("All series", fixed(&["/series"])),
        ("All series, over 7 days or all 30", fixed(&["/series?since=30d", "/series?since=7d"])),
        (
            "A series",
            (0..SERIES).map(|number| format!("/series/builds-{}/series-{}", number % 4, number * 7 % SERIES)).collect(),
        ),
        ("A pool", pages_of("pools").await?),
        ("A worker", pages_of("workers").await?),
        ("A rollout", pages_of("rollouts").await?),
        ("A machine", pages_of("machines").await?),
        ("A fleet", pages_of("fleets").await?),
    ];
    ensure!(cases.iter().all(|(_, paths)| !paths.is_empty()), "a kind has no records to show");
    Ok(cases)
}
