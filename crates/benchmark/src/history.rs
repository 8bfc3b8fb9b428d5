//! A million ended builds: summaries, explanations, scrapes, memory and disk. Then ten million: lists and pruning.

use std::{ops::Range, time::Duration};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use muster_api::{
    Time,
    store::{Entry, Key, Transaction, Write},
    v1::{ExplainBuildRequest, ListBuildsRequest, SummarizeBuildsRequest},
};
use muster_sandbox::{Sandbox, Service, http_get};
use muster_store_client::{Store, transaction};
use sqlx::{Connection, PgConnection};

use crate::{
    builds::{build, creation},
    installation::Installation,
    lists::{self, Tracker},
    load::{percentile, time},
    report::{Figure, Report, Target},
    size::Size,
};

const MONTH: Duration = Duration::from_secs(30 * 86_400);
/// A cost counts as flat if ten times the history makes it no more than this much larger.
const FLAT: Target = Target::AtMost(2.0);

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, count) = (Sandbox::new()?, size.of(1_000_000));
    let mut muster = Installation::start(&sandbox, None).await?;
    muster.keep_everything().await?;
    muster.run(&[Service::BuildTracker]).await?;
    let mut tracker = Tracker::new(muster.channel(Service::BuildTracker)?).max_decoding_message_size(usize::MAX);
    let now = Time::from(jiff::Timestamp::now());
    let created = |number: usize| now - MONTH.mul_f64(1.0 - number as f64 / count as f64);

    fill(&mut muster, 0..count / 10, created).await?;
    let memory = muster.peak_memory()?;
    let (explanation, scrape) = (explain(&mut tracker).await?, scrape(&mut muster).await?);
    fill(&mut muster, count / 10..count, created).await?;
    let work = format!("Peak memory of the store and the build-tracker, having taken in {count} builds");
    report.ratio(&work, muster.peak_memory()?, ("a tenth", memory), Target::AtMost(1.2));
    let work = "`ExplainBuild` of an infrastructure failure: p50";
    report.ratio(work, explain(&mut tracker).await?, ("a tenth", explanation), FLAT);
    report.ratio("A scrape of the metrics", self::scrape(&mut muster).await?, ("a tenth", scrape), FLAT);
    summaries(&mut tracker, now, report).await?;
    let on_disk = muster.bytes_each(&["entries", "terms", "segments"], count).await?;
    report.figure("On disk for an ended build", on_disk, Target::AtMost(2200.0));
    let parts = "SELECT relname::text, pg_table_size(oid)::float8 FROM pg_class
                 WHERE relnamespace = 'store'::regnamespace AND relname ~ '^(entries|terms)' ORDER BY 2 DESC LIMIT 7";
    for (name, bytes) in sqlx::query_as::<_, (String, f64)>(parts).fetch_all(&mut muster.sql).await? {
        report.figure(&format!("… in `{name}`"), Figure(bytes / count as f64, "bytes"), Target::None);
    }
    report.figure("On disk for a transition", muster.bytes_each(&["history"], count).await?, Target::None);

    let fewer = lists::times(&mut tracker, [created(0), now], size).await?;
    copy_to_earlier_months(&mut muster, 9).await?;
    for ((what, samples), (_, fewer)) in
        lists::times(&mut tracker, [now - MONTH * 10, now], size).await?.iter().zip(fewer)
    {
        let [median, median_of_fewer] = [percentile(samples, 50)?, percentile(&fewer, 50)?].map(Figure::from);
        let work = format!("Newest 50 of {} {what}: p99 (p50 {median}; of a tenth {median_of_fewer})", count * 10);
        report.figure(&work, percentile(samples, 99)?, Target::AtMost(10.0));
    }
    prune(&mut muster, size, report).await
}

/// Stores builds, and lets Postgres and the store do the housekeeping that they would have spread over weeks.
async fn fill(muster: &mut Installation, numbers: Range<usize>, created: impl Fn(usize) -> Time) -> anyhow::Result<()> {
    let store = muster.store()?;
    let commit = async |numbers: Vec<usize>| {
        put(&store, numbers.into_iter().map(|number| creation(&build(number, created(number)), number)).collect()).await
    };
    stream::iter(numbers).chunks(250).map(commit).buffered(4).try_collect::<()>().await?;
    muster.until_packed().await?;
    tidy(muster).await
}

async fn tidy(muster: &mut Installation) -> anyhow::Result<()> {
    for statement in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(&mut muster.sql).await?;
    }
    Ok(())
}

/// Multiplies the builds inside Postgres, which takes a third of the time that committing them would. Each copy has its
/// own id, name, subject and place, and keeps the body and the listing of its original.
async fn copy_to_earlier_months(muster: &mut Installation, months: i32) -> anyhow::Result<()> {
    let entries = "
        INSERT INTO store.entries
        SELECT revision, update_time, ended_at - back, cluster, kind, month || substr(id, 2), subject_kind,
               month || substr(subject_id, 2), claim, body, namespace, month || name, create_time - back, sequence, labels,
               fields, job_labels
        FROM chr(ascii('f') + $1) month, make_interval(days => 30 * $1) back, (
            SELECT * FROM store.entries WHERE cluster = 'default' AND kind = 'build' AND create_time >= $2::text::timestamptz
            ORDER BY create_time) originals";
    let terms = "INSERT INTO store.terms SELECT term, create_time - make_interval(days => 30 * $1), sequence
                 FROM (SELECT * FROM store.terms WHERE create_time >= $2::text::timestamptz ORDER BY 1, 2) originals";
    let first = sqlx::query_scalar("SELECT min(create_time)::text FROM store.entries WHERE kind = 'build'");
    let (first, url): (String, _) = (first.fetch_one(&mut muster.sql).await?, muster.postgres.url());
    let copy = async |statement: &'static str| {
        let mut sql = PgConnection::connect(&url).await?;
        for month in 1..=months {
            sqlx::query(statement).bind(month).bind(&first).execute(&mut sql).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(copy(entries), copy(terms))?;
    tidy(muster).await
}

pub async fn put(store: &Store, writes: Vec<Write>) -> anyhow::Result<()> {
    commit_all(store, vec![transaction(Vec::new(), writes)]).await
}

pub async fn commit_all(store: &Store, transactions: Vec<Transaction>) -> anyhow::Result<()> {
    let outcomes = store.commit(0, None, transactions).await?.outcomes;
    ensure!(outcomes.iter().all(|outcome| outcome.revision != 0), "a commit was refused: {outcomes:?}");
    Ok(())
}

async fn explain(tracker: &mut Tracker) -> anyhow::Result<Duration> {
    let filter = "failure_class = INFRASTRUCTURE".to_owned();
    let failed = tracker.list_builds(ListBuildsRequest { filter, page_size: 100, ..Default::default() }).await?;
    let mut samples = Vec::new();
    for build in failed.into_inner().builds {
        let request = ExplainBuildRequest { uid: build.uid, ..Default::default() };
        samples.push(time(async { Ok(tracker.explain_build(request).await?) }).await?);
    }
    percentile(&samples, 50)
}

/// Counts are repeated for twenty times as long as they took. The two scrapes are further apart than that.
async fn scrape(muster: &mut Installation) -> anyhow::Result<Duration> {
    let admin = muster.replica(Service::BuildTracker).admin.address();
    let began = std::time::Instant::now();
    let (_, page) = http_get(admin, "/metrics").await.context("the build-tracker has no metrics")?;
    ensure!(page.contains(r#"phase="SUCCEEDED""#), "the scrape counted no builds");
    Ok(began.elapsed())
}

async fn summaries(tracker: &mut Tracker, now: Time, report: &mut Report) -> anyhow::Result<()> {
    for group_by in ["", "series", "node", "cause"] {
        let filter = format!("create_time > '{}'", now - MONTH);
        let request = SummarizeBuildsRequest { filter, group_by: group_by.into(), ..Default::default() };
        let mut samples = Vec::new();
        for _ in 0..9 {
            samples.push(time(async { Ok(tracker.summarize_builds(request.clone()).await?) }).await?);
        }
        let by = if group_by.is_empty() { String::new() } else { format!(", by {group_by}") };
        report.figure(
            &format!("`SummarizeBuilds` over 30 days{by}: p50"),
            percentile(&samples, 50)?,
            Target::AtMost(300.0),
        );
    }
    Ok(())
}

/// Times commits, a hundred a second, while retention removes builds as fast as it can.
async fn prune(muster: &mut Installation, size: Size, report: &mut Report) -> anyhow::Result<()> {
    muster.replica(Service::StateStore).program.command.env("MUSTER_RETENTION", "1s");
    muster.run(&[Service::StateStore]).await?;
    let (store, mut samples) = (muster.store()?, Vec::new());
    let deleted = "SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'entries'";
    let (before, began) = (muster.number(deleted).await?, std::time::Instant::now());
    while began.elapsed() < size.seconds(30) {
        let write = Write::put(Entry { key: Some(Key::new("probe", "probe")), ..Entry::default() });
        samples.push(time(put(&store, vec![write])).await?);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let rate = (muster.number(deleted).await? - before) as f64 / began.elapsed().as_secs_f64();
    report.figure("Pruning", Figure(rate, "builds a second"), Target::None);
    report.figure("… a commit meanwhile: p99", percentile(&samples, 99)?, Target::AtMost(100.0));
    Ok(())
}
