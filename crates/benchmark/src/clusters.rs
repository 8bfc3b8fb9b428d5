//! Many clusters on one Postgres, each with its own services.

use std::{rc::Rc, time::Duration};

use futures::future::try_join_all;
use muster_api::store::{Entry, Key, Write};
use muster_sandbox::{Postgres, Sandbox, Service};
use muster_store_client::Store;
use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, sleep};

use crate::{
    history::put,
    installation::Installation,
    load::{percentile, rate, time},
    objects::{PODS_PER_NODE, POOL},
    report::{Figure, Report, Target},
    size::Size,
    stand_in::StandIn,
    writes::{BATCH, Writer},
};

const CLUSTERS: usize = 20;

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let (sandbox, pods) = (Sandbox::new()?, size.of(5000).next_multiple_of(POOL));
    let stand_in = StandIn::start(&sandbox, pods, pods / PODS_PER_NODE).await?;
    let (one, _) = first_sync(&stand_in, 1, pods).await?;
    let (all, mut clusters) = first_sync(&stand_in, CLUSTERS, pods).await?;
    let work = format!("First sync of {CLUSTERS} clusters of {pods} pods on one Postgres, all at once");
    report.ratio(&work, all, ("one", one), Target::AtMost(1.2 * CLUSTERS as f64));
    sleep(size.seconds(15)).await;
    let connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'muster'";
    report.figure("… connections to Postgres", Figure(clusters[0].number(connections).await? as f64, ""), Target::None);

    let others = clusters[1..].iter().map(Installation::store).collect::<anyhow::Result<Vec<_>>>()?;
    let quiet = commit_times(&others, size.seconds(15)).await?;
    // Its build-tracker would end the builds, which have no Jobs.
    clusters[0].replica(Service::BuildTracker).program.kill();
    let writers = try_join_all((0..4).map(|number| Writer::new(&clusters[0], number))).await?;
    let flood = rate(writers, size.seconds(12), async |writer| writer.update(BATCH, false).await);
    let (flood, busy) = tokio::try_join!(flood, commit_times(&others, size.seconds(15)))?;
    for (percent, target) in [(50, Target::AtMost(2.0)), (99, Target::None)] {
        let work = format!("… a commit of another, while one commits {flood}: p{percent}");
        report.ratio(&work, percentile(&busy, percent)?, ("all quiet", percentile(&quiet, percent)?), target);
    }
    Ok(())
}

async fn first_sync(stand_in: &StandIn, count: usize, pods: usize) -> anyhow::Result<(Duration, Vec<Installation>)> {
    let sandbox = Sandbox::new()?;
    let mut postgres = Postgres::create(&sandbox).await?;
    let mut sql = PgConnection::connect(&postgres.url()).await?;
    sqlx::raw_sql("ALTER SYSTEM SET max_connections = 400").execute(&mut sql).await?;
    postgres.start().await?;

    let (postgres, mut clusters) = (Rc::new(postgres), Vec::new());
    for number in 0..count {
        let (name, kubeconfig) = (format!("cluster-{number}"), Some(stand_in.kubeconfig.clone()));
        clusters.push(Installation::start_on(&sandbox, postgres.clone(), &name, kubeconfig).await?);
    }
    let syncs = clusters.iter_mut().map(|cluster| cluster.first_sync(pods, pods / PODS_PER_NODE));
    Ok((time(try_join_all(syncs)).await?, clusters))
}

/// Commits to each store in turn, a hundred times a second.
async fn commit_times(stores: &[Store], length: Duration) -> anyhow::Result<Vec<Duration>> {
    let (end, mut samples) = (Instant::now() + length, Vec::new());
    for store in stores.iter().cycle().take_while(|_| Instant::now() < end) {
        let write = Write::put(Entry { key: Some(Key::new("probe", "probe")), ..Entry::default() });
        samples.push(time(put(store, vec![write])).await?);
        sleep(Duration::from_millis(10)).await;
    }
    Ok(samples)
}
