//! Waiting until Muster has seen the cluster.

use std::time::{Duration, Instant};

use muster_api::v1::Freshness;
use muster_connect::grpc::Destination;
use muster_sandbox::{Replica, Service};

use crate::first_page::{Records, first_page};

/// Waits until all three services have fresh answers. Returns what stands in the way, if anything still does.
pub async fn wait(replicas: &[Replica], expect_some: bool, patience: Duration) -> Vec<String> {
    let deadline = Instant::now() + patience;
    loop {
        let answers = answers(replicas).await.unwrap_or_default();
        let good = answers.iter().filter(|(has_records, freshness)| !freshness.stale && (*has_records || !expect_some));
        if good.count() == 3 || Instant::now() > deadline {
            let mut problems: Vec<_> = answers.into_iter().flat_map(|(_, freshness)| freshness.problems).collect();
            problems.sort();
            problems.dedup();
            return problems;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn answers(replicas: &[Replica]) -> anyhow::Result<Vec<(bool, Freshness)>> {
    let mut answers = Vec::new();
    for (service, records) in [
        (Service::BuildTracker, Records::Builds),
        (Service::WorkerRegistry, Records::Workers),
        (Service::MachineHealth, Records::Machines),
    ] {
        let destination = Destination { url: replicas[service as usize].grpc.url().parse()?, ..Destination::default() };
        answers.push(first_page(records, destination.connection(|endpoint| endpoint)?, "").await?);
    }
    Ok(answers)
}
