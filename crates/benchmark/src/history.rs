//! A million ended builds: lists, summaries, memory and pruning.

use std::{ops::Range, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use muster_api::{
    Time,
    store::{Entry, Key, Write},
    v1::{ListBuildsRequest, SummarizeBuildsRequest, build_tracker_client::BuildTrackerClient},
};
use muster_sandbox::{Sandbox, Service};
use muster_store_client::{Store, transaction};
use tonic::transport::Channel;

use crate::{
    builds::{SERIES, TEAMS, build, creation},
    installation::Installation,
    load::{percentile, time},
    report::{Report, Target},
    size::Size,
};

const DAY: Duration = Duration::from_secs(86_400);
const PER_DAY: u32 = 30_000;
const SAMPLES: usize = 500;

type Tracker = BuildTrackerClient<Channel>;

/// What is listed, its filter for each sample, and whether its pages are from all depths or the first.
type ListCase = (&'static str, fn(usize) -> String, bool);

const LIST_CASES: [ListCase; 8] = [
    ("by label", |turn| format!("labels.team = team-{}", turn % TEAMS), false),
    ("by phase", |turn| format!("phase = {}", ["FAILED", "SUCCEEDED", "RUNNING"][turn % 3]), false),
    ("by series", |turn| format!("series = series-{}", turn % SERIES), false),
    ("by phase and series", |turn| format!("phase = SUCCEEDED AND series = series-{}", turn % SERIES), false),
    ("by a rare label", |_| "labels.release = yes".to_owned(), false),
    ("by an absent label", |turn| format!("labels.team = nobody-{turn}"), false),
    ("of all, at any depth", |_| String::new(), true),
    ("by label, at any depth", |_| "labels.team = team-7".to_owned(), true),
];

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, all) = (Sandbox::new()?, size.of(1_000_000));
    let mut muster = Installation::start(&sandbox, None).await?;
    muster.replica(Service::StateStore).program.command.env("MUSTER_RETENTION", "3650d");
    muster.run(&[Service::StateStore, Service::BuildTracker]).await?;
    let mut tracker = Tracker::new(muster.channel(Service::BuildTracker)?).max_decoding_message_size(usize::MAX);
    let now = Time::from(jiff::Timestamp::now());
    let first = now - DAY / PER_DAY * u32::try_from(all)?;

    fill(&mut muster, 0..all / 10, first).await?;
    let (at_a_tenth, memory) = (lists(&mut tracker, size).await?, muster.peak_memory()?);
    fill(&mut muster, all / 10..all, first).await?;
    for ((samples, fewer), (what, ..)) in lists(&mut tracker, size).await?.iter().zip(&at_a_tenth).zip(LIST_CASES) {
        report.figure(
            &format!("Newest 50 {what}, of {all} builds: p99"),
            percentile(samples, 99)?,
            Target::AtMost(10.0),
        );
        report.ratio("… p50", percentile(samples, 50)?, ("of a tenth", percentile(fewer, 50)?), Target::AtMost(2.0));
    }
    let work = "Peak memory of the store and the build-tracker, having taken in those builds";
    report.ratio(work, muster.peak_memory()?, ("a tenth", memory), Target::AtMost(1.2));

    // The worst for the index: each has many records, so one's are all read to find that none has the other.
    let filter = "series = series-0 AND namespace = builds-1".to_owned();
    let none = tracker.list_builds(ListBuildsRequest { filter, ..Default::default() });
    report.figure(
        "A series and a namespace that have no build in common",
        time(async { Ok(none.await?) }).await?,
        Target::None,
    );

    for group_by in ["", "series"] {
        let filter = format!("create_time > '{}'", now - DAY);
        let request = SummarizeBuildsRequest { filter, group_by: group_by.into(), ..Default::default() };
        let mut samples = Vec::new();
        for _ in 0..9 {
            samples.push(time(async { Ok(tracker.summarize_builds(request.clone()).await?) }).await?);
        }
        let work = format!("`SummarizeBuilds` over a day{}: p50", if group_by.is_empty() { "" } else { ", by series" });
        report.figure(&work, percentile(&samples, 50)?, Target::AtMost(300.0));
    }
    report.figure("On disk for a build", muster.bytes_each(&["entries", "terms"], all).await?, Target::None);
    report.figure("On disk for a transition", muster.bytes_each(&["history"], all).await?, Target::None);
    prune(&mut muster, report).await
}

/// Stores builds, and lets Postgres do the housekeeping that it would have spread over weeks.
async fn fill(muster: &mut Installation, numbers: Range<usize>, first: Time) -> anyhow::Result<()> {
    let store = muster.store()?;
    let commit = async |numbers: Vec<usize>| {
        let write = |number| Ok(creation(&build(number, first + DAY / PER_DAY * u32::try_from(number)?)));
        put(&store, numbers.into_iter().map(write).collect::<anyhow::Result<_>>()?).await
    };
    stream::iter(numbers).chunks(250).map(commit).buffered(4).try_collect::<()>().await?;
    for statement in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(&mut muster.sql).await?;
    }
    Ok(())
}

pub async fn put(store: &Store, writes: Vec<Write>) -> anyhow::Result<()> {
    let outcomes = store.commit(0, None, vec![transaction(Vec::new(), writes)]).await?.outcomes;
    ensure!(outcomes.iter().all(|outcome| outcome.revision != 0), "a commit was refused: {outcomes:?}");
    Ok(())
}

/// The times of each of the listings.
async fn lists(tracker: &mut Tracker, size: Size) -> anyhow::Result<Vec<Vec<Duration>>> {
    let mut all = Vec::new();
    for (_, filter, is_deep) in LIST_CASES {
        let mut tokens = vec![String::new()];
        while let Some(page_token) = tokens.last().filter(|_| is_deep).cloned() {
            let request = ListBuildsRequest { filter: filter(0), page_size: 1000, page_token, ..Default::default() };
            match tracker.list_builds(request).await?.into_inner().next_page_token {
                token if token.is_empty() => break,
                token => tokens.push(token),
            }
        }
        let mut samples = Vec::new();
        for turn in 0..size.of(SAMPLES) {
            let page_token = tokens[rand::random_range(..tokens.len())].clone();
            let request = ListBuildsRequest { filter: filter(turn), page_size: 50, page_token, ..Default::default() };
            samples.push(time(async { Ok(tracker.list_builds(request).await?) }).await?);
        }
        all.push(samples);
    }
    Ok(all)
}

/// Times commits, a hundred a second, while retention removes every build.
async fn prune(muster: &mut Installation, report: &mut Report) -> anyhow::Result<()> {
    muster.replica(Service::StateStore).program.command.env("MUSTER_RETENTION", "1s");
    muster.run(&[Service::StateStore]).await?;
    let (store, mut samples) = (muster.store()?, Vec::new());
    let is_left = "SELECT count(*) FROM (SELECT FROM store.entries WHERE cluster = 'default' AND kind = 'build'
                   AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT 1) newest";
    let pruning = async {
        while muster.number(is_left).await? > 0 {
            for _ in 0..100 {
                let write = Write::put(Entry { key: Some(Key::new("probe", "probe")), ..Entry::default() });
                samples.push(time(put(&store, vec![write])).await?);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    };
    report.figure("Pruning them all", time(pruning).await?, Target::None);
    report.figure("… a commit meanwhile: p99", percentile(&samples, 99)?, Target::AtMost(100.0));
    report.figure("… the slowest", percentile(&samples, 100)?, Target::None);
    Ok(())
}
