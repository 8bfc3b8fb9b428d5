//! What 200 named namespaces cost while nothing happens in them.

use std::time::Duration;

use muster_api::store::Feed;
use muster_sandbox::{Sandbox, Service};
use prost::Message;
use tokio::time::sleep;

use crate::{
    installation::Installation,
    report::{Figure, Report, Target},
    size::Size,
    stand_in::StandIn,
};

/// What release 0.1.0 asked of the API server: 371 requests a second for 1,809 feeds.
const RELEASED_REQUESTS: Figure = Figure(0.205, "a second");

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, count) = (Sandbox::new()?, size.of(200));
    let stand_in = StandIn::start(&sandbox, 0, 0).await?;
    let mut muster = Installation::start(&sandbox, Some(stand_in.kubeconfig.clone())).await?;
    let namespaces: Vec<_> = (0..count).map(|number| format!("team-{number}")).collect();
    muster.replica(Service::KubeWatcher).program.command.env("MUSTER_NAMESPACES", namespaces.join(","));
    muster.run(&Service::with_findings().skip(1).collect::<Vec<_>>()).await?;
    sleep(Duration::from_secs(18)).await;

    // Six whole rounds of the watches.
    let (before, length) = (Counters::read(&mut muster, &stand_in).await?, Duration::from_secs(66));
    sleep(length).await;
    let after = Counters::read(&mut muster, &stand_in).await?;
    let rate = |counter: fn(&Counters) -> f64| (counter(&after) - counter(&before)) / length.as_secs_f64();

    let feeds = sqlx::query_scalar::<_, Vec<u8>>("SELECT body FROM store.entries WHERE kind = 'feed'");
    let feeds = feeds.fetch_all(&mut muster.sql).await?;
    let watches = |feed: &Feed| feed.group.is_empty() || !feed.version.is_empty();
    let watching = feeds.iter().filter_map(|body| Feed::decode(&body[..]).ok()).filter(watches).count();
    let work = format!("{count} idle namespaces: Postgres transactions, reads included");
    report.figure(&work, Figure(rate(|it| it.transactions), "a second"), Target::AtMost(50.0));
    let work = format!("… requests for each of {watching} feeds");
    let requests = Figure(rate(|it| it.requests) / watching as f64, "a second");
    report.ratio(&work, requests, ("release 0.1.0", RELEASED_REQUESTS), Target::AtMost(0.5));
    report.figure("… write-ahead log", Figure(rate(|it| it.wal_bytes) * 86_400.0 / 1e9, "GB a day"), Target::None);
    report.figure("… processor", Figure(100.0 * rate(|it| it.processor_seconds), "% of a core"), Target::None);
    Ok(())
}

struct Counters {
    requests: f64,
    transactions: f64,
    wal_bytes: f64,
    processor_seconds: f64,
}

impl Counters {
    async fn read(muster: &mut Installation, stand_in: &StandIn) -> anyhow::Result<Self> {
        let transactions = "SELECT sum(xact_commit)::bigint FROM pg_stat_database";
        Ok(Self {
            requests: stand_in.request_count() as f64,
            transactions: muster.number(transactions).await? as f64,
            wal_bytes: muster.number("SELECT (pg_current_wal_lsn() - '0/0')::bigint").await? as f64,
            processor_seconds: muster.processor_time()?.as_secs_f64(),
        })
    }
}
